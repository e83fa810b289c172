"""The transport table and the packet-size charts, as MindStudio Insight lays them out."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from extender.fabric.bandwidth.profile import (
    SDMA_PARTS,
    Chart,
    Link,
    Operation,
    Transit,
    gb_per_s,
)

log = logging.getLogger(__name__)

CHART_ORDER = ("HCCS", "PCIE", "RDMA", "SIO", "NCCL", "HCCL")
# Expert routing gives nearly every packet its own size. Past this, near sizes share a bar.
MAX_POINTS = 512

ByTransport = Mapping[str, Sequence[Transit]]


@dataclass(frozen=True, slots=True)
class Row:
    transport: str
    size_mb: float
    time_ms: float
    large_packet_ratio: float | None = None
    children: tuple["Row", ...] = ()

    @property
    def gb_per_s(self) -> float:
        return gb_per_s(self.size_mb, self.time_ms)


@dataclass(frozen=True, slots=True)
class Point:
    size_mb: float
    number: float
    gb_per_s: float

    @property
    def label(self) -> str:
        return f"{self.size_mb:.4f}".rstrip("0").removesuffix(".")


@dataclass(frozen=True, slots=True)
class Distribution:
    transport: str
    points: tuple[Point, ...] = ()
    problem: str = ""


def by_transport(operations: Iterable[Operation]) -> ByTransport:
    transits = defaultdict(list)
    for operation in operations:
        for transit in operation.transits:
            transits[transit.transport].append(transit)
    return dict(transits)


def transport_table(transits: ByTransport) -> list[Row]:
    rows = {transport: _row(transport, each) for transport, each in transits.items()}
    libraries = [rows.pop(name) for name in ("NCCL", "HCCL") if name in rows]
    if libraries and not rows:
        return libraries
    children = tuple(row for row in rows.values() if row.transport in SDMA_PARTS)
    summed = [row for row in rows.values() if row.transport != "RDMA"]
    size_mb, time_ms = sum(row.size_mb for row in summed), sum(row.time_ms for row in summed)
    rdma = [rows["RDMA"]] if "RDMA" in rows else []
    return [Row("SDMA", size_mb, time_ms, children=children), *rdma, *libraries]


def distributions(transits: ByTransport) -> list[Distribution]:
    return [
        _distribution(transport, transits[transport])
        for transport in CHART_ORDER
        if any(each.chart is not Chart.HIDDEN for each in transits.get(transport, ()))
    ]


def link_table(links: Mapping[Link, Sequence[float]]) -> list[tuple[Link, Row]]:
    """Each pair of ranks over all steps and groups, slowest first."""
    moved = defaultdict(list)
    for link, (size_mb, time_ms) in links.items():
        pair = link._replace(step="", group=link.group if link.positional else "")
        moved[pair].append(Transit(link.transport, size_mb, time_ms))
    rows = [(pair, _row(pair.transport, transits)) for pair, transits in moved.items()]
    # A link that carried only a few bytes shows its latency, not its bandwidth.
    return sorted(rows, key=lambda each: (each[1].size_mb < 1, each[1].gb_per_s, each[0]))


def _row(transport: str, transits: Sequence[Transit]) -> Row:
    used = [each for each in transits if each.size_mb] or transits
    large = packets = 0.0
    for each in used:
        if each.large_packet_ratio is not None:
            number = sum(each.packed[1::3]) or 1
            large += each.large_packet_ratio * number
            packets += number
    return Row(
        transport,
        size_mb=sum(each.size_mb for each in transits),
        time_ms=sum(each.time_ms for each in transits),
        large_packet_ratio=round(large / packets, 4) if packets else None,
    )


def _distribution(transport: str, transits: Sequence[Transit]) -> Distribution:
    if any(each.chart is Chart.MALFORMED for each in transits):
        problem = "a size distribution is not in the form {size: [count, time]}"
        log.warning("%s: %s", transport, problem)
        return Distribution(transport, problem=problem)
    # Twelve digits undo the float error in sizes such as 8.388615999999999.
    for digits in (12, 2, 1):
        if points := _points(transits, digits):
            return Distribution(transport, points)
    return Distribution(transport)


def _points(transits: Sequence[Transit], digits: int) -> tuple[Point, ...]:
    """None at all if sizes of this many digits give too many."""
    bars: dict[float, list[float]] = defaultdict(lambda: [0.0, 0.0, 0.0])
    for transit in transits:
        if not transit.packed:
            continue
        for size_mb, number, total_ms in transit.packets():
            bar = bars[float(f"{size_mb:.{digits}g}")]
            bar[0] += number
            bar[1] += size_mb * number
            bar[2] += total_ms
        if len(bars) > MAX_POINTS:
            return ()
    return tuple(
        Point(size_mb, number, gb_per_s(moved_mb, total_ms))
        for size_mb, (number, moved_mb, total_ms) in sorted(bars.items())
    )
