"""Whether a pod's containers fit some nodes' devices, and on which. Written once, over arrays:
filter runs it on thousands of rows, bind on one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from extender.cluster.tables import MEMORY, SLOTS, TAGS, Array, DeviceTable
from extender.dialects.contract import Demand, Grouping
from extender.objects.pod import Lifetime
from extender.scheduling.ask import Ask

# A container gets any number of such groups, each entire. Of the others it gets part of one.
_WHOLE = frozenset((Grouping.WHOLE_RINGS, Grouping.FACING))


@dataclass(slots=True)
class Room:
    """Some rows of one table, as one demand sees them. Masks are [device, row]."""

    table: DeviceTable
    rows: slice | Array
    demand: Demand
    asks: tuple[Ask, ...]
    hosts: Array
    type: Array
    selected: Array
    """Devices that the pod's selectors allow."""
    open: Array
    """Those of them that are healthy and not cordoned."""

    @classmethod
    def of(
        cls, table: DeviceTable, rows: slice | Array, demand: Demand, asks: tuple[Ask, ...]
    ) -> "Room":
        selected = table.present[:, rows]
        for ids, invert in ((demand.only_ids, False), (demand.except_ids, True)):
            if ids:
                hashes = [hash(each) for each in ids]
                selected = selected & np.isin(table.id_hash[:, rows], hashes, invert=invert)
        opened = selected & table.open[:, rows]
        return cls(
            table, rows, demand, asks, table.host[rows], table.type[:, rows], selected, opened
        )

    @property
    def capacity(self) -> Array:
        return self.table.capacity[..., self.rows]

    def free(self, priority: float) -> Array:
        return self.table.free_for(priority, self.rows)

    def count(self, ask: Ask) -> Array:
        """How many devices the want takes on each row."""
        counts = ask.count.take(self.type)
        return np.asarray(counts[0] if len(counts) == 1 else counts.max(axis=0))

    def groups(self, grouping: Grouping) -> Array:
        if grouping is Grouping.FACING:
            present = self.table.present[:, self.rows]
            halves = np.maximum(per_row(present) // 2, 1)
            return np.asarray(np.arange(len(present))[:, None] % halves)
        return (self.table.numa if grouping is Grouping.NUMA else self.table.ring)[:, self.rows]


class Placed(NamedTuple):
    fits: Array
    amounts: Array
    """What the pod would book at its peak, in the shape of `free`."""
    chosen: tuple[Array, ...]
    """A mask for each ask."""


# (room, ask, devices that could serve it, what they have free, what the pod already has) -> mask
Pick = Callable[[Room, Ask, Array, Array, Array], Array]


def per_row(mask: Array) -> Array:
    """How many devices of each row are in the mask."""
    counts: Array = np.add.reduce(mask.view(np.uint8), axis=0, dtype=np.uint16)
    return counts


def eligible(room: Room, ask: Ask, free: Array | None, devices: Array) -> Array:
    """Which of `devices` could serve the want. With no `free`, they are taken to be idle."""
    ok: Array
    if free is None:
        ok = devices & ask.served.take(room.type)
    else:
        ok = np.logical_and.reduce(free[: len(ask.floor)] >= ask.floor.take(room.type, axis=1))
        ok &= (free[TAGS] | ask.tolerates.take(room.type)) == -1
        ok &= devices
    for grouping in ask.groupings:
        applies = ask.grouping.take(room.type) == grouping
        groups = room.groups(grouping)
        for group in range(int(groups.max(initial=0)) + 1):
            members = (groups == group) & room.table.present[:, room.rows]
            least = np.maximum(per_row(members), 2) if grouping in _WHOLE else room.count(ask)
            ok &= ~(members & applies & (per_row(ok & members) < least))
    return ok


def fits(room: Room, free: Array | None, devices: Array, ok: Array | None = None) -> Array:
    """For each row, whether all the pod's containers find devices.

    `ok` saves work for a caller that already has a lone container's eligible devices.
    """
    ask = room.asks[0]
    if room.table.kind.counted:
        slots = (room.capacity if free is None else free)[SLOTS]
        # The kubelet may hand out any of them, so all must do.
        alike = ~(devices & ~ask.served.take(room.type)).any(axis=0)
        found = (slots * devices).sum(axis=0, dtype=np.int32) * alike
        if ask.ranks > 1:
            found *= per_row(devices) >= ask.ranks
    elif len(room.asks) == 1:
        if ok is None:
            ok = eligible(room, ask, free if ask.books else None, devices)
        found = per_row(ok)
    else:
        return place(room, room.capacity if free is None else free, devices, tightest).fits
    # A want that books nothing still needs a device that could serve it.
    return np.asarray(found >= np.maximum(room.count(ask), 1))


def place(room: Room, free: Array, devices: Array, pick: Pick) -> Placed:
    """Choose devices for each container: those that run together first, the largest leading."""
    if room.table.kind.counted:
        amounts = np.zeros_like(free)
        every_row = np.arange(free.shape[-1])
        amounts[SLOTS, devices.argmax(axis=0), every_row] = room.count(room.asks[0])
        return Placed(fits(room, free, devices), amounts, (np.zeros_like(devices),))
    asks = room.asks
    fitting = np.ones(free.shape[-1], bool)
    booked = np.zeros_like(free)
    chosen: dict[int, Array] = {}
    taken: dict[int, Array] = {}
    for at in sorted(range(len(asks)), key=lambda at: _turn(asks[at])):
        ask = asks[at]
        alone = ask.want.lifetime is Lifetime.INIT
        beside = booked
        if alone:
            sidecars = [each for each in range(at) if asks[each].want.lifetime is Lifetime.SIDECAR]
            beside = sum((taken[each] for each in sidecars), np.zeros_like(free))
        left = free - beside
        ok = eligible(room, ask, left, devices)
        fitting &= per_row(ok) >= room.count(ask)
        chosen[at] = pick(room, ask, ok, left, booked - beside)
        taken[at] = ask.takes.take(room.type, axis=1) * chosen[at]
        booked = np.maximum(booked, beside + taken[at])
    return Placed(fitting, booked, tuple(chosen[at] for at in range(len(asks))))


def _turn(ask: Ask) -> tuple[bool, int, int]:
    return ask.want.lifetime is Lifetime.INIT, -int(ask.takes[MEMORY].max()), -ask.want.count


def tightest(room: Room, ask: Ask, ok: Array, free: Array, reusable: Array) -> Array:
    """The devices with the least memory to spare; for an init container, the pod's own first."""
    spare = free[MEMORY]
    for grouping in ask.groupings:
        groups, applies = room.groups(grouping), ask.grouping.take(room.type) == grouping
        if grouping in _WHOLE:
            spare = np.where(applies, groups, spare)  # Group by group, however full each device is.
        else:
            first = np.take_along_axis(groups, ok.argmax(axis=0)[None], axis=0)
            ok = ok & ((groups == first) | ~applies)
    width, last = len(ok), np.iinfo(np.int64).max
    spare = np.where(reusable[SLOTS] > 0, -1, spare).astype(np.int64)
    # The position breaks ties.
    keys = np.where(ok, spare * width + np.arange(width)[:, None], last)
    count = room.count(ask)
    chosen = np.zeros_like(ok)
    for taken in range(min(int(count.max(initial=0)), width)):
        best = (keys == keys.min(axis=0)) & (count > taken)
        chosen |= best
        keys[best] = last
    result: Array = chosen & ok
    return result
