import asyncio
import logging
import statistics
import sys

import click

from benchmarks.chaos.faults import KINDS, run_chaos

TARGET_SECONDS = {"crash": 15, "stop": 2}


@click.command()
@click.option("--faults", type=click.IntRange(min=1), default=100, show_default=True)
@click.option("--seed", default=1, show_default=True)
@click.option("--only", type=click.Choice(KINDS), multiple=True, help="Leave the other kinds out.")
def main(faults: int, seed: int, only: tuple[str, ...]) -> None:
    """Cause faults under a stream of pods, with the chart's default values."""
    # Our own watches lose the API server too, on purpose.
    logging.getLogger("extender.kube.watch").setLevel(logging.ERROR)
    findings = asyncio.run(run_chaos(faults, seed, values={}, say=click.echo, kinds=only or KINDS))
    met = True
    click.echo(f"\n{'Resumed after':18} {'times':>5} {'median':>8} {'worst':>8} {'target':>7}")
    for kind in filter(findings.resume_seconds.__contains__, KINDS):
        times, target = findings.resume_seconds[kind], TARGET_SECONDS.get(kind)
        figures = f"{len(times):5} {statistics.median(times):6.2f} s {max(times):6.2f} s"
        click.echo(f"{kind:18} {figures}" + (f" {target:5} s" if target else ""))
        met &= target is None or max(times) <= target
    click.echo(f"\nOf {findings.pods} pods (each target is 0):")
    for title, found in (
        ("devices ever over capacity", findings.overbooked),
        ("pods that a plugin rejected", findings.rejected),
        ("pods never bound", findings.unbound),
        ("locks left stuck", findings.stuck_locks),
        ("extenders that exited badly", findings.bad_exits),
    ):
        click.echo(f"  {title}: {len(found)} {found or ''}")
        met &= not found
    sys.exit(0 if met else 1)


main()
