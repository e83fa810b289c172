import json

import pytest

from extender.sandbox import nodes
from extender.sandbox.manifests import eventually
from extender.sandbox.pods import indexed_job, job_pods, pod
from extender.sandbox.volcano import volcano_job
from tests.offline import GPU, as_pod
from tests.volcano.calls import (
    BUSY,
    NEVER,
    RELEASING,
    RUNNING,
    TOO_BIG,
    WHOLE,
    a10,
    called,
    h100,
    task_info,
)

CORDON = {"xpu-extender.io/cordon": f"{GPU}#0"}


def asking(name, limits=WHOLE, **options):
    return pod(name, limits, schedulerName="volcano", **options)


async def test_f22_a_small_device_is_never_and_a_busy_one_may_be_preempted():
    cluster = (a10("small"), h100("busy"), h100("free"), pod("other", WHOLE, node="busy"))
    async with called(*cluster) as world:
        trainer = asking("trainer", training=TOO_BIG)

        assert await world.codes(trainer) == {"small": NEVER, "busy": BUSY, "free": 0}
        assert "usable on A10" in (await world.predicate(trainer, "small"))["status"]
        assert await world.predicate(trainer, "free") == {}
        assert (await world.predicate(trainer, "unseen"))["code"] == BUSY


async def test_unhealthy_and_cordoned_devices_are_never():
    async with called(h100("sick", unhealthy=[3]), h100("closed", annotations=CORDON)) as world:
        assert await world.codes(asking("whole")) == {"sick": NEVER, "closed": NEVER}
        assert await world.codes(asking("half", {GPU: 4})) == {"sick": 0, "closed": NEVER}


async def test_a_verdict_follows_the_cache_between_two_calls_for_one_task():
    async with called(h100("a")) as world:
        trainer, other = asking("trainer"), pod("other", WHOLE, node="a")
        assert await world.codes(trainer) == {"a": 0}
        world.put(other)
        assert await world.codes(trainer) == {"a": BUSY}
        world.delete(other)
        assert await world.codes(trainer) == {"a": 0}


async def test_tentative_placements_count_and_bound_ones_count_once():
    bound = pod("bound", {GPU: 2}, node="a")
    async with called(h100("a", unhealthy=[0]), bound) as world:
        world.place(bound, "a", RUNNING)
        world.place(asking("tentative", {GPU: 2}), "a")

        assert await world.codes(asking("three", {GPU: 3})) == {"a": 0}
        assert await world.codes(asking("four", {GPU: 4})) == {"a": BUSY}


async def test_tentative_slices_count_by_device():
    def sliced(name, memory):
        return asking(name, {"volcano.sh/vgpu-number": 1, "volcano.sh/vgpu-memory": memory})

    async with called(nodes.volcano_vgpu_node("a", devices=2)) as world:
        world.place(sliced("first", 50000), "a")
        world.place(sliced("second", 50000), "a")

        assert await world.codes(sliced("large", 50000)) == {"a": BUSY}
        assert await world.codes(sliced("small", 30000)) == {"a": 0}


async def test_a_pod_may_queue_behind_leaving_ones_but_is_not_bound_beside_them():
    leaving = pod("leaving", {GPU: 4}, node="a")
    async with called(h100("a", unhealthy=[0]), leaving) as world:
        world.place(leaving, "a", RELEASING)

        async def reply(devices):
            asked = {"ScalarResources": {GPU: 1000 * devices}}
            task = task_info(asking(f"wants-{devices}", {GPU: devices}), InitResreq=asked)
            node = world.node_info("a", Idle={"ScalarResources": {GPU: 4000}})
            return (await world.call("predicate", {"task": task, "node": node})).get("code", 0)

        assert [await reply(devices) for devices in (4, 6, 8)] == [BUSY, 0, NEVER]


