"""Two real replicas, called as kube-scheduler would call them."""

import asyncio
import re
from itertools import count
from types import SimpleNamespace

import aiohttp
import pytest

from extender.kube.lease import Lease
from extender.sandbox.manifests import eventually
from extender.sandbox.nodes import hami_nvidia_node
from extender.sandbox.pods import pod
from extender.sandbox.proxy import failure
from extender.sandbox.service import Service
from extender.server.leadership import LEADER_LABEL, Leadership

# Five to a device, so 20 fill the node.
SLICE = {"nvidia.com/gpu": 1, "nvidia.com/gpumem": 16_000}
_leases = count()


@pytest.fixture
async def start(unscheduled):
    await unscheduled.create(hami_nvidia_node("gpu", devices=4), pod("a"), pod("b"))
    lease = f"--lease=default/leadership-{next(_leases)}"

    async def start(name, lease_seconds, kubeconfig=None):
        replica = Service(unscheduled.control_plane, name)
        flags = (lease, f"--lease-seconds={lease_seconds}", f"--pod-name={name}")
        await replica.start(*flags, kubeconfig=kubeconfig)
        return replica

    return start


async def becomes_sole_leader(sandbox, name):
    async def labelled():
        pods = await sandbox.items("/api/v1/pods", labelSelector=LEADER_LABEL)
        return [each["metadata"]["name"] for each in pods] == [name]

    await eventually(labelled, f"{name} alone to carry the leader's label")


async def bind(replica, stored):
    meta = stored["metadata"]
    body = {
        "PodName": meta["name"],
        "PodNamespace": "default",
        "PodUID": meta["uid"],
        "Node": "gpu",
    }
    return (await replica.verb("bind", body))["Error"]


async def test_f11_a_standby_counts_all_that_a_frozen_leader_placed(sandbox, proxy, start):
    a = await start("a", lease_seconds=8)
    await becomes_sole_leader(sandbox, "a")
    *twenty, extra = await sandbox.create(*(pod(f"p{n}", SLICE) for n in range(21)))

    async def no_news_of_pods(request):
        if request.path == "/api/v1/pods" and "watch" in request.query:
            await asyncio.Event().wait()

    proxy.intercept = no_news_of_pods
    b = await start("b", lease_seconds=8, kubeconfig=proxy.kubeconfig)
    assert "not the leader" in await bind(b, extra)
    for each in twenty:
        assert await bind(a, each) == ""
    [small] = await sandbox.create(pod("small", SLICE | {"nvidia.com/gpumem": 100}))
    await sandbox.running("p19")

    a.process.freeze()
    stale_bind = asyncio.create_task(bind(a, small))

    async def first_answer():
        reply = await b.verb("filter", {"Pod": extra, "NodeNames": ["gpu"]})
        return None if reply["Error"] else reply

    answer = await eventually(first_answer)
    assert (answer["NodeNames"], list(answer["FailedNodes"])) == ([], ["gpu"])
    await becomes_sole_leader(sandbox, "b")

    a.process.thaw()
    [outcome] = await asyncio.gather(stale_bind, return_exceptions=True)
    assert isinstance(outcome, aiohttp.ClientError) or "not the leader" in outcome
    assert "not the leader" in await bind(a, small)
    assert "nodeName" not in (await sandbox.pod("small"))["spec"]

    await b.process.stop()
    await becomes_sole_leader(sandbox, "a")
    assert await bind(a, small) == ""
    assert await sandbox.audit() == []


async def test_a_leader_that_cannot_renew_stops_binding_and_drops_its_connections(
    sandbox, proxy, start
):
    a = await start("a", lease_seconds=3, kubeconfig=proxy.kubeconfig)
    await becomes_sole_leader(sandbox, "a")
    [waiting] = await sandbox.create(pod("waiting", SLICE))
    kept_alive, writer = await asyncio.open_connection(*a.addresses["scheduler"].split(":"))

    async def no_leases(request):
        return failure(500, "etcd is unwell") if "/leases" in request.path else None

    proxy.intercept = no_leases
    assert await asyncio.wait_for(kept_alive.read(), 60) == b""
    writer.close()

    assert "not the leader" in await bind(a, waiting)
    async with aiohttp.request("POST", f"{a.scheduler_url}/filter", json={"Pod": waiting}) as reply:
        assert reply.headers["Connection"] == "close"
    async with aiohttp.request("GET", f"{a.metrics_url}/readyz") as reply:
        assert reply.ok
    assert "xpu_extender_leader 0" in await a.metrics()


async def test_f11_a_bind_begun_as_leader_writes_nothing_once_the_lease_is_lost(
    sandbox, proxy, start
):
    a = await start("a", lease_seconds=5, kubeconfig=proxy.kubeconfig)
    await becomes_sole_leader(sandbox, "a")
    [begun] = await sandbox.create(pod("begun", SLICE))
    locking, deposed = asyncio.Event(), asyncio.Event()

    async def hold_the_lock_and_refuse_the_lease(request):
        if (request.method, request.path) == ("PATCH", "/api/v1/nodes/gpu"):
            locking.set()
            await deposed.wait()
        return failure(500, "no") if locking.is_set() and "/leases" in request.path else None

    proxy.intercept = hold_the_lock_and_refuse_the_lease
    with pytest.raises(aiohttp.ClientError):
        await bind(a, begun)
    deposed.set()

    async def outcome():
        return re.findall(r'binds_total{outcome="(\w+)"} 1', await a.metrics())

    assert await eventually(outcome) == ["failed"]
    assert "nodeName" not in (await sandbox.pod("begun"))["spec"]


async def test_a_replica_that_goes_stale_while_catching_up_lets_the_lease_go(sandbox):
    catching_up, problem = asyncio.Event(), None

    async def never_catch_up(_):
        catching_up.set()
        await asyncio.Event().wait()

    lease = Lease(sandbox.api, "default", "stale", "a", duration_seconds=3600)
    freshness = SimpleNamespace(problem=lambda: problem, catch_up=never_catch_up)
    changes = []
    running = asyncio.create_task(
        Leadership(sandbox.api, lease, freshness, None, changes.append).run()
    )
    await catching_up.wait()
    assert lease.held

    problem = "has lost track of the cluster's pods"

    await eventually(lambda: not lease.held)
    running.cancel()
    assert changes == []


async def test_sigterm_finishes_a_bind_and_hands_over_long_before_the_lease_ends(
    sandbox, proxy, start
):
    a = await start("a", lease_seconds=3600, kubeconfig=proxy.kubeconfig)
    await becomes_sole_leader(sandbox, "a")
    await start("b", lease_seconds=3600)
    [slow] = await sandbox.create(pod("slow", SLICE))
    sent, let_through = asyncio.Event(), asyncio.Event()

    async def hold_bindings(request):
        if request.path.endswith("/binding"):
            sent.set()
            await let_through.wait()

    proxy.intercept = hold_bindings
    binding = asyncio.create_task(bind(a, slow))
    await sent.wait()
    stopping = asyncio.create_task(a.process.stop())
    await eventually(lambda: a.process.log_tail(1).endswith("stopping"))
    let_through.set()

    assert (await binding, await stopping) == ("", 0)
    await sandbox.running("slow")
    await becomes_sole_leader(sandbox, "b")
