"""What a whole job needs, as the planner is given it."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from extender.cluster.cache import Cache
from extender.cluster.tables import Array
from extender.scheduling.ask import Ask, asks_for
from extender.scheduling.request import MemoryCheck, Request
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
    """Rank to host row, which is 0 for a rank that has finished."""
    promised: dict[int, int] = field(default_factory=dict)
    """Ranks that kube-scheduler is already taking to a node. They stay there if they fit."""
    previous: Array | None = None
    keep_within: str = ""
    """The tightest limit that any role states, bound or not."""
    reluctance: Array | int = 0
    """By host row. Nodes give room in this order, and only what those before them cannot."""

    @property
    def lead(self) -> Request:
        """The pod that speaks for the job."""
        return max(self.crews, key=lambda crew: (crew.request.is_planned, len(crew.ranks))).request


def by_stage(cache: Cache, crew: Crew) -> list[Crew]:
    """Split a role where its stages get different answers or slices on some type of device."""
    check = crew.request.check
    if check is None:
        return [crew]
    whole = replace(crew.request, check=replace(check, training=check.training.for_rank(-1)))
    refused = any(
        offer.reason and offer.memory for ask in _asks(cache, whole) for offer in ask.offers
    )
    if not (refused or check.sizes_slice) or not whole.ranked:
        return [replace(crew, request=whole)]
    alike: dict[Hashable, Crew] = {}
    for request, ranks in _stages(crew, check):
        answers = tuple(
            (ask.served.tobytes(), ask.takes.tobytes(), ask.doubtful.tobytes())
            for ask in _asks(cache, request)
        )
        earlier = alike.get(answers)
        alike[answers] = (
            replace(earlier, ranks=np.concatenate((earlier.ranks, ranks)))
            if earlier
            else Crew(request, ranks, crew.offered)
        )
    return list(alike.values())


def _asks(cache: Cache, request: Request) -> Iterator[Ask]:
    for demand in request.demands:
        for table in cache.tables(demand.resource):
            yield from asks_for(table, cache.dialects, demand, request.check)


def _stages(crew: Crew, check: MemoryCheck) -> Iterator[tuple[Request, Array]]:
    training = check.training
    ranks, first = Ranks(training.spec), crew.ranks * training.devices
    spans = ranks.stage(first) * ranks.world + ranks.stage(first + training.devices - 1)
    for span in np.unique(spans).tolist():
        members = crew.ranks[spans == span]
        judged = replace(check, training=training.for_rank(int(members[0])))
        yield replace(crew.request, check=judged), members
