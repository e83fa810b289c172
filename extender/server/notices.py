"""What a pod's owner is told in events, beyond the scheduler's own reasons."""

import asyncio
import logging
from collections.abc import Coroutine, Iterable
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, TypeVar

import numpy as np

from extender.api.live import Live
from extender.api.placement import pool_warnings
from extender.errors import BadInput, Unavailable
from extender.hardware.catalogue import Accelerator
from extender.kube.events import Events, ObjectRef
from extender.objects.pod import Pod
from extender.scheduling.ask import MemoryFinding
from extender.scheduling.jobs.planner import Plan
from extender.scheduling.request import Request
from extender.server.metrics import Metrics
from extender.training.search import best_suggestion
from extender.training.spec import Spec
from extender.training.verdict import Verdict

log = logging.getLogger(__name__)

T = TypeVar("T")

# Beyond this, a flood of distinct specs would only keep the worker from other work.
MAX_TASKS = 16

_EVENT_REASONS = {
    None: "MemoryUnchecked",
    Verdict.TIGHT: "MemoryTight",
    Verdict.EXCEEDS: "MemoryExceeded",
}


class Notices:
    def __init__(self, events: Events, metrics: Metrics, live: Live) -> None:
        self._events = events
        self._metrics = metrics
        self._live = live
        live.scheduler.holds.on_plan.append(self._planned)
        self._tasks: set[asyncio.Task[Any]] = set()
        self._search = lru_cache(maxsize=256)(self._start_search)

    def placed(self, request: Request, findings: Iterable[MemoryFinding]) -> None:
        """The pod has been given a node. Warn if its memory there is in doubt."""
        if request.warning:
            self.warn(request.pod, _EVENT_REASONS[None], request.warning)
        for finding in findings:
            self._count(request, finding)
            if finding.verdict is not Verdict.FITS:
                self.warn(request.pod, _EVENT_REASONS[finding.verdict], _worded(request, finding))
            if finding.verdict is Verdict.EXCEEDS:
                self._suggest(request, finding)

    def refused(
        self, request: Request, roomiest: MemoryFinding, about: ObjectRef | None = None
    ) -> None:
        """No type of device is large enough. Say what would fit, once the search has run."""
        self._count(request, roomiest)
        self._suggest(request, roomiest, about)

    def warn(self, pod: Pod, reason: str, message: str, about: ObjectRef | None = None) -> None:
        """`about` gets the event instead, for a pod that does not exist yet."""
        meta = pod.metadata
        about = about or ObjectRef("Pod", meta.namespace, meta.name, meta.uid)
        self._events.warn(about, reason, message)

    def _count(self, request: Request, finding: MemoryFinding) -> None:
        enforced = request.check is not None and request.check.enforced
        self._metrics.count_memory(finding.verdict or "UNCHECKED", enforced)

    def _suggest(
        self, request: Request, finding: MemoryFinding, about: ObjectRef | None = None
    ) -> None:
        if request.check and len(self._tasks) < MAX_TASKS:
            spec = request.check.training.spec
            search = self._search(spec, finding.accelerator, finding.usable_bytes, request.devices)
            search.add_done_callback(partial(self._suggested, request.pod, finding, about))

    def _start_search(
        self, spec: Spec, accelerator: Accelerator | None, usable_bytes: int, per_pod: int
    ) -> asyncio.Task[str]:
        async def search() -> str:
            try:
                return await self._live.run(
                    best_suggestion, spec, accelerator, usable_bytes, per_pod
                )
            except (BadInput, Unavailable) as error:
                log.warning("the layout search failed: %s", error)
                self._search.cache_clear()
                return ""

        return self._start(search())

    def _planned(self, request: Request, plan: Plan) -> None:
        async def check() -> None:
            with suppress(Unavailable):
                for message in await self._live.read(pool_warnings, nodes, request.needs_fabric):
                    self.warn(request.pod, "NodesDiffer", message)

        nodes = self._live.scheduler.cache.hosts.name[np.unique(plan.placement)].tolist()
        self._start(check())

    def _start(self, work: Coroutine[None, None, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def _suggested(
        self, pod: Pod, finding: MemoryFinding, about: ObjectRef | None, search: asyncio.Task[str]
    ) -> None:
        if not search.cancelled() and search.result():
            self.warn(pod, "WhatWouldFit", f"{finding.text}; {search.result()}", about)


def _worded(request: Request, finding: MemoryFinding) -> str:
    notes = []
    if request.check and request.check.training.inferred:
        notes.append("read from the command line")
    if request.check and request.check.training.missing:
        notes.append(f"not found: {', '.join(request.check.training.missing)}")
    return f"{finding.text} ({'; '.join(notes)})" if notes else finding.text
