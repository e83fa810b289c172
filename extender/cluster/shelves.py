"""Writes nodes into the tables: their devices, their state, and what their pods leave free."""

import math
from collections.abc import Callable, Iterable, Mapping

import numpy as np
from msgspec.structs import replace

from extender.cluster.host import Host, Stock
from extender.cluster.ledger import Ledger
from extender.cluster.tables import UNLIMITED, DeviceTable, HostTable, Kind
from extender.cluster.tenant import Tenant
from extender.hardware.device import Inventory
from extender.objects.quantity import amount

# Plugins report every 30 s. Their stamps carry no zone, so we time the changes ourselves.
SILENCE_SECONDS = 120.0
# A working plugin frees its node's lock within a second or two.
JAM_SECONDS = 8.0


class Shelves:
    def __init__(self, hosts: HostTable, ledger: Ledger, clock: Callable[[], float]) -> None:
        self._hosts = hosts
        self._ledger = ledger
        self._clock = clock
        self._tables: dict[str, dict[Kind, DeviceTable]] = {}

    def tables(self, resource: str) -> Iterable[DeviceTable]:
        return self._tables.get(resource, {}).values()

    def restock(self, host: Host, inventories: list[Inventory]) -> bool:
        """True if a pod that did not fit there might now."""
        gained = False
        now = self._clock()
        before, host.stocks = host.stocks, {}
        for inventory in inventories:
            stock = old = before.pop(inventory.resource, None)
            if stock is None or replace(stock.inventory, **_passing(inventory)) != inventory:
                if old is not None:
                    self._unshelve(host, old)
                stock = self._shelve(host, inventory, old.beat_seen_at if old else now)
            if old is not None and old.inventory.heartbeat != inventory.heartbeat:
                stock.beat_seen_at = now
            silent = bool(inventory.heartbeat) and now >= stock.beat_seen_at + SILENCE_SECONDS
            gained |= stock is not old or (stock.silent, stock.inventory.taken) != (
                silent,
                inventory.taken,
            )
            stock.inventory, stock.silent = inventory, silent
            host.stocks[inventory.resource] = stock
        for stock in before.values():
            self._unshelve(host, stock)
        return gained

    def _shelve(self, host: Host, inventory: Inventory, beat_seen_at: float) -> Stock:
        kind = Kind.of(inventory)
        tables = self._tables.setdefault(kind.resource, {})
        if kind not in tables:
            tables[kind] = DeviceTable(kind)
        return Stock(inventory, tables[kind], tables[kind].add(host.row, inventory), beat_seen_at)

    def _unshelve(self, host: Host, stock: Stock) -> None:
        self._ledger.vacate(host.row)
        stock.table.remove_row(stock.row)
        if stock.table.empty:
            del self._tables[stock.table.kind.resource][stock.table.kind]

    def describe(self, host: Host, lock_keys: Iterable[str], wall: float) -> None:
        """Fill the host columns that depend on the node and the time, not on its pods."""
        now, row, hosts = self._clock(), host.row, self._hosts
        annotations, allocatable = host.node.metadata.annotations, host.node.status.allocatable
        locks = {key: annotations[key] for key in lock_keys if annotations.get(key)}
        if locks != host.locks:
            host.locks, host.locked_at = locks, now
        jams_at = host.locked_at + JAM_SECONDS if locks else math.inf
        hosts.capacity[:, row] = (
            amount(allocatable["cpu"], 1000) if "cpu" in allocatable else UNLIMITED,
            amount(allocatable["memory"]) if "memory" in allocatable else UNLIMITED,
            0,
        )
        hosts.fabric[row], hosts.slow[row] = host.findings.fabric, host.findings.slow
        hosts.jammed[row] = jams_at <= now
        deadlines = [jams_at, now + host.findings.valid_until - wall] + [
            stock.beat_seen_at + SILENCE_SECONDS
            for stock in host.stocks.values()
            if stock.inventory.heartbeat
        ]
        hosts.review_at[row] = min((at for at in deadlines if at > now), default=math.inf)

    def recount(self, host: Host, tenants: Mapping[str, Tenant], binds: int) -> None:
        self._hosts.free[:, host.row] = self._hosts.capacity[:, host.row] - (
            sum(tenant.cpu_milli for tenant in tenants.values()),
            sum(tenant.host_bytes for tenant in tenants.values()),
            binds,
        )
        for stock in host.stocks.values():
            table, usage = stock.table, stock.usage(tenants)
            totals = usage.totals(table.kind.width)
            np.subtract(table.capacity[..., stock.row], totals, out=table.free[..., stock.row])
            problem = stock.problem(usage)
            table.problem[stock.row] = table.problems.number(problem) if problem else 0


def _passing(inventory: Inventory) -> dict[str, object]:
    """The fields that change while the devices stay the same."""
    return {"heartbeat": inventory.heartbeat, "taken": inventory.taken}
