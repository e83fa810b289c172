"""Plan and ListPresets: will a job fit, and what would? Pure, and free of NumPy."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from extender.api.plan_input import DeviceType, Job, read_jobs
from extender.errors import BadInput
from extender.hardware.catalogue import ACCELERATORS, Accelerator, accelerator
from extender.training.frameworks import FRAMEWORKS
from extender.training.memory import Analysis, analyse
from extender.training.presets import PRESETS
from extender.training.search import MOST_DEVICES, Kind, suggestions
from extender.training.spec import Spec
from extender.training.step_time import step_time
from extender.training.traffic import traffic
from extender.training.verdict import Judgement, Verdict, judge, summary
from extender.v1 import plan_pb2 as pb

if TYPE_CHECKING:
    from extender.dialects.settings import DialectSettings

# In one request. The search for a very large mixture of experts takes seconds.
MAX_SEARCHES = 4
_MAX_BATCH = 1 << 26  # as for a stated globalBatch
_SEVERITY = {
    Verdict.FITS: pb.Fit.FITS,
    Verdict.TIGHT: pb.Fit.TIGHT,
    Verdict.EXCEEDS: pb.Fit.EXCEEDS,
}
_KINDS = {
    Kind.SMALLEST_CHANGE: pb.PlanSuggestion.KIND_SMALLEST_CHANGE,
    Kind.FASTEST: pb.PlanSuggestion.KIND_FASTEST,
    Kind.LEAST_DEVICES: pb.PlanSuggestion.KIND_LEAST_DEVICES,
}


def plan(
    request: pb.PlanRequest,
    device_types: Sequence[DeviceType] = (),
    dialect_settings: "DialectSettings | None" = None,
) -> pb.PlanResponse:
    """`device_types` are the cluster's, and count only when the request names no device."""
    return plan_worst(request, device_types, dialect_settings)[0]


def plan_worst(
    request: pb.PlanRequest,
    device_types: Sequence[DeviceType],
    dialect_settings: "DialectSettings | None",
) -> tuple[pb.PlanResponse, Job]:
    """The reply, and the job that leads it."""
    if request.devices < 0:
        raise BadInput(f"the number of devices must be above 0, not {request.devices}")
    named = accelerator(request.device) if request.device else None
    jobs = read_jobs(request.text, dialect_settings, request.devices)
    replies, searches_left = [], 0 if request.skip_suggestions else MAX_SEARCHES
    for job in jobs:
        reply = plan_job(job, named or device_types, suggest=searches_left > 0)
        if reply.verdict != pb.Fit.FITS and not request.skip_suggestions:
            if searches_left <= 0:
                reply.warnings.append("plan this job alone to see what would fit")
            searches_left -= 1
        replies.append(reply)
    worst, job = max(zip(replies, jobs, strict=True), key=lambda pair: pair[0].verdict)
    worst.others.extend(reply for reply in replies if reply is not worst)
    return worst, job


def plan_job(
    job: Job, devices: Accelerator | Sequence[DeviceType], suggest: bool = True
) -> pb.PlanResponse:
    """Against one named device, or the best of a cluster's."""
    analysis = analyse(job.spec)
    reply = _describe(job, analysis)
    if isinstance(devices, Accelerator):
        device = DeviceType(devices.name, devices.usable_bytes, devices)
    else:
        device = _choose(reply, job, analysis, devices)
    device = job.granted(device)
    _judge(reply, analysis, device)
    _estimate(reply, job.spec, device.accelerator)
    if suggest and reply.verdict != pb.Fit.FITS:
        _suggest(reply, job, device)
    return reply


def list_presets(request: pb.ListPresetsRequest) -> pb.ListPresetsResponse:
    reply = pb.ListPresetsResponse(frameworks=list(FRAMEWORKS))
    for name, model in PRESETS.items():
        reply.models.add(
            name=name, parameters=model.parameters, layers=model.layers, experts=model.experts
        )
    for each in ACCELERATORS.values():
        reply.devices.add(name=each.name, label=each.display_name, usable_bytes=each.usable_bytes)
    return reply


def _describe(job: Job, analysis: Analysis) -> pb.PlanResponse:
    return pb.PlanResponse(
        workload=job.workload.title if job.workload else "",
        model=job.spec.model.name,
        framework=job.spec.framework,
        parameters=analysis.parameters,
        active_parameters=analysis.active_parameters,
        layout=_layout(job.spec),
        pods=job.pods,
        inferred=job.inferred,
        annotation=job.spec.as_yaml(),
        warnings=(*job.warnings, *analysis.warnings),
    )


