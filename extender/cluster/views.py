"""What readers get from the cache: immutable copies that can cross to the worker process."""

from extender.hardware.device import Record


class SliceView(Record):
    pod: str  # namespace/name; empty when the use is recorded outside pods
    memory_mib: int
    cores: int
    vid: int  # -1 where the plugin has none
    certain: bool  # false where the kubelet chose and we know only the count


class DeviceView(Record):
    index: int
    id: str
    node: str
    resource: str
    dialect: str
    kind: str
    maker: str
    model: str
    healthy: bool
    fault: str
    cordoned: bool
    cores: int
    memory_mib: int
    usable_bytes: int
    slots: int
    numa: int  # -1 when unknown
    ring: int
    used_cores: int
    used_memory_mib: int
    used_slots: int
    used_vids: int
    in_use: bool
    slices: tuple[SliceView, ...]


class PodView(Record):
    """A pod that holds devices or waits for them."""

    key: str  # namespace/name
    uid: str
    devices: int
    job: str  # empty for a pod on its own
    rank: int  # the pod's, not a process's; -1 when unknown
    job_pods: int  # 0 when unknown
    spec: str  # the training annotation; empty if it has none
    lost_devices: tuple[str, ...] = ()  # assigned to it, but no longer on its node


class Problem(Record):
    """Why one resource's devices are sidelined on a node."""

    resource: str
    dialect: str
    cause: str  # unreadable, silent or closed: fit for a metric's label
    text: str


class NodeView(Record):
    name: str
    labels: dict[str, str]
    capacity: dict[str, int]  # by resource; cpu is in thousandths
    allocatable: dict[str, int]
    unschedulable: bool
    used_cpu_milli: int
    used_host_bytes: int
    devices: tuple[DeviceView, ...]
    pods: tuple[PodView, ...]
    problems: tuple[Problem, ...]
    locks: dict[str, str]  # lock annotation to its value
    fabric: str  # unknown, ok, degraded or down
    ports: int  # usable RDMA ports, if the agent reports
    slow: bool
    notes: tuple[str, ...]


class WaitingView(Record):
    """A pod that its last filter call admitted nowhere."""

    pod: PodView
    since: float  # Unix time
    reasons: tuple[tuple[str, int], ...]  # each text, with how many nodes it was given for
    resources: tuple[str, ...] = ()  # that count the devices it asks for
