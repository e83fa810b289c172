"""What the node agent and recorded bandwidth add to a device plugin's view of a node."""

import math
import re
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum

from msgspec.structs import replace

from extender.errors import BadInput
from extender.fabric.reports import (
    BANDWIDTH_KEY,
    DEVICES_KEY,
    AgentReport,
    BandwidthRecord,
    DeviceReport,
    Observation,
    PortReport,
    decode,
)
from extender.hardware.catalogue import usable_bytes
from extender.hardware.device import Device, Hardware, Inventory, Record
from extender.objects.node import Node
from extender.units import MIB

# HAMi's scale, so that links compare alike whoever reported them.
_PER_NVLINK = 100
_LINK_SCORES = {
    "SIO": 400,
    "HCCS": 200,
    "HCCS_SW": 200,
    "BOARD": 60,
    "PIX": 50,
    "PXB": 40,
    "PHB": 30,
    "NODE": 20,
    "SYS": 10,
}
_MIG = re.compile(r"\bmig\b", re.IGNORECASE)


class Fabric(IntEnum):
    UNKNOWN = 0
    OK = 1
    DEGRADED = 2
    DOWN = 3


class Findings(Record):
    fabric: Fabric = Fabric.UNKNOWN
    ports: int = 0  # usable RDMA ports
    slow: bool = False
    notes: tuple[str, ...] = ()
    valid_until: float = math.inf  # Unix time at which to read the node again
    holders: Mapping[str, tuple[str, ...]] = {}  # namespace/pod to device ids
    devices: tuple[DeviceReport, ...] = ()


NOTHING_FOUND = Findings()


def read_findings(node: Node, now: float) -> Findings:
    """`now` is Unix time. A damaged, stale or newer report counts for nothing but a note."""
    annotations = node.metadata.annotations
    findings = NOTHING_FOUND
    if DEVICES_KEY in annotations:
        findings = _read_report(annotations[DEVICES_KEY], now)
    if BANDWIDTH_KEY in annotations:
        findings = _with_bandwidth(findings, annotations[BANDWIDTH_KEY], now)
    return findings


def merge(inventory: Inventory, findings: Findings) -> Inventory:
    """The plugin's devices, with the agent's memory, faults, NUMA nodes, links and ids."""
    if not findings.devices or not inventory.devices:
        return inventory
    hardware = inventory.devices[0].hardware
    if _MIG.search(f"{inventory.resource} {hardware.model}"):
        return inventory
    reports = [each for each in findings.devices if each.maker.lower() == hardware.maker.lower()]
    if any(device.id for device in inventory.devices):
        pairs = _pair_named(inventory.devices, reports)
    else:
        pairs = _pair_anonymous(inventory.devices, reports)
    return replace(
        inventory,
        devices=tuple(_merged(device, report) if report else device for device, report in pairs),
        links=inventory.links or _links([report for _, report in pairs], findings.devices),
    )


def _read_report(text: str, now: float) -> Findings:
    try:
        report = decode(text, AgentReport)
    except BadInput as error:
        return Findings(notes=(f"the node agent's report is ignored: {error}",))
    if now >= report.at + report.valid_seconds:
        return Findings(notes=(f"the node agent has been silent since {_utc(report.at)}",))
    if now < report.at - report.valid_seconds:
        note = f"the node agent's report is ignored: it is dated {_utc(report.at)}; check the clock"
        return Findings(notes=(note,), valid_until=report.at - report.valid_seconds)
    observed = report.observed
    holders: dict[str, tuple[str, ...]] = defaultdict(tuple)
    for device in observed.devices:
        for pod in device.pods:
            holders[pod] += (device.id,)
    return Findings(
        fabric=_fabric(observed.ports),
        ports=sum(port.usable for port in observed.ports),
        notes=tuple(_notes(observed)),
        valid_until=report.at + report.valid_seconds,
        holders=dict(holders),
        devices=observed.devices,
    )


def _fabric(ports: Sequence[PortReport]) -> Fabric:
    # No port at all is no fault: an NPU's own ports are not in sysfs.
    if not ports:
        return Fabric.UNKNOWN
    if not any(port.usable for port in ports):
        return Fabric.DOWN
    return Fabric.DEGRADED if _troubled(ports) else Fabric.OK


def _troubled(ports: Sequence[PortReport]) -> list[PortReport]:
    spares_matter = not any(port.usable for port in ports)
    return [port for port in ports if port.problem and (spares_matter or not port.spare)]


