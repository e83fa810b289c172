"""What a dialect is given and what it answers."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Protocol

from extender.hardware.device import Device, Grant, Hardware, Record
from extender.objects.pod import Lifetime, Pod


class Want(Record):
    """One container's request, in the resource's own units. None means that it was not stated."""

    container: int  # position in the pod's start order: init containers first
    lifetime: Lifetime
    count: int
    memory: int | None = None
    memory_percent: int | None = None
    cores: int | None = None
    model: str = ""  # where a resource's name selects one
    privileged: bool = False


class Demand(Record, cache_hash=True):
    """All that a pod asks of one resource. Pods that ask alike have equal demands."""

    resource: str
    wants: tuple[Want, ...]  # in start order; only containers that ask
    options: tuple[tuple[str, str], ...] = ()  # the annotations that `Dialect.share` reads
    only_ids: frozenset[str] = frozenset()
    except_ids: frozenset[str] = frozenset()
    spread_nodes: bool | None = None  # None: the pod did not say
    spread_devices: bool | None = None
    weights: tuple[float, ...] | None = None  # of memory, cores and slots in a device's fullness
    distributed: bool = False  # the pod talks to others of its job over the device's own network

    def option(self, key: str, default: str = "") -> str:
        return next((value for name, value in self.options if name == key), default)


def running_devices(demands: tuple[Demand, ...]) -> int:
    """The devices of the pod's main containers, each of which runs one rank."""
    return sum(
        want.count for demand in demands for want in demand.wants if want.lifetime is Lifetime.APP
    )


class Grouping(IntEnum):
    """Which devices one container must get together."""

    ANY = 0
    NUMA = 1
    RING = 2
    WHOLE_RINGS = 3  # every device of each ring that it touches, as with 910C pairs
    FACING = 4  # the same places in both halves of the node's devices


class Share(Record):
    """What a want takes of each device of one type."""

    count: int  # 0 books nothing: someone else allocates
    memory_mib: int  # in advertised units
    cores: int
    ai_cpus: int = 0
    template: str = ""
    policy: str = ""
    exclusive: bool = False  # needs a device nobody uses, and keeps others off it
    needs_spare_cores: bool = False  # refused once all cores are booked, though it books none
    grouping: Grouping = Grouping.ANY
    cap_bytes: int = 0  # the real memory the container is held to; 0 if it has the whole device


class Refusal(Record):
    """Devices of this type can never serve the want."""

    text: str  # free of per-node figures, as schedulers group by it


class Holding(Record):
    """What a bound pod has of one resource."""

    resource: str
    count: int  # devices at its peak; what counts where no assignment says which
    grants: tuple[tuple[Lifetime, Grant], ...] = ()  # in start order
    problem: str = ""  # its assignment cannot be read, so the node's use is unknown


class Choice(Record):
    """The devices chosen for one container."""

    want: Want
    parts: tuple[tuple[Device, Grant], ...]


class Assignment(Record):
    """What tells a plugin our choice. Annotations go on the Binding, which carries no labels."""

    annotations: dict[str, str] = {}
    labels: dict[str, str] = {}


class Dialect(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def lock_key(self) -> str:
        """The node annotation, `<RFC3339>,<namespace>,<pod>`, held across a bind; or empty."""
        ...

    @property
    def numbers_slices(self) -> bool:
        """Whether each grant needs a vid."""
        ...

    def share(
        self, demand: Demand, want: Want, hardware: Hardware, auto_bytes: int = 0
    ) -> Share | Refusal:
        """Apply the plugin's defaults, selectors and rounding.

        `auto_bytes` sizes the slice of a want that states no memory. A share larger than the
        device is returned as it is: the caller words that refusal.
        """
        ...

    def assignment(
        self, pod: Pod, node: str, demand: Demand, choices: Sequence[Choice], now: float
    ) -> Assignment:
        """Asked only for steered inventories. `now` is Unix time."""
        ...
