"""What it costs the cluster to place a pod: the devices that its own mix of pods would then lose.

A cost is the node's loss with the pod, less its loss without. Lower is better.
"""

from collections import deque
from collections.abc import Callable
from functools import lru_cache
from weakref import WeakKeyDictionary

import numpy as np

from extender.cluster.cache import Cache
from extender.cluster.tables import (
    CORES,
    EXCLUSIVE_TAG,
    MEMORY,
    SLOTS,
    TAGS,
    Array,
    DeviceTable,
)
from extender.scheduling.ask import Ask, asks_for, main_ask
from extender.scheduling.fit import Room, per_row
from extender.scheduling.packing_mix import FULL, MOST_IDLE, WINDOW_PODS, Mix
from extender.scheduling.request import Request

# The tables are redone a step at a time, so that no call does much: at first after every pod.
_EAGER_PODS = 256
_STUDY_EVERY_PODS = 4

# Between equal losses, the fuller node wins.
_NODE_TIE_BREAK = np.float32(0.001)
# Levels are worked out in fixed point, which is twice as fast as in floats.
_POINT = 22


class Packing:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._mixes: WeakKeyDictionary[DeviceTable, Mix] = WeakKeyDictionary()
        self._devices_by_type: WeakKeyDictionary[DeviceTable, Array] = WeakKeyDictionary()
        self._learnt: dict[str, None] = {}
        self._pods = 0
        self._lessons: deque[Callable[[], None]] = deque()

    def learn(self, request: Request) -> None:
        """Note a pod that has asked for devices. One that is retried counts once."""
        if request.uid in self._learnt:
            return
        self._learnt[request.uid] = None
        if len(self._learnt) > WINDOW_PODS:
            del self._learnt[next(iter(self._learnt))]
        for demand in request.demands:
            asks = {
                table: main_ask(asks_for(table, self._cache.dialects, demand, request.check))
                for table in self._cache.tables(demand.resource)
            }
            supplies = [(self._supply(table), ask.served) for table, ask in asks.items()]
            usable = sum(sum(supply[served].tolist()) for supply, served in supplies)
            reach = (usable + 1) / (sum(sum(supply.tolist()) for supply, _ in supplies) + 1)
            for table, ask in asks.items():
                self._mix(table).add(_sizes(ask), _counts(ask), _host(request), reach)
        self._pods += 1
        if self._pods <= _EAGER_PODS or not self._pods % _STUDY_EVERY_PODS:
            self._study_next()

    def device_costs(self, room: Room, ask: Ask, free: Array) -> Array:
        """[device, row], for choosing within a node. Meaningless where the want does not fit."""
        at = _levels(room.table, room.type, room.open, free) + room.type * (FULL + 1)
        costs: Array = self._mix(room.table).steps(_sizes(ask)).take(at, mode="clip")
        return costs

    def node_costs(
        self, request: Request, room: Room, ask: Ask, ok: Array, free: Array, host_free: Array
    ) -> Array:
        """[row]: the cost of serving the want from the best of the devices in `ok`."""
        mix, sizes = self._mix(room.table), _sizes(ask)
        # A node with several types of device is rare, and is taken for one of its first.
        types = room.type[0]
        counts = _counts(ask).take(types)
        spare, idle, levels = _room_left(room.table, room.type, room.open, free)
        costs = spare * _NODE_TIE_BREAK
        opened = counts
        if levels is not None and (sizes % FULL).any():
            steps = mix.steps(sizes)
            levels += (room.type * (FULL + 1)).astype(np.int32)
            levels *= ok
            best = steps.take(levels, mode="clip").min(axis=0)
            opened = counts * (best == steps[:, FULL].take(types))
            costs += best * counts
        idle_at = np.minimum(idle, MOST_IDLE) + types * (MOST_IDLE + 1)
        costs += mix.leftovers.take(idle_at - np.minimum(opened, idle), mode="clip")
        costs -= mix.leftovers.take(idle_at)
        taken = (sizes * _counts(ask) / FULL).astype(np.float32)
        costs += (taken * mix.scarcity).take(types)
        result: Array = costs + mix.stranding(
            types, spare, host_free, taken.take(types), _host(request)
        )
        return result

    def host_costs(self, request: Request, host_free: Array, priority: float) -> Array:
        """[host]: the devices that a pod which needs none would strand."""
        costs = np.zeros(host_free.shape[-1], np.float32)
        for table in list(self._mixes):
            rows = slice(table.size)
            types, hosts = table.type[:, rows], table.host[rows]
            spare, *_ = _room_left(
                table, types, table.open[:, rows], table.free_for(priority, rows)
            )
            free = host_free.take(hosts, axis=1)
            costs[hosts] += self._mix(table).stranding(types[0], spare, free, 0, _host(request))
        return costs

    def _mix(self, table: DeviceTable) -> Mix:
        mix, types = self._mixes.get(table), len(table.hardware.values) + 1
        if mix is None or mix.types < types:
            mix = self._mixes[table] = mix.widened(types) if mix else Mix(types)
        return mix

    def _supply(self, table: DeviceTable) -> Array:
        supply = self._devices_by_type.get(table)
        if supply is None or len(supply) <= len(table.hardware.values):
            opened = table.open if len(table.type) > 1 else per_row(table.open)
            supply = np.bincount(table.type.ravel(), opened.ravel(), len(table.hardware.values) + 1)
            self._devices_by_type[table] = supply
        return supply

    def _study_next(self) -> None:
        if not self._lessons:
            self._devices_by_type.clear()
            self._lessons.extend(each for mix in self._mixes.values() for each in mix.lessons())
        if self._lessons:
            self._lessons.popleft()()


