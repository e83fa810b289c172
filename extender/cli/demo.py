"""`xpu-extender demo`: the whole product on a real local control plane."""

import re
import shlex
import signal
import sys
from typing import TYPE_CHECKING

import click

from extender.cli.output import print_line, print_table

if TYPE_CHECKING:
    from extender.sandbox.demo import Outcome


@click.command()
@click.option("--once", is_flag=True, help="End after showing where the jobs went.")
def command(once: bool) -> None:
    """Run the whole product on a real local control plane.

    Fetches etcd, kube-apiserver and kube-scheduler from conda-forge (once, Linux only), starts
    them on loopback with simulated nodes, and submits a few jobs. Your kubeconfig is not touched.
    """
    import asyncio

    try:
        asyncio.run(_demo(once))
    except asyncio.CancelledError:
        print_line("Stopped.")


async def _demo(once: bool) -> None:
    import asyncio

    from extender.sandbox.demo import build_cluster, submit_jobs
    from extender.sandbox.programs import fetch_program
    from extender.sandbox.sandbox import open_sandbox

    task = asyncio.current_task()
    assert task is not None
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)

    print_line("Starting etcd, kube-apiserver, kube-scheduler and xpu-extender on loopback.")
    async with open_sandbox() as sandbox:
        node_count = await build_cluster(sandbox)
        print_line(f"Submitting jobs to {node_count} simulated nodes.")
        _show(await submit_jobs(sandbox))
        if once:
            return
        program = shlex.join([sys.executable, "-m", "extender"])
        kubectl = shlex.quote(str(await fetch_program("kubectl")))
        kubeconfig = f"--kubeconfig {shlex.quote(str(sandbox.kubeconfig))}"
        print_line()
        print_line(f"Page:     {sandbox.extender.api_url}/", bold=True)
        print_line(f"kubectl:  {kubectl} {kubeconfig} get pods -o wide")
        print_line(f"CLI:      {program} nodes --server {sandbox.extender.api_url}")
        print_line(f"Metrics:  {sandbox.extender.metrics_url}/metrics")
        print_line(f"gRPC:     {sandbox.extender.grpc_address}")
        print_line()
        print_line("Pods with `schedulerName: xpu-scheduler` are placed. Ctrl-C ends the demo.")
        await asyncio.Event().wait()


def _show(outcomes: "list[Outcome]") -> None:
    print_line()
    print_table(
        ["JOB", "PODS", "STATE", "WHERE"],
        [(o.job, o.pods, "Pending" if o.waits_because else "Running", _where(o)) for o in outcomes],
        right=["PODS"],
    )
    for outcome in outcomes:
        if outcome.waits_because:
            print_line()
            print_line(f"Why {outcome.job} waits, as its pod's event has it:", colour="yellow")
            # kube-scheduler goes on to say that neither claims nor preemption can help.
            for reason in re.split(r"(?:, |: )(?=\d+ )", outcome.waits_because.split(". ")[0]):
                print_line(f"  {reason}")


def _where(outcome: "Outcome") -> str:
    def place(node: str, devices: list[str]) -> str:
        indexes = ",".join(sorted(device.rpartition("-")[2] for device in devices))
        return f"{node}[{indexes}]" if 0 < len(devices) < 8 else node

    return " ".join(place(*entry) for entry in sorted(outcome.devices_by_node.items()))
