import subprocess
import sys
import threading
from contextlib import suppress
from ipaddress import ip_network

import pynvml
import pytest
from hypothesis import given
from hypothesis import strategies as st

from extender.agent.npu_smi import NpuProbe, parse_info, parse_mapping, parse_topology, run_npu_smi
from extender.agent.nvml import NvmlProbe
from extender.agent.observer import Observer
from extender.agent.pod_resources import read_holders
from extender.agent.rdma import report_ports
from extender.errors import Unavailable
from extender.fabric.gid import GidPolicy
from extender.fabric.reports import DeviceReport, PortReport
from tests.agent.hardware import Gpu, Nvml, kubelet, npu_info
from tests.fabric.sysfs import LINK_LOCAL, V1, V2, roce_table, write_port


def test_a_gpu_is_reported_with_its_usable_memory_and_its_cpus_numa_node(tmp_path):
    pci = tmp_path / "bus/pci/devices/0000:3a:00.0"
    pci.mkdir(parents=True)
    (pci / "numa_node").write_text("1\n")

    first, second = NvmlProbe(Nvml(Gpu(0), Gpu(1, mig=1)), tmp_path)()

    model = "NVIDIA H100 80GB HBM3"
    assert first == DeviceReport(0, "GPU-0", "NVIDIA", model, 81008, numa=1, links=("X", "SYS"))
    assert (second.numa, second.partitioned) == (-1, True)


@pytest.mark.parametrize(
    ("state", "fault", "warning"),
    [
        ({"uncorrected": 1}, "uncorrected ECC errors", ""),
        ({"remapped": (3, 1, 0, 0)}, "", ""),
        ({"remapped": (0, 1, 1, 0)}, "a row remap is pending (needs a reset)", ""),
        ({"remapped": (0, 9, 0, 1)}, "a row remap failed (needs repair)", ""),
        (
            {"remapped": None, "retirement_pending": 1},
            "a page retirement is pending (needs a reset)",
            "",
        ),
        ({"uncorrected": None, "remapped": None}, "", ""),
        ({"error": pynvml.NVML_ERROR_GPU_IS_LOST}, "GPU is lost", ""),
        ({"error": pynvml.NVML_ERROR_INSUFFICIENT_POWER}, "Insufficient External Power", ""),
        *[
            ({"xids": [xid]}, f"XID {xid}", "")
            for xid in (48, 62, 64, 74, 79, 95, 110, 119, 120, 136, 140, 143, 155, 156, 158)
        ],
        *[({"xids": [xid]}, "", f"XID {xid}") for xid in (63, 92, 94, 144, 150)],
        ({"xids": [13, 31, 43, 45, 68, 109]}, "", ""),
    ],
)
def test_a_gpus_health(tmp_path, state, fault, warning):
    gpu = Gpu(1)
    probe = NvmlProbe(Nvml(Gpu(0), gpu), tmp_path)
    probe()
    vars(gpu).update(state)

    # An XID is sent once, and must still count at the next look.
    for neighbour, report in (probe(), probe()):
        assert (report.id, report.fault, report.warning) == ("GPU-1", fault, warning)
        assert (neighbour.fault, neighbour.warning) == ("", "")


def test_a_gpu_that_cannot_be_read_keeps_its_verdict_and_hides_no_other(tmp_path):
    first, second = Gpu(0, uncorrected=1), Gpu(1)
    probe = NvmlProbe(Nvml(first, second), tmp_path)
    probe()
    first.error, second.xids = pynvml.NVML_ERROR_TIMEOUT, [79]

    reports = probe()

    assert [(each.fault, each.warning) for each in reports] == [
        ("uncorrected ECC errors", "NVML cannot read it: Timeout"),
        ("XID 79", ""),
    ]
    restarted = NvmlProbe(Nvml(first, second), tmp_path, reports)
    assert [each.fault for each in restarted()] == [each.fault for each in reports]


def test_a_gpu_that_was_lost_before_the_agent_started_keeps_its_place(tmp_path):
    reports = NvmlProbe(Nvml(Gpu(0, error=pynvml.NVML_ERROR_UNKNOWN), Gpu(1)), tmp_path)()
    assert [(each.id, bool(each.fault)) for each in reports] == [
        ("unknown-0", True),
        ("GPU-1", False),
    ]


@pytest.mark.parametrize("error", [9, 12])
def test_no_driver_is_no_nvidia_node_until_one_appears(tmp_path, error):
    nvml = Nvml(Gpu(0), start_error=error)
    probe = NvmlProbe(nvml, tmp_path)
    assert probe() == []
    nvml.start_error = pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH
    with pytest.raises(Unavailable, match="NVML does not start"):
        probe()
    nvml.start_error = 0
    assert len(probe()) == 1


