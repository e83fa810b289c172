"""Volcano's verbs.

A predicate that we can decode is always answered with status 200. On any other, Volcano writes
the URL, with its token, into the pod's condition for its owner to read.
"""

import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple

import msgspec
import numpy as np
from aiohttp import web
from msgspec.structs import replace

from extender.cluster.tables import Array
from extender.errors import BadInput
from extender.kube.events import ObjectRef
from extender.kube.volcano_jobs import VolcanoJobs
from extender.objects.meta import Owner
from extender.objects.pod import Pod
from extender.scheduling import reasons
from extender.scheduling.reasons import Reason
from extender.scheduling.request import Request
from extender.scheduling.volcano.enqueue import Hopeless, hopeless
from extender.scheduling.volcano.nodes import Guest
from extender.scheduling.volcano.placer import Placer, Task
from extender.server import volcano_wire as wire
from extender.server.metrics import Metrics
from extender.server.notices import Notices
from extender.server.verb_route import verb_route
from extender.workloads.membership import Membership

log = logging.getLogger(__name__)

# A pod that waits alone is the latest task in every cycle, and its workload may be rescaled.
_REREAD_SECONDS = 5.0
_pod = msgspec.json.Decoder(Pod)


class _Latest(NamedTuple):
    pod: msgspec.Raw
    task: Task | Reason
    read_at: float