def _layout(spec: Spec) -> pb.PlanLayout:
    layout = spec.parallelism
    batch = spec.microbatches * spec.micro_batch * (layout.dp or 1)
    if batch > _MAX_BATCH:
        raise BadInput(f"a step would take {batch:,} sequences, above the limit of {_MAX_BATCH:,}")
    return pb.PlanLayout(
        devices=spec.devices or 0,
        tp=layout.tp,
        pp=layout.pp,
        cp=layout.cp,
        ep=layout.ep,
        dp=layout.dp or 1,
        zero=layout.zero,
        seq_len=spec.seq_len,
        micro_batch=spec.micro_batch,
        global_batch=batch,
        recompute=spec.recompute,
    )


def _choose(
    reply: pb.PlanResponse, job: Job, analysis: Analysis, device_types: Sequence[DeviceType]
) -> DeviceType:
    """List the cluster's types that the job could get, and give the best."""
    resources = job.resources
    offered = [each for each in device_types if not resources or each.resource in resources]
    if not any(each.usable_bytes for each in offered):
        kind = " or ".join(sorted(resources)) or "accelerator"
        raise BadInput(
            f"the cluster has no {kind} whose memory is known; name a device, such as h100-80gb"
        )
    needed = job.spec.devices or 1

    def judged(device: DeviceType) -> Judgement:
        return judge(analysis, device.accelerator, job.granted(device).usable_bytes)

    def preference(device: DeviceType) -> tuple[int, ...]:
        verdict = judged(device).verdict
        # The smallest device that fits leaves the larger ones to jobs that need them.
        size = device.usable_bytes if verdict is Verdict.FITS else -device.usable_bytes
        unusable = not device.usable_bytes, verdict is Verdict.EXCEEDS, device.devices < needed
        return (*unusable, _SEVERITY[verdict], device.free_devices < needed, size)

    offered.sort(key=preference)
    for each in offered:
        judgement = judged(each)
        reply.device_types.add(
            model=each.model,
            usable_bytes=each.usable_bytes,
            need_bytes=judgement.need_bytes,
            verdict=_SEVERITY[judgement.verdict] if each.usable_bytes else None,
            devices=each.devices,
            free_devices=each.free_devices,
        )
    best = offered[0]
    if best.devices < needed:
        reply.warnings.append(
            f"the job needs {needed} devices, but the cluster has {best.devices} {best.name}"
        )
    return best


def _judge(reply: pb.PlanResponse, analysis: Analysis, device: DeviceType) -> None:
    usable = device.usable_bytes
    judgement = judge(analysis, device.accelerator, usable)
    reply.verdict = _SEVERITY[judgement.verdict]
    reply.need_bytes, reply.usable_bytes, reply.device = judgement.need_bytes, usable, device.name
    reply.worst_stage = analysis.worst().index
    reply.summary = summary(judgement.verdict, judgement.need_bytes, usable, device.name)
    for stage in analysis.stages:
        reply.stages.add(
            stage=stage.index,
            layers=stage.layers,
            terms=[pb.PlanTerm(name=name, bytes=size) for name, size in stage.terms.items()],
            allocated_bytes=stage.allocated_bytes,
            reserved_bytes=stage.reserved_bytes,
            device_bytes=stage.device_bytes,
            verdict=_SEVERITY[judge(analysis, device.accelerator, usable, [stage.index]).verdict],
        )


def _estimate(reply: pb.PlanResponse, spec: Spec, device: Accelerator | None) -> None:
    for flow in traffic(spec):
        reply.traffic.add(
            axis=flow.axis, degree=flow.degree, pattern=flow.pattern, bytes=flow.bytes
        )
    if device is None:
        return
    step = step_time(spec, device)
    for shown, axis in zip(reply.traffic, step.axes, strict=True):
        shown.seconds, shown.exposed_seconds = axis.seconds, axis.exposed_seconds
    reply.step_time.CopyFrom(
        pb.PlanStepTime(
            seconds=step.seconds,
            compute_seconds=step.compute_seconds,
            bubble_seconds=step.bubble_seconds,
            communication_seconds=step.communication_seconds,
            tokens_per_second=step.tokens_per_second,
        )
    )


def _suggest(reply: pb.PlanResponse, job: Job, device: DeviceType) -> None:
    known = device.accelerator
    for each in suggestions(job.spec, known, device.usable_bytes, job.devices_per_pod):
        reply.suggestions.add(
            kind=_KINDS[each.kind],
            change=each.change,
            layout=_layout(each.spec),
            need_bytes=each.need_bytes,
            step_seconds=step_time(each.spec, known).seconds if known else 0,
            annotation=each.spec.as_yaml(),
        )
    if not reply.suggestions:
        reply.warnings.append(
            f"no layout with this global batch fits on up to {MOST_DEVICES:,} of these devices"
        )
