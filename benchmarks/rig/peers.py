"""The extenders that we are compared with, started beside a sandbox."""

import json
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import click

from extender.sandbox.control_plane import ControlPlane, scheduler_configuration
from extender.sandbox.nodes import Manifest
from extender.sandbox.processes import Process

HAMI_VARIABLE = "XPU_BENCH_HAMI"

hami_option = click.option(
    "--hami",
    type=click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path),
    envvar=HAMI_VARIABLE,
    help="HAMi's scheduler binary, to time it too.",
)

_HAMI_RESOURCES = {
    "resourceCountName": "nvidia.com/gpu",
    "resourceMemoryName": "nvidia.com/gpumem",
    "resourceMemoryPercentageName": "nvidia.com/gpumem-percentage",
    "resourceCoreName": "nvidia.com/gpucores",
    "resourcePriorityName": "nvidia.com/priority",
}


@dataclass(frozen=True)
class Peer:
    address: str
    process: Process


async def start_do_nothing(plane: ControlPlane) -> Peer:
    """It answers the verbs of kube-scheduler and of Volcano, on our paths."""
    if shutil.which("go") is None:
        raise click.ClickException("this benchmark builds its baseline with Go; put `go` on PATH")
    program = plane.folder / "do-nothing"
    source = Path(__file__).with_name("do_nothing.go")
    subprocess.run(["go", "build", "-o", program, source], check=True)
    address = plane.ports.address()
    process = plane.process("do-nothing", [program, address], f"http://{address}/readyz")
    await process.start()
    return Peer(address, process)


async def start_hami(plane: ControlPlane, program: Path) -> Peer:
    """With its chart's settings, but kube-scheduler's raised API rate and no verbose log."""
    devices = plane.folder / "hami-devices.yaml"
    nvidia = {**_HAMI_RESOURCES, "defaultGPUNum": 1, "memoryFactor": 1, "deviceSplitCount": 10}
    devices.write_text(json.dumps({"nvidia": nvidia}))
    rate = scheduler_configuration("")["clientConnection"]
    address = plane.ports.address()
    argv = [
        str(program),
        f"--http_bind={address}",
        f"--metrics-bind-address={plane.ports.address()}",
        f"--device-config-file={devices}",
        f"--kube-qps={rate['qps']}",
        f"--kube-burst={rate['burst']}",
    ]
    ready_url = f"http://{address}/readyz"
    process = plane.process("hami", argv, ready_url, KUBECONFIG=str(plane.kubeconfig))
    await process.start()
    return Peer(address, process)


def use_hami(configuration: Manifest, hami: Peer) -> None:
    """Turn our kube-scheduler configuration into that of HAMi's chart, at the same API rate."""
    for ours in ("percentageOfNodesToScore", "podMaxBackoffSeconds"):
        configuration.pop(ours, None)
    del configuration["profiles"][0]["pluginConfig"]
    managed = [{"name": name, "ignoredByScheduler": True} for name in _HAMI_RESOURCES.values()]
    configuration["extenders"] = [
        {
            "urlPrefix": f"http://{hami.address}",
            "filterVerb": "filter",
            "bindVerb": "bind",
            "nodeCacheCapable": True,
            "weight": 1,
            "httpTimeout": "30s",
            "managedResources": managed,
        }
    ]
