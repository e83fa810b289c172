"""Calls that Volcano v1.14.4 made in test_real_volcano.py, byte for byte."""

import gzip
import json

import pytest

from extender.sandbox.manifests import eventually
from tests.volcano.calls import NEVER, RECORDED, called


def recorded(name):
    return json.loads(gzip.decompress((RECORDED / f"{name}.json.gz").read_bytes()))


async def replay(name, edit=lambda request: request):
    """Gives the world afterwards, and each call as its verb, its request and our reply now."""
    recording = recorded(name)
    async with called(*recording["objects"]) as world:
        return world, [
            (verb, json.loads(request), await world.call(verb, edit(request)))
            for verb, request in ((call["verb"], call["request"]) for call in recording["calls"])
        ]


def codes_by_node(calls, job):
    codes = {}
    for verb, request, reply in calls:
        if verb == "predicate" and request["task"]["Name"].startswith(job):
            codes.setdefault(request["node"]["Name"], set()).add(reply.get("code", 0))
    return codes


async def test_a_gang_is_let_into_its_queue_and_refused_only_on_the_small_nodes():
    _, calls = await replay("placed")

    refused = {node: codes for node, codes in codes_by_node(calls, "llama").items() if codes != {0}}
    assert refused == {"small-0-c": {NEVER}, "small-1-c": {NEVER}}
    assert [reply for verb, _, reply in calls if verb == "jobEnqueueable"] == [{"status": 0}]


async def test_each_rank_is_steered_to_the_rack_of_its_stage():
    """Ties may fall another way now, so each call starts from the recorded choices."""
    recording = recorded("placed")
    earlier, racks = [], ""
    for call in recording["calls"]:
        if call["verb"] == "prioritize":
            async with called(*recording["objects"]) as world:
                for pod, node in earlier:
                    world.confirm(pod, node)
                racks += best(await world.call("prioritize", call["request"]))[-1]
            pod = {"kind": "Pod", **json.loads(call["request"])["task"]["Pod"]}
            earlier.append((pod, best(call["reply"])))

    assert racks[0] in "ab" and racks[1:] in ("aaabbbb", "bbbaaaa")


def best(reply):
    return max(reply["nodeScore"], key=reply["nodeScore"].get)


def before_v1_14(request):
    call = json.loads(request)
    group = call["job"]["PodGroup"]
    call["job"]["PodGroup"] = {**group["metadata"], "Spec": group["spec"]}
    return call


@pytest.mark.parametrize("edit", [str, before_v1_14])
async def test_an_oversized_job_is_kept_out_and_its_owner_told(edit):
    world, calls = await replay("oversized", edit)

    assert {(verb, reply["status"]) for verb, _, reply in calls} == {("jobEnqueueable", -1)}
    told = {("Job", "big", "NeverFits"), ("Job", "big", "WhatWouldFit")}
    await eventually(lambda: {event[:3] for event in world.events} == told)


async def test_f22_only_the_node_that_could_serve_stays_a_candidate_for_preemption():
    _, calls = await replay("preempted")

    codes = codes_by_node(calls, "urgent")
    assert 2 in codes["large"] and NEVER not in codes.pop("large")
    assert codes == {name: {NEVER} for name in ("small-0", "small-1", "small-2", "idle")}
