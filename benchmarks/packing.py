"""The share of a cluster's GPUs that is allocated once a trace's pods have asked for 130%."""

import asyncio
import random
import statistics
from collections.abc import Sequence
from pathlib import Path

import click
import msgspec
import numpy as np

from benchmarks.rig import trace
from benchmarks.rig.figures import at_least
from benchmarks.rig.outcomes import watch_outcomes
from benchmarks.rig.trace import WHOLE, TraceNode, TracePod
from extender.cluster.load import load_cache
from extender.errors import BadInput
from extender.objects.node import Node
from extender.objects.pod import Pod
from extender.sandbox.audit import over_capacity
from extender.sandbox.manifests import WAIT_SECONDS, pod_path
from extender.sandbox.sandbox import open_sandbox
from extender.scheduling.reasons import Reason
from extender.scheduling.scheduler import Scheduler
from extender.settings import Settings

TRACES = Path(__file__).parents[2] / "shared" / "data" / "traces"
NODES = "openb_node_list_gpu_node.csv"
# FGD's means of 10 runs on NODES, from hkust-adsl/kubernetes-scheduler-simulator.
PUBLISHED_BEST = {"openb_pod_list_default.csv": 95.39, "openb_pod_list_gpuspec33.csv": 94.55}
# The next pod is submitted while this many are undecided, so binds overlap as they do in use.
IN_FLIGHT = 16

Placements = dict[int, int]
"""From a pod's position among the arrivals to its node's position."""


def replay(nodes: Sequence[TraceNode], pods: Sequence[TracePod], seed: int) -> Placements:
    """In this process. It plays kube-scheduler: offer the nodes with CPU and memory to spare,
    take the top score, and draw lots among equals."""
    manifests = [each.manifest(str(at)) for at, each in enumerate(nodes)]
    settings = Settings()
    scheduler = Scheduler(load_cache(manifests, settings.dialects), settings)
    names = np.array([str(at) for at in range(len(nodes))], object)
    cpu, memory = np.array([each[:2] for each in nodes]).T
    lots = random.Random(seed)
    placements: Placements = {}
    bound = []
    for at, arrival in enumerate(pods):
        pod = msgspec.convert(arrival.manifest(str(at)), Pod)
        offered = names[(cpu >= arrival.cpu_milli) & (memory >= arrival.memory_mib)]
        passed = (
            offered[scheduler.filter(pod, offered.tolist()).passed] if len(offered) else offered
        )
        if len(passed) > 1:
            scores = scheduler.prioritize(pod, passed.tolist())
            passed = passed[scores == scores.max()]
        if not len(passed):
            scheduler.waitlist.remove(pod.metadata.uid)
            continue
        name = lots.choice(passed.tolist())
        assumed = scheduler.assume(pod, name)
        if isinstance(assumed, Reason):
            raise click.ClickException(f"pod {at} passed filter but not bind: {assumed.text}")
        scheduler.cache.put_pod(assumed.pod)
        bound.append(assumed.pod)
        placements[at] = int(name)
        cpu[int(name)] -= arrival.cpu_milli
        memory[int(name)] -= arrival.memory_mib
    _require_none(over_capacity(msgspec.convert(manifests, list[Node]), bound))
    return placements


async def replay_live(
    nodes: Sequence[TraceNode], pods: Sequence[TracePod], shortlist: int
) -> Placements:
    """Through the real kube-scheduler, the service and the stand-in plugins."""
    async with open_sandbox() as sandbox, watch_outcomes(sandbox.api) as outcomes:
        await sandbox.create(*(each.manifest(f"n{at}") for at, each in enumerate(nodes)))
        await sandbox.extender.start("--shortlist", str(shortlist))
        await sandbox.start_scheduler()
        in_flight = asyncio.Semaphore(IN_FLIGHT)

        async def see_through(name: str) -> None:
            async with asyncio.timeout(5 * WAIT_SECONDS):
                if not await outcomes.decided(name):
                    await sandbox.delete(pod_path(name))
            in_flight.release()

        async with asyncio.TaskGroup() as group:
            for at, arrival in enumerate(pods):
                await in_flight.acquire()
                await sandbox.create(arrival.manifest(f"p{at}"))
                group.create_task(see_through(f"p{at}"))
                if at and not at % 1000:
                    click.echo(f"  {at:,} of {len(pods):,} pods submitted", err=True)
        _require_none(await sandbox.audit())
        return {
            int(pod["metadata"]["name"][1:]): int(pod["spec"]["nodeName"][1:])
            for pod in await sandbox.pods()
        }


def allocated_percent(
    nodes: Sequence[TraceNode], pods: Sequence[TracePod], placements: Placements
) -> float:
    """Counted from the trace's own figures, which the placements must respect."""
    free = np.array([(each.cpu_milli, each.memory_mib, each.gpus * WHOLE) for each in nodes])
    findings = []
    for at, where in placements.items():
        pod = pods[at]
        free[where] -= (pod.cpu_milli, pod.memory_mib, pod.thousandths)
        if pod.gpus and pod.models and nodes[where].model.upper() not in map(str.upper, pod.models):
            findings.append(f"pod {at} is on a model that it does not accept")
    _require_none(findings + [f"node {at} is over capacity" for at in np.nonzero(free < 0)[0]])
    return 100 * sum(pods[at].thousandths for at in placements) / trace.capacity(nodes)


def _require_none(findings: list[str]) -> None:
    if findings:
        raise click.ClickException(f"{len(findings)} wrong placements, the first: {findings[0]}")


_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--nodes", "node_list", type=_FILE, default=TRACES / NODES)
@click.option("--pods", "pod_list", type=_FILE, default=TRACES / "openb_pod_list_default.csv")
@click.option("--seed", type=click.IntRange(0), default=1)
@click.option("--runs", type=click.IntRange(1), default=1, help="Average seeds from --seed on.")
@click.option("--live", is_flag=True, help="Replay through the real kube-scheduler.")
@click.option("--shortlist", type=click.IntRange(0), default=1, help="The service's, with --live.")
def main(node_list: Path, pod_list: Path, seed: int, runs: int, live: bool, shortlist: int) -> None:
    shares = []
    try:
        nodes, pods = trace.read_nodes(node_list), trace.read_pods(pod_list)
        for each in range(seed, seed + runs):
            order = trace.arrivals(nodes, pods, each)
            if live:
                placed = asyncio.run(replay_live(nodes, order, shortlist))
            else:
                placed = replay(nodes, order, each)
            shares.append(allocated_percent(nodes, order, placed))
            click.echo(f"seed {each}: {len(placed):,} of {len(order):,} pods, {shares[-1]:.2f}%")
    except BadInput as error:
        raise click.UsageError(str(error)) from error
    mean = statistics.mean(shares)
    if node_list.name == NODES and pod_list.name in PUBLISHED_BEST:
        click.echo(f"against FGD's mean of 10: {at_least(mean, PUBLISHED_BEST[pod_list.name])}")
    click.echo(f"allocated {mean:.2f}%")


if __name__ == "__main__":
    main()
