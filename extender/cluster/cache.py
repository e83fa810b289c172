"""Every node's devices and what each pod holds. One event loop owns it; nothing here awaits.

A pod is pending, then perhaps assumed (we are binding it), then bound (the watch said so).
Assumed and bound pods are tenants, and count alike.
"""

import itertools
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from types import MappingProxyType

import numpy as np
from msgspec.structs import replace

from extender.cluster.host import Host, Stock
from extender.cluster.ledger import Ledger
from extender.cluster.tables import UNLIMITED, DeviceTable, HostTable, Kind
from extender.cluster.tenant import Tenant, read_tenant
from extender.cluster.usage import UNREGISTERED
from extender.cluster.views import DeviceView, NodeView
from extender.dialects.agent_report import merge, read_findings
from extender.dialects.contract import Holding
from extender.dialects.registry import Dialects
from extender.hardware.device import Grant, Inventory
from extender.objects.node import Node
from extender.objects.pod import Lifetime, Pod
from extender.objects.quantity import amount

# Plugins report every 30 s. Their stamps carry no zone, so we time the changes ourselves.
SILENCE_SECONDS = 120.0
# A working plugin frees its node's lock within a second or two.
JAM_SECONDS = 8.0

_NOBODY: Mapping[str, Tenant] = MappingProxyType({})


