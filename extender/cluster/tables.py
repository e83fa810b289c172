"""The cache's columns. The last axis of every array is the row, so one request is judged against
thousands of nodes in a few array operations."""

from collections.abc import Hashable, Iterable, Sequence
from functools import reduce
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from extender.cluster.views import Problem
from extender.hardware.device import Hardware, Inventory
from extender.hardware.topology import LEVELS

Array = NDArray[Any]

# What a device has, along the first axis of its amounts.
MEMORY, CORES, SLOTS, AI_CPUS, TAGS = range(5)
DEVICE_AMOUNTS = 5
# What a host has. BINDS counts the pods on their way there, which queue for its lock.
CPU, HOST_MEMORY, BINDS = range(3)
HOST_AMOUNTS = 3

# TAGS packs four small counters, so that who is on a device adds and subtracts like any amount.
# An idle device has every bit of it free.
TAG_BITS = 7
POLICY_TAGS = 3
EXCLUSIVE_TAG = 1 << (TAG_BITS * POLICY_TAGS)

UNLIMITED = 1 << 60
_MANY_NAMES = 128

T = TypeVar("T", bound=Hashable)


class Numbering(Generic[T]):
    """Gives each distinct value a small number that a column can hold. 0 stands for none."""

    def __init__(self) -> None:
        self.values: list[T] = []
        self._numbers: dict[T, int] = {}

    def number(self, value: T) -> int:
        if value not in self._numbers:
            self.values.append(value)
            self._numbers[value] = len(self.values)
        return self._numbers[value]


class Table:
    """Rows that are reused, in arrays that grow."""

    capacity: Array
    free: Array
    """Capacity less what bound and assumed pods hold."""

    def __init__(self) -> None:
        self.size = 0
        self.claimed: dict[float, Array] = {}
        """What the ledger has set aside, by priority, in the shape of `free`."""
        self._vacant: list[int] = []

    def add_row(self) -> int:
        if self._vacant:
            return self._vacant.pop()
        if self.size == self.free.shape[-1]:
            for name, array in self._columns().items():
                setattr(self, name, _grown(array))
            self.claimed = {priority: _grown(layer) for priority, layer in self.claimed.items()}
        self.size += 1
        return self.size - 1

    def remove_row(self, row: int) -> None:
        for array in self._columns().values():
            array[..., row] = 0
        self._vacant.append(row)

    @property
    def empty(self) -> bool:
        return len(self._vacant) == self.size

    def free_for(self, priority: float, rows: slice | Array) -> Array:
        """What is left once claims of at least this priority are honoured. Not to be written to."""
        free = self.free[..., rows]
        for level, layer in self.claimed.items():
            if level >= priority:
                free = free - layer[..., rows]
        return free

    def _columns(self) -> dict[str, Array]:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}


