"""Which of the nodes that fit is best.

Recommendations count here and not in filter: a burst of pods must not pile onto one device, but
nobody is refused for a bind that may never come.
"""

import numpy as np

from extender.cluster.cache import Cache
from extender.cluster.ledger import ADVICE
from extender.cluster.tables import BINDS, CPU, HOST_MEMORY, Array
from extender.dialects.agent_report import Fabric
from extender.scheduling.ask import main_ask
from extender.scheduling.filter import rooms
from extender.scheduling.fit import Room, eligible, fits, per_row
from extender.scheduling.packing import Packing, spare_share
from extender.scheduling.request import Request

MAX_SCORE = 10
# Binds on one node take turns. This many get through well inside the scheduler's timeout.
QUEUE_LIMIT = 8
# With more ahead of it, at half a second each, a bind might not.
FULL_QUEUE = 24

# A node's tier outweighs any cost.
GOOD, DOUBTFUL, CROWDED = range(3)
_TOP_OF_TIER = np.array([MAX_SCORE - 1, 4, 0], np.int8)
_SPAN_OF_TIER = np.array([4, 3, 0], np.float32)


class Ranking:
    """Of some nodes, in their order."""

    def __init__(self, tiers: Array, costs: Array) -> None:
        self.tiers = tiers
        """GOOD; DOUBTFUL: tight, slow or queued; CROWDED: no room once advice is counted."""
        self.costs = costs
        """From 0 to 1."""
        self._keys = costs + 2 * tiers
        self.best = int(self._keys.argmin())

    @property
    def has_room(self) -> bool:
        return bool(self.tiers[self.best] != CROWDED)

    def first(self, count: int) -> Array:
        """The positions of the best nodes."""
        if count == 1:
            return np.array([self.best])
        keys = self._keys.copy()
        keys[self.best] = -1  # among equals, the one that was recommended
        return np.sort(np.argpartition(keys, count - 1)[:count])

    def of(self, positions: Array) -> "Ranking":
        return Ranking(self.tiers.take(positions), self.costs.take(positions))

    def scores(self) -> Array:
        """Only the best node gets the top score, so that we know where the pod is going."""
        steps = (self.costs * _SPAN_OF_TIER.take(self.tiers) + np.float32(0.5)).astype(np.int8)
        scores: Array = _TOP_OF_TIER.take(self.tiers) - steps
        scores[self.best] = (MAX_SCORE, scores[self.best] + 1, 0)[self.tiers[self.best]]
        return scores

    def tier_scores(self) -> Array:
        """Equal within a tier, which leaves the choice to the pod's own preferences."""
        return _TOP_OF_TIER.take(self.tiers)


def rank(cache: Cache, packing: Packing, request: Request, hosts: Array) -> Ranking:
    cache.settle()
    table = cache.hosts
    everywhere = slice(table.size)
    host_free = table.free_for(ADVICE, everywhere)
    costs = np.zeros(table.size, np.float32)
    served = np.zeros(table.size, np.int8)
    doubtful = table.slow[everywhere].copy()
    queued = np.zeros(table.size, np.int64)
    for demand in request.demands:
        for room in rooms(cache, request, demand, hosts):
            fitting, cost, doubts = _rank_room(packing, request, room, host_free)
            served[room.hosts] += fitting & (room.table.problem[room.rows] == 0)
            costs[room.hosts] += cost
            doubtful[room.hosts[doubts]] = True
            if room.table.kind.steered and cache.dialects[room.table.kind.dialect].lock_key:
                backlog = table.jammed[everywhere] * 4 * QUEUE_LIMIT - host_free[BINDS]
                queued[room.hosts] = backlog.take(room.hosts)
    if request.job_pods != 1:
        doubtful |= table.fabric[everywhere] >= Fabric.DEGRADED
    crowded = (
        (served < len(request.demands))
        | (host_free[CPU] < request.cpu_milli)
        | (host_free[HOST_MEMORY] < request.host_bytes)
    ).take(hosts)
    queued = queued.take(hosts)
    waits = queued >= QUEUE_LIMIT
    tiers = np.maximum(doubtful.take(hosts) | waits, crowded * np.int8(CROWDED))
    costs = _from_0_to_1(costs.take(hosts), ~crowded)
    if waits.any():
        costs = _from_0_to_1(costs + queued * waits, ~crowded)
    return Ranking(tiers, costs)


def backed_up(cache: Cache, hosts: Array, passed: Array) -> bool:
    """Whether some nodes passed, and each has a full queue of binds."""
    if len(cache.assumed) < FULL_QUEUE or not passed.any():
        return False
    return bool(-cache.hosts.free[BINDS].take(hosts.compress(passed)).max() >= FULL_QUEUE)


def host_scores(cache: Cache, packing: Packing, request: Request, hosts: Array) -> Array:
    """For a pod with no devices. Nodes where it strands none score alike, so that among them
    kube-scheduler spreads it as usual."""
    if request.pod.spec.states_preferences or not (request.cpu_milli or request.host_bytes):
        return np.zeros(len(hosts), np.int8)
    cache.settle()
    host_free = cache.hosts.free_for(ADVICE, slice(cache.hosts.size))
    costs = packing.host_costs(request, host_free, ADVICE).take(hosts)
    costs = _from_0_to_1(np.maximum(costs, 0), np.ones(len(hosts), bool))
    return np.asarray(MAX_SCORE - np.ceil(costs * MAX_SCORE), np.int8)


def _rank_room(
    packing: Packing, request: Request, room: Room, host_free: Array
) -> tuple[Array, Array, Array]:
    """For each row: whether the pod fits, at what cost, and whether its memory is in doubt."""
    free = room.free(ADVICE)
    ask = main_ask(room.asks)
    ok = eligible(room, ask, free if ask.books and not room.table.kind.counted else None, room.open)
    fitting = fits(room, free, room.open, ok)
    if room.demand.spread_nodes is None:
        cost = packing.node_costs(request, room, ask, ok, free, host_free.take(room.hosts, axis=1))
    else:
        spare = spare_share(room, free).sum(axis=0) / np.maximum(per_row(room.open), 1)
        cost = -spare if room.demand.spread_nodes else spare
    doubts = np.zeros(len(fitting), bool)
    if ask.doubtful.any():
        doubts = per_row(ok & ~ask.doubtful.take(room.type)) < np.minimum(
            room.count(ask), per_row(ok)
        )
    return fitting, np.where(fitting & ok.any(axis=0), cost, 0), doubts


def _from_0_to_1(costs: Array, counted: Array) -> Array:
    real = costs[counted]
    if not len(real):
        return np.zeros_like(costs)
    low, high = real.min(), real.max()
    return np.asarray(np.clip((costs - low) / (high - low or 1), 0, 1))