class Cache:
    def __init__(
        self,
        dialects: Dialects,
        clock: Callable[[], float] = time.monotonic,
        wall: Callable[[], float] = time.time,
    ) -> None:
        self.dialects = dialects
        self.clock = clock
        self.wall = wall
        self.hosts = HostTable()
        self.ledger = Ledger(self.hosts, clock)
        self.pending: dict[str, Pod] = {}
        """Unbound pods, by uid."""
        self.assumed: dict[str, Pod] = {}
        """Pods as they will be once bound, by uid. Only the watch or `forget` removes one."""
        self.leaving: set[str] = set()
        """The uids of terminating pods that still hold devices."""
        self.generation = 0
        self.gains = 0
        """Goes up whenever a pod that did not fit might now."""
        self.on_node: list[Callable[[str], None]] = []
        """Told the name of each node that the API server changed."""
        self.on_pending: list[Callable[[str], None]] = []
        """Told the uid of each pod that enters, changes in or leaves `pending`."""
        self._tables: dict[str, dict[Kind, DeviceTable]] = {}
        self._hosts: dict[str, Host] = {}
        self._tenants: dict[str, Tenant] = {}
        self._tenants_on: dict[str, dict[str, Tenant]] = {}
        self._tenants_of: dict[str, dict[str, Tenant]] = {}
        self._unsettled: set[str] = set()
        self._changed_at: dict[str, int] = {}

    def put_node(self, node: Node) -> None:
        node = self.dialects.hypernodes.labelled(node)
        name = node.metadata.name
        host = self._hosts.get(name)
        findings = read_findings(node, self.wall())
        if host is None:
            row = self.hosts.row_of[name] = self.hosts.add_row()
            self.hosts.name[row] = name
            host = self._hosts[name] = Host(node, row, findings)
            self.gains += 1
        elif (host.node.status, host.node.spec, host.node.metadata.labels, host.findings) != (
            node.status,
            node.spec,
            node.metadata.labels,
            findings,
        ):
            self.gains += 1
        inventories = [
            _unless_unregistered(merge(each, findings), host, node)
            for each in self.dialects.inventories(node)
        ]
        host.node, host.findings = node, findings
        self._restock(host, inventories)
        self._describe(host)
        self._touch(name)
        for listener in self.on_node:
            listener(name)

    def delete_node(self, name: str) -> None:
        host = self._hosts.pop(name, None)
        if host is not None:
            self.ledger.vacate(host.row)
            self._restock(host, [])
            self.hosts.remove_row(self.hosts.row_of.pop(name))
            self._touch(name)

    def keep_only_nodes(self, uids: set[str]) -> None:
        """Apply a full list."""
        for name in [name for name, at in self._hosts.items() if at.node.metadata.uid not in uids]:
            self.delete_node(name)

    def reread(self, names: Iterable[str]) -> None:
        """Read nodes again, because something other than the Node object has changed."""
        for name in names:
            if name in self._hosts:
                self.put_node(self._hosts[name].node)

    def put_pod(self, pod: Pod) -> None:
        uid = pod.metadata.uid
        if pod.finished:
            self.delete_pod(uid)
        elif not pod.spec.node_name:
            # An assignment on an unbound pod counts for nothing.
            self._set_pending(uid, pod)
        else:
            self._end_assumption(uid)
            self.ledger.drop(uid)
            self._set_tenant(uid, read_tenant(pod, self.dialects))
            self._set_pending(uid, None)

    def delete_pod(self, uid: str) -> None:
        self._set_pending(uid, None)
        self._end_assumption(uid)
        self.ledger.drop(uid)
        self._set_tenant(uid, None)

    def keep_only_pods(self, uids: set[str]) -> None:
        """Apply a full list. An assumed pod may be newer than the list, so it stays."""
        for uid in (self._tenants.keys() - uids) | (self.pending.keys() - uids):
            if uid not in self.assumed:
                self.delete_pod(uid)

    def assume(self, pod: Pod) -> None:
        """Count a pod, given with its node and assignment, before the API server has stored it."""
        uid = pod.metadata.uid
        self.ledger.drop(uid)
        self._set_tenant(uid, read_tenant(pod, self.dialects))
        self.assumed[uid] = pod

    def forget(self, uid: str) -> None:
        """Undo `assume`, once the pod is known not to be bound. Safe to repeat."""
        if self._end_assumption(uid):
            self._set_tenant(uid, None)

    @contextmanager
    def without(self, uids: Iterable[str]) -> Iterator[None]:
        """Inside, the cache is as it would be if these pods were gone. Do not await there."""
        gains = self.gains
        gone = {uid: self._tenants[uid] for uid in uids if uid in self._tenants}
        try:
            for uid in gone:
                self._set_tenant(uid, None)
            yield
        finally:
            for uid, tenant in gone.items():
                self._set_tenant(uid, tenant)
            self.gains = gains

    def tick(self) -> None:
        """Apply the passing of time. Call about once a second."""
        self.ledger.expire()
        review_at = self.hosts.review_at
        self.reread(self.hosts.name[(review_at > 0) & (review_at <= self.clock())])

    def settle(self) -> None:
        """Bring the columns up to date. Changes are only noted until then, so loading is linear."""
        while self._unsettled:
            host = self._hosts.get(self._unsettled.pop())
            if host is not None:
                self._recount(host)

    def tables(self, resource: str) -> Iterable[DeviceTable]:
        return self._tables.get(resource, {}).values()

    def names(self) -> list[str]:
        return list(self._hosts)

    def every_host(self) -> Iterable[Host]:
        return self._hosts.values()

    def jobs(self) -> list[str]:
        """The keys of the jobs that have pods with devices."""
        return list(self._tenants_of)

    def host(self, name: str) -> Host | None:
        return self._hosts.get(name)

    def tenant(self, uid: str) -> Tenant | None:
        return self._tenants.get(uid)

    def tenants_on(self, name: str) -> Mapping[str, Tenant]:
        """By uid."""
        return self._tenants_on.get(name, _NOBODY)

    def tenants_of(self, job_key: str) -> Mapping[str, Tenant]:
        """By uid."""
        return self._tenants_of.get(job_key, _NOBODY)

    def view(self, name: str) -> NodeView | None:
        host = self._hosts.get(name)
        return host.view(self._placed_tenants(host)) if host else None

    def devices(self, name: str) -> Mapping[int, DeviceView]:
        """One node's devices by index; empty for an unknown node.

        Indexes repeat on a node with several resources, which `view` lists in full.
        """
        view = self.view(name)
        return {device.index: device for device in view.devices} if view else {}

    def changed_since(self, generation: int) -> list[str]:
        newest_first = reversed(self._changed_at.items())
        return [
            name for name, _ in itertools.takewhile(lambda at: at[1] > generation, newest_first)
        ]

    def _touch(self, name: str) -> None:
        self._unsettled.add(name)
        self.generation += 1
        self._changed_at.pop(name, None)
        self._changed_at[name] = self.generation

    def _set_pending(self, uid: str, pod: Pod | None) -> None:
        if pod is not None:
            self.pending[uid] = pod
        elif self.pending.pop(uid, None) is None:
            return
        for listener in self.on_pending:
            listener(uid)

    def _end_assumption(self, uid: str) -> bool:
        pod = self.assumed.pop(uid, None)
        if pod is not None:
            self._unsettled.add(pod.spec.node_name)
        return pod is not None

    def _set_tenant(self, uid: str, tenant: Tenant | None) -> None:
        before = self._tenants.get(uid)
        if tenant == before:
            return
        if before is not None:
            del self._tenants[uid]
            self.leaving.discard(uid)
            _unfile(self._tenants_on, before.node, uid)
            if before.member:
                _unfile(self._tenants_of, before.member.key, uid)
            self._touch(before.node)
            host = self._hosts.get(before.node)
            self.gains += bool(host and host.stocks)
        if tenant is not None:
            self._tenants[uid] = tenant
            if tenant.leaving:
                self.leaving.add(uid)
            self._tenants_on.setdefault(tenant.node, {})[uid] = tenant
            if tenant.member:
                self._tenants_of.setdefault(tenant.member.key, {})[uid] = tenant
            self._touch(tenant.node)

    def _restock(self, host: Host, inventories: list[Inventory]) -> None:
        now = self.clock()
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
            self.gains += (stock.silent, stock.inventory.taken) != (silent, inventory.taken)
            stock.inventory, stock.silent = inventory, silent
            host.stocks[inventory.resource] = stock
        for stock in before.values():
            self._unshelve(host, stock)

    def _shelve(self, host: Host, inventory: Inventory, beat_seen_at: float) -> Stock:
        kind = Kind.of(inventory)
        tables = self._tables.setdefault(kind.resource, {})
        if kind not in tables:
            tables[kind] = DeviceTable(kind)
        self.gains += 1
        return Stock(inventory, tables[kind], tables[kind].add(host.row, inventory), beat_seen_at)

    def _unshelve(self, host: Host, stock: Stock) -> None:
        self.ledger.vacate(host.row)
        stock.table.remove_row(stock.row)
        if stock.table.empty:
            del self._tables[stock.table.kind.resource][stock.table.kind]

    def _describe(self, host: Host) -> None:
        """Fill the host columns that depend on the node and the time, not on its pods."""
        now, row, hosts = self.clock(), host.row, self.hosts
        annotations, allocatable = host.node.metadata.annotations, host.node.status.allocatable
        locks = {key: annotations[key] for key in self.dialects.lock_keys if annotations.get(key)}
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
        deadlines = [jams_at, now + host.findings.valid_until - self.wall()] + [
            stock.beat_seen_at + SILENCE_SECONDS
            for stock in host.stocks.values()
            if stock.inventory.heartbeat
        ]
        hosts.review_at[row] = min((at for at in deadlines if at > now), default=math.inf)

    def _recount(self, host: Host) -> None:
        tenants = self._placed_tenants(host)
        self.hosts.free[:, host.row] = self.hosts.capacity[:, host.row] - (
            sum(tenant.cpu_milli for tenant in tenants.values()),
            sum(tenant.host_bytes for tenant in tenants.values()),
            len(self.assumed.keys() & tenants.keys()),
        )
        for stock in host.stocks.values():
            table, usage = stock.table, stock.usage(tenants)
            totals = usage.totals(table.kind.width)
            np.subtract(table.capacity[..., stock.row], totals, out=table.free[..., stock.row])
            problem = stock.problem(usage)
            table.problem[stock.row] = table.problems.number(problem) if problem else 0

    def _placed_tenants(self, host: Host) -> Mapping[str, Tenant]:
        """The node's tenants, with the kubelet's choice of devices where the agent reports it."""
        tenants = self.tenants_on(host.node.metadata.name)
        holders = host.findings.holders
        if not holders:
            return tenants
        return {
            uid: replace(
                tenant,
                holdings=tuple(
                    _as_reported(holding, host, holders.get(tenant.key, ()))
                    for holding in tenant.holdings
                ),
            )
            for uid, tenant in tenants.items()
        }


