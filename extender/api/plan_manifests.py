"""The training jobs in workload manifests, read as the scheduler would read their pods."""

from functools import partial
from typing import Any

from extender.api.plan_input import DeviceType, Job, check_count, job_of_spec
from extender.dialects.contract import Demand, Share, running_devices
from extender.dialects.registry import Dialects
from extender.dialects.settings import DialectSettings
from extender.errors import BadInput
from extender.hardware.device import Hardware
from extender.objects.pod import Lifetime
from extender.units import MIB
from extender.workloads.manifests import Workload, read_workloads
from extender.workloads.membership import membership
from extender.workloads.roles import Template
from extender.workloads.training import TRAINING, PodTraining, training_of, why_not_judged


def jobs_of_manifests(documents: list[Any], settings: DialectSettings | None) -> list[Job]:
    # The pods of one job, as kubectl lists them, are planned once.
    workloads: dict[object, Workload] = {}
    for workload in read_workloads(documents):
        workloads.setdefault(_job_key(workload), workload)
    check_count(workloads)
    dialects = Dialects(settings or DialectSettings())
    found = [_of_workload(each, dialects) for each in workloads.values()]
    jobs = [each for each in found if isinstance(each, Job)]
    passed_over = tuple(each for each in found if isinstance(each, str) and each)
    if not jobs:
        nothing = f"no pod that asks for devices has the {TRAINING} annotation or Megatron's flags"
        raise BadInput(next(iter(passed_over), nothing))
    return [jobs[0]._replace(warnings=jobs[0].warnings + passed_over), *jobs[1:]]


def _job_key(workload: Workload) -> object:
    member = workload.kind == "Pod" and membership(workload.templates[0].pod)
    return member.key if member else id(workload)


def _of_workload(workload: Workload, dialects: Dialects) -> Job | str:
    """A text says why a workload that may be training was not judged; empty if it is not."""
    try:
        roles = {each.role: _of_role(workload, each, dialects) for each in workload.templates}
    except BadInput as error:
        raise BadInput(f"{workload.title}: {error}") from error
    jobs = [each for each in roles.values() if isinstance(each, Job)]
    if not jobs:
        reason = next((each for each in roles.values() if isinstance(each, str) and each), "")
        return reason and f"{workload.title}: {reason}"
    job = max(jobs, key=lambda each: each.devices_per_pod)
    warnings = [*workload.warnings, *job.warnings]
    for role, other in roles.items():
        if isinstance(other, str):
            warnings.append(f"the {role} pods have no spec, so their memory will not be checked")
        elif other and other.devices_per_pod and other.spec != job.spec:
            warnings.append(f"the {role} pods have another spec, which is not shown here")
    return job._replace(warnings=tuple(warnings))


def _of_role(workload: Workload, template: Template, dialects: Dialects) -> Job | str | None:
    """As the scheduler would read the role's pods. None for those that hold no devices."""
    pod = workload.pod(template)
    demands = dialects.demands(pod)
    devices, annotation = running_devices(demands), pod.metadata.annotations.get(TRAINING)
    if not devices:
        if annotation is None:
            return None
        if not template.holds_devices and any(each.holds_devices for each in workload.templates):
            return None
        job = job_of_spec({TRAINING: annotation})
        unseen = "the pods ask for no device that we can count, so the spec alone gives the size"
        return job._replace(workload=workload, warnings=(unseen, *job.warnings))
    member = membership(pod) if workload.kind == "Pod" else workload.member(pod)
    job_pods = member.pods if member else 0
    training = training_of(pod, devices, job_pods, worst_stage=True)
    if training is None:
        return why_not_judged(pod, devices, job_pods)
    return job_of_training(training, demands, dialects)._replace(workload=workload)


def job_of_training(training: PodTraining, demands: tuple[Demand, ...], dialects: Dialects) -> Job:
    warnings = [f"could not find {each}" for each in training.missing]
    if training.inferred:
        warnings.append(
            "read from Megatron's flags, so the scheduler only warns unless the namespace opts in; "
            f"add the {TRAINING} annotation to enforce it"
        )
    return Job(
        training.spec,
        tuple(warnings),
        None,
        training.pods,
        training.devices,
        frozenset(demand.resource for demand in demands),
        training.inferred,
        partial(_granted, dialects, demands[0]),
    )


def _granted(dialects: Dialects, demand: Demand, device: DeviceType) -> DeviceType:
    """A pod that asks for part of a device's memory is judged against that part."""
    want = max(demand.wants, key=lambda want: (want.lifetime is Lifetime.APP, want.count))
    dialect, known = dialects.serving(demand.resource), device.accelerator
    if dialect is None or not (want.memory or want.memory_percent):
        return device
    kind, maker = (known.kind, known.maker) if known else ("", "")
    hardware = Hardware(kind, maker, device.model, device.usable_bytes // MIB, device.usable_bytes)
    share = dialect.share(demand, want, hardware)
    if isinstance(share, Share) and 0 < share.cap_bytes < device.usable_bytes:
        return device._replace(usable_bytes=share.cap_bytes, sliced=True)
    return device
