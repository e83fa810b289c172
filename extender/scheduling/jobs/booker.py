"""Room for many pods of a job, tried out on a scratch layer before any of it is held."""

from collections import defaultdict
from collections.abc import Iterator
from copy import copy

import numpy as np

from extender.cluster.cache import Cache
from extender.cluster.ledger import FACTS_ONLY, Booking, Claim, add_to_rows
from extender.cluster.tables import (
    BINDS,
    CPU,
    EXCLUSIVE_TAG,
    HOST_MEMORY,
    SLOTS,
    TAGS,
    Array,
    DeviceTable,
    Table,
)
from extender.scheduling.filter import judge, room_in, rooms
from extender.scheduling.fit import Room, eligible, per_row, place, tightest
from extender.scheduling.request import Request


class Booker:
    def __init__(self, cache: Cache, priority: float, own: Claim | None = None) -> None:
        """`own` is the job's earlier claim, whose room is its to use again."""
        cache.settle()
        self._cache = cache
        self._priority = priority
        self._own = own
        self._free: dict[Table, Array] = {}
        self._bookings: tuple[Booking, ...] = ()

    def fork(self) -> "Booker":
        forked = copy(self)
        forked._free = {table: free.copy() for table, free in self._free.items()}
        return forked

    def capacity(self, request: Request, allowed: Array, most: int) -> Array:
        """How many such pods each host row has room for, up to `most`."""
        hosts = np.flatnonzero(allowed & (judge(self._cache, request, None, FACTS_ONLY).codes == 0))
        room = np.zeros(len(allowed), np.intp)
        if (counted := self._counted(request)) is not None:
            room[hosts] = np.minimum(counted.take(hosts), most)
            return room
        trial = self.fork()
        for _ in range(most):
            hosts = hosts[trial._book_one_each(request, hosts, hosts)]
            if not len(hosts):
                break
            room[hosts] += 1
        return room

    def book(self, request: Request, places: Array, hosts: Array) -> Array:
        """Book a pod for each place on its host row. Says which of them fitted."""
        fitted = np.zeros(len(places), bool)
        by_host = np.argsort(hosts, kind="stable")
        turns = np.arange(len(hosts)) - np.searchsorted(hosts.take(by_host), hosts.take(by_host))
        for number in range(turns.max(initial=-1) + 1):
            turn = by_host[turns == number]
            fitted[turn] = self._book_one_each(request, places.take(turn), hosts.take(turn))
        return fitted

    def claim(self, hosts: Array) -> Claim:
        """All that was booked. `hosts` has each place's row, or 0 if it needs no hold."""
        by_table = defaultdict(list)
        for each in self._bookings:
            by_table[each.table].append((each.places, each.rows, each.amounts))
        bookings = (
            Booking(
                table, *(np.concatenate(column, axis=-1) for column in zip(*parts, strict=True))
            )
            for table, parts in by_table.items()
        )
        return Claim(self._priority, hosts, tuple(bookings))

    def _counted(self, request: Request) -> Array | None:
        """Each host's room by division, unless the choice of devices could change it."""
        size = self._cache.hosts.size
        limits = [
            self._free_in(self._cache.hosts)[amount] // asked
            for amount, asked in ((CPU, request.cpu_milli), (HOST_MEMORY, request.host_bytes))
            if asked
        ]
        for demand in request.demands:
            limits.append(np.zeros(size, np.intp))
            for room in rooms(self._cache, request, demand, None):
                if (pods := _pods_in(room, self._free_in(room.table))) is None:
                    return None
                limits[-1][room.hosts] = pods
        return np.asarray(np.maximum(np.minimum.reduce(limits), 0))

    def _book_one_each(self, request: Request, places: Array, hosts: Array) -> Array:
        """No two of `hosts` are the same."""
        table = self._cache.hosts
        needs = np.array([[request.cpu_milli], [request.host_bytes], [0]])
        fitted = ((self._free_in(table).take(hosts, axis=1) >= needs) | (needs == 0)).all(axis=0)
        entries: list[tuple[Table, Array, Array, Array]] = [
            (table, np.arange(len(hosts)), hosts, needs.repeat(len(hosts), axis=1))
        ]
        for demand in request.demands:
            served = np.zeros(len(hosts), bool)
            for devices, which, rows in self._rows(demand.resource, hosts):
                room = room_in(self._cache, devices, rows, request, demand)
                placed = place(room, self._free_in(devices).take(rows, axis=2), room.open, tightest)
                served[which] = placed.fits & (devices.problem.take(rows) == 0)
                entries.append((devices, which, rows, placed.amounts))
            fitted &= served
        for each, which, rows, amounts in entries:
            if not (kept := fitted.take(which)).all():
                which, rows, amounts = which[kept], rows[kept], amounts.compress(kept, axis=-1)
            if len(rows):
                add_to_rows(self._free_in(each), rows, -amounts)
                self._bookings += (Booking(each, places.take(which), rows, amounts),)
        return np.asarray(fitted)

    def _rows(self, resource: str, hosts: Array) -> Iterator[tuple[DeviceTable, Array, Array]]:
        """Each table's rows on those hosts, with the position in `hosts` of each."""
        position = np.full(self._cache.hosts.size, -1)
        position[hosts] = np.arange(len(hosts))
        position[0] = -1
        for table in self._cache.tables(resource):
            which = position.take(table.host[: table.size])
            if (rows := np.flatnonzero(which >= 0)).size:
                yield table, which.take(rows), rows

    def _free_in(self, table: Table) -> Array:
        if table not in self._free:
            free = self._free[table] = table.free_for(self._priority, slice(table.size)).copy()
            if self._own and self._own.priority >= self._priority:
                for booking, live in self._own.live_entries():
                    if booking.table is table:
                        add_to_rows(free, booking.rows[live], booking.amounts.take(live, axis=-1))
        return self._free[table]


