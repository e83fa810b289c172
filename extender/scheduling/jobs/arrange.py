"""Gives each of a job's pods a node, given how many of them each node has room for.

Many placements are built, from each way to line the pods up and each way to cut that line along
the topology. The quickest is then refined. Of those nearly as quick as the best, the one that
leaves the largest domains whole is taken.
"""

from collections.abc import Iterator
from functools import cache
from operator import itemgetter

import numpy as np

from extender.cluster.tables import Array
from extender.scheduling.jobs.graph import Costs
from extender.scheduling.jobs.orders import orders
from extender.scheduling.jobs.refine import MOST_PODS, refine
from extender.scheduling.jobs.sites import DOMAIN, RACK, distances
from extender.scheduling.jobs.tree import Cut, Tree

# In a placement: a pod that this call must place, and one that it must leave out.
OPEN, ABSENT = -1, -2

# A placement this close to the quickest counts as its equal, if it is no slower than best fit.
_AS_GOOD = 1.015
# With this few places, the search can afford to see them all, and to start more than once.
_FEW_PLACES = 48
_STARTS = 3
# A larger job only swaps its own places. For little gain, it would break up more racks.
_MOST_ROAMING_PODS = 16


def arrange(
    costs: Costs, sites: Array, room: Array, given: Array, previous: Array | None = None
) -> Array:
    """Fill in the OPEN pods of `given`. Nodes are host rows, and `room` must be enough.

    `sites` is [scope, host row]. `previous` is an earlier placement, worth staying close to.
    """
    movable = np.flatnonzero(given == OPEN)
    if not len(movable):
        return given
    if np.count_nonzero(room) == 1:
        return np.where(given == OPEN, room.argmax(), given)
    # Row 0 is near nothing, so a pod there pulls no way.
    fixed = np.maximum(given, 0)
    built = _built(costs, sites, room + np.bincount(fixed[given > 0], minlength=len(room)), given)
    if len(movable) < len(given) or previous is not None:
        hints = [*([] if previous is None else [previous]), *built, fixed]
        built = [_mended(costs, sites, room, fixed, movable, hint) for hint in hints]

    def timed(placement: Array) -> tuple[float, Array]:
        return float(f"{costs.seconds(sites.take(placement, axis=1)):.6e}"), placement

    options = [timed(each) for each in {each.tobytes(): each for each in built}.values()]
    starts = [each for _, each in sorted(options, key=itemgetter(0))]
    in_one_domain = not distances(sites[:, starts[0]], sites[:, starts[0][:1]]).max() > DOMAIN
    if len(movable) <= MOST_PODS and not in_one_domain:
        few = np.minimum(room, len(movable)).sum() <= _FEW_PLACES
        for start in starts[: _STARTS if few else 1]:
            spare = _spare(sites, room, start, movable, everywhere=few)
            options.append(timed(refine(costs, sites, start, movable, spare)))
        if few:
            # Compute hides only so much traffic, so the axes' weights depend on the placement.
            _, start = min(options, key=itemgetter(0))
            spare = _spare(sites, room, start, movable, everywhere=True)
            options.append(timed(refine(costs.near(sites[:, start]), sites, start, movable, spare)))
    limit = min(options[0][0], min(seconds for seconds, _ in options) * _AS_GOOD)
    good = [option for option in options if option[0] <= limit]
    if good[0] is not options[0] or previous is None:
        good.sort(key=lambda option: (-_left_whole(sites, room, option[1][movable]), option[0]))
    return np.where(given == ABSENT, ABSENT, good[0][1])


def _left_whole(sites: Array, room: Array, taken: Array) -> int:
    """The pairs of free places that would still share a domain or a rack, less a constant."""
    left = 0
    for scope in sites[DOMAIN : RACK + 1]:
        if scope.max() > 0:
            groups = np.maximum(scope, 0)
            before = np.bincount(groups, room)
            left += int(
                ((before - np.bincount(groups.take(taken), None, len(before)))[1:] ** 2).sum()
            )
    return left


def _built(costs: Costs, sites: Array, room: Array, given: Array) -> list[Array]:
    """Placements made as if no pod were placed yet. Best fit in rank order comes first."""
    nodes = np.flatnonzero(room)
    room, tree = room.take(nodes), Tree(sites.take(nodes, axis=1))
    rooms = tree.rooms(room)
    largest = [int(each.max()) for each in rooms]
    # A pod that is left out keeps its turn if it can, so that the others' units stay whole.
    present = (given != ABSENT) | (largest[-1] >= len(given))
    pods = min(int(np.count_nonzero(present)), largest[-1])
    ways = [(room, False)]
    if len(given) <= MOST_PODS:
        ways.append((room, True))
    level = next(at for at, most in enumerate(largest) if most >= pods)
    if level < len(rooms) - 1:
        ways.append((room * (tree.group_of[level] == rooms[level].argmax()), False))
    fill = cache(lambda way, cuts: tree.fill(ways[way][0], pods, cuts, ways[way][1]))
    lines = [(np.arange(len(given)), tree.best_fit(room, pods))] + [
        (order.pods, filled)
        for way in range(len(ways))
        for order in orders(costs)
        for cuts in _cuts([unit for unit in order.units if pods % unit == 0], largest[:-1])
        if (filled := fill(way, cuts)) is not None
    ]
    placements = np.zeros((len(lines), len(given)), np.intp)
    for placement, (line, filled) in zip(placements, lines, strict=True):
        placement[line[present.take(line)][:pods]] = nodes.take(filled)
    return list(placements)


def _cuts(units: list[int], largest: list[int]) -> Iterator[tuple[Cut, ...]]:
    """Each unit at the lowest levels that nearly hold it, alone and above the unit before it."""
    yield (Cut(1, 0),)
    finer: tuple[Cut, ...] = ()
    for unit in units[:3]:
        levels = [level for level, most in enumerate(largest) if most > 1 and 2 * most >= unit]
        for level in levels[:2]:
            kept = tuple(cut for cut in finer if cut.level <= level and unit % cut.unit == 0)
            yield (*kept, Cut(unit, level))
        finer += tuple(Cut(unit, level) for level, most in enumerate(largest) if most >= unit)[:1]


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
    if len(movable) > _MOST_ROAMING_PODS and not everywhere:
        return movable[:0]
    left = room - np.bincount(placement.take(movable), minlength=len(room))
    nodes = np.flatnonzero(left)
    if not everywhere:
        away = sum(
            ~np.isin(scope.take(nodes), scope.take(placement)) for scope in sites[: RACK + 2]
        )
        nodes = nodes.take(np.argsort(away, kind="stable"))
    places = nodes.repeat(np.minimum(left.take(nodes), len(movable)))
    return places if everywhere else places[: len(movable) // 2 + 16]
