"""The extender protocol in each of the forms that kube-scheduler sends."""

import pytest

from extender.sandbox.nodes import device_id, hami_nvidia_node
from extender.sandbox.pods import hami_pod, pod
from tests.offline import GPU
from tests.server.verbs_offline import Served

NODES = [
    hami_nvidia_node("free", devices=2),
    hami_nvidia_node("roomy", devices=4),
    hami_nvidia_node("busy", devices=2),
    hami_nvidia_node("small", devices=1),
]
HOLDER = hami_pod("holder", "busy", [device_id("busy", 0)], 1000)
BYSTANDER = pod("bystander", {"cpu": 1}, node="small")
POD = pod("p", {GPU: 2})
REFUSALS = {
    "FailedNodes": {"busy": "devices are in use"},
    "FailedAndUnresolvableNodes": {"small": "too few devices that can serve the pod together"},
    "Error": "",
}


@pytest.fixture
def served():
    return Served(*NODES, HOLDER, BYSTANDER, POD)


def by_name(names):
    return {"Pod": POD, "Nodes": None, "NodeNames": names}


def whole(nodes):
    return {"Pod": POD, "Nodes": {"metadata": {}, "items": nodes}, "NodeNames": None}


async def test_filter_answers_names_with_names(served):
    reply = await served.verb("filter", by_name(["free", "roomy", "busy", "small"]))

    assert reply == {"NodeNames": ["free", "roomy"], **REFUSALS}


async def test_without_node_cache_capable_the_nodes_are_echoed_whole(served):
    assert await served.verb("filter", whole(NODES)) == {"Nodes": {"items": NODES[:2]}, **REFUSALS}


@pytest.mark.parametrize("offer", [by_name(["roomy", "free"]), whole(NODES[1::-1])])
@pytest.mark.parametrize("filtered", [False, True])
async def test_prioritize_gives_each_node_a_whole_score_and_one_the_top(served, offer, filtered):
    if filtered:
        await served.verb("filter", by_name(["free", "roomy"]))

    reply = await served.verb("prioritize", offer)

    assert sorted(each["Host"] for each in reply) == ["free", "roomy"]
    low, high = sorted(each["Score"] for each in reply)
    assert type(low) is int
    assert 0 <= low < high == 10


@pytest.mark.parametrize("offer", [by_name([]), by_name(None), whole([]), whole(None)])
async def test_an_empty_offer_gets_an_empty_answer(served, offer):
    reply = await served.verb("filter", offer)

    assert reply.get("NodeNames", []) == reply.get("Nodes", {}).get("items", []) == []
    assert (reply["FailedNodes"], reply["Error"]) == ({}, "")
    assert await served.verb("prioritize", offer) == []


async def test_names_and_reasons_that_need_escaping_survive(served):
    names = ['a"b', "back\\slash", "new\nline", "节点", ""]
    plain = pod("plain", {"cpu": 1})
    odd = pod("odd", {GPU: 1}, annotations={"xpu-extender.io/slice": '"\\'})

    assert list((await served.verb("filter", by_name(names)))["FailedNodes"]) == names
    offer = {"Pod": plain, "NodeNames": names}
    assert (await served.verb("filter", offer))["NodeNames"] == names
    assert [each["Host"] for each in await served.verb("prioritize", offer)] == names
    reply = await served.verb("filter", {"Pod": odd, "NodeNames": ["free"]})
    assert repr('"\\') in reply["FailedAndUnresolvableNodes"]["free"]


@pytest.mark.parametrize(
    ("key", "victim"),
    [
        ("NodeNameToMetaVictims", lambda victim: {"UID": victim["metadata"]["uid"]}),
        ("NodeNameToVictims", lambda victim: victim),
    ],
)
async def test_preempt_keeps_only_the_nodes_where_eviction_helps(served, key, victim):
    victims = {
        "busy": {"Pods": [victim(HOLDER)], "NumPDBViolations": 1},
        "small": {"Pods": [victim(BYSTANDER)], "NumPDBViolations": 0},
        "unknown": {"Pods": [victim(BYSTANDER)], "NumPDBViolations": 0},
        "free": {"Pods": [], "NumPDBViolations": 0},
        "roomy": {"Pods": None, "NumPDBViolations": 0},
    }
    nothing = {"Pod": POD, "NodeNameToVictims": None, "NodeNameToMetaVictims": None}

    reply = await served.verb("preempt", {**nothing, key: victims})

    kept = {"Pods": [{"UID": HOLDER["metadata"]["uid"]}], "NumPDBViolations": 1}
    assert reply == {"NodeNameToMetaVictims": {"busy": kept}}
    assert await served.verb("preempt", nothing) == {"NodeNameToMetaVictims": {}}


@pytest.mark.parametrize("verb", ["filter", "prioritize", "preempt", "bind"])
async def test_what_is_not_a_call_gets_a_400(served, verb):
    nameless = b'{"Pod": {}, "Nodes": {"items": [{}]}, "NodeNameToVictims": 1}'
    async with served.client() as client:
        for body in (b"", b"null", b"{}", b'{"Pod": null}', b"\xff", b"[" * 100_000, nameless):
            async with client.post(f"/{verb}", data=body) as response:
                assert response.status == 400


async def test_bind_is_safe_to_repeat_and_checks_whom_it_binds_where(served):
    async def bind(node, uid=POD["metadata"]["uid"]):
        names = {"PodName": "p", "PodNamespace": "default", "PodUID": uid, "Node": node}
        return (await served.verb("bind", names))["Error"]

    assert await bind("free", uid="another") == "the pod no longer exists"
    assert await bind("busy") == "node busy: devices are in use"
    assert [await bind("free"), await bind("free")] == ["", ""]
    assert await bind("roomy") == "the pod is already bound to free"
