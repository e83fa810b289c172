"""The verdict on every node for one pod."""

from collections.abc import Iterator

import numpy as np

from extender.cluster.cache import Cache
from extender.cluster.ledger import FACTS_ONLY
from extender.cluster.tables import CPU, HOST_MEMORY, Array, DeviceTable, Numbering
from extender.dialects.agent_report import Fabric
from extender.dialects.contract import Demand
from extender.scheduling import reasons
from extender.scheduling.ask import asks_for
from extender.scheduling.fit import Room, fits
from extender.scheduling.reasons import Reason, Verdicts
from extender.scheduling.request import Request

# Gathering a few rows is quicker than sweeping a table; gathering many is slower.
_SWEEP_FROM_SHARE = 1 / 8


def room_in(
    cache: Cache, table: DeviceTable, rows: slice | Array, request: Request, demand: Demand
) -> Room:
    asks = asks_for(table, cache.dialects, demand, request.check)
    return Room.of(table, rows, demand, asks)


def rooms(cache: Cache, request: Request, demand: Demand, hosts: Array | None) -> Iterator[Room]:
    """The demand's devices on at least the given host rows; on all nodes, given none."""
    few = hosts is not None and len(hosts) < cache.hosts.size * _SWEEP_FROM_SHARE
    if few:
        wanted = np.zeros(cache.hosts.size, bool)
        wanted[hosts] = True
    for table in cache.tables(demand.resource):
        rows = np.flatnonzero(wanted.take(table.host[: table.size])) if few else slice(table.size)
        if isinstance(rows, slice) or len(rows):
            yield room_in(cache, table, rows, request, demand)


def judge(
    cache: Cache, request: Request, hosts: Array | None = None, priority: float | None = None
) -> Verdicts:
    """Verdicts for the given host rows, in their order, or else for every row.

    Holds count if their priority is at least `priority`, which defaults to the pod's.
    """
    cache.settle()
    priority = request.priority if priority is None else priority
    size = cache.hosts.size
    verdicts = Verdicts.passing(size)
    for demand in request.demands:
        codes = np.full(
            size, verdicts.reasons.number(reasons.no_devices(demand.resource)), np.int16
        )
        for room in rooms(cache, request, demand, hosts):
            codes[room.hosts] = judge_room(room, room.free(priority), verdicts.reasons)
        if demand is request.demands[0]:
            verdicts.codes = codes
        else:
            verdicts.add(codes)
    _judge_hosts(cache, request, priority, verdicts)
    if request.demands:
        verdicts.refuse(0, reasons.UNKNOWN_NODE)
    return verdicts if hosts is None else Verdicts(verdicts.codes.take(hosts), verdicts.reasons)


def judge_room(room: Room, free: Array, numbers: Numbering[Reason]) -> Array:
    """A code for each of the room's rows. Each question is asked only if the last got a no."""
    table = room.table
    short = ~fits(room, free, room.open)
    codes = short * np.int16(numbers.number(reasons.BUSY))
    if short.any():
        if any(level > -np.inf for level in table.claimed):
            held = short & fits(room, room.free(FACTS_ONLY), room.open)
            codes[held] = numbers.number(reasons.HELD)
        short &= ~fits(room, None, room.open)
    if short.any():
        codes += short * (np.int16(numbers.number(reasons.UNHEALTHY)) - codes)
        short &= ~fits(room, None, room.selected)
    if short.any():
        codes += short * (_type_codes(room, numbers) - codes)
    problems = table.problem[room.rows]
    if problems.any():
        by_problem = [0] + [
            numbers.number(Reason(problem.cause, problem.text)) for problem in table.problems.values
        ]
        np.copyto(codes, np.array(by_problem, np.int16).take(problems), where=problems > 0)
    result: Array = codes
    return result


def _type_codes(room: Room, numbers: Numbering[Reason]) -> Array:
    """What stands against each row's types of device; failing that, there are too few of them."""
    by_type = []
    for offers in zip(*(ask.offers for ask in room.asks), strict=True):
        reason = next((offer.reason for offer in offers if offer.reason), None)
        by_type.append(numbers.number(reason) if reason else 0)
    codes = np.array(by_type, np.int16).take(room.type).max(axis=0)
    return np.where(codes, codes, np.int16(numbers.number(reasons.TOO_FEW)))


def _judge_hosts(cache: Cache, request: Request, priority: float, verdicts: Verdicts) -> None:
    hosts = cache.hosts
    rows = slice(hosts.size)
    free = hosts.free_for(priority, rows)
    for amount, asked, reason in (
        (CPU, request.cpu_milli, reasons.NO_CPU),
        (HOST_MEMORY, request.host_bytes, reasons.NO_HOST_MEMORY),
    ):
        if asked and (short := (free[amount] < asked) & (verdicts.codes == 0)).any():
            # A pod with no devices is kube-scheduler's business, unless it would break a hold.
            if request.demands:
                verdicts.refuse(short, reason)
            verdicts.refuse(short & (hosts.free[amount, rows] >= asked), reasons.HELD)
    if request.needs_fabric:
        down = hosts.fabric[rows] == Fabric.DOWN
        verdicts.add(down * np.int16(verdicts.reasons.number(reasons.FABRIC_DOWN)))
