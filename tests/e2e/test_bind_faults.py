"""Binds that meet a lock, an error or silence, and a restart with a slow list."""

import asyncio
from datetime import UTC, datetime, timedelta

import aiohttp
import pytest

from extender.sandbox import nodes
from extender.sandbox.manifests import eventually, node_path, pod_path
from extender.sandbox.pods import hami_pod, pod
from extender.sandbox.proxy import failure, hang_up

LOCK = "hami.io/mutex.lock"
MOST = {"nvidia.com/gpu": 1, "nvidia.com/gpumem": 60000}


def stamp(minutes_ago=0):
    return f"{datetime.now(UTC) - timedelta(minutes=minutes_ago):%Y-%m-%dT%H:%M:%SZ}"


async def passes(sandbox, candidate):
    reply = await sandbox.extender.verb("filter", {"Pod": candidate, "NodeNames": ["a"]})
    return reply.get("NodeNames") == ["a"]


async def bind(sandbox, stored):
    """Filter and bind as kube-scheduler would, and give the bind's error."""
    await eventually(lambda: passes(sandbox, stored))
    names = {"PodName": "name", "PodNamespace": "namespace", "PodUID": "uid"}
    arguments = {key: stored["metadata"][field] for key, field in names.items()}
    return (await sandbox.extender.verb("bind", {**arguments, "Node": "a"})).get("Error", "")


async def unlocked(sandbox):
    return await sandbox.locks() == {}


@pytest.mark.parametrize(
    "lock",
    [lambda: f"{stamp()},default,deleted", lambda: stamp(minutes_ago=6)],
    ids=["owner is gone", "old bare timestamp"],
)
async def test_f12_an_abandoned_lock_is_broken(cluster, lock):
    await cluster.create(nodes.hami_nvidia_node("a", annotations={LOCK: lock()}), pod("p", MOST))

    await cluster.running("p")

    assert await cluster.locks() == {}


async def test_f12_a_live_owners_lock_is_respected_and_named(cluster):
    lock = f"{stamp()},default,owner"
    await cluster.create(pod("owner", MOST, schedulerName="another"))
    await cluster.create(nodes.hami_nvidia_node("a", annotations={LOCK: lock}), pod("p", MOST))

    await cluster.refusal("p", "default/owner")
    assert await cluster.locks() == {"a": lock}

    await cluster.delete(pod_path("owner"))
    await cluster.running("p")


@pytest.mark.parametrize(
    "answer", [hang_up, lambda _: failure(500, "etcd timed out")], ids=["no reply", "500"]
)
async def test_a_bind_that_is_stored_but_not_acknowledged_keeps_its_device(
    unscheduled, proxy, answer
):
    sandbox = unscheduled
    sandbox.kubelets.behaviour.stuck_nodes.add("a")
    _, first = await sandbox.create(nodes.hami_nvidia_node("a", devices=1), pod("first", MOST))
    stored, heard_again = asyncio.Event(), asyncio.Event()

    async def lose_the_outcome(request):
        if request.path.endswith("/binding") and not stored.is_set():
            await proxy.deliver(request)
            stored.set()
            return answer(request)
        # Neither the watch nor a read may tell the extender what happened.
        if "/pods" in request.path and (stored.is_set() or "watch" in request.query):
            await heard_again.wait()
        return None

    proxy.intercept = lose_the_outcome
    await sandbox.extender.start(kubeconfig=proxy.kubeconfig)
    binding = asyncio.create_task(bind(sandbox, first))
    await stored.wait()

    for _ in range(10):
        assert not await passes(sandbox, pod("second", MOST))
        await asyncio.sleep(0.05)
    heard_again.set()
    await binding

    assert not await passes(sandbox, pod("second", MOST))
    assert (await sandbox.locks())["a"].endswith(",default,first")
    sandbox.kubelets.behaviour.stuck_nodes.clear()
    await sandbox.running("first")
    [device] = (await sandbox.extender.call("GetNodeDevices", {"node": "a"}))["devices"]
    assert device["usedMemoryMib"] == 60000


async def test_f03_after_a_500_that_stored_nothing_the_device_and_the_lock_are_freed(
    unscheduled, proxy
):
    sandbox = unscheduled
    _, first, second = await sandbox.create(
        nodes.hami_nvidia_node("a", devices=1), pod("first", MOST), pod("second", MOST)
    )

    async def fail_first(request):
        return failure(500, "etcd timed out") if request.path.endswith("first/binding") else None

    proxy.intercept = fail_first
    await sandbox.extender.start(kubeconfig=proxy.kubeconfig)

    assert "etcd timed out" in await bind(sandbox, first)

    await eventually(lambda: unlocked(sandbox))
    assert await bind(sandbox, second) == ""
    await sandbox.running("second")
    assert "nodeName" not in (await sandbox.pod("first"))["spec"]


async def test_f03_kube_scheduler_tries_again_after_a_500(cluster, proxy):
    failures = [failure(500, "etcd timed out")]

    async def fail_once(request):
        return failures.pop() if failures and request.path.endswith("/binding") else None

    proxy.intercept = fail_once
    await cluster.extender.start(kubeconfig=proxy.kubeconfig)
    await cluster.create(nodes.hami_nvidia_node("a", devices=1), pod("p", MOST))

    await cluster.running("p")

    assert failures == []
    assert LOCK not in (await cluster.get(node_path("a")))["metadata"]["annotations"]


@pytest.mark.parametrize(("early", "late"), [("nodes", "pods"), ("pods", "nodes")])
async def test_f10_nothing_is_approved_until_both_lists_are_in(unscheduled, proxy, early, late):
    sandbox = unscheduled
    await sandbox.create(
        nodes.hami_nvidia_node("a", devices=1), hami_pod("holder", "a", ["GPU-a-0"], 70000, 30)
    )
    early_is_in, release = asyncio.Event(), asyncio.Event()

    async def delay_one_list(request):
        if request.path == f"/api/v1/{late}":
            await release.wait()
        if request.path == f"/api/v1/{early}" and "watch" in request.query:
            early_is_in.set()

    proxy.intercept = delay_one_list
    await sandbox.extender.start(kubeconfig=proxy.kubeconfig, wait=False)
    await early_is_in.wait()

    small = pod("small", {"nvidia.com/gpu": 1, "nvidia.com/gpumem": 1000})
    assert not await passes(sandbox, small)
    async with aiohttp.request("GET", f"{sandbox.extender.metrics_url}/readyz") as readiness:
        assert readiness.status == 503

    release.set()
    await sandbox.extender.process.wait_ready()
    assert not await passes(sandbox, pod("large", MOST))
    assert await passes(sandbox, small)
    [device] = (await sandbox.extender.call("GetNodeDevices", {"node": "a"}))["devices"]
    assert (device["usedMemoryMib"], device["usedCores"]) == (70000, 30)


async def test_a_pod_refused_for_a_node_that_we_had_not_seen_runs_once_we_do(cluster, proxy):
    release = asyncio.Event()

    async def delay_news_of_nodes(request):
        if request.path == "/api/v1/nodes" and "watch" in request.query:
            await release.wait()

    proxy.intercept = delay_news_of_nodes
    await cluster.extender.start(kubeconfig=proxy.kubeconfig)
    await cluster.create(nodes.hami_nvidia_node("a"), pod("p", MOST))
    await cluster.refusal("p", "cache")

    release.set()

    await cluster.running("p")