def _unless_unregistered(inventory: Inventory, host: Host, node: Node) -> Inventory:
    """A sharing plugin's slots look like a stock plugin's devices once its registration is gone.

    A real change of plugin changes their number too.
    """
    resource = inventory.resource
    stock = host.stocks.get(resource)
    if stock and stock.inventory.steered and inventory.counted:
        capacities = (each.status.capacity.get(resource) for each in (host.node, node))
        if len(set(capacities)) == 1:
            return Inventory(resource, stock.inventory.dialect, steered=True, problem=UNREGISTERED)
    return inventory


def _passing(inventory: Inventory) -> dict[str, object]:
    """The fields that change while the devices stay the same."""
    return {"heartbeat": inventory.heartbeat, "taken": inventory.taken}


def _unfile(index: dict[str, dict[str, Tenant]], key: str, uid: str) -> None:
    del index[key][uid]
    if not index[key]:
        del index[key]


def _as_reported(holding: Holding, host: Host, device_ids: Iterable[str]) -> Holding:
    stock = host.stocks.get(holding.resource)
    if holding.grants or stock is None or not stock.inventory.counted:
        return holding
    types = {device.id: device.hardware for device in stock.inventory.devices}
    grants = tuple(
        (Lifetime.APP, Grant(each, kind.memory_mib // kind.slots, kind.cores // kind.slots))
        for each in device_ids
        if (kind := types.get(each))
    )
    return replace(holding, grants=grants) if len(grants) == holding.count else holding
