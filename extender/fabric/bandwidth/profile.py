"""What every reader fills in. Sizes are MB of 10^6 bytes and times ms, so MB / ms is GB/s."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum
from itertools import chain
from typing import Annotated, NamedTuple

import msgspec

# Bounded, so that no sum or square of a file's figures overflows.
LARGEST = 1e18
Amount = Annotated[float, msgspec.Meta(ge=0, le=LARGEST)]
Signed = Annotated[float, msgspec.Meta(ge=-LARGEST, le=LARGEST)]
Rank = Annotated[int, msgspec.Meta(ge=0, lt=10**7)]

SDMA_PARTS = ("HCCS", "PCIE", "SIO")
# A packet is large when it is strictly above this.
LARGE_PACKET_MB = {"HCCS": 32.0, "PCIE": 32.0, "SIO": 32.0, "RDMA": 0.5}
# Where a benchmark's operations are kept: it reports for all of its ranks at once.
WHOLE_JOB = -1


def gb_per_s(size_mb: float, time_ms: float) -> float:
    return round(size_mb / time_ms, 4) if time_ms > 1e-12 else 0.0


def side_of(transport: str) -> str:
    return "SDMA" if transport in SDMA_PARTS else transport


class Chart(Enum):
    SHOWN = "shown"
    HIDDEN = "hidden"
    MALFORMED = "malformed"


class Packets(NamedTuple):
    size_mb: float
    number: float
    total_ms: float


class Transit(msgspec.Struct, frozen=True, gc=False):
    """What one operation moved over one transport."""

    transport: str
    size_mb: float
    time_ms: float
    large_packet_ratio: float | None = None
    # Flat, from `pack`: as objects, the packets would outweigh the file that they came from.
    packed: Sequence[float] = ()
    chart: Chart = Chart.SHOWN

    def packets(self) -> Iterator[Packets]:
        return map(Packets, self.packed[0::3], self.packed[1::3], self.packed[2::3])


def pack(packets: Iterable[tuple[float, float, float]]) -> Sequence[float]:
    return array("d", list(chain.from_iterable(packets))) or ()


class Operation(msgspec.Struct, gc=False):
    """One rank's part in one collective, send or receive."""

    step: str
    group: str
    name: str
    kind: str
    p2p: bool
    transits: tuple[Transit, ...]
    elapsed_ms: float = 0.0
    transit_ms: float = 0.0
    wait_ms: float = 0.0
    sync_ms: float = 0.0


class Link(NamedTuple):
    step: str
    group: str
    source: int
    destination: int
    transport: str
    # The ends are positions within the group, not ranks.
    positional: bool


@dataclass(frozen=True, slots=True)
class Phases:
    """Where one rank's step went."""

    step: str
    compute_ms: float
    # The part that compute did not hide.
    communication_ms: float
    free_ms: float
    overlapped_ms: float


@dataclass(frozen=True, slots=True)
class Group:
    name: str
    ranks: tuple[int, ...]

    @property
    def label(self) -> str:
        ranks = self.ranks
        listed = ", ".join(map(str, ranks))
        if len(ranks) > 8:
            listed = f"{ranks[0]}, {ranks[1]}, ... {ranks[-1]}; {len(ranks)} ranks"
        return f"{self.name} ({listed})".strip()


@dataclass(slots=True)
class Run:
    """One run of a benchmark."""

    file: str
    tool: str
    test: str = ""
    rank_count: int = 0
    hosts: list[str] = field(default_factory=list)
    packets: list[Packets] = field(default_factory=list)
    # At the largest size.
    bus_gb_per_s: float | None = None
    average_bus_gb_per_s: float | None = None
    failure: str = ""

    @property
    def largest(self) -> Packets:
        return max(reversed(self.packets), key=lambda each: each.size_mb, default=Packets(0, 0, 0))

    @property
    def algorithm_gb_per_s(self) -> float:
        largest = self.largest
        return gb_per_s(largest.size_mb, largest.total_ms)


@dataclass(slots=True)
class Profile:
    operations: dict[int, list[Operation]] = field(default_factory=lambda: defaultdict(list))
    phases: dict[int, list[Phases]] = field(default_factory=lambda: defaultdict(list))
    # Size and time.
    links: dict[Link, list[float]] = field(default_factory=lambda: defaultdict(lambda: [0.0, 0.0]))
    groups: dict[str, Group] = field(default_factory=dict)
    stages: dict[int, str] = field(default_factory=dict)
    runs: list[Run] = field(default_factory=list)
    # Each file's name and format.
    sources: list[tuple[str, str]] = field(default_factory=list)
    # What a reader had to assume or leave out.
    notes: list[str] = field(default_factory=list)
    ranks_guessed: bool = False

    def group_label(self, group: str) -> str:
        return self.groups[group].label if group in self.groups else group

    def add_steps(self, file: str, rank: int, operations: Sequence[Operation]) -> None:
        """A step of a rank counts once, though two files may hold it."""
        known = {each.step for each in self.operations[rank]}
        fresh = [each for each in operations if each.step not in known]
        if len(fresh) < len(operations):
            self.notes.append(f"{file}: steps of rank {rank} that another file has are left out")
        self.operations[rank] += fresh

    def add_run(self, run: Run, transport: str) -> None:
        self.runs.append(run)
        if run.failure:
            return
        size_mb = sum(each.size_mb for each in run.packets)
        time_ms = sum(each.total_ms for each in run.packets)
        transit = Transit(transport, size_mb, time_ms, packed=pack(run.packets))
        name = run.test or run.tool
        step = f"run{len(self.runs)}"
        self.operations[WHOLE_JOB].append(Operation(step, "", name, name, False, (transit,)))
