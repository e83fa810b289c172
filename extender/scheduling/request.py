"""Everything that scheduling needs to know of one pod, read once."""

from collections.abc import Hashable
from dataclasses import dataclass, replace

from msgspec import structs

from extender.cluster.tenant import host_request
from extender.dialects.contract import Demand, running_devices
from extender.dialects.dra import RESOURCE as DRA
from extender.dialects.registry import Dialects
from extender.errors import BadInput
from extender.hardware.topology import LEVELS
from extender.objects.pod import Pod
from extender.objects.quantity import amount
from extender.settings import Settings
from extender.workloads.membership import UNKNOWN_RANK, Membership, membership
from extender.workloads.training import TRAINING, PodTraining, training_of, why_not_judged

MEMORY_CHECK_ANNOTATION = "xpu-extender.io/memory-check"
KEEP_WITHIN_ANNOTATION = "xpu-extender.io/keep-within"
SLICE_ANNOTATION = "xpu-extender.io/slice"

# Each one costs a pass over the cluster.
MAX_DEVICE_CONTAINERS = 32


@dataclass(frozen=True, slots=True)
class MemoryCheck:
    training: PodTraining
    enforced: bool
    sizes_slice: bool


@dataclass(frozen=True, slots=True)
class Request:
    pod: Pod
    demands: tuple[Demand, ...]
    cpu_milli: int
    host_bytes: int
    member: Membership | None = None
    check: MemoryCheck | None = None
    needs_fabric: bool = False
    keep_within: str = ""
    is_planned: bool = False
    """Whether its job is placed whole. One that says nothing of itself may well be no gang."""
    warning: str = ""
    """Why its memory could not be checked, if it says what it trains."""

    @property
    def uid(self) -> str:
        return self.pod.metadata.uid

    @property
    def priority(self) -> int:
        return self.pod.spec.priority

    @property
    def devices(self) -> int:
        return running_devices(self.demands)

    @property
    def is_helper(self) -> bool:
        """A launcher, say: it needs no devices, but is of no use until its job can start."""
        return not self.demands and self.member is not None and bool(self.member.role)

    @property
    def ranked(self) -> bool:
        return self.member is not None and self.member.rank != UNKNOWN_RANK

    @property
    def shape(self) -> Hashable:
        """Equal for pods that get the same verdicts."""
        host = self.cpu_milli, self.host_bytes, self.needs_fabric
        job = self.member.key if self.member and (self.is_planned or self.is_helper) else ""
        return self.demands, self.check, self.priority, host, job

    @property
    def job_pods(self) -> int:
        """The size of the pod's job; 0 when unknown."""
        if self.check:
            return self.check.training.pods
        return self.member.pods if self.member else 1


def read_request(
    pod: Pod,
    dialects: Dialects,
    settings: Settings,
    member: Membership | None = None,
    *,
    worst_stage: bool = False,
) -> Request:
    """Raises BadInput. `member` is the pod's membership as completed from its workload."""
    member = member or membership(pod)
    demands = dialects.demands(pod)
    if not demands:
        return Request(pod, (), *host_request(pod), member)
    if sum(len(demand.wants) for demand in demands) > MAX_DEVICE_CONTAINERS:
        raise BadInput(f"at most {MAX_DEVICE_CONTAINERS} containers of a pod may ask for devices")
    namespace, rules = pod.metadata.namespace, settings.scheduling
    enforced = _option(pod, MEMORY_CHECK_ANNOTATION, ("enforce", "warn")) != "warn" and (
        rules.memory_check == "enforce" or namespace in rules.enforce_namespaces
    )
    sizes_slice = _option(pod, SLICE_ANNOTATION, ("auto",)) == "auto"
    devices, job_pods = running_devices(demands), member.pods if member else 0
    try:
        training = training_of(pod, devices, job_pods, worst_stage=True)
        warning = "" if training else why_not_judged(pod, devices, job_pods)
    except BadInput as error:
        if enforced or sizes_slice:
            raise
        training, warning = None, f"memory was not checked: {error}"
    check, trusted = None, False
    if training is not None:
        if member and member.rank != UNKNOWN_RANK and not worst_stage:
            training = training.for_rank(member.rank)
        trusted = not training.inferred or namespace in rules.infer_namespaces
        check = MemoryCheck(training, enforced and trusted and not training.doubtful, sizes_slice)
    elif sizes_slice:
        raise BadInput(f"{SLICE_ANNOTATION}: auto needs a spec in {TRAINING}")
    request = Request(pod, demands, *host_request(pod), member, check, warning=warning)
    keep_within = _option(pod, KEEP_WITHIN_ANNOTATION, ("node", *LEVELS))
    if request.job_pods == 1:
        return request
    # kube-scheduler's own plugin allocates DRA devices, so their room cannot be held.
    plannable = member is not None and request.job_pods > 1 and demands[0].resource != DRA
    if keep_within and not plannable:
        raise BadInput(
            f"{KEEP_WITHIN_ANNOTATION} needs a job of a known kind and size, whose devices are "
            "not DRA claims"
        )
    demands = tuple(structs.replace(demand, distributed=True) for demand in demands)
    return replace(
        request,
        demands=demands,
        needs_fabric=_uses_fabric(pod, settings),
        keep_within=keep_within,
        is_planned=plannable and (trusted or bool(keep_within)),
    )


def _uses_fabric(pod: Pod, settings: Settings) -> bool:
    """On the host's network a pod reaches the RDMA ports without asking for them."""
    return pod.spec.host_network or any(
        settings.pools.asks_for_fabric(
            {name: amount(each) for name, each in container.resources.limits.items()}
        )
        for container in pod.spec.containers
    )


def _option(pod: Pod, key: str, allowed: tuple[str, ...]) -> str:
    value = pod.metadata.annotations.get(key, "").strip().lower()
    if value and value not in allowed:
        raise BadInput(f"{key} must be {' or '.join(allowed)}, not {value[:40]!r}")
    return value
