"""Binds whose pod or node changes while they wait for the lock."""

import asyncio
from datetime import UTC, datetime

from extender.sandbox.nodes import device_id, hami_nvidia_node
from extender.sandbox.pods import pod
from tests.offline import GPU
from tests.server.verbs_offline import Served

LOCK = "hami.io/mutex.lock"


def locked(**options):
    lock = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ},default,other"
    return Served(hami_nvidia_node("a", annotations={LOCK: lock}, **options), pod("other"))


async def queued(served, manifest):
    served.put(manifest)
    meta = manifest["metadata"]
    task = asyncio.create_task(served.binder.bind("default", meta["name"], meta["uid"], "a"))
    for _ in range(20):
        await asyncio.sleep(0)
    assert not task.done()
    return task


async def test_a_deleted_pods_bind_leaves_the_lock_to_a_new_pod_of_its_name():
    served, old, new = locked(), pod("p", {GPU: 1}), pod("p", {GPU: 1})
    new["metadata"]["uid"] = "new"
    first = await queued(served, old)
    served.delete(old)
    second = await queued(served, new)

    served.put(hami_nvidia_node("a"))

    assert "deleted" in await first
    assert await second == ""
    assert served.stored["a"]["metadata"]["annotations"].get(LOCK, "").endswith(",default,p")


async def test_a_device_that_fails_during_the_wait_is_not_given_out():
    served = locked(devices=2)
    binding = await queued(served, pod("p", {GPU: 1}))
    (chosen,) = (each.index for each in served.cache.view("a").devices if each.in_use)

    served.put(hami_nvidia_node("a", devices=2, unhealthy=[chosen]))

    assert await binding == ""
    written = served.stored["p"]["metadata"]["annotations"]["hami.io/vgpu-devices-allocated"]
    assert written.startswith(device_id("a", 1 - chosen))


async def test_a_bind_refused_after_the_wait_leaves_no_lock_and_no_assumption():
    served = locked(devices=1)
    binding = await queued(served, pod("p", {GPU: 1}))

    served.put(hami_nvidia_node("a", devices=1, unhealthy=[0]))

    assert "unhealthy" in await binding
    assert LOCK not in served.stored["a"]["metadata"]["annotations"]
    assert served.cache.assumed == {}
