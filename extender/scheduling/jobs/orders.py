"""Ways to line a job's pods up so that those which talk most are next to each other."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from extender.cluster.tables import Array
from extender.scheduling.jobs.graph import Costs


class Order(NamedTuple):
    pods: Array
    units: tuple[int, ...]
    """The line is best cut at multiples of these, the smallest mattering most."""


@lru_cache(maxsize=32)
def orders(costs: Costs) -> list[Order]:
    """Rank order, then one order led by each axis that leaves the pods, the heaviest first."""
    graph = costs.graph
    weights = {
        at: float(links.share.sum() * costs.weights[at])
        for at, links in enumerate(graph.links)
        if len(links.a)
    }
    axes = sorted(weights, key=weights.__getitem__, reverse=True)
    found = {np.arange(graph.pods).tobytes(): set[int]()}
    for leader in axes:
        labels, keys, units = np.arange(graph.pods), [], []
        for axis in [leader, *(each for each in axes if each != leader)]:
            labels = _merged(labels, graph.links[axis].groups)
            size = int(np.count_nonzero(labels == 0))
            if size == graph.pods:
                break
            keys.append(labels)
            units.append(size)
        line = np.lexsort(keys) if keys else np.arange(graph.pods)
        found.setdefault(line.tobytes(), set()).update(units)
    return [
        Order(np.frombuffer(line, np.intp), tuple(sorted(units - {1})))
        for line, units in found.items()
    ]


def _merged(labels: Array, groups: Array) -> Array:
    """Join the sets, each labelled by its lowest pod, that a group runs through."""
    while True:
        touched = labels.take(groups)
        lowest = touched.min(axis=1)
        if (touched == lowest[:, None]).all():
            return labels
        relabel = np.arange(len(labels))
        np.minimum.at(relabel, touched.ravel(), lowest.repeat(groups.shape[1]))
        labels = relabel.take(labels)
