"""Whether evicting some pods would let a pod onto their node.

We add no victims of our own: kube-scheduler would evict them with no regard to their priority or
disruption budgets.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from extender.cluster.cache import Cache
from extender.cluster.tables import Array, HostSet
from extender.scheduling.filter import judge
from extender.scheduling.jobs.booker import overtaken
from extender.scheduling.jobs.holder import Holder
from extender.scheduling.jobs.holds import Holds
from extender.scheduling.jobs.offerable import offerable
from extender.scheduling.jobs.planner import Plan, draft
from extender.scheduling.request import Request

Victims = dict[int, tuple[str, ...]]
"""Uids, by host row."""


def helped_by_eviction(
    cache: Cache, holds: Holds, request: Request, victims: Mapping[str, Sequence[str]]
) -> list[str]:
    """The nodes where the pod fits once the victims, given by uid, are gone."""
    names = [name for name, uids in victims.items() if uids]
    hosts = cache.hosts.rows(names)
    if holds.covers(request):
        by_row = {cache.hosts.row_of[name]: tuple(victims[name]) for name in names}
        helped = hosts == _own_place(cache, holds, request, by_row)
    else:
        with cache.without(uid for name in names for uid in victims[name]):
            helped = judge(cache, request, hosts).codes == 0
    return [names[at] for at in np.flatnonzero(helped)]


def _own_place(cache: Cache, holds: Holds, request: Request, victims: Victims) -> int:
    """The pod's row in a plan for its whole job, or -1.

    Each pod preempts for itself, so they share one plan, which is held while the victims leave.
    Otherwise the nodes that were cleared first would be lost before the last was.
    """
    holder = holds.holder(request)
    rank = holder.job.rank(request.uid, request.member)
    if rank is None:
        return -1
    if not _still_stands(cache, holds, holder):
        digest = hash((cache.gains + cache.ledger.releases, frozenset(victims.items())))
        if digest in holder.hopeless:
            return -1
        if not _plan(cache, holds, request, rank, victims):
            holder.hopeless.append(digest)
            return -1
    assert holder.job.plan is not None
    return int(holder.job.plan.placement[rank])


def _still_stands(cache: Cache, holds: Holds, holder: Holder) -> bool:
    """Whether nothing but its victims is in the way of the job's plan."""
    claim = cache.ledger.get(holder.key)
    return (
        claim is not None
        and bool(holder.victims)
        and holder.planned_at == holds.changes
        and bool(np.logical_or(claim.hosts, holder.job.started).all())
        and set(claim.hosts.take(overtaken(cache, claim)).tolist()) <= holder.victims.keys()
    )


def _plan(cache: Cache, holds: Holds, request: Request, rank: int, victims: Victims) -> bool:
    holder, size = holds.holder(request), cache.hosts.size
    job, claim = holder.job, cache.ledger.get(holder.key)
    leaving: Victims = {}
    for uid in cache.leaving:
        if tenant := cache.tenant(uid):
            host = cache.hosts.row_of[tenant.node]
            leaving[host] = (*leaving.get(host, ()), uid)
    earlier = holder.victims if claim else {}
    # kube-scheduler's last offer, and the nodes that it will offer once they are cleared.
    likely, offered = offerable(cache, request.pod), job.offered(request)
    allowed = likely if offered is None else offered.mask(size)
    allowed[list(leaving)] |= likely[list(leaving)]
    allowed[[*victims, *earlier]] = True
    job.note(request, HostSet.of(allowed))
    reluctance = _reluctance(cache, {row: victims[row] for row in victims.keys() - earlier.keys()})
    going = leaving | earlier | victims
    with cache.without(chain(cache.leaving.copy(), *going.values())):
        needs = replace(
            holds.needs(job, (request, rank, HostSet.of(allowed))), reluctance=reluctance
        )
        plan = draft(cache, needs, claim)
    if not isinstance(plan, Plan):
        return False
    holds.hold(holder, needs, plan)
    holder.victims = {row: going[row] for row in going.keys() & set(plan.claim.hosts.tolist())}
    return True


def _reluctance(cache: Cache, victims: Victims) -> Array:
    """For each host row: 0 if nobody need be evicted, and more the higher its victims' priority."""
    highest = {
        row: max(priorities)
        for row, uids in victims.items()
        if (priorities := [t.priority for t in map(cache.tenant, uids) if t and not t.leaving])
    }
    reluctance = np.zeros(cache.hosts.size, np.intp)
    reluctance[list(highest)] = 1 + np.unique(list(highest.values()), return_inverse=True)[1]
    return reluctance
