"""Room for many pods of a job, tried out on a scratch layer before any of it is held."""

from collections.abc import Iterator
from copy import copy

import numpy as np

from extender.cluster.cache import Cache
from extender.cluster.ledger import FACTS_ONLY, Booking, Claim
from extender.cluster.tables import BINDS, SLOTS, TAGS, Array, DeviceTable, Table
from extender.scheduling.filter import judge, room_in
from extender.scheduling.fit import place, tightest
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
        room, trial = np.zeros(len(allowed), np.intp), self.fork()
        for _ in range(most):
            hosts = hosts[trial._book_one_each(request, hosts, hosts)]
            if not len(hosts):
                break
            room[hosts] += 1
        return room

    def book(self, request: Request, places: Array, hosts: Array) -> Array:
        """Book a pod for each place on its host row. Says which of them fitted."""
        fitted = np.zeros(len(places), bool)
        left = np.arange(len(places))
        while len(left):
            firsts = np.unique(hosts.take(left), return_index=True)[1]
            turn, left = left.take(firsts), np.delete(left, firsts)
            fitted[turn] = self._book_one_each(request, places.take(turn), hosts.take(turn))
        return fitted

    def claim(self, hosts: Array) -> Claim:
        """All that was booked. `hosts` has each place's row, or 0 if it needs no hold."""
        return Claim(self._priority, hosts, self._bookings)

    def _book_one_each(self, request: Request, places: Array, hosts: Array) -> Array:
        """No two of `hosts` are the same."""
        table = self._cache.hosts
        needs = np.array([[request.cpu_milli], [request.host_bytes], [0]])
        fitted = ((self._free_in(table)[:, hosts] >= needs) | (needs == 0)).all(axis=0)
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
            if (kept := np.flatnonzero(fitted.take(which))).size:
                amounts = amounts.take(kept, axis=-1)
                self._free_in(each)[..., rows.take(kept)] -= amounts
                self._bookings += (Booking(each, places[which[kept]], rows.take(kept), amounts),)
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
                        np.add.at(free.T, booking.rows[live], booking.amounts[..., live].T)
        return self._free[table]


def overtaken(cache: Cache, claim: Claim) -> Array:
    """The claim's places whose room has gone to others since, or has failed."""
    cache.settle()
    lost = np.zeros(len(claim.hosts), bool)
    for booking, live in claim.live_entries():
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
        lost[booking.places.take(live)[short]] = True
    return lost
