"""What the cache cannot tell of a job's past.

Partly bound jobs get their holds back before anything else is decided after a takeover, and ranks
that have succeeded stop counting towards the room that a job needs.
"""

import asyncio
import logging
from datetime import UTC, datetime
from urllib.parse import quote

from extender.errors import BadInput
from extender.kube.client import Api, CallFailed
from extender.kube.owners import Owners
from extender.kube.pods import get_pod
from extender.kube.watch import list_all
from extender.objects.pod import Pod
from extender.scheduling.scheduler import Scheduler
from extender.workloads.membership import JOB, JOBSET, KUBEFLOW, Membership, membership

log = logging.getLogger(__name__)

# A job with no waiting pod, and no pod newer than this, is running or finishing, not starting.
RECENT_SECONDS = 600
# Filter calls wait for this, and kube-scheduler gives up on them after 30 s.
PATIENCE_SECONDS = 10.0

# The kinds that make a failed pod again while others stay finished.
_NAME_LABELS = {
    "Job": JOB + "job-name",
    "JobSet": JOBSET + "jobset-name",
    "TrainJob": JOBSET + "jobset-name",
    "PyTorchJob": KUBEFLOW + "job-name",
}


class Restorer:
    def __init__(self, api: Api, scheduler: Scheduler, owners: Owners) -> None:
        self._api = api
        self._scheduler = scheduler
        self._owners = owners
        self._turn = asyncio.Lock()
        self._looks: dict[str, asyncio.Task[None]] = {}
        scheduler.holds.on_missing.append(self._look_for_finished)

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

    def _look_for_finished(self, job: Membership) -> None:
        if job.kind in _NAME_LABELS and job.key not in self._looks:
            look = self._looks[job.key] = asyncio.create_task(self._report_finished(job))
            look.add_done_callback(lambda _: self._looks.pop(job.key))

    async def _report_finished(self, job: Membership) -> None:
        namespace, name = job.name.split("/", 1)
        path = f"/api/v1/namespaces/{quote(namespace, safe='')}/pods"
        selectors = {
            "labelSelector": f"{_NAME_LABELS[job.kind]}={name}",
            "fieldSelector": "status.phase=Succeeded",
        }
        try:
            pods = await list_all(self._api, path, Pod, selectors)
        except CallFailed as error:
            log.warning("cannot list the finished pods of %s %r: %s", job.kind, job.name, error)
            return
        holds = self._scheduler.holds
        members = ((pod, membership(pod)) for pod in pods)
        # A launcher's number, or an earlier job's of the same name, is no rank of this job.
        holds.finish(
            job.key,
            (
                each
                for pod, each in members
                if each and each.key == job.key and holds.roll.read(pod, each)
            ),
        )
