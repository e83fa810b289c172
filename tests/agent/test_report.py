"""What the cache makes of a stored report."""

import math

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from extender.dialects.agent_report import Fabric, Findings, merge, read_findings
from extender.fabric.reports import (
    BANDWIDTH_KEY,
    DEVICES_KEY,
    VERSION,
    AgentReport,
    BandwidthRecord,
    DeviceReport,
    Measurement,
    Observation,
    PortReport,
    encode,
)
from extender.hardware.device import Device, Hardware, Inventory
from extender.objects.node import Node

MIB = 2**20
UNLABELLED = Hardware("GPU", "NVIDIA", "", 0, 0)
UP = PortReport("a:1", "ACTIVE", True)
SLOWED = PortReport("b:1", "ACTIVE", True, problem="100 Gb/s")
DOWN = PortReport("c:1", "DOWN", False, problem="not active")


def read(now=1000, **annotations):
    keys = {"report": DEVICES_KEY, "bandwidth": BANDWIDTH_KEY}
    stored = {keys[name]: text for name, text in annotations.items()}
    return read_findings(msgspec.convert({"metadata": {"annotations": stored}}, Node), now)


def report(devices=(), ports=(), version=VERSION):
    return encode(AgentReport(version, 1000, 900, Observation(tuple(devices), ports)))


def gpus(count, faulty=(), **fields):
    return [
        DeviceReport(
            n, f"GPU-{n}", "NVIDIA", "H100", 81008, fault="XID 79" * (n in faulty), **fields
        )
        for n in range(count)
    ]


def stock(count, withdrawn=0, hardware=UNLABELLED, resource="nvidia.com/gpu"):
    devices = tuple(Device(n, "", hardware, n < count - withdrawn) for n in range(count))
    return Inventory(resource, "stock-nvidia", devices, counted=True)


def merged(inventory, devices):
    return merge(inventory, read(report=report(devices)))


@pytest.mark.parametrize(
    ("ports", "fabric", "usable"),
    [
        ((), Fabric.UNKNOWN, 0),
        ((UP,), Fabric.OK, 1),
        ((UP, SLOWED), Fabric.DEGRADED, 2),
        ((UP, DOWN), Fabric.DEGRADED, 1),
        ((DOWN,), Fabric.DOWN, 0),
    ],
)
def test_the_fabric_follows_the_ports(ports, fabric, usable):
    findings = read(report=report(ports=ports))
    assert (findings.fabric, findings.ports, findings.valid_until) == (fabric, usable, 1900)


@pytest.mark.parametrize(
    ("text", "now", "note", "valid_until"),
    [
        (report(gpus(1, [0]), (DOWN,)), 1900, "silent since 1970-01-01 00:16 UTC", math.inf),
        (report(gpus(1, [0]), (DOWN,)), 50, "check the clock", 100),
        (report(gpus(1, [0]), (DOWN,), version=2), 1000, "has version 2", math.inf),
        (report(gpus(1, [0]))[:-9], 1000, "damaged", math.inf),
        ('{"version":1,"at":1e400}', 1000, "damaged", math.inf),
        ('{"x":' + "[" * 100_000, 1000, "damaged", math.inf),
    ],
    ids=["stale", "future", "newer", "cut", "infinite", "deep"],
)
def test_a_report_that_cannot_be_trusted_is_only_a_note(text, now, note, valid_until):
    findings = read(now, report=text)

    assert findings == Findings(notes=findings.notes, valid_until=valid_until)
    assert note in findings.notes[0]


def test_slow_evidence_counts_until_it_expires():
    measurements = (
        Measurement("RDMA", 12, 24, True, 1500),
        Measurement("HCCS", 19, 19, False, 1200),
    )
    stored = encode(BandwidthRecord(VERSION, measurements))

    fresh = read(bandwidth=stored, report=report())

    assert (fresh.slow, fresh.valid_until) == (True, 1500)
    assert fresh.notes[0].startswith("slow RDMA: 12.0 GB/s on large packets")
    assert read(1500, bandwidth=stored) == read() == Findings()
    assert not read(bandwidth="{").slow


def test_anonymous_devices_gain_ids_memory_numa_and_links():
    devices = [
        DeviceReport(0, "GPU-0", "NVIDIA", "H100", 81008, 0, links=("X", "NV4"), pods=("a/b",)),
        DeviceReport(1, "GPU-1", "NVIDIA", "H100", 81008, 1, "XID 79", links=("NV4", "X")),
    ]
    real = Hardware("GPU", "NVIDIA", "H100", 0, 81008 * MIB)

    inventory = merged(stock(2), devices)

    assert inventory.devices == (
        Device(0, "GPU-0", real, numa=0),
        Device(1, "GPU-1", real, numa=1, fault="XID 79"),
    )
    assert inventory.links == ((0, 400), (400, 0))
    assert read(report=report(devices)).holders == {"a/b": ("GPU-0",)}


@given(st.sets(st.integers(0, 7)), st.integers(0, 8))
def test_a_device_that_the_plugin_has_withdrawn_too_is_lost_once(faulty, withdrawn):
    devices = merged(stock(8, withdrawn), gpus(8, faulty)).devices

    assert sum(device.open for device in devices) == 8 - max(len(faulty), withdrawn)
    assert sum(not device.healthy for device in devices) == withdrawn
    assert {device.index for device in devices if device.fault} == faulty


def test_counts_that_differ_by_a_lost_device_still_pair_up():
    assert [d.id for d in merged(stock(2), gpus(3, [1])).devices] == ["GPU-0", "GPU-2"]
    shorter = merged(stock(3, withdrawn=1), gpus(2)).devices
    assert [(d.id, d.open) for d in shorter] == [("GPU-0", True), ("GPU-1", True), ("", False)]


@pytest.mark.parametrize(
    ("inventory", "devices"),
    [
        (stock(2), gpus(8)),
        (stock(2, resource="nvidia.com/mig-1g.10gb"), gpus(2)),
        (stock(2), gpus(2, partitioned=True)),
        (stock(2, hardware=Hardware("GPU", "AMD", "MI300X", 0, 0)), gpus(2)),
    ],
)
def test_devices_that_cannot_be_told_apart_are_left_as_they_are(inventory, devices):
    assert merged(inventory, devices) == inventory


@pytest.mark.parametrize(("advertised", "usable"), [(163118, 81008), (40000, 40000)])
def test_named_devices_pair_by_id_and_never_gain_memory_that_is_not_offered(advertised, usable):
    hardware = Hardware("GPU", "NVIDIA", "H100", advertised, 1)
    named = (Device(0, "GPU-1", hardware), Device(1, "GPU-9", hardware))

    first, second = merged(Inventory("nvidia.com/gpu", "hami", named), gpus(2, [1])).devices

    assert (first.fault, first.hardware.usable_bytes, second) == ("XID 79", usable * MIB, named[1])
    assert first.hardware.memory_mib == advertised


def test_npus_pair_by_number_and_keep_the_drivers_share_out():
    hardware = Hardware("NPU", "Huawei", "Ascend910B3", 65536, 1)
    inventory = Inventory("huawei.com/Ascend910B", "hami", (Device(5, "E0766E64", hardware),))
    chip = DeviceReport(5, "Ascend910-5", "Huawei", "Ascend910B3", 65536, fault="Alarm")

    (device,) = merged(inventory, [chip]).devices

    assert (device.id, device.fault) == ("E0766E64", "Alarm")
    assert 58000 * MIB < device.hardware.usable_bytes < 63000 * MIB