def _grown(array: Array) -> Array:
    room = np.zeros((*array.shape[:-1], 8 + array.shape[-1] // 2), array.dtype)
    return np.concatenate((array, room), axis=-1)


class _Rows(dict[str, int]):
    def __missing__(self, name: str) -> int:
        return 0


class HostTable(Table):
    """One row per node. Row 0 stands for every node that we have not seen."""

    def __init__(self) -> None:
        super().__init__()
        self.row_of = _Rows()
        self.name = np.zeros(0, object)
        self.capacity = np.zeros((HOST_AMOUNTS, 0), np.int64)
        self.free = np.zeros((HOST_AMOUNTS, 0), np.int64)
        self.site = np.zeros((1 + len(LEVELS), 0), np.int32)
        """Equal for nodes that are together: the node itself, then each level of the topology."""
        self.has_fabric = np.zeros(0, bool)
        self.fabric = np.zeros(0, np.int8)
        self.slow = np.zeros(0, bool)
        self.jammed = np.zeros(0, bool)
        """Its lock has been held for longer than a working plugin needs."""
        self.review_at = np.zeros(0, np.float64)
        """When the passing of time alone changes something about it; 0 for never."""
        self.name_hash = np.zeros(0, np.int64)
        self._by_hash: tuple[Array, Array] | None = None
        self.add_row()

    def add(self, name: str) -> int:
        row = self.row_of[name] = self.add_row()
        self.name[row], self.name_hash[row], self._by_hash = name, hash(name), None
        return row

    def remove(self, name: str) -> None:
        self.remove_row(self.row_of.pop(name))
        self._by_hash = None

    def rows(self, names: Sequence[str]) -> Array:
        if len(names) < _MANY_NAMES:
            return np.fromiter(map(self.row_of.__getitem__, names), np.intp, len(names))
        # The dictionary's keys lie all over the heap, and reading each one misses the CPU's cache.
        # A name's keyed 64-bit hash stands for it here; a bind looks its one node up exactly.
        if self._by_hash is None:
            rows = self.name_hash[: self.size].argsort()
            rows = rows[(rows == 0) | (self.name_hash.take(rows) != 0)]  # less the vacant ones
            self._by_hash = self.name_hash.take(rows), rows
        known, rows = self._by_hash
        hashes = np.fromiter(map(hash, names), np.int64, len(names))
        order = hashes.argsort()
        hashes = hashes.take(order)
        at = known.searchsorted(hashes)
        found = np.empty(len(names), np.intp)
        found[order] = rows.take(at, mode="clip") * (known.take(at, mode="clip") == hashes)
        return found


class HostSet(NamedTuple):
    """Host rows, a bit each, for sets that are kept by the thousand."""

    bits: int = 0

    @classmethod
    def of(cls, mask: Array) -> "HostSet":
        return cls(int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little"))

    @classmethod
    def of_rows(cls, rows: Array, size: int) -> "HostSet":
        mask = np.zeros(size, bool)
        mask[rows] = True
        return cls.of(mask)

    @classmethod
    def union(cls, sets: Iterable["HostSet"]) -> "HostSet":
        return cls(reduce(int.__or__, (each.bits for each in sets), 0))

    def __contains__(self, row: object) -> bool:
        """Never true of row 0, which is no node."""
        return isinstance(row, int) and row > 0 and bool(self.bits >> row & 1)

    def within(self, other: "HostSet") -> bool:
        return not self.bits & ~other.bits

    def mask(self, size: int) -> Array:
        packed = np.frombuffer(self.bits.to_bytes(size // 8 + 1, "little"), np.uint8)
        return np.unpackbits(packed, count=size, bitorder="little").view(bool)


class Kind(NamedTuple):
    """Inventories of one kind share a table."""

    resource: str
    dialect: str
    steered: bool
    counted: bool
    width: int
    uniform: bool

    @classmethod
    def of(cls, inventory: Inventory) -> "Kind":
        # Widths go up in powers of two, so one odd node does not widen everybody's rows.
        width = 1 << max(len(inventory.devices) - 1, 7).bit_length()
        uniform = len({device.hardware for device in inventory.devices}) <= 1
        return cls(
            inventory.resource,
            inventory.dialect,
            inventory.steered,
            inventory.counted,
            width,
            uniform,
        )


class DeviceTable(Table):
    """One row per inventory, with its devices along the axis before the last."""

    def __init__(self, kind: Kind) -> None:
        super().__init__()
        self.kind = kind
        self.hardware: Numbering[Hardware] = Numbering()
        self.problems: Numbering[Problem] = Numbering()
        self._policies: Numbering[str] = Numbering()
        self.host = np.zeros(0, np.intp)
        self.problem = np.zeros(0, np.intp)
        # Most nodes have one type of device. One entry then broadcasts over them all.
        self.type = np.zeros((1 if kind.uniform else kind.width, 0), np.intp)
        self.present = np.zeros((kind.width, 0), bool)
        self.open = np.zeros((kind.width, 0), bool)
        self.id_hash = np.zeros((kind.width, 0), np.int64)
        self.numa = np.zeros((kind.width, 0), np.uint8)
        self.ring = np.zeros((kind.width, 0), np.uint8)
        self.capacity = np.zeros((DEVICE_AMOUNTS, kind.width, 0), np.int32)
        self.free = np.zeros((DEVICE_AMOUNTS, kind.width, 0), np.int32)

    def add(self, host: int, inventory: Inventory) -> int:
        row = self.add_row()
        self.host[row] = host
        devices = inventory.devices
        if not devices:
            return row
        types = [device.hardware for device in devices]
        at = (slice(len(devices)), row)
        self.type[at] = [self.hardware.number(each) for each in types[: len(self.type)]]
        self.present[at] = True
        self.open[at] = [device.open for device in devices]
        self.id_hash[at] = [hash(device.id) for device in devices]
        self.numa[at] = _from_zero([device.numa for device in devices])
        self.ring[at] = _from_zero([device.ring for device in devices])
        self.capacity[:, : len(devices), row] = np.transpose(
            [(each.memory_mib, each.cores, each.slots, each.ai_cpus, -1) for each in types]
        )
        return row

    def tag(self, policy: str, exclusive: bool) -> int:
        """What one grant adds to TAGS."""
        if exclusive:
            return EXCLUSIVE_TAG
        if not policy:
            return 0
        return 1 << (TAG_BITS * min(self._policies.number(policy) - 1, POLICY_TAGS))


def _from_zero(groups: list[int]) -> list[int]:
    numbers = {group: number for number, group in enumerate(sorted(set(groups)))}
    return [numbers[group] for group in groups]
