"""What an agent keeps of the report that it finds on its node, and which ports it expects up."""

import pynvml
import pytest

from extender.agent.nvml import NvmlProbe
from extender.agent.observer import Observer, carried_over
from extender.agent.rdma import report_ports
from extender.dialects.agent_report import Fabric
from extender.fabric.gid import GidPolicy
from extender.fabric.reports import Observation
from tests.agent.hardware import Gpu, Nvml
from tests.agent.test_report import read, report
from tests.fabric.sysfs import LINK_LOCAL, V1, roce_table, write_port

NOTHING = Observation()


async def start(sysfs, nvml, stored=NOTHING, boot="first", adapters=""):
    earlier = carried_over(stored, boot)
    probes = {"NVML": NvmlProbe(nvml, sysfs, earlier.devices)}

    def ports():
        return report_ports(sysfs, adapters, GidPolicy())

    return await Observer(probes, ports, dict, earlier).observe()


@pytest.mark.parametrize(
    ("nvml", "boot", "faults"),
    [
        (Nvml(Gpu(0), Gpu(1)), "first", {"GPU-0": "", "GPU-1": "XID 79"}),
        (Nvml(Gpu(1)), "first", {"GPU-1": "XID 79"}),
        (
            Nvml(Gpu(0), Gpu(1, error=pynvml.NVML_ERROR_GPU_IS_LOST)),
            "first",
            {"GPU-0": "", "GPU-1": "XID 79, GPU is lost"},
        ),
        (Nvml(start_error=pynvml.NVML_ERROR_UNKNOWN), "first", {"GPU-0": "", "GPU-1": "XID 79"}),
        (Nvml(Gpu(0), Gpu(2)), "first", {"GPU-0": "", "GPU-2": ""}),
        (Nvml(Gpu(0), Gpu(1)), "second", {"GPU-0": "", "GPU-1": ""}),
    ],
    ids=["quiet", "renumbered", "lost", "driver-stuck", "replaced", "rebooted"],
)
async def test_a_fatal_xid_stays_with_its_gpu_until_a_reboot(tmp_path, nvml, boot, faults):
    observed = await start(tmp_path, Nvml(Gpu(0), Gpu(1, xids=[79])))

    for _ in range(2):
        observed = await start(tmp_path, nvml, observed, boot)
        assert {each.id: each.fault for each in observed.devices} == faults


def infiniband(sysfs, **up):
    for name, active in up.items():
        write_port(sysfs, name, {0: (LINK_LOCAL, V1, "")}, layer="InfiniBand", up=active)


def judged(observed):
    findings = read(report=report(ports=observed.ports))
    return findings.fabric, len(findings.notes)


async def test_a_port_that_was_never_up_is_no_fault_but_one_that_was_stays_one(tmp_path):
    infiniband(tmp_path, mlx5_0=True, mlx5_1=True, mlx5_2=False)
    observed = await start(tmp_path, Nvml())
    assert judged(observed) == (Fabric.OK, 0)

    infiniband(tmp_path, mlx5_1=False)
    for boot in ("first", "second"):
        observed = await start(tmp_path, Nvml(), observed, boot)
        assert judged(observed) == (Fabric.DEGRADED, 1)


async def test_a_port_that_is_named_or_has_an_address_is_expected_up(tmp_path):
    infiniband(tmp_path, mlx5_0=True, mlx5_1=False)
    assert judged(await start(tmp_path, Nvml(), adapters="mlx5")) == (Fabric.DEGRADED, 1)
    write_port(tmp_path, "mlx5_2", roce_table("10.0.0.1"), up=False)
    assert judged(await start(tmp_path, Nvml())) == (Fabric.DEGRADED, 1)


async def test_with_no_port_up_each_is_named(tmp_path):
    infiniband(tmp_path, mlx5_0=False, mlx5_1=False)
    assert judged(await start(tmp_path, Nvml())) == (Fabric.DOWN, 2)
