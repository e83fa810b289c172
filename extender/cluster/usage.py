"""Who holds what on one inventory, always worked out afresh from the node's pods."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import repeat

import numpy as np

from extender.cluster.tables import DEVICE_AMOUNTS, SLOTS, Array, DeviceTable
from extender.cluster.tenant import Tenant
from extender.dialects.contract import Holding
from extender.dialects.sizing import WHOLE
from extender.hardware.device import Grant, Hardware, Inventory
from extender.objects.pod import Lifetime, peak

Amounts = tuple[int, ...]

UNREGISTERED = "its device plugin's registration has gone"
_UNREADABLE = "cannot parse the assignment of a pod on the node"
_HELD_TWICE = "two pods on the node are recorded as having the same whole device"

# Annotations can say anything; the columns hold 32 bits.
_MOST = 2**30


@dataclass(slots=True)
class Use:
    """One pod's part of one device."""

    pod: str
    position: int
    amounts: Amounts
    vids: Sequence[int] = ()
    certain: bool = True


@dataclass(slots=True)
class Usage:
    uses: list[Use] = field(default_factory=list)
    lost: list[tuple[str, str]] = field(default_factory=list)
    """Each pod with a device that is no longer there, and that device's id."""
    problem: str = ""
    notes: list[str] = field(default_factory=list)
    """The particulars, which a reason must leave out."""

    def totals(self, width: int) -> Array:
        totals = [(0,) * DEVICE_AMOUNTS] * width
        for use in self.uses:
            before = totals[use.position]
            totals[use.position] = tuple(map(int.__add__, before, use.amounts))
        return np.array([[min(value, _MOST) for value in each] for each in totals], np.int32).T

    def vids(self, position: int) -> int:
        """The bit mask of the vids in use on one device."""
        taken = {vid for use in self.uses if use.position == position for vid in use.vids}
        return sum(1 << vid for vid in taken if 0 <= vid < 64)


def tally(table: DeviceTable, inventory: Inventory, tenants: Iterable[Tenant]) -> Usage:
    usage = Usage()
    positions = {device.id: at for at, device in enumerate(inventory.devices) if device.id}
    holdings = [
        (tenant.key, holding)
        for tenant in tenants
        for holding in tenant.holdings
        if holding.resource == inventory.resource
    ]
    if inventory.taken:
        grants = tuple((Lifetime.APP, grant) for grant in inventory.taken)
        holdings.append(("", Holding(inventory.resource, 0, grants)))
    unplaced: list[tuple[str, int]] = []
    owners: dict[str, str] = {}
    for pod, holding in holdings:
        if holding.problem:
            usage.problem = _UNREADABLE
            usage.notes.append(f"{pod}: {holding.problem}")
        if not holding.grants:
            unplaced.append((pod, holding.count))
            continue
        by_device: dict[str, list[tuple[Lifetime, Grant]]] = {}
        for lifetime, grant in holding.grants:
            by_device.setdefault(grant.device_id, []).append((lifetime, grant))
            # MindCluster's plugin may swap two pods' chips, and records that one pod at a time.
            # In between, one chip is listed twice and the other only looks free.
            if grant.template == WHOLE and owners.setdefault(grant.device_id, pod) != pod:
                usage.problem = usage.problem or _HELD_TWICE
                usage.notes.append(f"{pod}: {owners[grant.device_id]} has {grant.device_id} too")
        for device_id, parts in by_device.items():
            if device_id not in positions:
                usage.lost.append((pod, device_id))
                continue
            position = positions[device_id]
            amounts = _peak_amounts(table, inventory.devices[position].hardware, parts)
            usage.uses.append(Use(pod, position, amounts, [grant.vid for _, grant in parts]))
    if unplaced:
        spare = _spare_slots(table, inventory, usage)
        for pod, count in sorted(unplaced):
            usage.uses += [
                Use(pod, position, amounts, certain=False)
                for _, (position, amounts) in zip(range(count), spare, strict=False)
            ]
    if usage.lost and inventory.counted and not positions:
        # Pods hold named devices, so this is a sharing plugin, and what it counts is slots.
        usage.problem = UNREGISTERED
    return usage


def _peak_amounts(
    table: DeviceTable, hardware: Hardware, parts: list[tuple[Lifetime, Grant]]
) -> Amounts:
    each = [_amounts(table, hardware, grant) for _, grant in parts]
    if len(each) == 1:
        return each[0]
    lifetimes = [lifetime for lifetime, _ in parts]
    return tuple(peak(zip(lifetimes, column, strict=True)) for column in zip(*each, strict=True))


def _amounts(table: DeviceTable, hardware: Hardware, grant: Grant) -> Amounts:
    tag = table.tag(grant.policy, grant.exclusive)
    for template in hardware.templates:
        if template.name == grant.template:
            return template.memory_mib, template.cores, 1, template.ai_cpus, tag
    if not grant.memory_mib and (grant.exclusive or grant.template):
        # The plugin records no sizes, and a template that we do not know may be any size.
        return hardware.memory_mib, hardware.cores, 1, hardware.ai_cpus, tag
    return grant.memory_mib, grant.cores, 1, 0, tag


def _spare_slots(
    table: DeviceTable, inventory: Inventory, usage: Usage
) -> Iterator[tuple[int, Amounts]]:
    """Stand-ins for devices that pods hold without saying which.

    Healthy ones go first: kube-scheduler, too, takes a pod's count off what is allocatable.
    """
    used = [0] * len(inventory.devices)
    for use in usage.uses:
        used[use.position] += use.amounts[SLOTS]
    spare = []
    for position, device in enumerate(inventory.devices):
        hardware = device.hardware
        parts = hardware.slots if inventory.counted else 1
        tag = table.tag("", exclusive=not inventory.counted)
        amounts = (hardware.memory_mib // max(parts, 1), hardware.cores // max(parts, 1), 1, 0, tag)
        slots = range(used[position], parts)
        spare.append(zip(repeat(not device.healthy), slots, repeat((position, amounts))))
    return (place for _, _, place in heapq.merge(*spare))
