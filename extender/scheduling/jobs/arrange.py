"""Gives each of a job's pods a node, given how many of them each node has room for.

Many placements are built, from each way to line the pods up and each way to cut that line along
the topology. The quickest is then refined.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np

from extender.cluster.tables import Array
from extender.scheduling.jobs.graph import Costs
from extender.scheduling.jobs.orders import orders
from extender.scheduling.jobs.refine import MOST_PODS, refine
from extender.scheduling.jobs.sites import DOMAIN, RACK, distances
from extender.scheduling.jobs.tree import Tree

# In a placement: a pod that this call must place, and one that it must leave out.
OPEN, ABSENT = -1, -2

# An earlier, simpler placement stands unless a later one is this much quicker.
_CLEARLY = 1 - 1e-6
# With this few places, the search can afford to see them all, and to start more than once.
_FEW_PLACES = 48
_STARTS = 3


def arrange(
    costs: Costs, sites: Array, room: Array, given: Array, previous: Array | None = None
) -> Array:
    """Fill in the OPEN pods of `given`. Nodes are host rows, and `room` must be enough.

    `sites` is [scope, host row]. `previous` is an earlier placement, worth staying close to.
    """
    movable = np.flatnonzero(given == OPEN)
    if not len(movable):
        return given
    # Row 0 is near nothing, so a pod there pulls no way.
    fixed = np.maximum(given, 0)
    built = _built(costs, sites, room + np.bincount(fixed[given > 0], minlength=len(room)), given)
    if len(movable) < len(given) or previous is not None:
        hints = [*([] if previous is None else [previous]), *built, fixed]
        built = [_mended(costs, sites, room, fixed, movable, hint) for hint in hints]

    def seconds(placement: Array) -> float:
        return costs.seconds(sites.take(placement, axis=1))

    starts = sorted(
        ((seconds(each), each) for each in {each.tobytes(): each for each in built}.values()),
        key=lambda pair: float(f"{pair[0]:.6e}"),
    )
    lowest, best = starts[0]
    in_one_domain = not distances(sites[:, best], sites[:, best[:1]]).max() > DOMAIN
    if len(movable) <= MOST_PODS and not in_one_domain:
        few = np.minimum(room, len(movable)).sum() <= _FEW_PLACES
        for _, start in starts[: _STARTS if few else 1]:
            spare = _spare(sites, room, start, movable, everywhere=few)
            refined = refine(costs, sites, start, movable, spare)
            if (found := seconds(refined)) < lowest * _CLEARLY:
                lowest, best = found, refined
    return np.where(given == ABSENT, ABSENT, best)


def _built(costs: Costs, sites: Array, room: Array, given: Array) -> list[Array]:
    """Placements made as if no pod were placed yet. Best fit in rank order comes first."""
    nodes = np.flatnonzero(room)
    room, tree = room.take(nodes), Tree(sites.take(nodes, axis=1))
    largest = [each.max() for each in tree.rooms(room)]
    pods = int(np.count_nonzero(given != ABSENT))
    fill = cache(lambda *cut: nodes.take(tree.fill(room, min(pods, largest[-1]), *cut)))

    def cuts(units: tuple[int, ...]) -> Iterator[tuple[int, int]]:
        yield 1, 0
        for unit in units[:3]:
            levels = [level for level, most in enumerate(largest[:-1]) if most >= unit]
            yield from ((unit, level) for level in levels[:2])

    # A job that no one group holds takes the largest groups anyway.
    scopes = (False, True) if pods <= largest[max(len(largest) - 2, 0)] else (False,)
    placements = []
    for roomiest in scopes:
        for order in orders(costs):
            line = order.pods[given.take(order.pods) != ABSENT]
            for unit, level in cuts(order.units):
                filled = fill(unit, level, roomiest)
                placements.append(np.zeros_like(given))
                placements[-1][line[: len(filled)]] = filled
    return placements


def _mended(
    costs: Costs, sites: Array, room: Array, fixed: Array, movable: Array, hint: Array
) -> Array:
    """The hint, where there is room for it; the other pods near those that they talk to."""
    placement = fixed.copy()
    wished = np.maximum(hint.take(movable), 0)
    by_node = np.argsort(wished, kind="stable")
    nodes = wished.take(by_node)
    granted = by_node[np.arange(len(nodes)) - np.searchsorted(nodes, nodes) < room.take(nodes)]
    placement[movable.take(granted)] = wished.take(granted)
    left = movable[placement.take(movable) == 0]
    if len(left):
        room = room - np.bincount(wished.take(granted), minlength=len(room))
        nodes = np.flatnonzero(room)
        here = sites.take(nodes, axis=1)
        anchors = sites.take(_anchors(costs, placement, left), axis=1)
        far = costs.byte_seconds.take(distances(anchors[:, :, None], here[:, None, :]))
        nodes = nodes.take(np.lexsort((*here, far.min(axis=0, initial=np.inf))))
        placement[left] = nodes.repeat(np.minimum(room.take(nodes), len(left)))[: len(left)]
    return placement


def _anchors(costs: Costs, placement: Array, pods: Array) -> Array:
    """The few nodes with which these pods exchange most."""
    a, b, weight = costs.edges
    theirs = np.zeros(len(placement), bool)
    theirs[pods] = True
    pull = np.bincount(
        np.concatenate((placement.take(a), placement.take(b))),
        np.concatenate((weight * theirs.take(b), weight * theirs.take(a))),
        1,
    )
    pull[0] = 0
    pulling = np.flatnonzero(pull)
    return pulling.take(np.argsort(-pull.take(pulling))[:4])


def _spare(sites: Array, room: Array, placement: Array, movable: Array, everywhere: bool) -> Array:
    """Unused places for the search to try: in the job's racks first, then in its blocks."""
    left = room - np.bincount(placement.take(movable), minlength=len(room))
    nodes = np.flatnonzero(left)
    if not everywhere:
        away = sum(
            ~np.isin(scope.take(nodes), scope.take(placement)) for scope in sites[: RACK + 2]
        )
        nodes = nodes.take(np.argsort(away, kind="stable"))
    places = nodes.repeat(np.minimum(left.take(nodes), len(movable)))
    return places if everywhere else places[: len(movable) // 2 + 16]
