"""Workload manifests, and the pods that their controllers would make."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec.structs import replace

from extender.errors import BadInput
from extender.objects.meta import Meta, Object, Owner
from extender.objects.pod import Pod
from extender.workloads import membership as labels
from extender.workloads.membership import MAX_PODS, Membership, membership
from extender.workloads.roles import KINDS, Template, device_roles, templates_of
from extender.workloads.train_job import RUNTIME_KINDS, trainer_template
from extender.workloads.training import TRAINING

READABLE_KINDS = ("Pod", *KINDS, "TrainJob")
_OUR_PREFIX = "xpu-extender.io/"


@dataclass(frozen=True, slots=True)
class Workload:
    kind: str
    name: str
    namespace: str
    templates: tuple[Template, ...]
    """In rank order."""
    warnings: tuple[str, ...] = ()

    @property
    def title(self) -> str:
        return f"{self.kind} {self.name}"

    def pods(self) -> Iterator[Pod]:
        """Every pod, in rank order, with the labels that its controller would give it."""
        for template in self.templates:
            for position in range(template.pods):
                yield self.pod(template, position)

    def member(self, pod: Pod) -> Membership | None:
        """One of `pods()`, with the size and rank that a look-up of the workload would give."""
        member = membership(pod)
        return member and member.among(device_roles(self.templates))

    def pod(self, template: Template, position: int = 0) -> Pod:
        """The pods of a template share its `spec`, so treat that as read-only."""
        group, index = divmod(position, max(template.pods // max(template.groups, 1), 1))
        index += template.first_index
        parts = (self.name, template.role, str(group) if self.kind == "JobSet" else "", str(index))
        name = self.name if self.kind == "Pod" else "-".join(filter(None, parts))
        given = template.pod.metadata
        owner = Owner(kind=self.kind, name=self.name, controller=True)
        metadata = replace(
            given,
            name=name,
            namespace=self.namespace,
            uid=f"planned/{self.namespace}/{name}",
            labels=given.labels | self._identity(template, group, index),
            owner_references=given.owner_references if self.kind == "Pod" else (owner,),
        )
        return replace(template.pod, metadata=metadata)

    def _identity(self, template: Template, group: int, index: int) -> dict[str, str]:
        name, role = self.name, template.role
        number = str(index) if template.indexed else ""
        match self.kind:
            case "Job":
                return {labels.JOB + "job-name": name, labels.COMPLETION_INDEX: number}
            case "JobSet" | "TrainJob":
                before = self.templates[: self.templates.index(template)]
                return {
                    labels.JOBSET + "jobset-name": name,
                    labels.JOBSET + "replicatedjob-name": role,
                    labels.JOBSET + "replicatedjob-replicas": str(template.groups),
                    labels.JOBSET + "job-index": str(group),
                    labels.JOBSET + "job-global-index": str(group + sum(t.groups for t in before)),
                    labels.COMPLETION_INDEX: number,
                }
            case "PyTorchJob" | "MPIJob":
                return {
                    labels.KUBEFLOW + "operator-name": f"{self.kind.lower()}-controller",
                    labels.KUBEFLOW + "job-name": name,
                    labels.KUBEFLOW + "replica-type": role,
                    labels.KUBEFLOW + "replica-index": number,
                }
            case "VolcanoJob":
                return {
                    labels.VOLCANO + "job-name": name,
                    labels.VOLCANO + "task-spec": role,
                    labels.VOLCANO + "task-index": number,
                }
            case "LeaderWorkerSet":
                return {
                    labels.LEADER_WORKER + "name": name,
                    labels.LEADER_WORKER + "group-index": "0",
                    labels.LEADER_WORKER + "worker-index": number,
                }
            case "StatefulSet":
                return {labels.POD_INDEX: number}
        return {}


def read_workloads(documents: Sequence[Any]) -> list[Workload]:
    """The workloads among decoded manifests. Objects of other kinds are passed over."""
    objects = [_cleaned(each) for each in _objects(documents)]
    runtimes = [each for each in objects if each["kind"] in RUNTIME_KINDS]
    workloads = []
    for each in objects:
        volcano = str(each.get("apiVersion")).startswith("batch.volcano.sh/")
        kind = "VolcanoJob" if volcano and each["kind"] == "Job" else each["kind"]
        if kind in READABLE_KINDS:
            try:
                workloads.append(_workload(kind, each, runtimes))
            except msgspec.ValidationError as error:
                raise BadInput(f"cannot read the {kind}: {_explained(error)}") from error
    if not workloads:
        found = ", ".join(sorted({repr(each["kind"][:40]) for each in objects})[:8]) or "nothing"
        raise BadInput(
            f"found {found}, but no workload; these are read: {', '.join(READABLE_KINDS)}"
        )
    return workloads


def _objects(documents: Sequence[Any]) -> Iterator[dict[str, Any]]:
    for number, document in enumerate(documents, 1):
        if not isinstance(document, dict) or not isinstance(document.get("kind"), str):
            raise BadInput(f"document {number} has no kind, as every manifest must")
        if document["kind"].endswith("List") and isinstance(document.get("items"), list):
            yield from _objects(document["items"])
        else:
            yield document


def _cleaned(value: Any) -> Any:
    """Kubernetes reads a key with no value as absent."""
    if isinstance(value, dict):
        return {key: _cleaned(each) for key, each in value.items() if each is not None}
    return [_cleaned(each) for each in value] if isinstance(value, list) else value


def _explained(error: msgspec.ValidationError) -> str:
    text = str(error)
    if text.startswith("Expected `int") and "got `str`" in text:
        return f"{text}; write the number without quotes"
    if not text.startswith("Expected `str`"):
        return text
    if "`object`" in text and "annotations" in text:
        return f"{text}; an annotation is text, so write `{TRAINING}: |` before the spec"
    return f"{text}; put the value in quotes"


def _workload(kind: str, manifest: dict[str, Any], runtimes: list[dict[str, Any]]) -> Workload:
    metadata, spec = msgspec.convert(manifest, Object).metadata, manifest.get("spec", {})
    if kind == "Pod":
        templates = [Template("", msgspec.convert(manifest, Pod), 1)]
    elif kind == "TrainJob":
        templates = [trainer_template(spec, runtimes)]
    else:
        templates = templates_of(kind, spec)
    pods = sum(each.pods for each in templates)
    if not 0 < pods <= MAX_PODS:
        raise BadInput(f"the {kind} must have from 1 to {MAX_PODS:,} pods, not {pods:,}")
    templates = [each for each in templates if each.pods]
    warnings = [] if kind == "Pod" else _adopt_annotations(kind, metadata, spec, templates)
    for each in templates:
        if each.holds_devices and not each.together:
            warnings.append(
                "parallelism is below completions, so the pods will not all run at once"
            )
        if kind == "Job" and each.pods > 1 and not each.indexed:
            warnings.append(
                "the Job lacks completionMode: Indexed, so each pod is taken for a job of its own"
            )
    name = metadata.name or str(manifest.get("metadata", {}).get("generateName", "unnamed"))
    namespace = metadata.namespace or "default"
    return Workload(kind, name[:253], namespace, tuple(templates), tuple(dict.fromkeys(warnings)))


def _adopt_annotations(
    kind: str, metadata: Meta, spec: Any, templates: list[Template]
) -> list[str]:
    """Plan with our annotations where they were misplaced, and say that no pod will carry them."""
    misplaced = dict(metadata.annotations)
    if kind == "TrainJob":
        misplaced |= msgspec.convert(spec, Meta).annotations
    elif kind == "JobSet":
        for job in spec["replicatedJobs"]:
            misplaced |= msgspec.convert(job["template"], Object).metadata.annotations
    warnings = []
    for key, value in misplaced.items():
        if not key.startswith(_OUR_PREFIX):
            continue
        carried = {each.pod.metadata.annotations.get(key) for each in templates} - {None}
        if not carried:
            for each in templates:
                each.pod.metadata.annotations[key] = value
            warnings.append(
                f"{key} is on the {kind}, where the scheduler will not see it; "
                "move it to the pod template's metadata.annotations"
            )
        elif carried != {value}:
            warnings.append(f"{key} on the {kind} is ignored; the pod template's counts")
    return warnings
