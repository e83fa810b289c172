"""Our plans beside the baselines', on the same streams."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from benchmarks.placement.baselines import best_fit, least_allocated
from benchmarks.placement.stream import NODES, Cluster, arrivals, placing_by, run
from benchmarks.rig.figures import at_least, at_most
from extender.cli.output import print_line, print_table

OURS, BEST_FIT = "xpu-extender", "best fit in rank order"
BASELINES = {"kube-scheduler's scoring (modelled)": least_allocated, BEST_FIT: best_fit}
_TERA = 1e12


def compare(seeds: Sequence[int], jobs: int) -> None:
    crossing: Counter[tuple[str, object]] = Counter()  # by seed, and by family of job
    log_seconds: Counter[str] = Counter()
    in_use: Counter[str] = Counter()
    slowdowns: dict[str, list[float]] = {name: [] for name in BASELINES}
    for seed in seeds:
        cluster, stream = Cluster(seed), arrivals(seed, jobs)
        others = {name: placing_by(baseline, seed) for name, baseline in BASELINES.items()}
        outcomes = {name: run(cluster, stream, place) for name, place in others.items()}
        outcomes[OURS] = run(cluster, stream, cluster.plan_and_bind)
        for name, outcome in outcomes.items():
            in_use[name] += round(outcome.devices_in_use)
            for job, nodes, free in outcome.placed:
                sent, seconds = cluster.predict(job.layout, nodes)
                crossing.update({(name, key): sent for key in (seed, job.layout.family, "all")})
                log_seconds[name] += np.log(seconds)
                for other, place in others.items() if name == OURS else ():
                    _, theirs = cluster.predict(job.layout, place(job, free))
                    slowdowns[other].append(seconds / theirs)

    count = len(seeds) * jobs
    print_line(f"Predictions for {count} jobs on {NODES:,} nodes, seeds {list(seeds)}", bold=True)
    columns = ("CROSS-RACK TB A STEP", "STEP TIME", "DEVICES IN USE")
    rows = [
        (
            name,
            f"{crossing[name, 'all'] / _TERA / count:,.1f}",
            f"{np.exp((log_seconds[name] - log_seconds[OURS]) / count):.3f}",
            f"{in_use[name] / len(seeds):,.0f}",
        )
        for name in (*BASELINES, OURS)
    ]
    print_table(("PLACED BY", *columns), rows, right=columns)
    ratios = {
        key: sent / crossing[BEST_FIT, key]
        for (name, key), sent in crossing.items()
        if name == OURS
    }
    print_line(f"Cross-rack bytes over best fit's: {at_most(ratios.pop('all'), 0.5)}")
    for title, kind in (("seed", int), ("family", str)):
        parts = [f"{key}: {ratio:.2f}" for key, ratio in ratios.items() if isinstance(key, kind)]
        print_line(f"  by {title}: {', '.join(parts)}")
    for name, each in slowdowns.items():
        slower = sum(ratio > 1 + 1e-6 for ratio in each)
        print_line(
            f"Jobs slower than by {name}, in the same state: {at_most(slower, 0)}; "
            f"step time over its from {min(each):.3f} to {max(each):.4f}"
        )
    print_line(f"Devices in use over best fit's: {at_least(in_use[OURS] / in_use[BEST_FIT], 1)}")
