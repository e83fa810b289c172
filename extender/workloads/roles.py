"""The pod templates in a workload's own object, and how many pods each makes."""

import re
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import msgspec

from extender.objects.meta import Object, Wire
from extender.objects.pod import Pod
from extender.workloads.membership import MAX_PODS, Role

# Tells a trainer from a launcher or a data loader, which may well ask for a NIC.
_ACCELERATOR = re.compile(r"/.*(gpu|npu|ascend|mig-)", re.IGNORECASE)
_LEADING_ROLES = ("master", "launcher", "leader")

Count = Annotated[int, msgspec.Meta(ge=0)]


class _Ordinals(Wire):
    start: Count = 0


class _Replicas(Wire):
    """A StatefulSet's spec, a Volcano task, or one role of a Kubeflow job."""

    template: Pod = msgspec.field(default_factory=Pod)
    name: str = ""
    replicas: Count = 1
    ordinals: _Ordinals = msgspec.field(default_factory=_Ordinals)


class _JobSpec(Wire):
    template: Pod = msgspec.field(default_factory=Pod)
    parallelism: Count = 1
    completions: Count | None = None
    completion_mode: str = ""


class _Job(Object):
    spec: _JobSpec = msgspec.field(default_factory=_JobSpec)


class _ReplicatedJob(Wire):
    template: _Job
    name: str = ""
    replicas: Count = 1


class _JobSetSpec(Wire):
    replicated_jobs: tuple[_ReplicatedJob, ...]


class _PyTorchJobSpec(Wire):
    pytorch_replica_specs: dict[str, _Replicas]
    elastic_policy: dict[str, Any] | None = None


class _MpiJobSpec(Wire):
    mpi_replica_specs: dict[str, _Replicas]
    run_launcher_as_worker: bool = False


class _VolcanoJobSpec(Wire):
    tasks: tuple[_Replicas, ...]


class _Group(Wire):
    worker_template: Pod
    leader_template: Pod | None = None
    size: Annotated[int, msgspec.Meta(ge=1)] = 1


class _LeaderWorkerSetSpec(Wire):
    leader_worker_template: _Group


class Template(msgspec.Struct, frozen=True):
    role: str
    pod: Pod
    pods: int
    groups: int = 1  # the Jobs that the pods are divided among
    first_index: int = 0
    together: bool = True  # false where the pods may run in turn, so their count is no job size
    indexed: bool = True

    @property
    def holds_devices(self) -> bool:
        spec = self.pod.spec
        return bool(spec.resource_claims) or any(
            _ACCELERATOR.search(resource) and amount not in (0, "0")
            for container in spec.containers
            for resource, amount in (
                container.resources.limits | container.resources.requests
            ).items()
        )


def templates_of(kind: str, spec: object) -> list[Template]:
    """In rank order, from a workload's `spec`. Raises `msgspec.ValidationError`."""
    templates = _TEMPLATES[kind](spec)
    return sorted(templates, key=lambda template: template.role not in _LEADING_ROLES)


def device_roles(templates: Sequence[Template]) -> tuple[Role, ...]:
    """Empty where the workload does not fix the job's size."""
    holders = [each for each in templates if each.holds_devices and each.pods > 0]
    if not all(each.together for each in holders) or sum(each.pods for each in holders) > MAX_PODS:
        return ()
    return tuple(
        Role(each.role, each.pods, each.first_index, msgspec.json.encode(each.pod))
        for each in holders
    )


def _of_job(job: _JobSpec, role: str = "", jobs: int = 1, mode: str = "NonIndexed") -> Template:
    count = job.parallelism if job.completions is None else job.completions
    together = job.parallelism >= count
    indexed = (job.completion_mode or mode) == "Indexed"
    pods = jobs * min(count, job.parallelism)
    return Template(role, job.template, pods, jobs, together=together, indexed=indexed)


def _job(spec: object) -> list[Template]:
    return [_of_job(msgspec.convert(spec, _JobSpec))]


def _jobset(spec: object) -> list[Template]:
    return [
        _of_job(job.template.spec, job.name, job.replicas, mode="Indexed")
        for job in msgspec.convert(spec, _JobSetSpec).replicated_jobs
    ]


def _pytorch_job(spec: object) -> list[Template]:
    job = msgspec.convert(spec, _PyTorchJobSpec)
    fixed = job.elastic_policy is None
    return [
        Template(role.lower(), each.template, each.replicas, indexed=fixed)
        for role, each in job.pytorch_replica_specs.items()
    ]


def _mpi_job(spec: object) -> list[Template]:
    job = msgspec.convert(spec, _MpiJobSpec)
    shifted = "worker" if job.run_launcher_as_worker else None
    return [
        Template(
            role.lower(), each.template, each.replicas, first_index=int(role.lower() == shifted)
        )
        for role, each in job.mpi_replica_specs.items()
    ]


def _volcano_job(spec: object) -> list[Template]:
    return [
        # Volcano's webhook names a task that has no name.
        Template(task.name or f"default{position}", task.template, task.replicas)
        for position, task in enumerate(msgspec.convert(spec, _VolcanoJobSpec).tasks)
    ]


def _stateful_set(spec: object) -> list[Template]:
    pods = msgspec.convert(spec, _Replicas)
    return [Template("", pods.template, pods.replicas, first_index=pods.ordinals.start)]


def _leader_worker_set(spec: object) -> list[Template]:
    group = msgspec.convert(spec, _LeaderWorkerSetSpec).leader_worker_template
    return [
        Template("leader", group.leader_template or group.worker_template, 1),
        Template("worker", group.worker_template, group.size - 1, first_index=1),
    ]


_TEMPLATES: dict[str, Callable[[object], list[Template]]] = {
    "Job": _job,
    "JobSet": _jobset,
    "PyTorchJob": _pytorch_job,
    "MPIJob": _mpi_job,
    "VolcanoJob": _volcano_job,
    "StatefulSet": _stateful_set,
    "LeaderWorkerSet": _leader_worker_set,
}
KINDS = tuple(_TEMPLATES)
