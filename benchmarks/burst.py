"""Shared-device pods, all submitted at once to nodes whose device memory exactly holds them."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import click
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.rig.figures import at_most
from benchmarks.rig.outcomes import watch_outcomes
from extender.sandbox.manifests import eventually
from extender.sandbox.nodes import hami_nvidia_node
from extender.sandbox.pods import pod
from extender.sandbox.sandbox import Sandbox, open_sandbox

DEVICES_PER_NODE = 8
SLICE_MIB = 4000
SLICE = {"nvidia.com/gpu": 1, "nvidia.com/gpumem": SLICE_MIB}
# Under kube-scheduler's five-minute sweep, which would hide a pod that nobody retried.
STALL_SECONDS = 120


@dataclass(frozen=True)
class Burst:
    bound: int
    seconds: float
    binds: Counter[str]
    """By outcome. A process that is killed takes its counts with it."""
    findings: list[str]
    """Devices over capacity, and pods that a plugin rejected."""

    @property
    def refused_percent(self) -> float:
        return 100 * (1 - self.binds["bound"] / max(self.binds.total(), 1))


async def burst(
    sandbox: Sandbox, nodes: int, sharers: int, lock_seconds: float, kill: bool
) -> Burst:
    """The extender must be running. Every pod is waiting before kube-scheduler starts."""
    pods = nodes * DEVICES_PER_NODE * sharers
    # With slots to spare, kube-scheduler's own count never protects a device.
    sizes = {"devices": DEVICES_PER_NODE, "memory_mib": sharers * SLICE_MIB, "slots": 2 * sharers}
    sandbox.kubelets.behaviour.lock_seconds = lock_seconds
    await sandbox.create(
        *(hami_nvidia_node(f"n{at}", **sizes) for at in range(nodes)),
        *(pod(f"p{at}", SLICE) for at in range(pods)),
    )
    kubelets = sandbox.kubelets
    async with watch_outcomes(sandbox.api) as outcomes:
        await sandbox.start_scheduler()
        started = time.monotonic()
        if kill:
            await _reach(lambda: len(outcomes.bound), pods // 2)
            sandbox.extender.process.kill()
            await sandbox.extender.process.start()
        await _reach(lambda: len(kubelets.accepted) + len(kubelets.rejected), pods)
        seconds = time.monotonic() - started
    bound = sum("nodeName" in each["spec"] for each in await sandbox.pods())
    return Burst(bound, seconds, await _bind_counts(sandbox), await sandbox.audit())


async def _reach(count: Callable[[], int], goal: int) -> None:
    """Wait until the count gets there or stops rising."""
    with suppress(TimeoutError):
        while (before := count()) < goal:
            await eventually(lambda: count() > before, timeout_seconds=STALL_SECONDS)


async def _bind_counts(sandbox: Sandbox) -> Counter[str]:
    return Counter(
        {
            sample.labels["outcome"]: int(sample.value)
            for family in text_string_to_metric_families(await sandbox.extender.metrics())
            for sample in family.samples
            if sample.name.endswith("binds_total")
        }
    )


async def _run(nodes: int, sharers: int, lock_seconds: float, kill: bool, shortlist: int) -> Burst:
    async with open_sandbox() as sandbox:
        await sandbox.extender.start("--shortlist", str(shortlist))
        return await burst(sandbox, nodes, sharers, lock_seconds, kill)


CASES = ("steady", "killed")


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--case", "cases", multiple=True, type=click.Choice(CASES), default=CASES)
@click.option("--nodes", type=click.IntRange(1), default=50, help="Of eight devices each.")
@click.option("--sharers", type=click.IntRange(1, 20), default=5, help="Pods to a device.")
@click.option("--lock-seconds", type=click.FloatRange(0), default=0.5)
@click.option("--shortlist", type=click.IntRange(0), default=0)
def main(
    cases: tuple[str, ...], nodes: int, sharers: int, lock_seconds: float, shortlist: int
) -> None:
    pods, sound = nodes * DEVICES_PER_NODE * sharers, True
    for case in cases:
        result = asyncio.run(_run(nodes, sharers, lock_seconds, case == "killed", shortlist))
        click.echo(f"{case}: {result.bound:,} of {pods:,} pods bound in {result.seconds:.0f} s")
        click.echo(f"  audit findings: {len(result.findings)} {result.findings[:1] or ''}")
        if case == "steady":
            click.echo(f"  binds refused, %: {at_most(result.refused_percent, 1)}")
        click.echo(f"  binds by the last process: {dict(result.binds)}")
        sound &= result.bound == pods and not result.findings
    if not sound:
        raise click.ClickException("a pod was not bound, or was bound wrongly")


if __name__ == "__main__":
    main()
