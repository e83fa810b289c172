"""The training jobs in what a user gives to Plan: a spec, a config.json, or manifests."""

from collections.abc import Callable, Sized
from typing import TYPE_CHECKING, Any, NamedTuple

from extender.documents import read_document, read_documents
from extender.errors import BadInput
from extender.hardware.catalogue import Accelerator
from extender.training.layouts import smallest_job
from extender.training.spec import Spec, spec_from_mapping

if TYPE_CHECKING:
    from extender.dialects.settings import DialectSettings
    from extender.workloads.manifests import Workload

MAX_JOBS = 32
# For a bare config.json, which says nothing of how the model is trained.
_ASSUMED_SEQ_LEN = 4096


class DeviceType(NamedTuple):
    """Devices that a job is judged against."""

    model: str
    usable_bytes: int  # 0 when unknown
    accelerator: Accelerator | None
    resource: str = ""
    devices: int = 0
    free_devices: int = 0
    per_node: int = 1  # on the nodes that have most of them
    sliced: bool = False  # `usable_bytes` is the job's slice

    @property
    def name(self) -> str:
        name = self.accelerator.display_name if self.accelerator else self.model
        return f"its slice of {name}" if self.sliced else name


class Job(NamedTuple):
    spec: Spec  # sized
    warnings: tuple[str, ...] = ()
    workload: "Workload | None" = None
    pods: int = 0
    devices_per_pod: int = 0
    resources: frozenset[str] = frozenset()  # that count its devices; empty for a bare spec
    inferred: bool = False
    granted: Callable[[DeviceType], DeviceType] = lambda device: device


def read_jobs(text: str, settings: "DialectSettings | None" = None, devices: int = 0) -> list[Job]:
    """At least one. `devices` sizes a bare spec; a manifest gives its own size."""
    documents = read_documents(text, "the input")
    if not documents:
        raise BadInput("the input is empty; give a training spec or a workload manifest")
    if not any(
        isinstance(each, dict) and each.keys() & {"kind", "apiVersion"} for each in documents
    ):
        check_count(documents)
        return [job_of_spec(document, devices) for document in documents]
    if devices:
        raise BadInput("a manifest gives its own size; a number of devices is for a bare spec")
    # Imported late: a bare spec needs neither workloads nor dialects, and starts sooner without.
    from extender.api.plan_manifests import jobs_of_manifests

    return jobs_of_manifests(documents, settings)


def check_count(jobs: Sized) -> None:
    if len(jobs) > MAX_JOBS:
        raise BadInput(
            f"the input holds {len(jobs):,} jobs; at most {MAX_JOBS} are planned at once"
        )


def job_of_spec(document: Any, devices: int = 0) -> Job:
    warnings = []
    if isinstance(document, dict) and [str(key).partition("/")[2] for key in document] == [
        "training"
    ]:
        # The annotation with its key, as it stands in a manifest.
        [document] = document.values()
        document = read_document(document, "the spec") if isinstance(document, str) else document
    if isinstance(document, dict) and document.keys() & {"model_type", "num_hidden_layers"}:
        document = {"model": document, "seqLen": _ASSUMED_SEQ_LEN}
        warnings.append(
            f"a config.json gives only the model, so Megatron and seqLen {_ASSUMED_SEQ_LEN} are "
            "assumed; to choose, write a spec with its path as the model"
        )
    spec = spec_from_mapping(document)
    if devices:
        spec = spec.sized(devices)
    elif spec.devices is None:
        spec = smallest_job(spec, 1)
        warnings.append(f"nothing gives the job's size, so dp is taken as {spec.parallelism.dp}")
    return Job(spec, tuple(warnings))
