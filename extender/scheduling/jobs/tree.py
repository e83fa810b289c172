"""The topology over some nodes: room is counted upwards, then handed out downwards."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from extender.cluster.tables import Array
from extender.scheduling.jobs.sites import DOMAIN, NODE


class Cut(NamedTuple):
    """Each `unit` consecutive pods should share a group of the tree's `level`."""

    unit: int
    level: int


class Tree:
    """Level 0 is the nodes, in the order given; the last level is one group that holds them all."""

    def __init__(self, sites: Array) -> None:
        self.group_of = [np.arange(sites.shape[1])]
        """For each level, each node's group."""
        self._parents: list[Array] = []
        members = self.group_of[NODE]
        for scope in [*sites[DOMAIN:], np.ones_like(sites[NODE])]:
            # A group goes where its first node does, as an NVLink domain may span racks. Without
            # a label it stays a group of its own, under that node's negated number.
            if scope.max() < 0:
                continue
            _, firsts, parents = np.unique(scope[members], return_index=True, return_inverse=True)
            if len(firsts) < len(members):
                self._parents.append(parents)
                self.group_of.append(parents.take(self.group_of[-1]))
                members = members.take(firsts)

    def rooms(self, room: Array, cuts: Sequence[Cut] = ()) -> list[Array]:
        """Each group's room, level by level, counting only the cuts' whole units."""
        rooms = [room]
        for level in range(len(self.group_of)):
            if level:
                rooms.append(np.bincount(self._parents[level - 1], rooms[-1]).astype(np.intp))
            for cut in cuts:
                if cut.level == level and cut.unit > 1:
                    rooms[level] = rooms[level] // cut.unit * cut.unit
        return rooms

    def best_fit(self, room: Array, pods: int) -> Array:
        """A node for each pod, knowing nothing of the job: few groups at each level, in order."""
        rooms = self.rooms(room)
        level, groups = _holder(rooms, pods, 0)
        only, counts = np.zeros(1, np.intp), np.array([pods])
        for below in reversed(range(level)):
            outside = ~np.isin(self._parents[below], groups)
            groups, counts = _divide(only, np.array([pods]), outside.view(np.int8), rooms[below])
        nodes = groups.repeat(counts)
        return nodes.take(np.lexsort([each.take(nodes) for each in self.group_of]))

    def fill(self, room: Array, pods: int, cuts: Sequence[Cut], thrifty: bool) -> Array | None:
        """A node for each of a line of pods. None if the cuts before the last cannot be kept.

        Units of the last cut are split only where too few groups hold a whole one. A `thrifty`
        fill takes them from the groups with least room, instead of using few groups.
        """
        unit, level = cuts[-1]
        rooms, whole = self.rooms(room, cuts[:-1]), self.rooms(room, cuts)
        if rooms[-1][0] < pods:
            return None
        line = np.zeros(0, np.intp)
        if count := min(pods, int(whole[-1][0])):
            top, groups = _holder(whole, count, level)
            counts = np.array([count])
            for below in reversed(range(level, top)):
                first = rooms[below] - (0 if thrifty and below == level else whole[below] << 20)
                groups, counts = _divide(groups, counts, self._parents[below], whole[below], first)
            line = groups.repeat(counts)
        if count < pods:
            left = rooms[level] - np.bincount(line, minlength=len(rooms[level]))
            split = self._split_units(left, (pods - count) // unit, cuts[-1])
            units = np.concatenate((line, split)).reshape(-1, unit)
            homes = [each.take(units[:, 0]) for each in self._ancestors(level)]
            line = units.take(np.lexsort(homes), axis=0).ravel()
        return self._onto_nodes(line, level, rooms) if level else line

    def _ancestors(self, level: int) -> list[Array]:
        """For each level above, where each group of this level is."""
        ancestors = self._parents[level : level + 1]
        for parents in self._parents[level + 1 :]:
            ancestors.append(parents.take(ancestors[-1]))
        return ancestors

    def _split_units(self, left: Array, units: int, cut: Cut) -> Array:
        """Build each unit on a piece as large as can be had, and complete it from nearby."""
        groups: list[int] = []
        counts: list[int] = []
        for parent in self._ancestors(cut.level):
            pieces = np.flatnonzero(left)
            pieces = pieces.take(np.lexsort((-left.take(pieces), parent.take(pieces))))
            homes = parent.take(pieces)
            most = np.bincount(parent, left).take(homes) // cut.unit
            heads = pieces[np.arange(len(pieces)) - np.searchsorted(homes, homes) < most]
            heads = heads.take(np.argsort(-left.take(heads), kind="stable")[:units])
            pools = defaultdict(list)
            for group in np.setdiff1d(pieces, heads, assume_unique=True)[::-1].tolist():
                pools[parent[group]].append((int(left[group]), group))
            for head in heads[::-1].tolist():
                for group, count in _completed((int(left[head]), head), pools[parent[head]], cut):
                    groups.append(group)
                    counts.append(count)
                    left[group] -= count
            if not (units := units - len(heads)):
                break
        return np.repeat(groups, counts)

    def _onto_nodes(self, line: Array, level: int, rooms: list[Array]) -> Array:
        groups, counts = np.unique(line, return_counts=True)
        for below in reversed(range(level)):
            groups, counts = _divide(groups, counts, self._parents[below], rooms[below])
        nodes = np.empty_like(line)
        nodes[np.argsort(line, kind="stable")] = groups.repeat(counts)
        return nodes


def _completed(
    head: tuple[int, int], pool: list[tuple[int, int]], cut: Cut
) -> list[tuple[int, int]]:
    """A unit's groups and counts. `head` and the rising `pool` are pairs of room and group."""
    parts, missing = [head[::-1]], cut.unit - head[0]
    while missing:
        room, group = pool.pop(min(bisect_left(pool, missing, key=_room), len(pool) - 1))
        if room > missing:
            insort(pool, (room - missing, group), key=_room)
        parts.append((group, min(room, missing)))
        missing -= parts[-1][1]
    return parts


def _room(piece: tuple[int, int]) -> int:
    return piece[0]


def _holder(rooms: list[Array], pods: int, lowest: int) -> tuple[int, Array]:
    """The lowest level that holds the pods, and its tightest group, which leaves the rest whole."""
    level = next(at for at in range(lowest, len(rooms)) if rooms[at].max() >= pods)
    able = np.flatnonzero(rooms[level] >= pods)
    return level, able.take([rooms[level].take(able).argmin()])


def _divide(
    groups: Array, counts: Array, parents: Array, room: Array, first: Array | None = None
) -> tuple[Array, Array]:
    """Share each group's pods among its children, filling them in turn; the rest in the tightest.

    Children take turns by `first`, lowest first, or else by their room, largest first.
    """
    turns = np.full(parents.max() + 1, -1)
    turns[groups] = np.arange(len(groups))
    children = np.flatnonzero((turns.take(parents) >= 0) & (room > 0))
    keys = -room.take(children) if first is None else first.take(children)
    keys += turns.take(parents.take(children)) << 44
    children = children.take(np.argsort(keys, kind="stable"))
    turn, room = turns.take(parents.take(children)), room.take(children)
    before = room.cumsum() - room
    before -= before.take(np.searchsorted(turn, np.arange(len(groups)))).take(turn)
    filled = before + room <= counts.take(turn)
    taken = room * filled
    rest = counts - np.bincount(turn, taken, len(groups)).astype(np.intp)
    if rest.any():
        able = np.flatnonzero(~filled & (room >= rest.take(turn)))
        able = able[np.lexsort((room.take(able), turn.take(able)))]
        tightest = able[np.unique(turn.take(able), return_index=True)[1]]
        taken[tightest] = rest.take(turn.take(tightest))
    return children[taken > 0], taken[taken > 0]
