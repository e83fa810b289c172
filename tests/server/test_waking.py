import asyncio

import pytest

from extender.kube.client import NoAnswer
from extender.sandbox.nodes import device_id, hami_nvidia_node
from extender.sandbox.pods import hami_pod, pod
from extender.scheduling.reasons import BUSY, HELD
from extender.server import waking
from tests.offline import GPU
from tests.server.verbs_offline import Served

HOLDER = hami_pod("holder", "a", [device_id("a", 0)], 1000)
WAITING = pod("p", {GPU: 1})


@pytest.fixture
async def served(monkeypatch):
    monkeypatch.setattr(waking, "TICK_SECONDS", 0)
    served = Served(hami_nvidia_node("a", devices=1), HOLDER, WAITING)
    task = asyncio.create_task(waking.wake_pods(served, served.scheduler, lambda: served.objection))
    yield served
    task.cancel()


async def ticks():
    for _ in range(50):
        await asyncio.sleep(0)


async def test_a_pod_that_the_scheduler_does_not_bring_back_is_touched_only_once(served):
    """As when the node has since been tainted: kube-scheduler then has nothing to offer us."""
    for _ in range(2):
        assert served.passing(WAITING) == []
        for _ in range(3):
            served.delete(HOLDER)
            await ticks()
            served.put(HOLDER)

    assert served.patched == ["p", "p"]


async def test_a_touch_that_fails_is_made_again(served):
    assert served.passing(WAITING) == []
    served.errors.append(NoAnswer("timed out"))

    served.delete(HOLDER)
    await ticks()

    assert served.patched == ["p"]


async def test_f23_a_new_leader_wakes_the_pods_that_the_last_ones_holds_kept_out(served):
    served.objection = "not the leader"
    for name, reason in (("held", HELD), ("busy", BUSY)):
        said = {"type": "PodScheduled", "message": f"0/1 nodes are available: 1 {reason.text}."}
        served.put({**pod(name, {GPU: 1}), "status": {"conditions": [said]}})
    await ticks()
    assert served.patched == []

    served.objection = None
    await ticks()

    assert served.patched == ["held"]
