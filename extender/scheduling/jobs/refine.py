"""Improves a placement by swapping pods with each other and with spare places (a tabu search)."""

import random

import numpy as np

from extender.cluster.tables import Array
from extender.scheduling.jobs.graph import Costs
from extender.scheduling.jobs.sites import APART, distances

# Each step weighs every swap, so larger jobs keep the placement that was built for them.
MOST_PODS = 256
# Swaps weighed in one search. A step's fixed cost is that of a few thousand.
_BUDGET = 1_500_000
_STEP_OVERHEAD = 6000


def refine(costs: Costs, sites: Array, placement: Array, movable: Array, spare: Array) -> Array:
    """`placement` and `spare` are columns of `sites`; `movable` lists the pods that may move."""
    count = len(movable)
    nodes = np.concatenate((placement.take(movable), spare))
    extra_seconds = (costs.byte_seconds - costs.byte_seconds[0]) / costs.byte_seconds[APART]
    here = sites.take(nodes, axis=1)
    far = extra_seconds.take(distances(here[:, :, None], here[:, None, :]))
    pull, cost_at = _pulls(costs, sites, placement, movable, here, extra_seconds)
    cost_at += pull @ far[:count]
    kinds = _kinds(nodes, far)

    # Entry i of `nodes`, `kinds`, `far` and `cost_at`'s rows is where pod i is, or a spare place.
    best, lowest, total, stalled = nodes[:count].copy(), 0.0, 0.0, 0
    tolerance = 1e-9 * pull.sum() + 1e-9 * cost_at.max()
    banned_until = np.zeros((count, kinds.max() + 1), np.intp)
    chance = random.Random(0)
    for step in range(1, _BUDGET // (count * len(nodes) + _STEP_OVERHEAD)):
        change = cost_at - cost_at.diagonal()[:, None]
        change[:, :count] += change[:, :count].T + 2 * pull * far[:count, :count]
        banned = banned_until.take(kinds, axis=1) >= step
        banned[:, :count] |= banned[:, :count].T
        banned &= total + change >= lowest - tolerance
        change[banned | (kinds[:count, None] == kinds)] = np.inf
        pod, other = divmod(int(change.argmin()), len(nodes))
        stalled += 1
        # Swaps that change nothing can go round for ever. A spare place is the way out.
        if stalled % (2 * count) == 0 and len(spare):
            pod, other = chance.randrange(count), chance.randrange(count, len(nodes))
        if stalled > 12 * count:
            break
        if change[pod, other] == np.inf:
            continue
        total += change[pod, other]
        moved = pull[pod] - pull[other] if other < count else pull[pod]
        cost_at += np.outer(moved, far[other] - far[pod])
        for each in (pod, other):
            if each < count:
                banned_until[each, kinds[each]] = step + chance.randint(2, 3 + count)
        for array in (nodes, kinds, far, far.T, cost_at.T):
            array[[pod, other]] = array[[other, pod]]
        if total < lowest - tolerance:
            best, lowest, stalled = nodes[:count].copy(), total, 0
    refined = placement.copy()
    refined[movable] = best
    return refined


def _pulls(
    costs: Costs, sites: Array, placement: Array, movable: Array, here: Array, extra: Array
) -> tuple[Array, Array]:
    """The weights between movable pods, and what the others make each pay in each place."""
    a, b, weight = costs.edges
    a, b, weight = np.concatenate((a, b)), np.concatenate((b, a)), np.tile(weight, 2)
    number = np.full(len(placement), -1)
    number[movable] = np.arange(len(movable))
    pull = np.zeros((len(movable), len(movable)))
    both = (number[a] >= 0) & (number[b] >= 0)
    np.add.at(pull, (number[a[both]], number[b[both]]), weight[both])
    anchored = (number[a] >= 0) & (number[b] < 0)
    anchors = sites.take(placement[b[anchored]], axis=1)
    paid = extra.take(distances(anchors[:, :, None], here[:, None, :])) * weight[anchored, None]
    cost_at = np.zeros((len(movable), here.shape[1]))
    np.add.at(cost_at, number[a[anchored]], paid)
    return pull, cost_at


def _kinds(nodes: Array, far: Array) -> Array:
    """Equal for places that are alike to a job, between which a swap changes nothing."""
    apart = np.where(np.eye(len(nodes), dtype=bool), np.inf, far)
    nearest = apart.min(axis=1)
    # Two places are alike if each is as near to the other as to any place.
    alike = (apart == nearest[:, None]) & (apart == nearest) | np.eye(len(nodes), dtype=bool)
    return np.asarray(alike.argmax(axis=1))
