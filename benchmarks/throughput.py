"""Pods bound per second through the real kube-scheduler: with us, with HAMi, and alone."""

import asyncio
import statistics
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import click
import yaml

from benchmarks.rig import fleets
from benchmarks.rig.figures import at_least
from benchmarks.rig.peers import hami_option, start_hami, use_hami
from extender.kube.watch import Watch
from extender.objects.meta import Object
from extender.sandbox.manifests import eventually
from extender.sandbox.pods import Limits, pod
from extender.sandbox.sandbox import Sandbox, open_sandbox

CHART_VALUES = Path(__file__).parents[1] / "deploy" / "helm" / "values.yaml"
PODS = "/api/v1/namespaces/default/pods"
HOST = {"cpu": 4, "memory": "32Gi"}
SHARED = {"nvidia.com/gpu": 1, "nvidia.com/gpumem": 20000, "nvidia.com/gpucores": 25, **HOST}
WHOLE = {"nvidia.com/gpu": 1, **HOST}
LONGEST_RUN_SECONDS = 20

Start = Callable[[Sandbox], Awaitable[None]]


class Binds:
    """When each pod was first seen bound."""

    def __init__(self) -> None:
        self.seen_at: dict[str, float] = {}

    def put(self, bound: Object) -> None:
        self.seen_at.setdefault(bound.metadata.uid, time.perf_counter())

    def delete(self, _: Object) -> None:
        pass

    def relisted(self, _: set[str]) -> None:
        pass


class Run(NamedTuple):
    pods_per_second: float
    cpu_ms: dict[str, float]
    """For each pod bound, by process."""


def _cpu_seconds(sandbox: Sandbox) -> dict[str, float]:
    used = {process.log.stem: process.cpu_seconds for process in sandbox.control_plane.running()}
    return used | {"stand-ins": time.process_time()}


async def _ours(sandbox: Sandbox) -> None:
    shortlist = yaml.safe_load(CHART_VALUES.read_text())["shortlist"]
    await sandbox.extender.start("--shortlist", str(shortlist))
    await sandbox.start_scheduler()


async def _alone(sandbox: Sandbox) -> None:
    await sandbox.start_scheduler(lambda configuration: configuration.pop("extenders"))


async def _hami(program: Path, sandbox: Sandbox) -> None:
    hami = await start_hami(sandbox.control_plane, program)
    await sandbox.start_scheduler(partial(use_hami, hami=hami))


async def _run(sandbox: Sandbox, start: Start, limits: Limits, count: int) -> Run:
    """All pods wait before the scheduler starts. The clock runs from the first bind."""
    await sandbox.create(*(pod(f"p-{n}", limits) for n in range(count)))
    binds = Binds()
    watch = Watch(sandbox.api, PODS, Object, binds, params={"fieldSelector": "spec.nodeName!="})
    watching = asyncio.create_task(watch.run())
    await start(sandbox)
    await eventually(lambda: binds.seen_at, "the first bind", timeout_seconds=180)
    before = _cpu_seconds(sandbox)
    with suppress(TimeoutError):
        await eventually(lambda: len(binds.seen_at) == count, timeout_seconds=LONGEST_RUN_SECONDS)
    moments = sorted(binds.seen_at.values())
    ended = moments[-1] if len(moments) == count else time.perf_counter()
    cpu_ms = {
        name: 1000 * (used - before[name]) / len(moments)
        for name, used in _cpu_seconds(sandbox).items()
    }
    watching.cancel()

    plane = sandbox.control_plane
    plane.kill_all_but(plane.etcd, plane.apiserver)
    if findings := await sandbox.audit():
        click.echo(f"  the audit has {len(findings)} findings, the first: {findings[0]}")
    await sandbox.delete(PODS)
    await sandbox.break_locks()
    return Run((len(moments) - 1) / (ended - moments[0]), cpu_ms)


async def _compare(
    kind: fleets.Kind,
    limits: Limits,
    sides: Mapping[str, Start],
    target: float,
    sizes: Sequence[int],
    count: int,
    repeats: int,
) -> None:
    async with open_sandbox() as sandbox:
        for smaller, size in zip([0, *sizes], sizes, strict=False):
            await sandbox.create(*fleets.fleet([kind], range(smaller, size), half_full=False))
            runs: dict[str, list[Run]] = {side: [] for side in sides}
            for _ in range(repeats):
                for side, start in sides.items():
                    runs[side].append(await _run(sandbox, start, limits, count))
            click.echo(f"  {size:,} nodes")
            ours, *other = [_report(side, each) for side, each in runs.items()]
            if other:
                click.echo(f"    ratio {at_least(ours / other[0], target)}")


def _report(side: str, runs: list[Run]) -> float:
    """Gives the median rate."""
    rates = [run.pods_per_second for run in runs]
    cpu = ", ".join(
        f"{name} {statistics.median(run.cpu_ms[name] for run in runs):.1f}"
        for name in runs[0].cpu_ms
    )
    median = statistics.median(rates)
    click.echo(
        f"    {side}: {median:.1f} ({min(rates):.1f} to {max(rates):.1f}); CPU ms a pod: {cpu}"
    )
    return median


CASES = ("shared", "whole")


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--case", "cases", multiple=True, type=click.Choice(CASES), default=CASES)
@click.option("--nodes", "sizes", multiple=True, type=click.IntRange(1), default=[1000, 5000])
@click.option("--pods", type=click.IntRange(2), default=600)
@click.option("--repeats", type=click.IntRange(1), default=3)
@hami_option
def main(
    cases: Sequence[str], sizes: Sequence[int], pods: int, repeats: int, hami: Path | None
) -> None:
    if "shared" in cases:
        click.echo("Shared-device pods bound per second")
        sides = {"ours": _ours, **({"HAMi": partial(_hami, hami)} if hami else {})}
        asyncio.run(_compare(fleets.H100, SHARED, sides, 5, sorted(sizes), pods, repeats))
    if "whole" in cases:
        click.echo("Whole-device pods bound per second")
        sides = {"ours": _ours, "kube-scheduler alone": _alone}
        asyncio.run(_compare(fleets.STOCK_H100, WHOLE, sides, 0.8, sorted(sizes), pods, repeats))


if __name__ == "__main__":
    main()
