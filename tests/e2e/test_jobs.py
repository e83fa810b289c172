"""Whole jobs placed through the real kube-scheduler."""

import asyncio
import random

from extender.sandbox.manifests import eventually, node_path, pod_path
from extender.sandbox.nodes import hami_nvidia_node, stock_amd_node, stock_nvidia_node
from extender.sandbox.pods import indexed_job, pod
from extender.sandbox.proxy import failure
from tests.jobs.gangs import A100, KEEP_WITHIN, job, racks, spec_for
from tests.jobs.live import (
    HELD,
    HIGH,
    URGENT,
    add_nodes,
    bound_pods,
    in_turn,
    name_of,
    nodes_of,
    racks_in,
)
from tests.offline import GPU


async def test_f19_of_two_gangs_that_arrive_alternately_one_gets_everything(cluster):
    first, second = job("first", 8), job("second", 8)
    await add_nodes(cluster, *racks(a=8))

    await in_turn(cluster, [each for pair in zip(first, second, strict=True) for each in pair])

    await nodes_of(cluster, first)
    await cluster.refusal("second-0", "job default/second needs 8 pods, and only 0 fit")
    assert await bound_pods(cluster) == [name_of(each) for each in first]
    for each in first:
        await cluster.finish(name_of(each))
    assert len(set(await nodes_of(cluster, second))) == 8


async def test_f19_holds_expire_when_the_rest_never_comes_and_a_late_pod_renews_nothing(cluster):
    await cluster.extender.start(config={"scheduling": {"holdSeconds": 5}})
    pods = job("partial", 4)
    await add_nodes(cluster, *racks(a=4))

    await in_turn(cluster, [pods[0], pod("waiter", {GPU: 8})])

    await cluster.refusal("waiter", HELD)
    await cluster.bound("waiter")
    await cluster.delete(pod_path("waiter"))
    await cluster.create(pods[1])
    await cluster.bound("partial-1")
    await cluster.create(pod("next", {GPU: 8}))
    await cluster.bound("next")
    assert [each for each in await cluster.events("next") if HELD in each["message"]] == []


async def test_f20_ranks_share_racks_in_order_however_they_arrive(cluster):
    nodes = racks(hami_nvidia_node, a=4, b=4)
    random.Random(0).shuffle(nodes)
    await add_nodes(cluster, *nodes)

    for turn in range(3):
        pods = job(f"shuffled{turn}", 8)
        await in_turn(cluster, random.Random(turn).sample(pods, 8))

        assert racks_in(await nodes_of(cluster, pods)) in ("aaaabbbb", "bbbbaaaa")
        for each in pods:
            await cluster.running(name_of(each))
            await cluster.delete(pod_path(name_of(each)))


async def test_an_indexed_job_gets_its_size_from_the_job_and_whole_expert_groups(cluster):
    spec = {"model": "qwen3-30b-a3b", "seqLen": 4096, "recompute": "full"}
    spec["parallelism"] = {"ep": 16, "zero": 1}
    await add_nodes(cluster, *racks(a=3, b=3, c=2))
    await cluster.control_plane.start_controller_manager(["job"])

    await cluster.create(indexed_job("experts", 6, {GPU: 8}, training=spec))

    async def all_bound():
        pods = sorted(await cluster.pods(), key=name_of)
        nodes = [each["spec"].get("nodeName") for each in pods]
        return len(nodes) == 6 and all(nodes) and nodes

    nodes = await eventually(all_bound, lambda: "six pods to be bound")
    assert sorted(racks_in(nodes[at : at + 2]) for at in (0, 2, 4)) == ["aa", "bb", "cc"]


async def test_a_retried_pod_does_not_wait_for_room_for_ranks_that_have_succeeded(cluster):
    pods = job("ending", 3)
    await add_nodes(cluster, *racks(a=3))
    await cluster.create(*pods)
    nodes = await nodes_of(cluster, pods)
    for each in pods:
        await cluster.running(name_of(each))
    for each, phase in zip(pods, ["Failed", "Succeeded", "Succeeded"], strict=True):
        await cluster.finish(name_of(each), phase)
    await cluster.create(*(pod(f"next-{node}", {GPU: 8}, node=node) for node in nodes[:2]))
    await cluster.extender.start()
    pods[0]["metadata"]["name"] = "ending-0-again"

    await cluster.create(pods[0])

    assert await cluster.bound("ending-0-again") == nodes[2]


async def test_keep_within_admits_nobody_says_how_close_it_came_and_starts_when_it_can(cluster):
    pods = job("tight", 4, annotations={KEEP_WITHIN: "rack"})
    await add_nodes(cluster, *racks(a=3, b=2))

    await cluster.create(*pods)

    for each in pods:
        await cluster.refusal(name_of(each), "needs 4 pods in one rack, and only 3 fit on H100")
    assert await bound_pods(cluster) == []
    await cluster.create(stock_nvidia_node("a-3", rack="a"))
    assert racks_in(await nodes_of(cluster, pods)) == "aaaa"


