"""Finds the nodes behind a profile's ranks and hosts, and notes on them how they compared."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import quote

from extender.dialects.registry import Dialects
from extender.errors import BadInput
from extender.fabric.bandwidth.peers import Comparison, compare_ranks, compare_runs
from extender.fabric.bandwidth.profile import WHOLE_JOB, Profile
from extender.fabric.reports import (
    BANDWIDTH_KEY,
    VERSION,
    BandwidthRecord,
    Measurement,
    annotation_patch,
    decode,
)
from extender.kube.client import Api
from extender.kube.owners import Owners
from extender.kube.watch import list_all
from extender.objects.meta import Object
from extender.objects.pod import Pod
from extender.workloads.membership import UNKNOWN_RANK, membership


@dataclass(frozen=True, slots=True)
class Whereabouts:
    """What the user said of where the measured job ran."""

    # namespace/name
    job: str = ""
    # In rank order, for a job whose pods are gone.
    nodes: tuple[str, ...] = ()
    # 0: as many as each pod holds devices.
    ranks_per_node: int = 0

    def __post_init__(self) -> None:
        if self.job and self.nodes:
            raise BadInput("give only one of --job and --nodes")
        if self.job and (self.job.count("/") != 1 or not all(self.job.split("/"))):
            raise BadInput(f"--job is {self.job!r}; write it as NAMESPACE/NAME")
        if self.nodes and not self.ranks_per_node:
            raise BadInput("--nodes needs --ranks-per-node")


async def record_bandwidth(
    api: Api, dialects: Dialects, profile: Profile, where: Whereabouts, expires: int
) -> list[Comparison]:
    """Nothing is written unless every rank and host has been traced to a node."""
    nodes = {node.metadata.name: node for node in await list_all(api, "/api/v1/nodes", Object)}
    pods = await _pods_of(api, where.job) if where.job else []
    if unknown := [name for name in where.nodes if name not in nodes]:
        raise BadInput(f"the cluster has no node {unknown[0]!r}")
    hosts = {host for run in profile.runs if not run.failure for host in run.hosts}
    comparisons = compare_runs(profile.runs, _nodes_of_hosts(hosts, nodes, pods))
    if ranks := [rank for rank in profile.operations if rank != WHOLE_JOB]:
        if profile.ranks_guessed:
            raise BadInput("some files do not say their rank, so their nodes cannot be told")
        seats = await _seats(api, dialects, where, pods)
        if max(ranks) >= len(seats):
            raise BadInput(f"the files have rank {max(ranks)}, but the job has {len(seats)} ranks")
        comparisons += compare_ranks(
            profile.operations, profile.phases, {rank: seats[rank] for rank in ranks}
        )
    if not comparisons:
        raise BadInput(
            "nothing to record: it takes large packets on two or more nodes, in Ascend profiles or "
            "in nccl-tests runs of one size on different hosts"
        )
    by_node = defaultdict(list)
    for each in comparisons:
        by_node[each.node].append(each)
    for name in by_node.keys() & nodes.keys():
        record = _updated(nodes[name], by_node[name], expires)
        await api.patch(f"/api/v1/nodes/{name}", annotation_patch(BANDWIDTH_KEY, record))
    return comparisons


def _updated(node: Object, comparisons: Sequence[Comparison], expires: int) -> BandwidthRecord:
    """New evidence on one transport leaves that on the others."""
    measurements = {}
    with suppress(BadInput):
        stored = decode(node.metadata.annotations.get(BANDWIDTH_KEY, ""), BandwidthRecord)
        measurements = {each.transport: each for each in stored.measurements}
    for each in comparisons:
        measurements[each.transport] = Measurement(
            each.transport, each.gb_per_s, each.peers_gb_per_s, each.slow, expires
        )
    return BandwidthRecord(VERSION, tuple(measurements.values()))


async def _pods_of(api: Api, job: str) -> list[Pod]:
    namespace = quote(job.partition("/")[0], safe="")
    pods = [
        pod
        for pod in await list_all(api, f"/api/v1/namespaces/{namespace}/pods", Pod)
        if pod.spec.node_name and (member := membership(pod)) and member.name == job
    ]
    if not pods:
        raise BadInput(f"{job} has no bound pods; if they are gone, name the nodes with --nodes")
    return pods


def _nodes_of_hosts(
    hosts: Collection[str], nodes: Collection[str], pods: Sequence[Pod]
) -> Mapping[str, str]:
    """nccl-tests prints a host's name up to its first dot. In a pod, that is the pod's name."""
    candidates: dict[str, set[str]] = defaultdict(set)
    for node in nodes:
        candidates[node.partition(".")[0]].add(node)
    for pod in pods:
        candidates[pod.metadata.name].add(pod.spec.node_name)
        # An Indexed Job names its pods' hosts as it does the pods, less their random ending.
        candidates[pod.metadata.name.rpartition("-")[0]].add(pod.spec.node_name)
    found = {}
    for host in sorted(hosts):
        matches = {host} if host in nodes else candidates[host.partition(".")[0].lower()]
        if len(matches) != 1:
            raise BadInput(f"cannot tell which node {host!r} is; if it is a pod, give its --job")
        (found[host],) = matches
    return found


async def _seats(
    api: Api, dialects: Dialects, where: Whereabouts, pods: Sequence[Pod]
) -> list[str]:
    """The node of each rank of the job."""
    if where.nodes:
        return [node for node in where.nodes for _ in range(where.ranks_per_node)]
    if not pods:
        raise BadInput("a profile names no host: say where it ran, with --job or --nodes")
    owners = Owners(api)
    by_rank: dict[int, list[str]] = {}
    for pod in pods:
        devices = sum(holding.count for holding in dialects.holdings(pod))
        member = await owners.member(pod)
        if member is None or not (devices or (where.ranks_per_node and member.role != "launcher")):
            continue
        if member.rank == UNKNOWN_RANK:
            raise BadInput(f"{pod.key} gets its rank only at run time; name the nodes with --nodes")
        seats = [pod.spec.node_name] * (where.ranks_per_node or devices)
        if by_rank.setdefault(member.rank, seats) != seats:
            raise BadInput(f"pod {member.rank} of {where.job} ran on several nodes; use --nodes")
    if not by_rank:
        raise BadInput(f"no pod of {where.job} asks for a known device; give --ranks-per-node")
    if missing := [rank for rank in range(len(by_rank)) if rank not in by_rank]:
        raise BadInput(f"pod {missing[0]} of {where.job} is gone; name the nodes with --nodes")
    return [node for rank in sorted(by_rank) for node in by_rank[rank]]
