"""`xpu-extender agent`."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from extender.cli.gid_options import port_options
from extender.errors import BadInput
from extender.fabric.gid import GidPolicy

if TYPE_CHECKING:
    from extender.agent.observer import Observer
    from extender.fabric.reports import Observation

# The same in every container of a node.
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


@click.command()
@click.option("--node", envvar="NODE_NAME", help="This node's name. The default: NODE_NAME.")
@click.option(
    "--kubeconfig",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="The default: the pod's service account.",
)
@port_options
@click.option(
    "--pod-resources",
    metavar="SOCKET",
    type=click.Path(path_type=Path),
    default="/var/lib/kubelet/pod-resources/kubelet.sock",
    show_default=True,
    help="The kubelet's socket.",
)
@click.option("--npu-smi", metavar="PATH", default="npu-smi", help="Where that program is.")
@click.option(
    "--interval",
    metavar="SECONDS",
    type=click.FloatRange(0.05, 3600),
    default=10,
    show_default=True,
    help="Between looks at the hardware.",
)
@click.option(
    "--heartbeat",
    metavar="SECONDS",
    type=click.IntRange(1, 8 * 3600),
    default=300,
    show_default=True,
    help="Between writes while nothing changes. A report is stale after three of these.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one report and write nothing.")
def command(
    node: str | None,
    kubeconfig: Path | None,
    sysfs: Path,
    rdma_devices: str,
    policy: GidPolicy,
    pod_resources: Path,
    npu_smi: str,
    interval: float,
    heartbeat: int,
    as_json: bool,
) -> None:
    """Report this node's devices and RDMA ports to the scheduler."""
    import asyncio

    import msgspec
    import pynvml

    from extender.agent.npu_smi import NpuProbe, run_npu_smi
    from extender.agent.nvml import NvmlProbe
    from extender.agent.observer import Observer, carried_over
    from extender.agent.pod_resources import read_holders
    from extender.agent.rdma import report_ports
    from extender.fabric.reports import Observation

    def watch(stored: Observation) -> Observer:
        earlier = carried_over(stored, _BOOT_ID.read_text().strip())
        return Observer(
            devices={
                "NVML": NvmlProbe(pynvml, sysfs, earlier.devices),
                "npu-smi": NpuProbe(partial(run_npu_smi, npu_smi), sysfs),
            },
            ports=partial(report_ports, sysfs, rdma_devices, policy),
            holders=partial(read_holders, pod_resources),
            earlier=earlier,
        )

    if as_json:
        observed = asyncio.run(watch(Observation()).observe())
        click.echo(msgspec.json.format(msgspec.json.encode(observed)))
    elif not node:
        raise BadInput("say which node this is, with --node or NODE_NAME")
    elif not interval <= heartbeat:
        raise BadInput("--interval is longer than --heartbeat, so the report would go stale")
    else:
        asyncio.run(_report_until_stopped(watch, kubeconfig, node, interval, heartbeat))


async def _report_until_stopped(
    watch: "Callable[[Observation], Observer]",
    kubeconfig: Path | None,
    node: str,
    interval: float,
    heartbeat: int,
) -> None:
    import asyncio
    import logging
    import signal
    from contextlib import suppress

    from extender.agent.publisher import Publisher
    from extender.kube.client import Api

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    async with await Api.connect(kubeconfig) as api:
        running = asyncio.create_task(Publisher(api, node, heartbeat).run(watch, interval))
        for stop in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(stop, running.cancel)
        with suppress(asyncio.CancelledError):
            await running
