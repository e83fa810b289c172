"""Whether evicting some pods would let a pod onto their node."""

from collections.abc import Mapping, Sequence

import numpy as np

from extender.cluster.cache import Cache
from extender.scheduling.filter import judge
from extender.scheduling.jobs.holds import Holds
from extender.scheduling.jobs.planner import Plan
from extender.scheduling.request import Request


def helped_by_eviction(
    cache: Cache, holds: Holds, request: Request, victims: Mapping[str, Sequence[str]]
) -> list[str]:
    """The nodes where the pod fits once the victims, given by uid, are gone.

    We add no victims of our own: kube-scheduler would evict them with no regard to their
    priority or disruption budgets.
    """
    names = [name for name, uids in victims.items() if uids]
    hosts, evicted = cache.hosts.rows(names), [uid for name in names for uid in victims[name]]
    if request.is_planned:
        # Each pod of the job preempts for itself, so earlier victims may still be on their way out.
        plan = holds.preview(request, [*evicted, *cache.leaving])
        used = isinstance(plan, Plan) and np.isin(hosts, plan.claim.hosts) & (hosts > 0)
        return [names[at] for at in np.flatnonzero(used)]
    with cache.without(evicted):
        verdicts = judge(cache, request, hosts)
    return [names[at] for at in np.flatnonzero(verdicts.codes == 0)]