class VolcanoVerbs:
    def __init__(
        self,
        placer: Placer,
        member: Callable[[Pod], Awaitable[Membership | None]],
        jobs: VolcanoJobs,
        notices: Notices,
        metrics: Metrics,
        not_serving: Callable[[], str | None],
    ) -> None:
        self._placer = placer
        self._scheduler = placer.scheduler
        self._cache = placer.scheduler.cache
        self._member = member
        self._jobs = jobs
        self._notices = notices
        self._metrics = metrics
        self._not_serving = not_serving
        self._latest: _Latest | None = None
        placer.on_placed.append(notices.placed)

    def routes(self) -> list[web.RouteDef]:
        metrics = self._metrics
        return [
            verb_route(metrics, "volcano/predicate", wire.PredicateCall, self._predicate),
            verb_route(metrics, "volcano/prioritize", wire.PrioritizeCall, self._prioritize),
            verb_route(metrics, "volcano/jobEnqueueable", wire.EnqueueCall, self._job_enqueueable),
        ]

    async def _predicate(self, call: wire.PredicateCall) -> bytes:
        if objection := self._not_serving():
            return wire.failure(call.task, objection)
        try:
            task = self._known(call.task) or await self._read(call.task)
            reason = task if isinstance(task, Reason) else self._judge(task, call)
        except Exception:
            log.exception("a predicate failed")
            return wire.failure(call.task, "xpu-extender failed; its log has the cause")
        self._metrics.count_verdicts({reason.label if reason else reasons.FITS: 1})
        return wire.refusal(call.task, reason) if reason else wire.PASS

    def _judge(self, task: Task, call: wire.PredicateCall) -> Reason | None:
        node = call.node
        if not node.tasks:
            return self._placer.predicate(task, node.name)
        leaving = any(each.status == wire.RELEASING for each in node.tasks.values())
        guests = self._guests(task, node)
        return self._placer.predicate(task, node.name, guests, leaving and call.exceeds_idle)

    async def _prioritize(self, call: wire.PrioritizeCall) -> bytes:
        if objection := self._not_serving():
            return msgspec.json.encode({"errorMessage": objection})
        task, nodes = self._known(call.task) or await self._read(call.task), call.nodes or []
        if isinstance(task, Reason):
            return b'{"nodeScore":{}}'
        names = [node.name for node in nodes]
        hosts = self._cache.hosts.rows(names)
        scores = self._placer.scores(task, hosts, lambda: self._all_guests(task, nodes, hosts))
        return msgspec.json.encode({"nodeScore": dict(zip(names, scores.tolist(), strict=True))})

    async def _job_enqueueable(self, call: wire.EnqueueCall) -> bytes:
        if self._not_serving():
            return wire.REJECT  # It is asked again in the next cycle.
        job, about = call.job, None
        if owner := job.volcano_job:
            about = ObjectRef("Job", job.namespace, owner.name, owner.uid, owner.api_version)
            samples = await self._from_templates(job.namespace, owner)
        else:
            samples = await self._from_pods(job)
        for pod, member in samples:
            if found := hopeless(self._scheduler, self._placer.offers, pod, member):
                self._turn_away(pod, found, about)
                return wire.REJECT
        return wire.ABSTAIN

    async def _from_templates(
        self, namespace: str, job: Owner
    ) -> list[tuple[Pod, Membership | None]]:
        workload = await self._jobs.workload(namespace, job)
        if workload is None:
            return []
        # The controller fills this in.
        name = next(iter(self._scheduler.settings.dialects.volcano.scheduler_names), "")
        pods = [workload.pod(each) for each in workload.templates if each.pods]
        pods = [replace(pod, spec=replace(pod.spec, scheduler_name=name)) for pod in pods]
        return [(pod, workload.member(pod)) for pod in pods]

    async def _from_pods(self, job: wire.JobInfo) -> list[tuple[Pod, Membership | None]]:
        by_role = {task.task_role: task for task in (job.tasks or {}).values()}
        pods = [pod for task in by_role.values() if (pod := _readable(task.pod))]
        return [(pod, await self._member(pod)) for pod in pods]

    def _turn_away(self, pod: Pod, found: Hopeless, about: ObjectRef | None) -> None:
        self._notices.warn(pod, "NeverFits", f"kept out of its queue: {found.text}", about)
        if found.request:
            self._suggest(found.request, found.hosts, about)
        self._scheduler.waitlist.show(pod, found.request, found.verdicts)

    def _suggest(self, request: Request, hosts: Array, about: ObjectRef | None = None) -> None:
        if roomiest := self._scheduler.best_refused(request, hosts):
            self._notices.refused(request, roomiest, about)

    def _known(self, info: wire.TaskInfo) -> Task | Reason | None:
        latest = self._latest
        if (
            latest
            and latest.pod == info.pod
            and time.monotonic() < latest.read_at + _REREAD_SECONDS
        ):
            return latest.task
        return None

    async def _read(self, info: wire.TaskInfo) -> Task | Reason:
        pod = _readable(info.pod)
        if pod is None:
            return reasons.bad_request("xpu-extender cannot read the pod")
        member = await self._member(pod)
        if known := self._known(info):  # Other calls for the task waited for the same answer.
            return known
        try:
            task: Task | Reason = self._placer.task(pod, member)
        except BadInput as error:
            task = reasons.bad_request(str(error))
        self._latest = _Latest(info.pod.copy(), task, time.monotonic())
        if isinstance(task, Task) and task.request.check and task.sheet.verdicts.codes.all():
            self._suggest(task.request, np.flatnonzero(self._placer.offers.likely(pod)))
        return task

    def _guests(self, task: Task, node: wire.NodeInfo) -> list[Request]:
        """The node's tasks with devices that the watch has not shown bound."""
        guests = []
        for each in (node.tasks or {}).values():
            if self._cache.tenant(each.uid) or each.uid == task.request.uid:
                continue
            request = self._placer.requests.get(each.uid)
            if request is None and (pod := _readable(each.pod)):
                with suppress(BadInput):
                    request = self._placer.read(pod)
            if request and request.demands:
                guests.append(request)
        return guests

    def _all_guests(self, task: Task, nodes: list[wire.NodeInfo], hosts: Array) -> list[Guest]:
        return [
            (guest, host)
            for node, host in zip(nodes, hosts.tolist(), strict=True)
            if node.tasks and host
            for guest in self._guests(task, node)
        ]


def _readable(raw: msgspec.Raw) -> Pod | None:
    try:
        return _pod.decode(raw)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
