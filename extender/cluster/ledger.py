"""Room that is set aside for pods which are not bound yet: jobs' holds and recommendations."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from extender.cluster.tables import BINDS, Array, HostTable, Table

# Priorities beyond any pod's. Advice steers scores but refuses nobody.
ADVICE = -math.inf
FACTS_ONLY = math.inf


@dataclass(frozen=True, slots=True)
class Booking:
    """Entry i takes `amounts[..., i]` from `rows[i]` of one table, for place `places[i]`."""

    table: Table
    places: Array
    rows: Array
    amounts: Array


@dataclass(frozen=True, slots=True)
class Claim:
    """Places for some pods. Place i is on the node in row `hosts[i]`, or 0 once it is released."""

    priority: float
    hosts: Array
    bookings: tuple[Booking, ...]

    def live_entries(self) -> Iterator[tuple[Booking, Array]]:
        """Each booking, with those of its entries that have not been released."""
        for booking in self.bookings:
            yield booking, np.flatnonzero(self.hosts.take(booking.places))


class Ledger:
    """Every claim has an owner, a priority and an expiry, and shows in its tables' layers."""

    def __init__(self, hosts: HostTable, clock: Callable[[], float]) -> None:
        self.releases = 0
        """Goes up when a hold ends. kube-scheduler cannot see that, so its pods need waking."""
        self._hosts = hosts
        self._clock = clock
        self._claims: dict[str, Claim] = {}
        self._expiries: dict[str, float] = {}
        self._layer_users: Counter[tuple[Table, float]] = Counter()

    def __len__(self) -> int:
        return len(self._claims)

    def get(self, owner: str) -> Claim | None:
        return self._claims.get(owner)

    def put(self, owner: str, claim: Claim, seconds: float) -> None:
        """Replace whatever the owner had."""
        self.drop(owner)
        self._claims[owner] = claim
        self.renew(owner, seconds)
        for booking in claim.bookings:
            layers = booking.table.claimed
            if claim.priority not in layers:
                layers[claim.priority] = np.zeros_like(booking.table.free)
            self._layer_users[booking.table, claim.priority] += 1
        _book(claim, claim.hosts != 0, sign=1)

    def renew(self, owner: str, seconds: float) -> None:
        self._expiries[owner] = self._clock() + seconds

    def redeem(self, owner: str, place: int) -> None:
        """Hand a place to the pod that it was for, which frees nothing for others."""
        claim, releases = self._claims[owner], self.releases
        self._release(claim, np.arange(len(claim.hosts)) == place)
        self.releases = releases

    def drop(self, owner: str) -> None:
        """Give up a whole claim. Safe to repeat."""
        claim = self._claims.pop(owner, None)
        if claim is None:
            return
        del self._expiries[owner]
        self._release(claim, claim.hosts != 0)
        for booking in claim.bookings:
            layer = booking.table, claim.priority
            self._layer_users[layer] -= 1
            if not self._layer_users[layer]:
                del self._layer_users[layer], booking.table.claimed[claim.priority]

    def clear(self) -> None:
        for owner in list(self._claims):
            self.drop(owner)

    def expire(self) -> None:
        now = self._clock()
        for owner in [owner for owner, expiry in self._expiries.items() if expiry <= now]:
            self.drop(owner)

    def vacate(self, host: int) -> None:
        """Release every place on a node, because its rows are about to mean something else."""
        if any(
            layer[BINDS, host] or level > ADVICE for level, layer in self._hosts.claimed.items()
        ):
            for claim in self._claims.values():
                if host in claim.hosts:
                    self._release(claim, claim.hosts == host)

    def _release(self, claim: Claim, leaving: Array) -> None:
        leaving = leaving & (claim.hosts != 0)
        if leaving.any():
            _book(claim, leaving, sign=-1)
            claim.hosts[leaving] = 0
            self.releases += claim.priority != ADVICE


def _book(claim: Claim, places: Array, sign: int) -> None:
    for booking in claim.bookings:
        layer = booking.table.claimed[claim.priority]
        entries = np.flatnonzero(places[booking.places])
        if len(entries) == 1:
            layer[..., booking.rows[entries[0]]] += sign * booking.amounts[..., entries[0]]
        else:
            add_to_rows(layer, booking.rows[entries], sign * booking.amounts.take(entries, axis=-1))


def add_to_rows(columns: Array, rows: Array, amounts: Array) -> None:
    """`columns[..., rows] += amounts`, where a row may come more than once."""
    count = columns.shape[-1]
    for column, added in zip(
        columns.reshape(-1, count), amounts.reshape(columns.size // count, -1), strict=True
    ):
        if added.any():
            np.add.at(column, rows, added)