@pytest.mark.parametrize(
    ("one", "other", "ancestor", "path"),
    [
        (["switch"] * 18, ["switch"] * 18, 50, "NV18"),
        (["switch"] * 18, ["switch"] * 17 + [None], 50, "NV17"),
        ([1, None, 1], [0, None, 0], 50, "NV2"),
        *[
            ([], [], level, path)
            for level, path in {0: "BOARD", 10: "PIX", 20: "PXB", 30: "PHB", 40: "NODE"}.items()
        ],
    ],
)
def test_the_path_between_two_gpus(tmp_path, one, other, ancestor, path):
    reports = NvmlProbe(Nvml(Gpu(0, one), Gpu(1, other), ancestor=ancestor), tmp_path)()
    assert [each.links for each in reports] == [("X", path), (path, "X")]


def npu_probe(sysfs, outputs):
    return NpuProbe(lambda *arguments: outputs.get(arguments[-1], ""), sysfs)


@pytest.mark.parametrize(
    ("sample", "model", "ids", "memory", "unwell"),
    [
        ("910b", "Ascend910B2C", ["Ascend910-0", "Ascend910-1"], [65536] * 2, {}),
        ("910c", "Ascend910C", [f"Ascend910-{n}" for n in range(4)], [65536] * 4, {}),
        ("310p3-duo", "Ascend310P3", ["Ascend310P-0", "Ascend310P-1"], [44280, 43693], {}),
        ("310b", "Ascend310B4", ["Ascend310-0"], [15609], {0: ("npu-smi says Alarm", "")}),
        (
            "910a-warning",
            "Ascendxxx",
            [f"Ascend910-{n}" for n in range(8)],
            [32768] * 8,
            dict.fromkeys((3, 7), ("", "npu-smi says Warning")),
        ),
    ],
)
def test_recorded_npu_listings(shared_data, tmp_path, sample, model, ids, memory, unwell):
    text = (shared_data / f"samples/npu-smi/info-{sample}.txt").read_text()

    reports = npu_probe(tmp_path, {"info": text})()

    assert {each.model for each in reports} == {model}
    assert ([each.id for each in reports], [each.memory_mib for each in reports]) == (ids, memory)
    assert {r.index: (r.fault, r.warning) for r in reports if r.fault or r.warning} == unwell
    assert parse_info("\ufeffhello\r\n" + text.replace("\n", "\r\n\r\n")) == parse_info(text)


@pytest.mark.parametrize(
    ("sample", "first_row"),
    [
        ("910b", "X" + " HCCS" * 7),
        ("910c", "X SIO" + " HCCS_SW" * 6),
        ("310p", "X SYS SYS SYS PHB SYS SYS SYS"),
    ],
)
def test_recorded_npu_topologies(shared_data, sample, first_row):
    rows = parse_topology((shared_data / f"samples/npu-smi/topo-{sample}.txt").read_text())
    assert rows[0] == tuple(first_row.split())
    assert rows == list(zip(*rows, strict=True))


def test_the_recorded_npu_mapping(shared_data):
    text = (shared_data / "samples/npu-smi/mapping-910a-warning.txt").read_text()
    assert parse_mapping(text) == {(npu, 0): npu for npu in range(8)}


def test_npus_are_numbered_by_the_mapping_and_keep_their_numbers(tmp_path):
    outputs = {
        "info": npu_info({1536: "OK", 2048: "Critical"}),
        "-m": "NPU ID Chip ID Chip Logic ID Chip Name\n1536 0 4 Ascend 910B3\n1536 1 - Mcu\n"
        "2048 0 5 Ascend 910B3\n",
        "topo": "  NPU0 NPU1 CPU Affinity\nNPU0 X PXB 0-23\nNPU1 PXB X 0-23\nLegend:\n X = Self",
    }
    probe = npu_probe(tmp_path, outputs)

    assert [(each.index, each.links, bool(each.fault)) for each in probe()] == [
        (4, ("X", "PXB"), False),
        (5, ("PXB", "X"), True),
    ]
    outputs |= {"info": npu_info({2048: "OK"}), "-m": "2048 0 0 Ascend 910B3"}
    assert [each.index for each in probe()] == [5]


def test_a_listing_cut_inside_a_chip_names_the_line():
    with pytest.raises(Unavailable, match="after line 4"):
        parse_info(npu_info({0: "OK", 1: "OK"})[:-20])
    with pytest.raises(Unavailable, match="after line 1"):
        parse_info(npu_info({0: "OK"}).replace("0000", "\0"))


@given(
    st.dictionaries(st.integers(0, 4096), st.sampled_from(["OK", "Warning", "Alarm"])), st.data()
)
def test_any_listing_is_read_and_no_damage_crashes_the_parsers(healths, data):
    text = npu_info(healths)
    assert {chip.npu: chip.health for chip in parse_info(text)} == healths
    at = data.draw(st.integers(0, len(text)))
    damaged = text[:at] + data.draw(st.text("|/ 0X\n-")) + text[at + data.draw(st.integers(0, 9)) :]
    for parse in (parse_info, parse_mapping, parse_topology):
        with suppress(Unavailable):
            assert len(parse(damaged)) <= damaged.count("\n") + 1


