"""Where a job's pods go, as the API reports it."""

from collections.abc import Sequence

import numpy as np

from extender.api.live import Live
from extender.api.replica import Replica
from extender.hardware.topology import short_name
from extender.scheduling.jobs.planner import Plan
from extender.scheduling.jobs.sites import BLOCK
from extender.scheduling.pools import job_warnings
from extender.scheduling.pools_member import read_member
from extender.scheduling.reasons import Reason
from extender.scheduling.request import Request
from extender.v1.placement_pb2 import Placement


async def describe_placement(live: Live, request: Request, plan: Plan | Reason) -> Placement:
    if isinstance(plan, Reason):
        return Placement(blocked=plan.text)
    cache, costs = live.scheduler.cache, plan.costs
    sites = cache.hosts.site[:, plan.placement]
    summary = Placement(
        held=request.member is not None and cache.ledger.get(request.member.key) is plan.claim,
        device=costs.model.name if costs.model else "",
    )
    # There is no step to predict once a rank has finished, or lost its node.
    if plan.placement.all():
        summary.cross_rack_bytes = costs.bytes_sent(sites)[BLOCK:].sum()
        summary.step_seconds = step.seconds if costs.model and (step := costs.step(sites)) else 0
    nodes = [name or "" for name in cache.hosts.name[plan.placement]]
    bound = np.equal(plan.claim.hosts, 0).tolist()
    return await live.read(_with_pods, summary, nodes, bound, request.needs_fabric)


def _with_pods(
    replica: Replica, placement: Placement, nodes: list[str], bound: list[bool], uses_fabric: bool
) -> Placement:
    for rank, (name, is_bound) in enumerate(zip(nodes, bound, strict=True)):
        view = replica.nodes.get(name)
        place = replica.settings.topology.locate(view.labels if view else {})
        rack, block = short_name(place.rack), short_name(place.block)
        placement.pods.add(rank=rank, node=name, rack=rack, block=block, bound=is_bound)
    placement.warnings.extend(pool_warnings(replica, sorted(set(nodes)), uses_fabric))
    return placement


def pool_warnings(replica: Replica, nodes: Sequence[str], uses_fabric: bool) -> list[str]:
    """What will slow a job on these nodes."""
    views = [view for name in nodes if (view := replica.nodes.get(name))]
    members = [read_member(view, replica.settings.pools) for view in views]
    return [finding.message for finding in job_warnings("", members, uses_fabric)]