async def test_every_rank_is_judged_by_the_worst_stage():
    spec = {
        "model": "llama-3.1-8b",
        "framework": "megatron",
        "seqLen": 8192,
        "globalBatch": 64,
        "parallelism": {"pp": 8, "dp": 1},
    }
    async with called(nodes.stock_nvidia_node("a", model="NVIDIA A100", memory_mib=40960)) as world:
        pods = world.submit(volcano_job("deep", 8, {GPU: 1}, training=spec))
        own = [world.scheduler.request(as_pod(each)) for each in pods]
        needs = [request.check.training.demand(None) for request in own]

        replies = [await world.predicate(each, "a") for each in pods]

        assert needs[0] != needs[6]
        assert replies == [replies[0]] * 8 and replies[0]["code"] == NEVER


@pytest.mark.parametrize(
    ("node", "limits", "dialect"),
    [
        (nodes.hami_nvidia_node("a"), {GPU: 1}, "hami-nvidia"),
        (nodes.openfuyao_node("a"), {"huawei.com/vnpu-number": 1}, "openfuyao-vnpu"),
    ],
)
async def test_devices_that_nothing_assigns_are_refused_unless_declared(node, limits, dialect):
    async with called(node) as world:
        reply = await world.predicate(asking("p", limits), "a")
        assert reply["code"] == NEVER and f"does not assign {dialect}" in reply["status"]
        assert await world.codes(asking("no-devices", {"cpu": 1})) == {"a": 0}
    async with called(node, dialects={"volcano": {"assignedDialects": [dialect]}}) as world:
        assert await world.codes(asking("p", limits)) == {"a": 0}


async def test_room_held_for_a_job_of_kube_scheduler_is_busy():
    theirs = job_pods(
        indexed_job("theirs", 2, WHOLE, training=TOO_BIG | {"parallelism": {"dp": 16}})
    )
    async with called(h100("a"), h100("b"), *theirs) as world:
        assert await world.codes(asking("ours")) == {"a": 0, "b": 0}
        world.passing(theirs[0])
        assert await world.codes(asking("ours")) == {"a": BUSY, "b": BUSY}


async def test_before_v1_10_the_status_is_a_list():
    async with called(h100("a", unhealthy=[0])) as world:
        task = task_info(asking("old"))
        del task["TaskRole"]

        reply = await world.call("predicate", {"task": task, "node": {"Name": "a", "Tasks": None}})

        text = (await world.predicate(asking("new"), "a"))["status"]
        assert reply == {"status": [{"Code": NEVER, "Reason": text}]}


async def test_no_pod_and_no_state_of_ours_gets_a_status_that_volcano_would_report_with_the_url():
    async with called(h100("a")) as world:
        misspelt = await world.predicate(asking("typo", training={"modle": "x"}), "a")
        unreadable = await world.predicate(asking("odd", containers=7), "a")
        world.objection = "not the leader"
        standby = await world.predicate(asking("fine"), "a")

        assert misspelt["code"] == NEVER and "model" in misspelt["status"]
        assert unreadable["code"] == NEVER
        assert standby == {"status": "not the leader", "code": 1}


@pytest.mark.parametrize("verb", ["predicate", "prioritize", "jobEnqueueable"])
@pytest.mark.parametrize("body", [b"", b"\xff", b"{}", b"[]", json.dumps({"task": 1, "job": 1})])
async def test_what_volcano_would_never_send_is_a_bad_request(verb, body):
    async with called() as world:
        assert (await world.client.post(f"/volcano/{verb}", data=body)).status == 400


async def test_a_pod_that_fits_nowhere_is_told_what_would():
    trainer = asking("trainer", training=TOO_BIG)
    async with called(a10("small"), trainer) as world:
        await world.codes(trainer)

        await eventually(lambda: world.events)
        assert [event[:3] for event in world.events] == [("Pod", "trainer", "WhatWouldFit")]


async def test_observe_mode_admits_and_warns_once_the_pod_is_bound():
    trainer = asking("trainer", training=TOO_BIG)
    async with called(a10("small"), trainer, scheduling={"memoryCheck": "observe"}) as world:
        assert await world.codes(trainer) == {"small": 0}
        assert world.events == []

        world.confirm(trainer, "small")

        assert world.events[0][:3] == ("Pod", "trainer", "MemoryExceeded")
