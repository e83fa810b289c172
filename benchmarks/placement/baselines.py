"""Two other ways to place a job. Each gives a node for each rank, given each node's free devices.

Both are given gang admission, so they are asked only when the whole job fits.
"""

import random
from collections.abc import Callable

import numpy as np

from benchmarks.rig.fleets import NODES_PER_RACK, RACKS_PER_BLOCK
from extender.cluster.tables import Array

Baseline = Callable[[Array, int, int, random.Random], Array]

# Nodes in a node, a rack and a block.
_WIDTHS = (1, NODES_PER_RACK, NODES_PER_RACK * RACKS_PER_BLOCK)


def least_allocated(free: Array, pods: int, devices: int, chance: random.Random) -> Array:
    """A model of kube-scheduler's default scoring.

    Every pod here asks for CPU and memory in proportion to its devices, so LeastAllocated prefers
    the emptiest node and the other scores do not overrule it. Ties are broken at random.
    """
    free, nodes = free.copy(), []
    for _ in range(pods):
        nodes.append(chance.choice(np.flatnonzero(free == free.max()).tolist()))
        free[nodes[-1]] -= devices
    return np.array(nodes)


def best_fit(free: Array, pods: int, devices: int, chance: random.Random) -> Array:
    """Kueue's BestFit, from its proposal (KEP 2724), preferring the lowest level that will do.

    The tightest domain that holds the job, or else several blocks. Then, level by level, the
    domains with most room, and the tightest for what is left. Ranks follow the domains' names.
    """
    rooms = [(free // devices).reshape(-1, width).sum(axis=1) for width in _WIDTHS]
    top = next((at for at, room in enumerate(rooms) if room.max() >= pods), len(rooms) - 1)
    counts = _most_room_first(rooms[top], pods)
    for level in reversed(range(top)):
        chosen = (counts > 0).repeat(_WIDTHS[level + 1] // _WIDTHS[level])
        counts = _most_room_first(rooms[level] * chosen, pods)
    return np.arange(len(free)).repeat(counts)


def _most_room_first(room: Array, pods: int) -> Array:
    room, counts = room.copy(), np.zeros_like(room)
    while room.max() < pods:
        largest = room.argmax()
        counts[largest], pods, room[largest] = room[largest], pods - room[largest], 0
    counts[np.where(room >= pods, room, room.max() + 1).argmin()] = pods
    return counts
