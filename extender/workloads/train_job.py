"""The JobSet that a Kubeflow TrainJob stands for."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from extender.objects.meta import Object, Wire
from extender.objects.pod import Container, EnvVar, Pod, Resources
from extender.workloads.roles import Count, Template, templates_of

RUNTIME_KINDS = ("ClusterTrainingRuntime", "TrainingRuntime")
_TRAINER = "node"


class _Named(Wire):
    name: str = ""


class _Trainer(Wire):
    num_nodes: Count | None = None
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    env: tuple[EnvVar, ...] = ()
    resources_per_node: Resources | None = None


class _JobSetTemplate(Wire):
    spec: dict[str, Any] = {}


class _RuntimeSpec(Wire):
    template: _JobSetTemplate = msgspec.field(default_factory=_JobSetTemplate)
    ml_policy: _Trainer = msgspec.field(default_factory=_Trainer)

    def trainer(self) -> Pod | None:
        jobs = templates_of("JobSet", {"replicatedJobs": []} | self.template.spec)
        return next((job.pod for job in jobs if job.role == _TRAINER), None)


class _Runtime(Object):
    spec: _RuntimeSpec = msgspec.field(default_factory=_RuntimeSpec)


class _Patch(Wire):
    training_runtime_spec: _RuntimeSpec = msgspec.field(default_factory=_RuntimeSpec)


class _Override(Object):
    """What `runtimePatches` replaced; both are in use."""

    target_jobs: tuple[_Named, ...] = ()


class _TrainJobSpec(Wire):
    runtime_ref: _Named = msgspec.field(default_factory=_Named)
    trainer: _Trainer = msgspec.field(default_factory=_Trainer)
    runtime_patches: tuple[_Patch, ...] = ()
    pod_template_overrides: tuple[_Override, ...] = ()


def trainer_template(spec: object, runtimes: Sequence[dict[str, Any]]) -> Template:
    """The trainer's pods. The runtime counts if it is among `runtimes`."""
    job = msgspec.convert(spec, _TrainJobSpec)
    known = (msgspec.convert(each, _Runtime) for each in runtimes)
    named = (each.spec for each in known if each.metadata.name == job.runtime_ref.name)
    runtime = next(named, _RuntimeSpec())
    pod = runtime.trainer() or Pod()
    patches = (each.training_runtime_spec.trainer() for each in job.runtime_patches)
    overrides = (
        each for each in job.pod_template_overrides if _Named(_TRAINER) in each.target_jobs
    )
    for patch in (*overrides, *filter(None, patches)):
        pod.metadata.annotations |= patch.metadata.annotations
        pod.metadata.labels |= patch.metadata.labels
        if isinstance(patch, Pod):
            pod.spec.node_selector |= patch.spec.node_selector
            pod.spec.tolerations += patch.spec.tolerations

    trainer = job.trainer
    nodes = next(n for n in (trainer.num_nodes, runtime.ml_policy.num_nodes, 1) if n is not None)
    base = next(
        (each for each in pod.spec.containers if each.name == _TRAINER), Container(_TRAINER)
    )
    container = replace(
        base,
        command=trainer.command or base.command,
        args=trainer.args or base.args,
        env=base.env + trainer.env,
        resources=trainer.resources_per_node or base.resources,
    )
    pod.spec.containers = (container, *(each for each in pod.spec.containers if each is not base))
    return Template(_TRAINER, pod, nodes)
