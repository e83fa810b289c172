"""The devices that a pod gets on one node."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations

import numpy as np

from extender.cluster.cache import Cache
from extender.cluster.host import Host, Stock
from extender.cluster.ledger import ADVICE, Booking, Claim
from extender.cluster.tables import SLOTS, Array
from extender.dialects.contract import Choice, Grouping
from extender.hardware.device import Device, Grant, Inventory
from extender.scheduling.ask import Ask, MemoryFinding
from extender.scheduling.filter import room_in
from extender.scheduling.fit import Placed, Room, place, tightest
from extender.scheduling.packing import Packing, spare_share
from extender.scheduling.request import Request

_ONLY_PLACE = np.zeros(1, np.intp)


@dataclass(frozen=True, slots=True)
class Seat:
    """Where one of a pod's demands goes on its node."""

    stock: Stock
    room: Room
    placed: Placed

    def memory_findings(self) -> set[MemoryFinding]:
        """For the devices chosen or, where the kubelet chooses, for those it may hand out."""
        types = np.broadcast_to(self.room.type, self.room.open.shape)
        return {
            finding
            for ask, mask in zip(self.room.asks, self.placed.chosen, strict=True)
            for number in types[mask if mask.any() else self.room.open].tolist()
            if (finding := ask.offers[number].memory)
        }


def choose(
    cache: Cache, packing: Packing, request: Request, host: Host, priority: float
) -> list[Seat] | None:
    """None if there is no room once claims of at least `priority` are honoured."""
    seats = []
    for demand in request.demands:
        stock = host.stocks.get(demand.resource)
        if stock is None:
            return None
        room = room_in(cache, stock.table, slice(stock.row, stock.row + 1), request, demand)
        free = room.free(priority)
        pick = partial(_preferred, packing, stock.inventory)
        placed = place(room, free, room.open, pick)
        if not placed.fits[0] and len(room.asks) > 1:
            # One container's favourite can crowd out the next. Filter assumed the tightest.
            placed = place(room, free, room.open, tightest)
        if not placed.fits[0]:
            return None
        seats.append(Seat(stock, room, placed))
    return seats


def recommendation(cache: Cache, request: Request, host: Host, seats: list[Seat]) -> Claim:
    host_amounts = np.array([[request.cpu_milli], [request.host_bytes], [1]])
    bookings = [Booking(cache.hosts, _ONLY_PLACE, np.array([host.row]), host_amounts)] + [
        Booking(seat.stock.table, _ONLY_PLACE, np.array([seat.stock.row]), seat.placed.amounts)
        for seat in seats
    ]
    return Claim(ADVICE, np.array([host.row]), tuple(bookings))


def choices(seat: Seat, vids: Sequence[int] | None) -> list[Choice]:
    """The seat as grants, in start order. `vids` has each device's mask, if slices are numbered."""
    taken = list(vids or ())
    table, devices = seat.stock.table, seat.stock.inventory.devices
    result = []
    for ask, mask in zip(seat.room.asks, seat.placed.chosen, strict=True):
        parts = []
        for position in np.flatnonzero(mask).tolist():
            device = devices[position]
            share = ask.offers[table.hardware.number(device.hardware)].share
            assert share is not None, "a device was chosen whose type is refused"
            vid = -1
            if vids is not None:
                vid = (~taken[position] & (taken[position] + 1)).bit_length() - 1
                taken[position] |= 1 << vid
            grant = Grant(
                device.id,
                share.memory_mib,
                share.cores,
                vid,
                share.template,
                share.policy,
                share.exclusive,
            )
            parts.append((device, grant))
        result.append(Choice(ask.want, tuple(parts)))
    return result


def _preferred(
    packing: Packing,
    inventory: Inventory,
    room: Room,
    ask: Ask,
    ok: Array,
    free: Array,
    reusable: Array,
) -> Array:
    """On one row: one ring and one NUMA node, then the best links, then the pod's policy."""
    count = int(room.count(ask)[0])
    usable = np.flatnonzero(ok).tolist()
    if not 0 < count < len(usable):
        return ok & (count > 0)
    if room.demand.spread_devices is None:
        costs = packing.device_costs(room, ask, free)
    else:
        costs = spare_share(room, free) * (-1 if room.demand.spread_devices else 1)
    # An init container costs nothing on the pod's own devices, and a doubtful type comes last.
    steps = ask.doubtful.take(room.type) * 2 - (reusable[SLOTS] > 0)
    cost = (costs + steps * (1 + 2 * np.abs(costs[ok]).max()))[:, 0].tolist()
    grouping = Grouping(ask.grouping.take(room.type).max())
    best = _best_set(inventory, sorted(usable, key=cost.__getitem__), count, cost, grouping)
    if best is None:
        return tightest(room, ask, ok, free, reusable)
    chosen = np.zeros_like(ok)
    chosen[best] = True
    return chosen


def _best_set(
    inventory: Inventory, usable: list[int], count: int, cost: list[float], grouping: Grouping
) -> list[int] | None:
    """`usable` is cheapest first."""
    devices, links = inventory.devices, inventory.links
    pools: defaultdict[tuple[int | None, int | None], list[int]] = defaultdict(list)
    for at in usable:
        ring, numa = devices[at].ring, devices[at].numa
        for key in ((ring, numa), (ring, None), (None, numa), (None, None)):
            pools[key].append(at)

    def merit(members: list[int]) -> tuple[float, ...]:
        first = devices[members[0]]
        # Leave a ring, then a NUMA node, with nothing or with an even number: larger pods need it.
        in_ring = len(pools[first.ring, None]) - count
        in_numa = len(pools[first.ring, first.numa]) - count
        return (
            len({devices[at].ring for at in members}),
            len({devices[at].numa for at in members}),
            -sum(links[a][b] for a, b in combinations(members, 2)) if links else 0,
            round(sum(cost[at] for at in members), 5),
            *(in_ring % 2, in_ring, in_numa % 2, in_numa),
        )

    candidates = [
        members
        for pool in dict.fromkeys(tuple(pool) for pool in pools.values() if len(pool) >= count)
        for members in (_well_linked(pool, count, links) if links else [list(pool[:count])])
        if _obeys(grouping, [devices[at] for at in members], devices)
    ]
    return min(candidates, key=merit, default=None)


def _well_linked(
    pool: Sequence[int], count: int, links: Sequence[Sequence[int]]
) -> list[list[int]]:
    """One set grown from each device, always by the device best linked to it so far."""
    sets = []
    for seed in pool:
        members = [seed]
        pull = {at: links[seed][at] for at in pool if at != seed}
        while len(members) < count:
            members.append(max(pull, key=pull.__getitem__))
            pull = {
                at: sum_ + links[members[-1]][at] for at, sum_ in pull.items() if at != members[-1]
            }
        sets.append(members)
    return sets


def _obeys(grouping: Grouping, members: list[Device], devices: Sequence[Device]) -> bool:
    rings = {device.ring for device in members}
    match grouping:
        case Grouping.NUMA:
            return len({device.numa for device in members}) == 1
        case Grouping.RING:
            return len(rings) == 1
        case Grouping.WHOLE_RINGS:
            return len(members) == sum(device.ring in rings for device in devices)
        case Grouping.FACING:
            places = {devices.index(device) % (len(devices) // 2) for device in members}
            return len(members) == 2 * len(places)
        case Grouping.ANY:
            return True
