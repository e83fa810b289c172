"""Wakes pods for which room has appeared in a way that kube-scheduler cannot see.

It retries a refused pod on cluster events, or else after five minutes. A hold that expires is no
event, and neither is our cache catching up just after its retry.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from itertools import chain

from extender.kube.client import Api, CallFailed
from extender.kube.pods import touch_pod
from extender.scheduling.scheduler import Scheduler

TICK_SECONDS = 1.0


async def keep_time(scheduler: Scheduler) -> None:
    """Expire holds and notice silent plugins. A standby does this too, so that it stays warm."""
    while True:
        await asyncio.sleep(TICK_SECONDS)
        scheduler.tick()


async def wake_pods(api: Api, scheduler: Scheduler, not_serving: Callable[[], str | None]) -> None:
    waitlist, serving = scheduler.waitlist, False
    while True:
        await asyncio.sleep(TICK_SECONDS)
        served, serving = serving, not not_serving()
        if not serving:
            continue
        for pod in chain([] if served else waitlist.orphans(), scheduler.unblocked()):
            await asyncio.sleep(0)
            if pod is not None:
                with suppress(CallFailed), waitlist.waking(pod.metadata.uid):
                    await touch_pod(api, pod)
