"""Compare our plans with other ways to place a job, and time the planner."""

import click

from benchmarks.placement.quality import compare
from benchmarks.placement.speed import measure

PARTS = ("stream", "speed")


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--seed", "seeds", type=int, multiple=True, default=range(1, 6), show_default=True)
@click.option("--jobs", type=click.IntRange(20), default=200, show_default=True, help="A stream's.")
@click.option("--repeats", type=click.IntRange(1), default=6, show_default=True)
def main(parts: tuple[str, ...], seeds: tuple[int, ...], jobs: int, repeats: int) -> None:
    parts = parts or PARTS
    if "stream" in parts:
        compare(seeds, jobs)
    if "speed" in parts:
        measure(repeats)


main()
