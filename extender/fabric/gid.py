"""Which entry of an RDMA port's GID table to use. The ranking is that of Mooncake's engine."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, IntEnum
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network

Network = IPv4Network | IPv6Network
# The same index with a new address is another selection, and so is the reverse.
Identity = tuple[int, IPv6Address]

_EMPTY_SLOTS = (IPv6Address("::"), IPv6Address("fe80::"))


class GidType(Enum):
    INFINIBAND = "InfiniBand"
    ROCE_V1 = "RoCE v1"
    ROCE_V2 = "RoCE v2"


class GidClass(IntEnum):
    """Best first."""

    NETWORK_ROUTABLE = 0
    NO_NETWORK_ROUTABLE = 1
    NETWORK_PRIVATE_V4 = 2
    NETWORK_DEGRADED = 3
    NO_NETWORK_PRIVATE_V4 = 4
    NO_NETWORK_DEGRADED = 5
    FALLBACK_NONZERO = 6

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", "-")

    @property
    def degraded(self) -> bool:
        """An overlay, link-local or RoCE v1 address: it may not reach beyond one switch."""
        return self is GidClass.NETWORK_DEGRADED or self >= GidClass.NO_NETWORK_DEGRADED


@dataclass(frozen=True, slots=True)
class GidEntry:
    index: int
    gid: IPv6Address
    type: GidType
    network_device: str = ""

    @property
    def identity(self) -> Identity:
        return self.index, self.gid

    @property
    def address(self) -> IPv4Address | IPv6Address:
        return self.gid.ipv4_mapped or self.gid

    @property
    def empty(self) -> bool:
        return self.index < 0 or self.gid in _EMPTY_SLOTS

    @property
    def link_local(self) -> bool:
        return self.gid.ipv4_mapped is None and self.gid.is_link_local


@dataclass(frozen=True, slots=True)
class Candidate:
    entry: GidEntry
    gid_class: GidClass


@dataclass(frozen=True, slots=True)
class GidPolicy:
    overlay_prefixes: tuple[str, ...] = ("flannel", "cni", "calico", "vxlan", "docker")
    overlay_names: tuple[str, ...] = ("tunl0",)
    private_ranges: tuple[Network, ...] = (
        IPv4Network("10.0.0.0/8"),
        IPv4Network("172.16.0.0/12"),
        IPv4Network("100.64.0.0/10"),
    )
    # RoCE v2 entries inside it come before all others.
    fabric_subnet: Network | None = None

    def prefers(self, entry: GidEntry) -> bool:
        if self.fabric_subnet is None or entry.type is not GidType.ROCE_V2:
            return False
        return entry.address in self.fabric_subnet

    def classify(self, entry: GidEntry) -> GidClass:
        if entry.type is GidType.ROCE_V1:
            return GidClass.FALLBACK_NONZERO
        device = entry.network_device
        if entry.type is GidType.ROCE_V2:
            overlay = device.startswith(self.overlay_prefixes) or device in self.overlay_names
            if overlay or entry.link_local:
                return GidClass.NETWORK_DEGRADED if device else GidClass.NO_NETWORK_DEGRADED
            if any(entry.address in private for private in self.private_ranges):
                return GidClass.NETWORK_PRIVATE_V4 if device else GidClass.NO_NETWORK_PRIVATE_V4
        return GidClass.NETWORK_ROUTABLE if device else GidClass.NO_NETWORK_ROUTABLE


def rank(table: Iterable[GidEntry], policy: GidPolicy) -> list[Candidate]:
    """One port's usable entries, best first."""
    ranking = sorted(
        (Candidate(entry, policy.classify(entry)) for entry in table if not entry.empty),
        key=lambda each: (not policy.prefers(each.entry), each.gid_class, each.entry.index),
    )
    fallbacks = sum(each.gid_class is GidClass.FALLBACK_NONZERO for each in ranking)
    # Fallbacks sort last, and only the first is kept.
    return ranking[: len(ranking) - fallbacks + 1]


def refresh(
    table: Iterable[GidEntry], policy: GidPolicy, pinned_index: int | None = None
) -> Candidate | None:
    """The routine choice. A pinned index is never reselected: only its GID is read again."""
    allowed = (entry for entry in table if pinned_index in (None, entry.index))
    return next(iter(rank(allowed, policy)), None)


def reprobe(
    ranking: Sequence[Candidate], current: Identity, tried: Collection[Identity]
) -> Candidate | None:
    """The next entry to try after a failure. It may step down a class, so it is no refresh."""
    spent = {current, *tried}
    return next((each for each in ranking if each.entry.identity not in spent), None)