def _notes(observed: Observation) -> Iterator[str]:
    for port in _troubled(observed.ports):
        yield f"RDMA port {port.name}: {port.problem}"
    for device in observed.devices:
        if device.fault or device.warning:
            yield f"device {device.index}: {device.fault or device.warning}"
    for problem in observed.problems:
        yield f"node agent: {problem}"


def _with_bandwidth(findings: Findings, text: str, now: float) -> Findings:
    try:
        record = decode(text, BandwidthRecord)
    except BadInput as error:
        return replace(findings, notes=(*findings.notes, f"recorded bandwidth is ignored: {error}"))
    slow = [each for each in record.measurements if each.slow and now < each.expires]
    notes = [
        f"slow {each.transport}: {each.gb_per_s:.1f} GB/s on large packets, where its peers reach "
        f"{each.peers_gb_per_s:.1f} (counts until {_utc(each.expires)})"
        for each in slow
    ]
    return replace(
        findings,
        slow=bool(slow),
        notes=(*findings.notes, *notes),
        valid_until=min([findings.valid_until, *(each.expires for each in slow)]),
    )


def _utc(unix_time: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(unix_time))


_Pairs = list[tuple[Device, DeviceReport | None]]


def _pair_named(devices: Sequence[Device], reports: Sequence[DeviceReport]) -> _Pairs:
    by_id = {report.id: report for report in reports}
    if devices[0].hardware.kind == "NPU" and not any(device.id in by_id for device in devices):
        # Ascend plugins each spell a chip's id in their own way, but number the chips alike.
        by_index = {report.index: report for report in reports}
        return [(device, by_index.get(device.index)) for device in devices]
    return [(device, by_id.get(device.id)) for device in devices]


def _pair_anonymous(devices: Sequence[Device], reports: Sequence[DeviceReport]) -> _Pairs:
    """A stock plugin gives only two counts: how many devices, and how many it has withdrawn."""
    offered = [report for report in reports if not report.partitioned]
    # A restarted plugin no longer counts a device that has fallen off the bus.
    surplus = max(len(offered) - len(devices), 0)
    for lost in [report for report in offered if report.fault][:surplus]:
        offered.remove(lost)
    withdrawn = sum(not device.healthy for device in devices)
    unseen = len(devices) - len(offered)
    if not 0 <= unseen <= withdrawn:
        return [(device, None) for device in devices]
    slots: list[DeviceReport | None] = [*offered, *[None] * unseen]

    def suspicion(position: int) -> tuple[bool, bool, bool, bool, int]:
        report = slots[position]
        if report is None:
            return True, True, True, True, position
        return False, bool(report.fault), bool(report.warning), not report.pods, position

    # The plugin's withdrawals fall on the faulty devices first, so none is counted twice.
    unhealthy = sorted(range(len(slots)), key=suspicion, reverse=True)[:withdrawn]
    return [
        (replace(device, healthy=position not in unhealthy), report)
        for position, (device, report) in enumerate(zip(devices, slots, strict=True))
    ]


def _merged(device: Device, report: DeviceReport) -> Device:
    return replace(
        device,
        id=device.id or report.id,
        hardware=_real_hardware(device.hardware, report),
        numa=report.numa if report.numa >= 0 else device.numa,
        fault=report.fault or device.fault,
    )


def _real_hardware(hardware: Hardware, report: DeviceReport) -> Hardware:
    if not report.memory_mib:
        return hardware
    real_bytes = report.memory_mib * MIB
    if hardware.kind == "NPU":
        # npu-smi's total includes the gigabytes that the driver keeps.
        real_bytes = usable_bytes(hardware.model or report.model, report.memory_mib)
    advertised_bytes = hardware.memory_mib * hardware.unit_mib * MIB
    return replace(
        hardware,
        model=hardware.model or report.model,
        usable_bytes=min(real_bytes, advertised_bytes or real_bytes),
    )


def _links(
    paired: Sequence[DeviceReport | None], reported: Sequence[DeviceReport]
) -> tuple[tuple[int, ...], ...]:
    whole = [each for each in paired if each and len(each.links) == len(reported)]
    if len(whole) < len(paired):
        return ()
    column = {report.id: position for position, report in enumerate(reported)}
    return tuple(
        tuple(_link_score(row.links[column[other.id]]) for other in whole) for row in whole
    )


def _link_score(path: str) -> int:
    if path.startswith("NV") and path[2:].isdecimal() and len(path) <= 4:
        return _PER_NVLINK * int(path[2:])
    return _LINK_SCORES.get(path, 0)
