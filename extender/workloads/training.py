"""What a pod will train, and what that asks of each of its devices.

Every filter call comes here, so each step is remembered, failures too.
"""

from functools import lru_cache

from msgspec.structs import replace

from extender.errors import BadInput
from extender.hardware.catalogue import Accelerator
from extender.hardware.device import Record
from extender.objects.pod import Pod
from extender.training import verdict
from extender.training.layouts import smallest_job
from extender.training.memory import Analysis, analyse
from extender.training.ranks import Ranks
from extender.training.spec import MAX_SPEC_BYTES, Spec, read_spec
from extender.workloads.megatron import CommandLine, Reading, megatron_command, read_command
from extender.workloads.membership import UNKNOWN_RANK, membership

TRAINING = "xpu-extender.io/training"
_REMEMBERED = 512


class PodTraining(Record, cache_hash=True):
    """Equal for pods that are judged alike."""

    spec: Spec  # sized
    devices: int  # of one pod
    pods: int  # the job's size; 0 when neither the workload nor the spec gives it
    stages: tuple[int, ...]  # those that this pod's ranks hold; all when its rank is unknown
    inferred: bool = False  # read from the command line
    missing: tuple[str, ...] = ()  # what could not be found, and was assumed
    doubtful: bool = False  # what is missing could make the job smaller, so a refusal is unsafe

    @property
    def analysis(self) -> Analysis:
        return _analysed(self.spec)

    def judge(self, accelerator: Accelerator | None, usable_bytes: int) -> verdict.Judgement:
        return verdict.judge(self.analysis, accelerator, usable_bytes, self.stages)

    def demand(self, accelerator: Accelerator | None) -> verdict.Demand:
        return verdict.demand(self.analysis, accelerator, self.stages)

    def slice_bytes(self, accelerator: Accelerator | None) -> int:
        return verdict.slice_bytes(self.analysis, accelerator, self.stages)

    def for_rank(self, pod_rank: int) -> "PodTraining":
        """The same job, for another of its pods. A rank outside the job gets every stage."""
        return _for_rank(self, pod_rank if 0 <= pod_rank < self.pods else UNKNOWN_RANK)


def training_of(
    pod: Pod, devices: int, job_pods: int = 0, *, worst_stage: bool = False
) -> PodTraining | None:
    """`devices` is what this pod asks for, and `job_pods` the workload's size if it was looked up.

    None when there is nothing to judge. Only a bad annotation raises; for a command line that
    cannot be judged, `why_not_judged` has the reason.
    """
    found = _training(pod, devices, job_pods, worst_stage)
    if isinstance(found, str):
        if TRAINING in pod.metadata.annotations:
            raise BadInput(found)
        return None
    return found


def why_not_judged(pod: Pod, devices: int, job_pods: int = 0) -> str:
    """For a pod with no annotation whose Megatron command line is of no use. Otherwise empty."""
    found = _training(pod, devices, job_pods, worst_stage=True)
    if isinstance(found, str) and TRAINING not in pod.metadata.annotations:
        return f"memory was not checked: in Megatron's command line, {found}"
    return ""


def annotated_job(text: str, devices: int, pods: int) -> PodTraining:
    """For a caller with the annotation but no pod. `pods` is 0 when unknown."""
    job = _job(text, max(devices, 1), pods, True)
    if isinstance(job, str):
        raise BadInput(job)
    return job


def _training(pod: Pod, devices: int, job_pods: int, worst_stage: bool) -> PodTraining | str | None:
    text = pod.metadata.annotations.get(TRAINING)
    try:
        # Text past the limit is refused all the same when cut, and is cheaper to remember.
        source = megatron_command(pod) if text is None else text[: MAX_SPEC_BYTES + 1]
    except BadInput as error:
        return str(error)
    if source is None or devices < 1:
        return None
    member = membership(pod)
    job = _job(source, devices, job_pods or (member.pods if member else 0), member is not None)
    if member is None or isinstance(job, str):
        return job
    if member.rank >= job.pods > 0 and not job_pods:
        return (
            f"parallelism: {job.spec.devices} devices make {job.pods} pods of {devices}, "
            f"but this is pod {member.rank} of its job, counting from 0"
        )
    return job if worst_stage else job.for_rank(member.rank)


@lru_cache(_REMEMBERED)
def _job(source: str | CommandLine, devices: int, pods: int, in_job: bool) -> PodTraining | str:
    try:
        inferred = isinstance(source, CommandLine)
        spec, nodes, missing, doubtful = (
            read_command(source)
            if isinstance(source, CommandLine)
            else Reading(read_spec(source), 0, (), False)
        )
        if pods := pods or nodes or 0:
            spec = _on_pods(spec, pods, devices)
        elif spec.devices:
            pods, spare = divmod(spec.devices, devices)
            if spare:
                raise BadInput(
                    f"parallelism: tp x pp x cp x dp is {spec.devices} devices, which cannot be "
                    f"made of pods that ask for {devices}; change one, or leave dp out"
                )
        else:
            spec = smallest_job(spec, devices)
            if in_job or nodes is None or spec.devices != devices:
                missing += (f"the job's size (taken as {spec.devices} devices)",)
                # More replicas shrink a rank's share only if the state is sharded over them all.
                doubtful |= spec.parallelism.zero > 0 and spec.parallelism.shard is None
            else:
                pods = 1
        every_stage = tuple(stage.index for stage in _analysed(spec).stages)
    except BadInput as error:
        return str(error)
    return PodTraining(spec, devices, pods, every_stage, inferred, missing, doubtful)


def _on_pods(spec: Spec, pods: int, devices: int) -> Spec:
    try:
        return spec.sized(pods * devices)
    except BadInput as error:
        raise BadInput(f"{error} (the workload has {pods} pods of {devices} devices)") from error


@lru_cache(_REMEMBERED)
def _analysed(spec: Spec) -> Analysis:
    return analyse(spec)


@lru_cache(16 * _REMEMBERED)
def _for_rank(job: PodTraining, pod_rank: int) -> PodTraining:
    ranks = Ranks(job.spec)
    if pod_rank == UNKNOWN_RANK:
        return replace(job, stages=ranks.stages_of(0, ranks.world))
    return replace(job, stages=ranks.stages_of(pod_rank * job.devices, job.devices))
