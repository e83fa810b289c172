"""Which nodes are clearly slower than their peers on large packets."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from statistics import median

from extender.fabric.bandwidth.link_rules import is_contended
from extender.fabric.bandwidth.profile import LARGE_PACKET_MB, SDMA_PARTS, Profile, Run, gb_per_s
from extender.fabric.bandwidth.table import by_transport

CLEARLY_SLOWER = 0.8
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


def compare_ranks(profile: Profile, node_of: Mapping[int, str]) -> list[Comparison]:
    """A node is as fast as its slowest rank, since a collective waits for that one."""
    speeds: dict[str, dict[str, float]] = defaultdict(dict)
    for rank, node in node_of.items():
        for transport, speed in _large_packet_speeds(profile, rank):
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


def _large_packet_speeds(profile: Profile, rank: int) -> Iterator[tuple[str, float]]:
    operations = profile.operations[rank]
    contended = is_contended(operations, profile.phases[rank])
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
    for node, speed in sorted(speeds.items()):
        if others := [each for other, each in speeds.items() if other != node]:
            yield Comparison(node, transport, speed, median(others))
