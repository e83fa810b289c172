"""Start-up time and resident memory on a full-size cluster, and memory under churn."""

import asyncio
import random
import re
import statistics
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import click

from benchmarks.rig import clones, fleets
from benchmarks.rig.client import TimedClient
from benchmarks.rig.figures import at_most
from benchmarks.rig.peers import hami_option, start_hami
from extender.sandbox.manifests import eventually, pod_path
from extender.sandbox.nodes import Manifest, stock_nvidia_node
from extender.sandbox.pods import pod
from extender.sandbox.sandbox import Sandbox, open_sandbox

LISTS = ("/api/v1/nodes", "/api/v1/pods")
SPARE_NODES = [f"spare-{number}" for number in range(64)]
CHURN_AT_ONCE = 8 * len(SPARE_NODES)
CHURN_REPORTS = 4


def resident_mib(pid: int) -> float:
    """Of a process and all its descendants."""
    process = Path(f"/proc/{pid}")
    own = int(re.findall(r"VmRSS:\s+(\d+)", (process / "status").read_text())[0]) / 1024
    children = [child for f in process.glob("task/*/children") for child in f.read_text().split()]
    return own + sum(resident_mib(int(child)) for child in children)


async def _fill(sandbox: Sandbox, node_count: int, pod_count: int) -> None:
    """Half the devices are in use, and pods without a device make up the number."""
    objects = fleets.fleet(fleets.HAMI_RACKS, range(node_count))
    await sandbox.create(*objects)
    service = pod("service", {"cpu": "500m", "memory": "1Gi"}, node=fleets.node_name(0))
    numbers = range(len(objects) - node_count, pod_count)
    places = {f"service-{n}": fleets.node_name(n % node_count) for n in numbers}
    original = await _as_stored(sandbox, service)
    await clones.store(sandbox.control_plane, original, places, watched=False)


async def _as_stored(sandbox: Sandbox, manifest: Manifest) -> Manifest:
    [stored] = await sandbox.create(manifest)
    await sandbox.delete(pod_path(stored["metadata"]["name"]))
    return stored


async def _download_seconds(sandbox: Sandbox) -> float:
    """Both lists at once, unpaged and uncompressed, read and thrown away."""

    async def download(path: str) -> None:
        async with sandbox.api.stream(path, {}, timeout_seconds=600) as body:
            async for _ in body.iter_any():
                pass

    started = time.perf_counter()
    await asyncio.gather(*map(download, LISTS))
    return time.perf_counter() - started


async def _start_up(sandbox: Sandbox, repeats: int) -> None:
    downloads, starts = [], []
    for _ in range(repeats):
        sandbox.extender.process.kill()
        downloads.append(await _download_seconds(sandbox))
        started = time.perf_counter()
        await sandbox.extender.start()
        starts.append(time.perf_counter() - started)
    start, download = statistics.median(starts), statistics.median(downloads)
    click.echo(
        f"Start until ready {start:.1f} s, plain download {download:.1f} s, "
        f"ratio {at_most(start / download, 1.5)}"
    )


async def _offer_some(sandbox: Sandbox, address: str, names: list[str]) -> None:
    """Memory is read once the service has done its work a few times."""
    chance = random.Random(0)
    for number in range(5):
        [offered] = await sandbox.create(fleets.nvidia_pod(f"offered-{number}", chance))
        with closing(TimedClient(address)) as client:
            client.post("/filter", {"Pod": offered, "NodeNames": names})
        await sandbox.delete(pod_path(f"offered-{number}"))


async def _our_memory_mib(sandbox: Sandbox, names: list[str]) -> float:
    await _offer_some(sandbox, sandbox.extender.addresses["scheduler"], names)
    # A scrape fills the worker process's copy of the cluster.
    await sandbox.extender.metrics()
    return resident_mib(sandbox.extender.process.pid)


async def _churn(sandbox: Sandbox, numbers: range) -> None:
    """Pods with a device come and go on a few spare nodes, as quickly as the service follows."""
    limits = {"nvidia.com/gpu": 1, "cpu": 1}
    original = await _as_stored(sandbox, pod("short", limits, node=SPARE_NODES[0]))
    for first in range(numbers.start, numbers.stop, CHURN_AT_ONCE):
        batch = range(first, min(first + CHURN_AT_ONCE, numbers.stop))
        places = {f"short-{n}": SPARE_NODES[(n - first) // 8] for n in batch}
        last_node = SPARE_NODES[(len(batch) - 1) // 8]
        await clones.store(sandbox.control_plane, original, places)
        await eventually(partial(_has_use, sandbox, last_node, True))
        await clones.remove(sandbox.control_plane, places)
        await eventually(partial(_has_use, sandbox, last_node, False))


async def _has_use(sandbox: Sandbox, node: str, expected: bool) -> bool:
    devices = (await sandbox.extender.call("GetNodeDevices", {"node": node}))["devices"]
    return any(device["inUse"] for device in devices) == expected


async def _run(nodes: int, pods: int, churn: int, repeats: int, hami: Path | None) -> None:
    names = [fleets.node_name(number) for number in range(nodes)]
    async with open_sandbox(kubelets=False) as sandbox:
        await _fill(sandbox, nodes, pods)
        click.echo(f"{nodes:,} nodes, {pods:,} pods")
        await _start_up(sandbox, repeats)
        ours = await _our_memory_mib(sandbox, names)
        click.echo(f"Resident memory {ours:.0f} MiB, the worker process included")
        if hami:
            peer = await start_hami(sandbox.control_plane, hami)
            await _offer_some(sandbox, peer.address, names)
            theirs = resident_mib(peer.process.pid)
            peer.process.kill()
            click.echo(f"  HAMi's {theirs:.0f} MiB, ratio {at_most(ours / theirs, 0.5)}")
        await sandbox.create(*map(stock_nvidia_node, SPARE_NODES))
        step = churn // CHURN_REPORTS
        for done in range(step, churn + 1, step) if step else ():
            await _churn(sandbox, range(done - step, done))
            after = await _our_memory_mib(sandbox, names)
            click.echo(f"  after {done:,} pods came and went: {after:.0f} MiB (target: flat)")


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--nodes", type=click.IntRange(1), default=5000)
@click.option("--pods", type=click.IntRange(0), default=150_000)
@click.option("--churn", type=click.IntRange(0), default=100_000)
@click.option("--repeats", type=click.IntRange(1), default=3)
@hami_option
def main(nodes: int, pods: int, churn: int, repeats: int, hami: Path | None) -> None:
    asyncio.run(_run(nodes, pods, churn, repeats, hami))


if __name__ == "__main__":
    main()
