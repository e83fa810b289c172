"""Is a link slow, or is it only given small packets? The thresholds are msprof's."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from extender.errors import BadInput
from extender.fabric.bandwidth.finding import Finding, Severity, name_ranks
from extender.fabric.bandwidth.outliers import spread
from extender.fabric.bandwidth.peers import CONTENDED_GB_PER_S, compare_ranks, is_contended
from extender.fabric.bandwidth.profile import Phases, gb_per_s, side_of
from extender.fabric.bandwidth.selection import ByRank
from extender.fabric.bandwidth.table import Row, by_transport, transport_table

NOMINAL_GB_PER_S = {
    "910": {"RDMA": 12.5, "HCCS": 18.0, "PCIE": 20.0},
    "910b": {"RDMA": 25.0, "HCCS": 28.0},
}
DEFAULT_CHIP = "910b"
GOOD_UTILISATION = 0.8
MOSTLY_LARGE = 0.8
DOMINANT_TIMES = 4
UNEVEN_SPREAD = 0.05
SMALL_OPERATOR_MB = {"SDMA": 16.0, "RDMA": 1.0}
MANY_SMALL_OPERATORS = 0.2


def nominal_speeds(chip: str) -> Mapping[str, float]:
    if speeds := NOMINAL_GB_PER_S.get(chip.lower() or DEFAULT_CHIP):
        return speeds
    raise BadInput(f"no nominal speeds for chip {chip!r}; give {' or '.join(NOMINAL_GB_PER_S)}")


def link_findings(
    operations: ByRank, phases: Mapping[int, Sequence[Phases]], nominal: Mapping[str, float]
) -> Iterator[Finding]:
    rows: dict[str, dict[int, Row]] = defaultdict(dict)
    for rank, own in operations.items():
        for parent in transport_table(by_transport(own)):
            for row in (parent, *parent.children):
                if row.size_mb and row.time_ms:
                    rows[row.transport][rank] = row
    time_ms = {side: sum(row.time_ms for row in rows[side].values()) for side in SMALL_OPERATOR_MB}
    minor, major = sorted(time_ms, key=time_ms.__getitem__)
    sides = [side for side in (major, minor) if time_ms[side]]
    if len(sides) == 2 and time_ms[major] > DOMINANT_TIMES * time_ms[minor]:
        sides = [major]
        message = (
            f"{major} takes {time_ms[major]:.1f} ms and {minor} only {time_ms[minor]:.1f} ms, "
            f"so only {major} is examined"
        )
        yield Finding("dominant-transport", Severity.INFO, message, transport=major)
    contended = [
        rank for rank, own in operations.items() if is_contended(own, phases.get(rank, ()))
    ]
    if contended:
        message = (
            f"SDMA is under {CONTENDED_GB_PER_S} GB/s on {name_ranks(contended)} while it overlaps "
            "compute: the two contend for memory bandwidth, which is no fault of the link"
        )
        yield Finding("contention", Severity.INFO, message, tuple(contended), "SDMA")
    behind = list(_slower_than_peers(operations, phases))
    yield from behind
    for transport, speed in nominal.items():
        if (side := side_of(transport)) in sides:
            explained = {
                rank for each in behind if each.transport == transport for rank in each.ranks
            }
            explained.update(contended if side == "SDMA" else ())
            examined = {rank: row for rank, row in rows[transport].items() if rank not in explained}
            yield from _utilisation(transport, examined, speed)
    for side in sides:
        yield from _link_spread(side, rows[side])
    yield from _small_operators(operations, sides)


def _slower_than_peers(
    operations: ByRank, phases: Mapping[int, Sequence[Phases]]
) -> Iterator[Finding]:
    """Ours, not msprof's: a flood of tiny packets must not excuse a link that is slow on large."""
    slow = defaultdict(list)
    if len(operations) > 1:
        for each in compare_ranks(operations, phases, {rank: str(rank) for rank in operations}):
            if each.slow:
                slow[each.transport].append(each)
    for transport, comparisons in slow.items():
        ranks, worst = tuple(int(each.node) for each in comparisons), comparisons[0]
        message = (
            f"{transport} is slow on {name_ranks(ranks)}: large packets go at {worst.gb_per_s:.1f} "
            f"GB/s, where other ranks reach {worst.peers_gb_per_s:.1f}, so suspect the link"
        )
        yield Finding("slow-link", Severity.WARNING, message, ranks, transport)


def _utilisation(transport: str, rows: Mapping[int, Row], nominal: float) -> Iterator[Finding]:
    small: list[int] = []
    slow: list[int] = []
    for rank, row in rows.items():
        if row.gb_per_s / nominal < GOOD_UTILISATION and row.large_packet_ratio is not None:
            (slow if row.large_packet_ratio >= MOSTLY_LARGE else small).append(rank)

    def measured(ranks: list[int]) -> str:
        speed = gb_per_s(sum(rows[r].size_mb for r in ranks), sum(rows[r].time_ms for r in ranks))
        return f"{transport} reaches {speed:.1f} of {nominal:g} GB/s on {name_ranks(ranks)}"

    if small:
        message = f"{measured(small)}, with too few large packets: blame the workload, not the link"
        yield Finding("small-packets", Severity.INFO, message, tuple(small), transport)
    if not slow:
        return
    # Healthy HCCS runs near 19 of 28 GB/s, so a nominal figure alone would condemn every node.
    if len(rows) > 1 and spread([row.gb_per_s for row in rows.values()]) < UNEVEN_SPREAD:
        severity, advice = Severity.INFO, "but all ranks are alike, so no one link stands out"
    else:
        severity, advice = Severity.WARNING, "so suspect the link"
    message = f"{measured(slow)} with large packets, {advice}"
    yield Finding("slow-link", severity, message, tuple(slow), transport)


def _link_spread(side: str, rows: Mapping[int, Row]) -> Iterator[Finding]:
    speeds = {rank: row.gb_per_s for rank, row in rows.items()}
    uneven = spread(list(speeds.values()))
    if uneven >= UNEVEN_SPREAD:
        slowest, *_, fastest = sorted(speeds, key=speeds.__getitem__)
        message = (
            f"{side} is uneven, with a spread of {uneven:.3f}: rank {slowest} reaches "
            f"{speeds[slowest]:.1f} GB/s and rank {fastest} {speeds[fastest]:.1f}"
        )
        yield Finding("link-spread", Severity.WARNING, message, (slowest, fastest), side)


def _small_operators(operations: ByRank, sides: Sequence[str]) -> Iterator[Finding]:
    used: Counter[str] = Counter()
    small: Counter[str] = Counter()
    for own in operations.values():
        for operation in own:
            moved_mb: dict[str, float] = {}
            for transit in operation.transits:
                if transit.size_mb and (side := side_of(transit.transport)) in sides:
                    moved_mb[side] = moved_mb.get(side, 0) + transit.size_mb
            for side, size_mb in moved_mb.items():
                used[side] += 1
                small[side] += size_mb < SMALL_OPERATOR_MB[side]
    for side, total in used.items():
        if (share := small[side] / total) > MANY_SMALL_OPERATORS:
            message = (
                f"{share:.0%} of the operators on {side} move under "
                f"{SMALL_OPERATOR_MB[side]:g} MB; try larger batches or fused operators"
            )
            yield Finding("small-operators", Severity.INFO, message, transport=side)