def _pods_in(room: Room, free: Array) -> Array | None:
    ask, count = room.asks[0], np.maximum(room.count(room.asks[0]), 1)
    if room.table.kind.counted:
        return np.asarray((free[SLOTS] * room.open).sum(axis=0) // count)
    if len(room.asks) > 1 or ask.groupings:
        return None
    ok = eligible(room, ask, free, room.open)
    floors, takes = ask.floor.take(room.type, axis=1), ask.takes.take(room.type, axis=1)
    spare = free[: len(floors)] - floors
    shared = ok & (spare >= takes[: len(floors)]).all(axis=0) & (takes[TAGS] != EXCLUSIVE_TAG)
    if not shared.any():
        return np.asarray(per_row(ok) // count)
    if count.max() > 1:
        return None
    takes = takes[: len(floors)]
    more = np.where(takes > 0, spare // np.maximum(takes, 1), spare[SLOTS]).min(axis=0)
    return np.asarray((ok + more * shared).sum(axis=0))


def overtaken(cache: Cache, claim: Claim, hosts: Array | None = None) -> Array:
    """The claim's places, on some host rows or all, whose room has gone to others or failed."""
    suspect = np.full(cache.hosts.size, hosts is None)
    if hosts is not None:
        suspect[hosts] = True
    suspect[0] = False
    suspect, lost = suspect.take(claim.hosts), np.zeros(0, np.intp)
    if not suspect.any():
        return lost
    cache.settle()
    for booking in claim.bookings:
        live = np.flatnonzero(suspect.take(booking.places))
        table, rows = booking.table, booking.rows.take(live)
        free, held = table.free_for(claim.priority, rows), booking.amounts.take(live, axis=-1) > 0
        if not isinstance(table, DeviceTable):
            short = (held & (free < 0))[:BINDS].any(axis=0)
        elif table.kind.counted:
            short = (free[SLOTS] * table.open.take(rows, axis=1)).sum(axis=0) < 0
        else:
            closed = held[SLOTS] & ~table.open.take(rows, axis=1)
            short = (closed | (held & (free < 0))[:TAGS].any(axis=0)).any(axis=0)
        if isinstance(table, DeviceTable):
            short |= table.problem.take(rows) > 0
        if short.any():
            lost = np.append(lost, booking.places.take(live)[short])
    return lost
