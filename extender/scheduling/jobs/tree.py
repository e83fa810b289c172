"""The topology over some nodes: room is counted upwards, then handed out downwards."""

import numpy as np

from extender.cluster.tables import Array
from extender.scheduling.jobs.sites import DOMAIN, NODE


class Tree:
    """Level 0 is the nodes, in the order given; the last level is one group that holds them all."""

    def __init__(self, sites: Array) -> None:
        self.group_of = [np.arange(sites.shape[1])]
        """For each level, each node's group."""
        self._parents: list[Array] = []
        members = self.group_of[NODE]
        for scope in [*sites[DOMAIN:], np.ones_like(sites[NODE])]:
            # A group goes where its first node does, as an NVLink domain may span racks. Without
            # a label it stays a group of its own, under that node's number.
            _, firsts, parents = np.unique(scope[members], return_index=True, return_inverse=True)
            if len(firsts) < len(members):
                self._parents.append(parents)
                self.group_of.append(parents.take(self.group_of[-1]))
                members = members.take(firsts)

    @property
    def levels(self) -> int:
        return len(self.group_of)

    def rooms(self, room: Array, unit: int = 1, level: int = 0) -> list[Array]:
        """Each group's room, level by level, counting only whole units at `level`."""
        rooms = [room]
        for at in range(self.levels):
            if at:
                rooms.append(np.bincount(self._parents[at - 1], rooms[-1]).astype(np.intp))
            if at == level and unit > 1:
                rooms[at] = rooms[at] // unit * unit
        return rooms

    def fill(self, room: Array, pods: int, unit: int, level: int, roomiest: bool) -> Array:
        """A node for each of a line of pods, cut between groups of `level` at multiples of `unit`.

        Where too few groups hold a whole unit, the rest of the line is cut more finely.
        """
        line: list[Array] = []
        while pods:
            rooms = self.rooms(room, unit, level)
            count = min(pods // unit * unit, int(rooms[-1][0]))
            if count:
                line.append(self._hand_out(rooms, count, roomiest))
                room = room - np.bincount(line[-1], minlength=len(room))
                pods -= count
            unit = unit // 2 if unit % 2 == 0 else 1
        return np.concatenate(line)

    def _hand_out(self, rooms: list[Array], pods: int, roomiest: bool) -> Array:
        level = next(at for at, room in enumerate(rooms) if room.max() >= pods)
        # The tightest group that will do leaves the large ones whole.
        spare = np.where(rooms[level] >= pods, rooms[level], rooms[level].max() + 1)
        groups = np.array([rooms[level].argmax() if roomiest else spare.argmin()])
        counts = np.array([pods])
        for below in reversed(range(level)):
            groups, counts = _divide(groups, counts, self._parents[below], rooms[below])
        return groups.repeat(counts)


def _divide(groups: Array, counts: Array, parents: Array, room: Array) -> tuple[Array, Array]:
    """Share each group's pods among its children: largest first, the rest in the tightest."""
    turns = np.full(parents.max() + 1, -1)
    turns[groups] = np.arange(len(groups))
    children = np.flatnonzero((turns.take(parents) >= 0) & (room > 0))
    turn, room = turns.take(parents.take(children)), room.take(children)
    ordered = np.argsort(turn * (room.max() + 1) - room, kind="stable")
    children, turn, room = children.take(ordered), turn.take(ordered), room.take(ordered)
    before = room.cumsum() - room
    before -= before.take(np.searchsorted(turn, turn))
    filled = before + room <= counts.take(turn)
    taken = room * filled
    rest = counts - np.bincount(turn, taken, len(groups)).astype(np.intp)
    able = np.flatnonzero(~filled & (room >= rest.take(turn)))
    able = able[np.lexsort((room.take(able), turn.take(able)))]
    tightest = able[np.unique(turn.take(able), return_index=True)[1]]
    taken[tightest] = rest.take(turn.take(tightest))
    return children[taken > 0], taken[taken > 0]
