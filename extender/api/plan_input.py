"""The training jobs in what a user gives to Plan: a spec, a config.json, or manifests."""

from typing import Any, NamedTuple

from extender.dialects.contract import Demand
from extender.dialects.registry import Dialects
from extender.documents import read_documents
from extender.errors import BadInput
from extender.scheduling.request import running_devices
from extender.training.spec import Spec, spec_from_mapping
from extender.workloads.manifests import Workload, is_manifest, read_workloads
from extender.workloads.membership import membership
from extender.workloads.roles import Template
from extender.workloads.training import TRAINING, smallest_job, training_of, why_not_judged

MAX_JOBS = 32
# For a bare config.json, which says nothing of how the model is trained.
_ASSUMED_SEQ_LEN = 4096


class Job(NamedTuple):
    spec: Spec  # sized
    warnings: tuple[str, ...] = ()
    workload: Workload | None = None
    pods: int = 0
    devices_per_pod: int = 0
    demands: tuple[Demand, ...] = ()  # of its first pod that trains
    inferred: bool = False


def read_jobs(text: str, dialects: Dialects, devices: int = 0) -> list[Job]:
    """At least one. `devices` sizes a bare spec; a manifest gives its own size."""
    documents = read_documents(text, "the input")
    if not documents:
        raise BadInput("the input is empty; give a training spec or a workload manifest")
    if not any(map(is_manifest, documents)):
        _check_count(documents)
        return [_of_spec(document, devices) for document in documents]
    if devices:
        raise BadInput("a manifest gives its own size; a number of devices is for a bare spec")
    # The pods of one job, as kubectl lists them, are planned once.
    workloads = {_job_key(each): each for each in reversed(read_workloads(documents))}
    _check_count(workloads)
    found = [_of_workload(each, dialects) for each in reversed(workloads.values())]
    jobs = [each for each in found if isinstance(each, Job)]
    passed_over = tuple(each for each in found if isinstance(each, str) and each)
    if not jobs:
        raise BadInput(
            passed_over[0]
            if passed_over
            else f"no pod template has the {TRAINING} annotation or a Megatron command line"
        )
    return [jobs[0]._replace(warnings=jobs[0].warnings + passed_over), *jobs[1:]]


def _check_count(jobs: list[Any] | dict[Any, Any]) -> None:
    if len(jobs) > MAX_JOBS:
        raise BadInput(
            f"the input holds {len(jobs):,} jobs; at most {MAX_JOBS} are planned at once"
        )


def _job_key(workload: Workload) -> object:
    member = workload.kind == "Pod" and membership(workload.templates[0].pod)
    return member.key if member else id(workload)


def _of_spec(document: Any, devices: int) -> Job:
    warnings = []
    if isinstance(document, dict) and "model_type" in document:
        document = {"model": document, "seqLen": _ASSUMED_SEQ_LEN}
        warnings.append(
            f"a config.json gives only the model, so Megatron and seqLen {_ASSUMED_SEQ_LEN} are "
            "assumed; to choose, write a spec with its path as the model"
        )
    elif isinstance(document, dict) and list(document) == [TRAINING]:
        return _of_spec(
            next(iter(read_documents(str(document[TRAINING]), "the spec")), {}), devices
        )
    spec = spec_from_mapping(document)
    if devices:
        spec = spec.sized(devices)
    elif spec.devices is None:
        spec = smallest_job(spec, 1)
        warnings.append(f"nothing gives the job's size, so dp is taken as {spec.parallelism.dp}")
    return Job(spec, tuple(warnings))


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
        job = _of_spec({TRAINING: annotation}, 0)
        unseen = "the pods ask for no device that we can count, so the spec alone gives the size"
        return job._replace(workload=workload, warnings=(unseen, *job.warnings))
    member = membership(pod) if workload.kind == "Pod" else workload.member(pod)
    job_pods = member.pods if member else 0
    training = training_of(pod, devices, job_pods, worst_stage=True)
    if training is None:
        return why_not_judged(pod, devices, job_pods)
    warnings = [f"could not find {each}" for each in training.missing]
    if training.inferred:
        warnings.append(
            "read from Megatron's flags, so the scheduler only warns unless the namespace opts in; "
            f"add the {TRAINING} annotation to enforce it"
        )
    return Job(
        training.spec, tuple(warnings), workload, training.pods, devices, demands, training.inferred
    )
