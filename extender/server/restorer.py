"""Gives partly bound jobs their holds back, before anything else is decided after a takeover."""

import asyncio
import logging
from datetime import UTC, datetime

from extender.errors import BadInput
from extender.kube.client import Api, CallFailed
from extender.kube.owners import Owners
from extender.kube.pods import get_pod
from extender.objects.pod import Pod
from extender.scheduling.scheduler import Scheduler

log = logging.getLogger(__name__)

# A job with no waiting pod, and no pod newer than this, is running or finishing, not starting.
RECENT_SECONDS = 600
# Filter calls wait for this, and kube-scheduler gives up on them after 30 s.
PATIENCE_SECONDS = 10.0


class Restorer:
    def __init__(self, api: Api, scheduler: Scheduler, owners: Owners) -> None:
        self._api = api
        self._scheduler = scheduler
        self._owners = owners
        self._turn = asyncio.Lock()

    async def restore(self) -> None:
        holds = self._scheduler.holds
        async with self._turn:
            if holds.restored:
                return
            try:
                async with asyncio.timeout(PATIENCE_SECONDS):
                    await asyncio.gather(*map(self._restore, self._scheduler.cache.jobs()))
            except TimeoutError:
                log.warning("some partly bound jobs will get their holds only with their next pod")
            holds.restored = True

    async def _restore(self, job: str) -> None:
        try:
            pod = self._scheduler.holds.roll.waiting_pod(job) or await self._recent_pod(job)
            request = pod and self._scheduler.request(pod, await self._owners.member(pod))
        except (BadInput, CallFailed):
            return
        volcano = self._scheduler.settings.dialects.volcano.scheduler_names
        if pod and pod.spec.scheduler_name in volcano:
            return  # Volcano's queues decide what runs, so nothing is held for its jobs.
        bound = len(self._scheduler.cache.tenants_of(job))
        if request and request.is_planned and 0 < bound < request.job_pods:
            self._scheduler.holds.restore(request)

    async def _recent_pod(self, job: str) -> Pod | None:
        cache = self._scheduler.cache
        cutoff = f"{datetime.fromtimestamp(cache.wall() - RECENT_SECONDS, UTC):%Y-%m-%dT%H:%M:%SZ}"
        tenants = cache.tenants_of(job).values()
        newest = max(tenants, key=lambda tenant: (tenant.created, tenant.key), default=None)
        if newest is None or newest.leaving or newest.created < cutoff:
            return None
        return await get_pod(self._api, *newest.key.split("/", 1))
