"""Are the others waiting for one rank? The thresholds are msprof's and msprof-analyze's."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from extender.fabric.bandwidth.finding import Finding, Severity, name_ranks
from extender.fabric.bandwidth.outliers import high_outliers, low_outliers
from extender.fabric.bandwidth.profile import Operation, Phases
from extender.fabric.bandwidth.selection import ByRank

MUCH_WAITING = 0.2
UNBALANCED_SHARE = 0.05
RETRANSMISSION_MS = 4000
MAX_STRAGGLERS_NAMED = 3

# The same operation, on each rank that took part.
Parts = dict[int, Operation]


def rank_findings(operations: ByRank, phases: Mapping[int, Sequence[Phases]]) -> Iterator[Finding]:
    yield from _waiting(operations)
    yield from _rank_spread(phases)
    votes: Counter[int] = Counter()
    compared = 0
    # By kind, size and rank count: each collective's time on the rank that waited least.
    alike: dict[tuple[str, float, int], list[Operation]] = defaultdict(list)
    stalled: list[Parts] = []
    for parts in _matched(operations):
        quickest = min(parts.values(), key=lambda each: each.elapsed_ms)
        if quickest.elapsed_ms >= RETRANSMISSION_MS and _stalled_ranks(parts):
            stalled.append(parts)
        if len(parts) > 1 and not quickest.p2p:
            compared += 1
            ranks = list(parts)
            votes.update(ranks[at] for at in low_outliers([parts[r].elapsed_ms for r in ranks]))
            size_mb = max(sum(t.size_mb for t in each.transits) for each in parts.values())
            alike[quickest.kind, round(size_mb, 3), len(parts)].append(quickest)
    for rank, number in votes.most_common(MAX_STRAGGLERS_NAMED):
        message = f"the others waited for rank {rank} in {number} of {compared} collectives"
        yield Finding("straggler", Severity.WARNING, message, (rank,))
    yield from _slow_transfers(alike)
    if stalled:
        ranks = sorted({rank for parts in stalled for rank in _stalled_ranks(parts)})
        message = (
            f"RDMA took over {RETRANSMISSION_MS // 1000} s on {name_ranks(ranks)} in "
            f"{len(stalled)} of the operators, first in {next(iter(stalled[0].values())).name}: "
            "packets were sent again, so check the network"
        )
        yield Finding("retransmission", Severity.ERROR, message, tuple(ranks), "RDMA")


def _matched(operations: ByRank) -> Iterator[Parts]:
    # One step of one group at a time, to keep the index small beside the profile.
    places: dict[tuple[str, str], ByRank] = defaultdict(lambda: defaultdict(list))
    for rank, own in operations.items():
        for each in own:
            places[each.step, each.group][rank].append(each)
    for by_rank in places.values():
        if len(by_rank) == 1:
            yield from ({rank: each} for rank, own in by_rank.items() for each in own)
            continue
        named: dict[str, Parts] = defaultdict(dict)
        for rank, own in by_rank.items():
            for each in own:
                named[each.name][rank] = each
        yield from named.values()


def _stalled_ranks(parts: Parts) -> list[int]:
    return [
        rank
        for rank, operation in parts.items()
        if any(t.transport == "RDMA" and t.time_ms > RETRANSMISSION_MS for t in operation.transits)
    ]


def _share(part_ms: float, transit_ms: float) -> float:
    return part_ms / (part_ms + transit_ms) if part_ms > 0 <= transit_ms else 0.0


def _waiting(operations: ByRank) -> Iterator[Finding]:
    if len(operations) < 2:
        return
    wait, sync, wait_ms = {}, {}, {}
    for rank, own in operations.items():
        transit_ms = sum(each.transit_ms for each in own)
        wait_ms[rank] = sum(each.wait_ms for each in own)
        wait[rank] = _share(wait_ms[rank], transit_ms)
        sync[rank] = _share(sum(each.sync_ms for each in own), transit_ms)
    # The profiler often gives a transit time of 0. Any wait then has a ratio of 1, and ranks none.
    order, unit = (wait_ms, " ms") if 1.0 in wait.values() else (wait, "")
    least, most = min(order, key=order.__getitem__), max(order, key=order.__getitem__)
    if wait[most] <= MUCH_WAITING:
        return
    waits = f"rank {most} has a wait ratio of {wait[most]:.2f}"
    if sync[most] <= MUCH_WAITING:
        message = f"{waits}, but waits during its transfers: a link is slow, not a rank"
        yield Finding("waiting-on-link", Severity.WARNING, message, (most,))
    elif order[least] < order[most]:
        message = (
            f"{waits}, and waits before its transfers begin; rank {least} waits least "
            f"({order[least]:.2f}{unit} against {order[most]:.2f}{unit}), so it is the slow one"
        )
        yield Finding("slow-rank", Severity.WARNING, message, (least,))


def _rank_spread(phases: Mapping[int, Sequence[Phases]]) -> Iterator[Finding]:
    means = {
        rank: {
            "compute": fmean(each.compute_ms for each in steps),
            "communication": fmean(each.communication_ms for each in steps),
            "free": fmean(each.free_ms for each in steps),
        }
        for rank, steps in phases.items()
        if steps
    }
    step_ms = fmean(sum(each.values()) for each in means.values()) if means else 0
    if len(means) < 2 or step_ms <= 0:
        return
    for phase in ("compute", "communication", "free"):
        times = {rank: each[phase] for rank, each in means.items()}
        shortest, *_, longest = sorted(times, key=times.__getitem__)
        if (share := (times[longest] - times[shortest]) / step_ms) > UNBALANCED_SHARE:
            message = (
                f"{phase} time is unbalanced by {share:.0%} of a step: {times[longest]:.1f} ms on "
                f"rank {longest} and {times[shortest]:.1f} ms on rank {shortest}"
            )
            yield Finding("rank-spread", Severity.WARNING, message, (longest, shortest))


def _slow_transfers(alike: Mapping[tuple[str, float, int], list[Operation]]) -> Iterator[Finding]:
    slow = []
    for peers in alike.values():
        times = [each.elapsed_ms for each in peers]
        usual_ms = fmean(times)
        slow += [(peers[at], usual_ms) for at in high_outliers(times)]
    if slow:
        worst, usual_ms = max(slow, key=lambda each: each[0].elapsed_ms - each[1])
        message = (
            f"{len(slow)} of the collectives were slow on every rank; the worst, {worst.name} in "
            f"{worst.step}, took {worst.elapsed_ms:.2f} ms where its like take {usual_ms:.2f}"
        )
        yield Finding("slow-transfer", Severity.WARNING, message)