async def test_each_pod_passes_its_own_node_only_which_explain_shows_as_held(cluster):
    first, gated, last = job("shown", 3)
    gated["spec"]["schedulingGates"] = [{"name": "example.com/later"}]
    nodes = racks(a=2, b=3, c=4)
    await add_nodes(cluster, *nodes)
    await cluster.create(first, gated)
    await cluster.running("shown-0")

    reply = await cluster.extender.call("Explain", {"pod": "default/shown-1"})
    offer = {"Pod": await cluster.pod("shown-1"), "NodeNames": [name_of(each) for each in nodes]}
    filtered = await cluster.extender.verb("filter", offer)

    places = reply["placement"]["pods"]
    assert (reply["summary"], reply["placement"]["held"]) == (
        "waits: it has scheduling gates",
        True,
    )
    assert [each["bound"] for each in places] == [True, False, False]
    assert (filtered["NodeNames"], len(filtered["FailedNodes"])) == ([places[1]["node"]], 8)
    await cluster.patch(pod_path("shown-1"), {"spec": {"schedulingGates": None}})
    await cluster.create(last)
    assert await nodes_of(cluster, [first, gated, last]) == [each["node"] for each in places]
    assert {each["rack"] for each in places} == {"b"}


async def test_small_pods_fill_nodes_by_their_tensor_groups(cluster):
    spec = {**spec_for(4), "parallelism": {"tp": 4, "dp": 3}}
    pods = job("small", 12, {GPU: 1}, training=spec)
    await add_nodes(cluster, *(hami_nvidia_node(f"n{at}", devices=4 + at) for at in range(3)))

    await cluster.create(*pods)

    nodes = await nodes_of(cluster, pods)
    assert [len(set(nodes[at : at + 4])) for at in (0, 4, 8)] == [1, 1, 1]


async def test_holds_give_way_to_a_job_of_higher_priority_only(cluster):
    low, equal, high = job("low", 4), job("equal", 2), job("high", 2, **URGENT)
    await add_nodes(cluster, *racks(a=4))
    await in_turn(cluster, [HIGH, low[0], equal[0]])
    await cluster.refusal("equal-0", "only 0 fit")

    await cluster.create(*high)

    await nodes_of(cluster, high)
    await cluster.create(low[1])
    await cluster.refusal("low-1", "needs 4 pods, and only 2 fit")
    assert await bound_pods(cluster) == ["high-0", "high-1", "low-0"]


async def test_a_job_is_planned_again_after_a_lost_node_and_another_schedulers_pod(cluster):
    pods = job("mended", 4)
    await add_nodes(cluster, *racks(a=6, b=8))
    await cluster.create(*pods[:2])
    bound = await nodes_of(cluster, pods[:2])
    offer = {"Pod": pods[3], "NodeNames": [f"a-{at}" for at in range(6)]}
    (lost,), (taken,) = [
        (await cluster.extender.verb("filter", {**offer, "Pod": each}))["NodeNames"]
        for each in pods[2:]
    ]

    await cluster.delete(node_path(lost))
    await cluster.create(pod("foreign", {GPU: 1}, node=taken, schedulerName="other"), *pods[2:])

    rest = await nodes_of(cluster, pods[2:])
    assert {*bound, *rest} == set(offer["NodeNames"]) - {lost, taken}


async def test_after_a_restart_a_partly_bound_job_gets_its_holds_back_first(cluster):
    pods, rivals = job("resumed", 4), job("rivals", 2)
    await add_nodes(cluster, *racks(a=4, b=1))
    await cluster.create(*pods[:2])
    await nodes_of(cluster, pods[:2])

    cluster.extender.process.kill()
    await cluster.create(*rivals)
    await cluster.extender.start()

    await cluster.refusal("rivals-0", "needs 2 pods, and only 1 fit")
    await cluster.create(*pods[2:])
    assert racks_in(await nodes_of(cluster, pods)) == "aaaa"


async def test_a_pod_whose_bind_fails_keeps_its_place_from_a_waiting_rival(cluster, proxy):
    pods, mended, refused = job("retried", 2), asyncio.Event(), []

    async def refuse_the_second(request):
        if request.path.endswith("/retried-1/binding") and not mended.is_set():
            refused.append(request.path)
            return failure(403, "denied by a policy")
        return None

    async def refused_twice():
        return len(refused) >= 2

    proxy.intercept = refuse_the_second
    await cluster.extender.start(kubeconfig=proxy.kubeconfig)
    await add_nodes(cluster, *racks(a=2))

    await in_turn(cluster, [*pods, pod("rival", {GPU: 8})])
    await eventually(refused_twice, lambda: "two refusals")
    mended.set()

    await nodes_of(cluster, pods)
    assert await bound_pods(cluster) == ["retried-0", "retried-1"]


async def test_a_job_mixes_neither_models_nor_fabrics_and_is_warned_of_odd_nodes(cluster):
    rdma = {"resources": {"rdma/ib": 1}}
    pods = job("fussy", 3, hostNetwork=True)
    await add_nodes(
        cluster,
        stock_nvidia_node("fit-0", rack="a", **rdma),
        stock_nvidia_node("fit-1", rack="b", cpu=64, **rdma),
        stock_nvidia_node("ethernet", rack="a"),
        stock_nvidia_node("a100", rack="a", **A100, **rdma),
        stock_amd_node("amd", rack="a", **rdma),
    )
    await cluster.create(*pods)
    await cluster.refusal("fussy-0", "needs 3 pods, and only 2 fit on H100")

    await cluster.create(stock_nvidia_node("fit-2", rack="c", **rdma))

    async def warning():
        events = await cluster.items("/api/v1/events", fieldSelector="reason=NodesDiffer")
        return [each for each in events if each["involvedObject"]["name"].startswith("fussy")]

    assert sorted(await nodes_of(cluster, pods)) == ["fit-0", "fit-1", "fit-2"]
    assert any("64" in each["message"] for each in await eventually(warning, lambda: "a warning"))
