"""What it costs the cluster to put a pod on a device."""

import numpy as np

from extender.cluster.tables import MEMORY, SLOTS, Array
from extender.scheduling.ask import Ask
from extender.scheduling.fit import Room
from extender.scheduling.request import Request


class Packing:
    def learn(self, request: Request) -> None:
        """Note a pod that has asked to be scheduled."""

    def costs(self, request: Request, room: Room, ask: Ask, free: Array, host_free: Array) -> Array:
        """[device, row]: the cost of serving the want from that device. Lower is better.

        `host_free` is [amount, row]. Entries for devices that cannot serve it mean nothing.
        """
        spare = spare_share(room, free)
        result: Array = spare + spare.sum(axis=0) / np.float32(4 * len(spare))
        return result


def spare_share(room: Room, free: Array) -> Array:
    """[device, row]: how much of each device is free, from 0 to 1."""
    amount = SLOTS if room.table.kind.counted else MEMORY
    whole = np.maximum(room.capacity[amount], 1)
    result: Array = np.divide(free[amount] * room.open, whole, dtype=np.float32)
    return result
