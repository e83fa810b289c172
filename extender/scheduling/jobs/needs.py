"""What a whole job needs, as the planner is given it."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from msgspec import structs

from extender.cluster.cache import Cache
from extender.cluster.tables import Array
from extender.scheduling.ask import asks_for
from extender.scheduling.request import Request
from extender.training.ranks import Ranks


@dataclass(frozen=True)
class Crew:
    """Pods of a job that need the same of a node."""

    request: Request
    ranks: Array
    offered: Array
    """A mask over the host rows."""


@dataclass(frozen=True)
class Needs:
    name: str
    pods: int
    crews: tuple[Crew, ...]
    """Every rank that is not bound is in one."""
    bound: dict[int, int] = field(default_factory=dict)
    """Rank to host row."""
    promised: dict[int, int] = field(default_factory=dict)
    """Ranks that kube-scheduler is already taking to a node. They stay there if they fit."""
    previous: Array | None = None

    @property
    def lead(self) -> Request:
        """The pod that speaks for the job."""
        return max(self.crews, key=lambda crew: len(crew.ranks)).request


def by_stage(cache: Cache, crew: Crew) -> list[Crew]:
    """Split a role where its stages get different verdicts or slices on some type of device."""
    alike: dict[Hashable, Crew] = {}
    for request, ranks in _stage_groups(crew):
        answers = tuple(
            (ask.served.tobytes(), ask.takes.tobytes(), ask.doubtful.tobytes())
            for demand in request.demands
            for table in cache.tables(demand.resource)
            for ask in asks_for(table, cache.dialects, demand, request.check)
        )
        earlier = alike.get(answers)
        alike[answers] = (
            replace(earlier, ranks=np.concatenate((earlier.ranks, ranks)))
            if earlier
            else Crew(request, ranks, crew.offered)
        )
    return list(alike.values())


def _stage_groups(crew: Crew) -> Iterator[tuple[Request, Array]]:
    request, check = crew.request, crew.request.check
    if check is None:
        yield request, crew.ranks
        return
    training = check.training
    ranks, first = Ranks(training.spec), crew.ranks * training.devices
    spans = ranks.stage(first) * ranks.world + ranks.stage(first + training.devices - 1)
    if not request.ranked:
        spans[:] = 0
    for span in np.unique(spans).tolist():
        members = crew.ranks[spans == span]
        stages = training.for_rank(int(members[0]) if request.ranked else -1).stages
        judged = replace(check, training=structs.replace(training, stages=stages))
        yield replace(request, check=judged), members
