"""Explain: why a pod waits, node by node, and what would fit."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from extender.api.errors import NotFound
from extender.api.live import Live
from extender.api.placement import describe_placement
from extender.api.plan import plan_job
from extender.api.plan_cluster import device_types
from extender.api.plan_input import DeviceType, Job
from extender.api.plan_manifests import job_of_training
from extender.api.replica import Replica
from extender.cluster.ledger import FACTS_ONLY
from extender.cluster.views import NodeView
from extender.dialects.contract import Demand
from extender.dialects.registry import Dialects
from extender.dialects.settings import DialectSettings
from extender.errors import BadInput
from extender.objects.pod import Pod
from extender.scheduling.filter import judge
from extender.scheduling.jobs.offerable import offerable
from extender.scheduling.reasons import Reason, Verdicts
from extender.scheduling.request import Request
from extender.scheduling.volcano.nodes import refuse_unassigned
from extender.training.layouts import smallest_job
from extender.training.spec import read_spec
from extender.v1.explain_pb2 import ExplainRequest, ExplainResponse, NodeVerdict
from extender.v1.plan_pb2 import PlanResponse
from extender.workloads.membership import membership
from extender.workloads.training import PodTraining

_RULED_OUT = Reason("", "ruled out by the pod's selector or affinity, a taint, or a cordon")
# From the API server's own condition on a gated pod.
_GATED = "non-empty scheduling gates"


class _Verdicts(NamedTuple):
    names: list[str]
    codes: list[int]
    reasons: list[Reason]
    resources: list[str]


async def explain(request: ExplainRequest, live: Live) -> ExplainResponse:
    if request.max_nodes < 0:
        raise BadInput(f"max_nodes must be 0 or more, not {request.max_nodes}")
    namespace, _, name = request.pod.strip().rpartition("/")
    if not name or "/" in namespace:
        raise BadInput(f"name a pod as NAMESPACE/POD, not {request.pod[:100]!r}")
    reply = ExplainResponse(pod=f"{namespace or 'default'}/{name}")
    for pod in live.scheduler.cache.pending.values():
        if pod.metadata.name == name and pod.key == reply.pod:
            return await _explain_pending(reply, pod, request.max_nodes, live)
    return await live.read(_explain_bound, reply)


async def _explain_pending(
    reply: ExplainResponse, pod: Pod, max_nodes: int, live: Live
) -> ExplainResponse:
    scheduler, cache = live.scheduler, live.scheduler.cache
    reply.last_attempt = pod.status.scheduling_message
    # Filter calls, for it or for its siblings, knew what its workload says.
    refused, member = scheduler.waitlist.refused.get(pod.metadata.uid), membership(pod)
    if job := scheduler.holds.known(member):
        member = member and job.completed(member)
    elif refused:
        member = refused.request.member
    try:
        request = scheduler.request(pod, member)
    except BadInput as error:
        reply.summary = f"cannot be scheduled: {error}"
        return reply
    # A job's own holds are no obstacle to it, and its plan accounts for other jobs'.
    planned = scheduler.holds.covers(request)
    verdicts = judge(cache, request, priority=FACTS_ONLY if planned else None)
    if request.is_helper and job and job.blocked:
        verdicts.refuse(slice(None), job.blocked[0])
    unassigned = Verdicts.passing(cache.hosts.size)
    if pod.spec.scheduler_name in (volcano := live.settings.dialects.volcano).scheduler_names:
        for each in (verdicts, unassigned):
            refuse_unassigned(cache, volcano, request, each)
    offered = offerable(cache, pod)
    verdicts.refuse(~offered, _RULED_OUT)
    known = np.flatnonzero(cache.hosts.name[: cache.hosts.size])
    judged = _Verdicts(
        cache.hosts.name[known].tolist(),
        verdicts.codes[known].tolist(),
        verdicts.reasons.values,
        [demand.resource for demand in request.demands],
    )
    if planned:
        plan = scheduler.holds.preview(request, allowed=offered & (unassigned.codes == 0))
        reply.placement.CopyFrom(await describe_placement(live, request, plan))
    if request.warning:
        reply.warnings.append(request.warning)
    if request.check:
        cluster = await live.read(device_types), live.settings.dialects
        analysis = await live.run(_analysis, request.check.training, request.demands, *cluster)
        reply.analysis.MergeFrom(analysis)
    reply = await live.read(_with_nodes, reply, judged, max_nodes)
    _conclude(reply, request, fitting=judged.codes.count(0), nodes=len(known))
    return reply


def _analysis(
    training: PodTraining,
    demands: tuple[Demand, ...],
    types: list[DeviceType],
    settings: DialectSettings,
) -> PlanResponse:
    job = job_of_training(training, demands, Dialects(settings))
    try:
        return plan_job(job, types)
    except BadInput as error:
        return PlanResponse(summary=str(error))


def _conclude(reply: ExplainResponse, request: Request, fitting: int, nodes: int) -> None:
    placement = reply.placement
    reply.schedulable = fitting > 0 and not placement.blocked
    if not reply.schedulable:
        nearest = next((each.reason for each in reply.nodes), "the cluster has no nodes")
        reply.summary = f"waits: {placement.blocked if fitting else nearest}"
    elif _GATED in reply.last_attempt:
        reply.schedulable, reply.summary = False, "waits: it has scheduling gates"
    elif request.member and placement.pods:
        own = [each.node for each in placement.pods if each.rank == request.member.rank]
        holds = "is holding" if placement.held else "would get"
        place = f"; this pod's is on {own[0]}" if own else ""
        reply.summary = f"can start: its job {holds} {len(placement.pods)} places{place}"
    else:
        reply.summary = f"can start: it fits {fitting} of {nodes} nodes"


def _with_nodes(
    replica: Replica, reply: ExplainResponse, judged: _Verdicts, max_nodes: int
) -> ExplainResponse:
    reasons = [None, *judged.reasons]

    def promise(entry: tuple[int, str]) -> tuple[int, str]:
        reason = reasons[entry[0]]
        irrelevant = reason is not None and reason.label in ("", "no_devices")
        return 0 if reason is None else 1 + reason.never + irrelevant, entry[1]

    entries = sorted(zip(judged.codes, judged.names, strict=True), key=promise)
    for code, name in entries[: max_nodes or None]:
        if view := replica.nodes.get(name):
            reply.nodes.append(_node_verdict(view, reasons[code], judged.resources))
    for code, nodes in Counter(judged.codes).most_common():
        if reason := reasons[code]:
            reply.reasons.add(text=reason.text, nodes=nodes)
    return reply


def _node_verdict(view: NodeView, reason: Reason | None, resources: list[str]) -> NodeVerdict:
    devices = [each for each in view.devices if each.resource in resources]
    healthy = [each for each in devices if each.healthy and not each.cordoned]
    return NodeVerdict(
        node=view.name,
        fits=reason is None,
        reason=reason.text if reason else "",
        unresolvable=reason is not None and reason.never,
        model=" + ".join(sorted({each.model for each in devices})),
        devices=len(devices),
        healthy_devices=len(healthy),
        free_devices=sum(not each.in_use for each in healthy),
        most_free_memory_mib=max(
            [0, *(each.memory_mib - each.used_memory_mib for each in healthy)]
        ),
        usable_bytes=min((each.usable_bytes for each in devices), default=0),
        free_cpu=max(view.allocatable.get("cpu", 0) - view.used_cpu_milli, 0) / 1000,
        free_host_bytes=max(view.allocatable.get("memory", 0) - view.used_host_bytes, 0),
        notes=[*view.notes, *(f"locked: {value}" for value in view.locks.values())],
    )


def _explain_bound(replica: Replica, reply: ExplainResponse) -> ExplainResponse:
    found = ((view, pod) for view in replica.nodes.values() for pod in view.pods)
    view, pod = next((each for each in found if each[1].key == reply.pod), (None, None))
    if view is None or pod is None:
        raise NotFound(f"no pod {reply.pod!r} is waiting or holding devices")
    held = [each for each in view.devices if any(part.pod == pod.key for part in each.slices)]
    reply.node, reply.schedulable = view.name, True
    reply.summary = f"is bound to {view.name}, with {pod.devices} of its devices"
    reply.nodes.append(_node_verdict(view, None, [each.resource for each in held]))
    reply.warnings.extend(f"device {each} is no longer on the node" for each in pod.lost_devices)
    reply.warnings.extend(f"device {each.index} is unhealthy" for each in held if not each.healthy)
    if pod.spec and held:
        models = {each.model for each in held}
        try:
            spec = read_spec(pod.spec)
            if spec.devices is None:
                alike = (each for node in replica.nodes.values() for each in node.pods)
                pods = pod.job_pods or sum(each.job == pod.job != "" for each in alike) or 1
                spec = smallest_job(spec, pods * pod.devices)
            types = [each for each in device_types(replica) if each.model in models]
            reply.analysis.MergeFrom(plan_job(Job(spec), types, suggest=False))
        except BadInput as error:
            reply.warnings.append(f"memory was not checked: {error}")
    return reply
