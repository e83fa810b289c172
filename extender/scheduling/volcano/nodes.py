"""Which nodes a pod may have under Volcano, which assigns devices itself and tries pods out."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace

import msgspec
import numpy as np

from extender.cluster.cache import Cache
from extender.cluster.tables import Array
from extender.dialects.settings import VolcanoSettings
from extender.objects.pod import Pod
from extender.scheduling.ask import MemoryFinding
from extender.scheduling.filter import judge, rooms
from extender.scheduling.jobs.booker import Booker
from extender.scheduling.jobs.holds import Holds
from extender.scheduling.jobs.offerable import offerable
from extender.scheduling.reasons import Reason, Verdicts
from extender.scheduling.request import Request

# Volcano's deviceshare plugin, or the vendor's own plugin for Volcano, writes these.
_ASSIGNED_BY_VOLCANO = ("hami-ascend", "mindcluster")

Guest = tuple[Request, int]
"""A pod that Volcano has put on a host row, and that the watch has not shown bound."""

_OFFERS_SECONDS = 2.0


class Offers:
    """`offerable`, remembered for a moment: Volcano asks about every waiting job in every cycle."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._masks: dict[bytes, Array] = {}
        self._as_of = (0, 0, 0.0)

    def likely(self, pod: Pod) -> Array:
        """The host rows that the pod's selectors and tolerations allow. Not to be written to."""
        hosts, spec = self._cache.hosts, pod.spec
        as_of = hosts.size, len(hosts.row_of), self._cache.clock() // _OFFERS_SECONDS
        if as_of != self._as_of:
            self._masks, self._as_of = {}, as_of
        key = msgspec.json.encode((spec.node_selector, spec.affinity, spec.tolerations))
        if key not in self._masks:
            self._masks[key] = offerable(self._cache, pod)
        return self._masks[key]


def verdicts_for(cache: Cache, settings: VolcanoSettings, request: Request) -> Verdicts:
    """For every host row, from bound pods and holds alone."""
    verdicts = judge(cache, request)
    refuse_unassigned(cache, settings, request, verdicts)
    return verdicts


def refuse_unassigned(
    cache: Cache, settings: VolcanoSettings, request: Request, verdicts: Verdicts
) -> None:
    """Rule out the host rows whose plugin needs an assignment that nothing would write."""
    assigned = (*_ASSIGNED_BY_VOLCANO, *settings.assigned_dialects)
    for demand in request.demands:
        for table in cache.tables(demand.resource):
            if table.kind.steered and table.kind.dialect not in assigned:
                hosts = table.host[: table.size]
                verdicts.refuse(hosts[hosts > 0], _unassigned(table.kind.dialect))


def _unassigned(dialect: str) -> Reason:
    text = f"Volcano does not assign {dialect} devices, so the pod would bind and fail to start"
    return Reason("unassigned", text)


def changes(cache: Cache, holds: Holds) -> int:
    """Goes up whenever a verdict may have changed."""
    return cache.generation + cache.gains + cache.ledger.releases + holds.changes


def with_guests(cache: Cache, priority: float, guests: Iterable[Guest]) -> tuple[Booker, bool]:
    """The room that the guests leave, and whether they all found theirs."""
    alike: defaultdict[Hashable, list[Guest]] = defaultdict(list)
    for request, host in guests:
        alike[request.shape].append((request, host))
    booker, seated = Booker(cache, priority), True
    for group in alike.values():
        hosts = np.array([host for _, host in group], np.intp)
        # A guest takes its devices whatever we think of its memory.
        seated &= bool(booker.book(replace(group[0][0], check=None), hosts, hosts).all())
    return booker, seated


def memory_findings(cache: Cache, request: Request, hosts: Array) -> Iterator[MemoryFinding]:
    """For each type of device that the pod may have been given on these nodes."""
    for demand in request.demands:
        for room in rooms(cache, request, demand, hosts):
            usable = room.open & np.isin(room.hosts, hosts)
            for number in set(np.broadcast_to(room.type, usable.shape)[usable].tolist()):
                yield from (found for ask in room.asks if (found := ask.offers[number].memory))
