"""Whether evicting some pods would let a pod onto their node."""

from collections.abc import Mapping, Sequence

import numpy as np

from extender.cluster.cache import Cache
from extender.scheduling.filter import judge
from extender.scheduling.request import Request


def helped_by_eviction(
    cache: Cache, request: Request, victims: Mapping[str, Sequence[str]]
) -> list[str]:
    """The nodes where the pod fits once the victims, given by uid, are gone.

    We add no victims of our own: kube-scheduler would evict them with no regard to their
    priority or disruption budgets.
    """
    names = [name for name, uids in victims.items() if uids]
    with cache.without(uid for name in names for uid in victims[name]):
        verdicts = judge(cache, request, cache.hosts.rows(names))
    return [names[at] for at in np.flatnonzero(verdicts.codes == 0)]
