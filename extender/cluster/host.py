"""One node as the cache knows it, and its view."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from extender.cluster.tables import CORES, MEMORY, SLOTS, DeviceTable
from extender.cluster.tenant import Tenant, pod_view
from extender.cluster.usage import UNREGISTERED, Usage, tally
from extender.cluster.views import DeviceView, NodeView, Problem, SliceView
from extender.dialects.agent_report import Findings
from extender.dialects.contract import Holding
from extender.hardware.device import Grant, Inventory
from extender.objects.node import Node
from extender.objects.pod import Lifetime
from extender.objects.quantity import Quantity, amount


@dataclass(slots=True)
class Stock:
    """An inventory, and where its columns are."""

    inventory: Inventory
    table: DeviceTable
    row: int
    beat_seen_at: float
    silent: bool = False

    def usage(self, tenants: Mapping[str, Tenant]) -> Usage:
        return tally(self.table, self.inventory, tenants.values())

    def problem(self, usage: Usage) -> Problem | None:
        inventory = self.inventory
        if inventory.problem or usage.problem:
            cause, text = "unreadable", inventory.problem or usage.problem
        elif self.silent:
            cause, text = "silent", f"the {inventory.dialect} device plugin has stopped reporting"
        elif not inventory.steered and self._offers_a_closed_device():
            cause = "closed"
            text = "has a cordoned or faulty device, which its plugin cannot be told to avoid"
        else:
            return None
        return Problem(inventory.resource, inventory.dialect, cause, text)

    def _offers_a_closed_device(self) -> bool:
        return any(device.healthy and not device.open for device in self.inventory.devices)


@dataclass(slots=True)
class Host:
    node: Node
    row: int
    findings: Findings
    stocks: dict[str, Stock] = field(default_factory=dict)
    """By resource."""
    locks: dict[str, str] = field(default_factory=dict)
    locked_at: float = 0.0

    def unless_unregistered(self, inventory: Inventory, node: Node) -> Inventory:
        """A sharing plugin's slots look like stock devices once its registration is gone.

        A real change of plugin changes their number too.
        """
        resource = inventory.resource
        stock = self.stocks.get(resource)
        if stock and stock.inventory.steered and inventory.counted:
            capacities = (each.status.capacity.get(resource) for each in (self.node, node))
            if len(set(capacities)) == 1:
                return Inventory(
                    resource, stock.inventory.dialect, steered=True, problem=UNREGISTERED
                )
        return inventory

    def placed(self, tenants: Mapping[str, Tenant]) -> Mapping[str, Tenant]:
        """The tenants, with the kubelet's choice of devices where the agent reports it."""
        holders = self.findings.holders
        if not holders:
            return tenants
        return {
            uid: replace(
                tenant,
                holdings=tuple(
                    self._as_reported(holding, holders.get(tenant.key, ()))
                    for holding in tenant.holdings
                ),
            )
            for uid, tenant in tenants.items()
        }

    def view(self, tenants: Mapping[str, Tenant]) -> NodeView:
        usages = [(stock, stock.usage(tenants)) for stock in self.stocks.values()]
        lost = defaultdict(list)
        for _, usage in usages:
            for pod, device_id in usage.lost:
                lost[pod].append(device_id)
        for tenant in tenants.values():
            for holding in tenant.holdings:
                if holding.resource not in self.stocks:
                    lost[tenant.key] += sorted({grant.device_id for _, grant in holding.grants})
        pods = [
            pod_view(
                tenant.key,
                uid,
                sum(holding.count for holding in tenant.holdings),
                tenant.member,
                tenant.spec,
                tuple(lost[tenant.key]),
            )
            for uid, tenant in tenants.items()
            if tenant.holdings
        ]
        notes = [stock.inventory.note for stock, _ in usages if stock.inventory.note]
        notes += sorted(note for _, usage in usages for note in usage.notes)
        return NodeView(
            name=self.node.metadata.name,
            labels=dict(self.node.metadata.labels),
            capacity=_amounts(self.node.status.capacity),
            allocatable=_amounts(self.node.status.allocatable),
            unschedulable=self.node.spec.unschedulable,
            used_cpu_milli=sum(tenant.cpu_milli for tenant in tenants.values()),
            used_host_bytes=sum(tenant.host_bytes for tenant in tenants.values()),
            devices=tuple(view for pair in usages for view in self._device_views(*pair)),
            pods=tuple(sorted(pods, key=lambda pod: pod.key)),
            problems=tuple(problem for stock, usage in usages if (problem := stock.problem(usage))),
            locks=dict(self.locks),
            fabric=self.findings.fabric.name.lower(),
            ports=self.findings.ports,
            slow=self.findings.slow,
            notes=(*notes, *self.findings.notes),
        )

    def _as_reported(self, holding: Holding, device_ids: Iterable[str]) -> Holding:
        stock = self.stocks.get(holding.resource)
        if holding.grants or stock is None or not stock.inventory.counted:
            return holding
        types = {device.id: device.hardware for device in stock.inventory.devices}
        grants = tuple(
            (Lifetime.APP, Grant(each, kind.memory_mib // kind.slots, kind.cores // kind.slots))
            for each in device_ids
            if (kind := types.get(each))
        )
        return replace(holding, grants=grants) if len(grants) == holding.count else holding

    def _device_views(self, stock: Stock, usage: Usage) -> list[DeviceView]:
        inventory = stock.inventory
        by_position = defaultdict(list)
        for use in sorted(usage.uses, key=lambda use: use.pod):
            by_position[use.position].append(use)
        views = []
        for position, device in enumerate(inventory.devices):
            hardware, uses = device.hardware, by_position[position]
            slices = tuple(
                SliceView(
                    use.pod,
                    use.amounts[MEMORY],
                    use.amounts[CORES],
                    min(use.vids, default=-1),
                    use.certain,
                )
                for use in uses
            )
            views.append(
                DeviceView(
                    index=device.index,
                    id=device.id,
                    node=self.node.metadata.name,
                    resource=inventory.resource,
                    dialect=inventory.dialect,
                    kind=hardware.kind,
                    maker=hardware.maker,
                    model=hardware.model,
                    healthy=device.healthy and not device.fault,
                    fault=device.fault,
                    cordoned=device.cordoned,
                    cores=hardware.cores,
                    memory_mib=hardware.memory_mib,
                    usable_bytes=hardware.usable_bytes,
                    slots=hardware.slots,
                    numa=device.numa,
                    ring=device.ring,
                    used_cores=sum(each.cores for each in slices),
                    used_memory_mib=sum(each.memory_mib for each in slices),
                    used_slots=sum(use.amounts[SLOTS] for use in uses),
                    used_vids=usage.vids(position) if uses else 0,
                    in_use=bool(uses),
                    slices=slices,
                )
            )
        return views


def _amounts(quantities: Mapping[str, Quantity]) -> dict[str, int]:
    return {name: amount(each, 1000 if name == "cpu" else 1) for name, each in quantities.items()}
