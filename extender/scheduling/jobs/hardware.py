"""The sets of nodes that one job may draw on: one model of device, and one kind of network."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from extender.cluster.cache import Cache
from extender.cluster.tables import Array, Numbering
from extender.hardware.catalogue import Accelerator, recognise
from extender.scheduling.filter import rooms
from extender.scheduling.jobs.needs import Crew


class Fleet(NamedTuple):
    name: str
    device: Accelerator | None
    nodes: Array
    """A mask over the host rows."""
    drawbacks: int
    """Of a tight fit, and of no fast fabric for a job that would use one."""


def fleets(cache: Cache, crews: Sequence[Crew], settled: Array) -> Iterator[Fleet]:
    """`settled` has the rows where the job already is, which decide the matter."""
    size = cache.hosts.size
    models: Numbering[tuple[str, Accelerator | None]] = Numbering()
    model, doubtful = np.zeros(size, np.intp), np.zeros(size, bool)
    for crew in crews:
        demand = max(crew.request.demands, key=lambda each: max(w.count for w in each.wants))
        for room in rooms(cache, crew.request, demand, None):
            numbers = [0]
            for each in room.table.hardware.values:
                known = recognise(each.model, each.memory_mib * each.unit_mib)
                name = known.display_name if known else f"{each.maker} {each.model}".strip()
                numbers.append(models.number((name, known)))
            types = np.array(numbers).take(room.type)
            highest = types.max(axis=0)
            # On a node of several models, a pod could get any of them.
            model[room.hosts] = highest * ((types == highest) | (types == 0)).all(axis=0)
            for ask in room.asks:
                doubtful[room.hosts] |= ask.doubtful.take(room.type).any(axis=0)
    model[0] = 0
    no_fabric = ~cache.hosts.has_fabric[:size] & any(each.request.needs_fabric for each in crews)
    kind = 2 * model + no_fabric
    taken = kind.take(settled[model.take(settled) > 0])
    for number in np.flatnonzero(
        np.bincount(taken[:1] if len(taken) else kind[model > 0])
    ).tolist():
        nodes = kind == number
        name, known = models.values[number // 2 - 1]
        yield Fleet(name, known, nodes, number % 2 + int(doubtful[nodes].all()))
