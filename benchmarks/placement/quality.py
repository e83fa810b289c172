"""Our plans beside the baselines', on the same streams."""

from collections.abc import Callable, Iterable, Sequence
from statistics import geometric_mean, mean
from typing import NamedTuple

from benchmarks.placement.baselines import best_fit, least_allocated
from benchmarks.placement.stream import NODES, Cluster, arrivals, placing_by, run
from benchmarks.rig.figures import at_least, at_most
from extender.cli.output import print_line, print_table

OURS, BEST_FIT = "xpu-extender", "best fit in rank order"
BASELINES = {"kube-scheduler's scoring (modelled)": least_allocated, BEST_FIT: best_fit}
_TERA = 1e12


class Prediction(NamedTuple):
    seed: int
    family: str
    crowded: bool
    """The job had to take over half of the places that were free."""
    cross_rack_bytes: float
    step_seconds: float


def compare(seeds: Sequence[int], jobs: int) -> None:
    # Each way of placing in a cluster of its own making, and the baselines in ours.
    alone: dict[str, list[Prediction]] = {name: [] for name in (*BASELINES, OURS)}
    in_our_state: dict[str, list[Prediction]] = {name: [] for name in BASELINES}
    in_use: dict[str, list[float]] = {name: [] for name in alone}
    for seed in seeds:
        cluster, stream = Cluster(seed), arrivals(seed, jobs)
        others = {name: placing_by(baseline, seed) for name, baseline in BASELINES.items()}
        for name, place in {**others, OURS: cluster.plan_and_bind}.items():
            outcome = run(cluster, stream, place)
            in_use[name].append(outcome.devices_in_use)
            for job, nodes, free in outcome.placed:
                layout = job.layout
                crowded = 2 * len(nodes) > (free // layout.devices_per_pod).sum()
                kind = seed, layout.family, crowded
                alone[name].append(Prediction(*kind, *cluster.predict(layout, nodes)))
                for other in others if name == OURS else ():
                    predicted = cluster.predict(layout, others[other](job, free))
                    in_our_state[other].append(Prediction(*kind, *predicted))

    title = f"Predictions for {len(alone[OURS]):,} jobs on {NODES:,} nodes, seeds {list(seeds)}"
    print_line(title, bold=True)
    _print_means(alone, in_use)
    _print_bytes(alone[OURS], alone[BEST_FIT], in_our_state[BEST_FIT])
    for name, theirs in in_our_state.items():
        ratios = [a.step_seconds / b.step_seconds for a, b in zip(alone[OURS], theirs, strict=True)]
        print_line(
            f"Jobs slower than by {name}, in the same state: "
            f"{at_most(sum(ratio > 1 + 1e-6 for ratio in ratios), 0)}; "
            f"our step time over its goes from {min(ratios):.3f} to {max(ratios):.3f}"
        )
    devices = mean(in_use[OURS]) / mean(in_use[BEST_FIT])
    print_line(f"Devices in use over best fit's: {at_least(round(devices, 4), 1)}, {devices:.4f}")


def _print_means(alone: dict[str, list[Prediction]], in_use: dict[str, list[float]]) -> None:
    columns = ("CROSS-RACK TB A STEP", "STEP SECONDS (GEOMETRIC)", "DEVICES IN USE")
    rows = [
        (
            name,
            f"{_bytes(jobs) / len(jobs) / _TERA:,.1f}",
            f"{geometric_mean(each.step_seconds for each in jobs):.2f}",
            f"{mean(in_use[name]):,.0f}",
        )
        for name, jobs in alone.items()
    ]
    print_table(("MEANS, PLACED BY", *columns), rows, right=columns)


def _print_bytes(ours: list[Prediction], theirs: list[Prediction], same: list[Prediction]) -> None:
    print_line(f"Cross-rack bytes over best fit's: {at_most(_bytes(ours) / _bytes(theirs), 0.5)}")
    groupings: dict[str, Callable[[Prediction], object]] = {
        "seed": lambda each: each.seed,
        "family": lambda each: each.family,
        "share of the free places taken": lambda each: "most" if each.crowded else "up to half",
    }
    for title, key in groupings.items():
        parts = (
            f"{value}: {_bytes(e for e in ours if key(e) == value) / total:.2f}"
            for value in sorted({key(each) for each in ours}, key=str)
            if (total := _bytes(each for each in theirs if key(each) == value))
        )
        print_line(f"  by {title}: {', '.join(parts)}")
    print_line(f"  with best fit placing each job in our state: {_bytes(ours) / _bytes(same):.2f}")


def _bytes(jobs: Iterable[Prediction]) -> float:
    return sum(each.cross_rack_bytes for each in jobs)
