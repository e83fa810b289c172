"""Which nodes are clearly slower than their peers on large packets."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from extender.fabric.bandwidth.profile import (
    LARGE_PACKET_MB,
    SDMA_PARTS,
    Operation,
    Phases,
    Run,
    gb_per_s,
)
from extender.fabric.bandwidth.selection import ByRank
from extender.fabric.bandwidth.table import by_transport, transport_table

CLEARLY_SLOWER = 0.8
# msprof-analyze's: 0.8 of the first 910's HCCS.
CONTENDED_GB_PER_S = 14.4
# A benchmark that stops below this measures latency.
LARGE_MESSAGE_MB = 32.0


@dataclass(frozen=True, slots=True)
class Comparison:
    node: str
    transport: str
    gb_per_s: float
    peers_gb_per_s: float

    @property
    def slow(self) -> bool:
        return self.gb_per_s < CLEARLY_SLOWER * self.peers_gb_per_s


def compare_ranks(
    operations: ByRank, phases: Mapping[int, Sequence[Phases]], node_of: Mapping[int, str]
) -> list[Comparison]:
    """A node is as fast as its slowest rank, since a collective waits for that one."""
    speeds: dict[str, dict[str, float]] = defaultdict(dict)
    for rank, node in node_of.items():
        for transport, speed in _large_packet_speeds(operations[rank], phases.get(rank, ())):
            speeds[transport][node] = min(speed, speeds[transport].get(node, speed))
    return [each for name, by_node in speeds.items() for each in _compare(name, by_node)]


def compare_runs(runs: list[Run], node_of: Mapping[str, str]) -> list[Comparison]:
    """A node is as fast as its best run: a slow partner spoils only the runs that it is in."""
    alike: dict[tuple[object, ...], list[Run]] = defaultdict(list)
    for run in runs:
        if run.hosts and not run.failure and run.largest.size_mb > LARGE_MESSAGE_MB:
            alike[run.test, run.rank_count, len(run.hosts), run.largest.size_mb].append(run)
    worst: dict[tuple[str, str], Comparison] = {}
    for peers in alike.values():
        # One set of hosts gives each of them the same figure, which tells nothing.
        if len({frozenset(run.hosts) for run in peers}) < 2:
            continue
        speeds: dict[str, float] = defaultdict(float)
        for run in peers:
            for node in (node_of[host] for host in run.hosts):
                speeds[node] = max(speeds[node], run.algorithm_gb_per_s)
        transport = "NCCL between nodes" if len(peers[0].hosts) > 1 else "NCCL within the node"
        for each in _compare(transport, speeds):
            if each.slow or (each.node, transport) not in worst:
                worst[each.node, transport] = each
    return list(worst.values())


def is_contended(operations: Sequence[Operation], phases: Sequence[Phases]) -> bool:
    """Whether a rank's SDMA was slow in the steps where compute hid most of its communication."""
    steps = {each.step for each in phases if each.overlapped_ms > max(each.communication_ms, 0)}
    sdma = transport_table(by_transport(each for each in operations if each.step in steps))[0]
    return sdma.transport == "SDMA" and 0 < sdma.gb_per_s < CONTENDED_GB_PER_S


def _large_packet_speeds(
    operations: Sequence[Operation], phases: Sequence[Phases]
) -> Iterator[tuple[str, float]]:
    contended = is_contended(operations, phases)
    for transport, transits in by_transport(operations).items():
        if transport not in LARGE_PACKET_MB or (contended and transport in SDMA_PARTS):
            continue
        size_mb = time_ms = 0.0
        for packets in (packets for each in transits if each.packed for packets in each.packets()):
            if packets.size_mb > LARGE_PACKET_MB[transport]:
                size_mb += packets.size_mb * packets.number
                time_ms += packets.total_ms
        if speed := gb_per_s(size_mb, time_ms):
            yield transport, speed


def _compare(transport: str, speeds: Mapping[str, float]) -> Iterator[Comparison]:
    """Each against the median of the others."""
    ordered = sorted(speeds, key=speeds.__getitem__)
    others = len(ordered) - 1
    for position, node in enumerate(ordered if others else ()):
        middle = (at + (at >= position) for at in ((others - 1) // 2, others // 2))
        yield Comparison(node, transport, speeds[node], fmean(speeds[ordered[at]] for at in middle))