def spare_share(room: Room, free: Array) -> Array:
    """[device, row]: how much of each device is free, from 0 to 1."""
    weights = {MEMORY: 1.0}
    if room.table.kind.counted:
        weights = {SLOTS: 1.0}
    elif room.demand.weights:
        weights = dict(enumerate(room.demand.weights))
    shares = (
        np.divide(free[amount], np.maximum(room.capacity[amount], 1), dtype=np.float32) * weight
        for amount, weight in weights.items()
    )
    return np.asarray(sum(shares) * room.open)


def _host(request: Request) -> tuple[int, int]:
    return request.cpu_milli, request.host_bytes


def _sizes(ask: Ask) -> Array:
    """By type, in levels, rounded down so that three thirds fit; 0 where it is not served."""
    sizes: Array = np.maximum((ask.part * (FULL + 1e-6)).astype(np.intp), ask.served)
    return sizes


def _counts(ask: Ask) -> Array:
    return ask.count if ask.books else np.full_like(ask.count, ask.want.count)


def _room_left(
    table: DeviceTable, types: Array, devices: Array, free: Array
) -> tuple[Array, Array, Array | None]:
    """Each row's spare devices and idle devices, and the levels unless only slots count."""
    if table.kind.counted:
        slots = np.maximum((free[SLOTS] * devices).sum(axis=0, dtype=np.int32), 0)
        return slots.astype(np.float32), slots, None
    levels = _levels(table, types, devices, free)
    spare = np.multiply(levels.sum(axis=0, dtype=np.int32), 1 / FULL, dtype=np.float32)
    return spare, per_row(levels == FULL), levels


def _levels(table: DeviceTable, types: Array, devices: Array, free: Array) -> Array:
    """[device, row]: from 0 to FULL, how much is free of whichever amount runs out first."""
    (amount, scales), *others = _scales(table, len(table.hardware.values))
    levels: Array = free[amount] * scales.take(types)
    for amount, scales in others:
        np.minimum(levels, free[amount] * scales.take(types), out=levels)
    levels >>= _POINT
    levels *= devices & (levels > 0) & (free[SLOTS] > 0) & (free[TAGS] >= -EXCLUSIVE_TAG)
    return levels


@lru_cache(maxsize=64)
def _scales(table: DeviceTable, types: int) -> list[tuple[int, Array]]:
    """The amounts by which devices are shared out, with each type's factor to levels."""
    hardware = table.hardware.values[:types]
    sizes = {
        MEMORY: [each.memory_mib for each in hardware],
        CORES: [each.cores for each in hardware],
    }
    stated = {amount: each for amount, each in sizes.items() if all(each)}
    return [
        (amount, np.array([0] + [-(-(FULL << _POINT) // size) for size in each], np.int32))
        for amount, each in (stated or {SLOTS: [max(one.slots, 1) for one in hardware]}).items()
    ]
