"""ValidatePool."""

from collections import defaultdict

from msgspec.structs import asdict

from extender.api.errors import NotFound
from extender.api.replica import Replica
from extender.cluster.views import NodeView
from extender.scheduling.pools import check_pool
from extender.scheduling.pools_member import Member, read_member
from extender.scheduling.pools_settings import DeclaredPool
from extender.settings import Settings
from extender.v1.pools_pb2 import Pool, PoolFinding, ValidatePoolRequest, ValidatePoolResponse


def validate_pool(request: ValidatePoolRequest, replica: Replica) -> ValidatePoolResponse:
    declared = replica.settings.pools.declared
    keys = (request.label,) if request.label else replica.settings.pools.labels
    pools: defaultdict[tuple[str, str], list[Member]] = defaultdict(list)
    unpooled = 0
    for node, member in replica.per_node(_member).items():
        labels = replica.nodes[node].labels
        if key := next(filter(labels.get, keys), None):
            pools[labels[key], key].append(member)
        else:
            unpooled += member.accelerated

    if request.label and not pools:
        raise NotFound(f"no node has the label {request.label!r:.320}")
    if not request.label:
        # Shown though empty: its settings can be wrong, and so can its name.
        pools.update({(name, ""): [] for name in declared.keys() - {name for name, _ in pools}})

    def wanted(name: str, members: list[Member]) -> bool:
        if request.pool:
            return name == request.pool
        return name in declared or any(member.accelerated for member in members)

    reports = [
        _report(name, key, members, declared.get(name, DeclaredPool()))
        for (name, key), members in sorted(pools.items())
        if wanted(name, members)
    ]
    if request.pool and not reports:
        known = ", ".join(sorted({name for name, _ in pools})[:20]) or "none"
        raise NotFound(f"there is no pool {request.pool!r:.80}; pools: {known}")
    valid = all(each.severity != "error" for pool in reports for each in pool.findings)
    return ValidatePoolResponse(pools=reports, valid=valid, unpooled_nodes=unpooled)


def _member(view: NodeView, settings: Settings) -> Member:
    return read_member(view, settings.pools)


def _report(name: str, label: str, members: list[Member], declared: DeclaredPool) -> Pool:
    return Pool(
        name=name,
        label=label,
        nodes=[member.name for member in members],
        findings=[PoolFinding(**asdict(each)) for each in check_pool(name, members, declared)],
    )
