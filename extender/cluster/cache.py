"""Every node's devices and what each pod holds. One event loop owns it; nothing here awaits.

A pod is pending, then perhaps assumed (we are binding it), then bound (the watch said so).
Assumed and bound pods are tenants, and count alike.
"""

import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from types import MappingProxyType

from extender.cluster.host import Host
from extender.cluster.ledger import Ledger
from extender.cluster.shelves import Shelves
from extender.cluster.tables import DeviceTable, HostTable
from extender.cluster.tenant import Tenant, read_tenant
from extender.cluster.views import DeviceView, NodeView
from extender.dialects.agent_report import merge, read_findings
from extender.dialects.registry import Dialects
from extender.objects.node import Node
from extender.objects.pod import Pod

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
        self._shelves = Shelves(self.hosts, self.ledger, clock)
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
        if host is not None and host.node.metadata.uid != node.metadata.uid:
            self.delete_node(name)  # A relist can hide the delete.
            host = None
        gains = self.gains
        findings = read_findings(node, self.wall())
        if host is None:
            host = self._hosts[name] = Host(node, self.hosts.add(name), findings)
            self.gains += 1
        elif (host.node.status, host.node.spec, host.node.metadata.labels, host.findings) != (
            node.status,
            node.spec,
            node.metadata.labels,
            findings,
        ):
            self.gains += 1
        inventories = [
            host.unless_unregistered(merge(each, findings), node)
            for each in self.dialects.inventories(node)
        ]
        host.node, host.findings = node, findings
        self.gains += self._shelves.restock(host, inventories)
        self._shelves.describe(host, self.dialects.lock_keys, self.wall())
        # Most events change only a lock or a handshake.
        self._touch(name, recount=self.gains != gains)
        for listener in self.on_node:
            listener(name)

    def delete_node(self, name: str) -> None:
        host = self._hosts.pop(name, None)
        if host is not None:
            self.ledger.vacate(host.row)
            self._shelves.restock(host, [])
            self.hosts.remove(name)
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
            if uid in self.assumed:
                self._set_pending(uid, None)
            else:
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
            self._set_pending(uid, self.pending.get(uid))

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
            name = self._unsettled.pop()
            if host := self._hosts.get(name):
                tenants = self.tenants_on(name)
                binds = len(self.assumed.keys() & tenants.keys())
                self._shelves.recount(host, host.placed(tenants), binds)

    def tables(self, resource: str) -> Iterable[DeviceTable]:
        return self._shelves.tables(resource)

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
        return host.view(host.placed(self.tenants_on(name))) if host else None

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

    def _touch(self, name: str, recount: bool = True) -> None:
        if recount:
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


def _unfile(index: dict[str, dict[str, Tenant]], key: str, uid: str) -> None:
    del index[key][uid]
    if not index[key]:
        del index[key]