def test_npu_smi_may_be_absent_or_fail(tmp_path):
    assert run_npu_smi(str(tmp_path / "absent"), "info") is None
    with pytest.raises(Unavailable, match="status 3: dcmi failed"):
        run_npu_smi("sh", "-c", "echo dcmi failed; exit 3")


def test_holders_come_from_the_kubelets_socket_and_survive_its_restart(socket):
    with kubelet(socket, {"a/one": ["GPU-0", "GPU-1::0"], "b/two": ["GPU-1::3"], "b/idle": []}):
        assert read_holders(socket) == {"GPU-0": {"a/one"}, "GPU-1": {"a/one", "b/two"}}
    with pytest.raises(Unavailable, match="pod-resources"):
        read_holders(socket)
    with kubelet(socket, {}):
        assert read_holders(socket) == {}


def test_each_port_is_reported_with_its_gid_and_what_is_wrong(tmp_path):
    good = roce_table("10.0.0.1")
    write_port(tmp_path, "mlx5_0", good, numa=1)
    write_port(tmp_path, "mlx5_1", good, up=False)
    write_port(tmp_path, "mlx5_2", {})
    write_port(tmp_path, "mlx5_3", {1: (LINK_LOCAL, V2, "eth3")})
    write_port(tmp_path, "mlx5_4", good, rate="100")
    write_port(tmp_path, "mlx5_5", {0: (LINK_LOCAL, V1, "")}, layer="InfiniBand", rate="200")
    (write_port(tmp_path, "mlx5_10", {}).parents[1] / "device/physfn").mkdir()

    first, *others = report_ports(tmp_path, "", GidPolicy())

    chosen = (3, "10.0.0.1", "network-private-v4")
    assert first == PortReport("mlx5_0:1", "ACTIVE", True, "Ethernet", 400, 1, *chosen)
    assert [(each.usable, each.problem) for each in others] == [
        (False, "not active (DOWN, Disabled)"),
        (False, "no GID"),
        (True, "only link-local, overlay or RoCE v1 addresses"),
        (True, "100 Gb/s, where adapters of its model reach 400"),
        (True, ""),
    ]
    (only,) = report_ports(tmp_path, "=mlx5_0", GidPolicy(fabric_subnet=ip_network("10.9.0.0/16")))
    assert only.problem == "no address in 10.9.0.0/16"


async def test_what_disappears_is_reported_as_gone_until_it_is_back():
    devices = [DeviceReport(index, f"GPU-{index}", "NVIDIA") for index in range(2)]
    ports = [PortReport("mlx5_0:1", "ACTIVE", True)]
    now = {"devices": devices, "ports": ports}
    observer = Observer({"NVML": lambda: now["devices"]}, lambda: now["ports"], dict)
    whole = await observer.observe()

    now.update(devices=devices[1:], ports=[])
    after = await observer.observe()

    assert [bool(each.fault) for each in after.devices] == [True, False]
    assert [(each.state, each.usable) for each in after.ports] == [("GONE", False)]
    now.update(devices=devices, ports=ports)
    assert await observer.observe() == whole


async def test_a_probe_that_breaks_or_hangs_keeps_its_faults_and_is_not_called_twice():
    faulty = DeviceReport(0, "GPU-0", "NVIDIA", fault="XID 79")
    release, calls = threading.Event(), []

    def probe():
        calls.append(None)
        if len(calls) > 1:
            release.wait()
            raise Unavailable("NVML broke")
        return [faulty]

    observer = Observer({"NVML": probe}, list, dict, patience_seconds=0.05)

    async def until(*problems):
        while (observed := await observer.observe()).problems != problems:
            pass
        return observed.devices

    try:
        assert await until() == (faulty,)
        assert await until("NVML does not answer") == await until("NVML does not answer")
    finally:
        release.set()
    assert (await until("NVML broke"), len(calls)) == ((faulty,), 2)


def test_a_probe_that_never_returns_does_not_keep_the_agent_from_ending():
    program = (
        "import asyncio, threading; from extender.agent.observer import Observer;"
        "observer = Observer({'NVML': threading.Event().wait}, list, dict, patience_seconds=0.05);"
        "print(*asyncio.run(observer.observe()).problems)"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert b"NVML does not answer" in done.stdout


async def test_uncabled_ports_on_an_npus_host_are_left_out():
    uncabled = PortReport("hns_0:1", "DOWN", False, problem="not active", spare=True)
    failed = PortReport("hns_1:1", "DOWN", False, problem="not active")
    npus = {"npu-smi": lambda: [DeviceReport(0, "Ascend910-0", "Huawei")]}

    observed = await Observer(npus, lambda: [uncabled, failed], dict).observe()

    assert observed.ports == (failed,)
