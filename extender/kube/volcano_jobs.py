"""Volcano Jobs' pod templates, for jobs that have no pods until they are let into a queue."""

import logging
import time
from collections.abc import Callable
from urllib.parse import quote

import msgspec

from extender.kube.client import Api, CallFailed
from extender.objects.meta import Object, Owner
from extender.workloads.manifests import Workload
from extender.workloads.roles import templates_of

log = logging.getLogger(__name__)

# Volcano gives up on a call after a second, and then keeps the job out.
TIMEOUT_SECONDS = 0.5
# Templates cannot be edited, but replica counts can.
KEEP_SECONDS = 30.0
MAX_REMEMBERED = 4096


class _Job(Object):
    spec: dict[str, object] = {}


class VolcanoJobs:
    def __init__(self, api: Api, clock: Callable[[], float] = time.monotonic) -> None:
        self._api = api
        self._clock = clock
        self._known: dict[str, tuple[Workload | None, float]] = {}

    async def workload(self, namespace: str, job: Owner) -> Workload | None:
        """None if it cannot be read."""
        known = self._known.pop(job.uid, None)
        if known is None or self._clock() - known[1] >= KEEP_SECONDS:
            known = await self._read(namespace, job.name), self._clock()
        self._known[job.uid] = known
        if len(self._known) > MAX_REMEMBERED:
            del self._known[next(iter(self._known))]
        return known[0]

    async def _read(self, namespace: str, name: str) -> Workload | None:
        path = "/apis/batch.volcano.sh/v1alpha1/namespaces/{}/jobs/{}".format(
            quote(namespace, safe=""), quote(name, safe="")
        )
        try:
            body = await self._api.get(path, timeout_seconds=TIMEOUT_SECONDS)
            templates = templates_of("VolcanoJob", msgspec.json.decode(body, type=_Job).spec)
        except (CallFailed, msgspec.DecodeError) as error:
            log.warning("cannot read the Volcano Job %r: %s", f"{namespace}/{name}", error)
            return None
        return Workload("VolcanoJob", name, namespace, tuple(templates))
