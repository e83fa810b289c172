"""A node for every rank of a job, or how close it came. It changes nothing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from extender.cluster.cache import Cache
from extender.cluster.ledger import Claim
from extender.cluster.tables import Array
from extender.scheduling.jobs.arrange import OPEN
from extender.scheduling.jobs.booker import Booker
from extender.scheduling.jobs.graph import Costs, graph_of
from extender.scheduling.jobs.hardware import fleets
from extender.scheduling.jobs.needs import Needs, by_stage
from extender.scheduling.jobs.seating import SMALL_JOB, Seating
from extender.scheduling.jobs.sites import SCOPES
from extender.scheduling.reasons import Reason

# Under keep-within, this many of the tightest domains are tried, and the roomiest.
_DOMAINS_TRIED = 3
# Where a small job's roles differ, a domain's totals do not prove that it will do.
_DOMAINS_TRIED_FOR_ROLES = 16


@dataclass(frozen=True)
class Plan:
    placement: Array
    """Each rank's host row."""
    claim: Claim
    """The room for the ranks that are not bound."""
    costs: Costs


def draft(cache: Cache, needs: Needs, own: Claim | None = None) -> Plan | Reason:
    """`own` is the claim that the plan would replace."""
    crews = [part for crew in needs.crews for part in by_stage(cache, crew)]
    seating = Seating(cache, needs, crews, own)
    given, rooms, check = seating.given, seating.rooms(), needs.lead.check
    sites = cache.hosts.site[:, : cache.hosts.size]
    options: list[tuple[Array, Booker, Costs, int]] = []
    closest, nearest = 0, ""
    for fleet in fleets(cache, crews, given[given > 0]):
        for nodes in _domains(needs, seating, sites, [room * fleet.nodes for room in rooms]):
            within = [room * (nodes & fleet.nodes) for room in rooms]
            pairs = zip(seating.crews, within, strict=True)
            fitting = sum(min(len(crew.ranks), int(room.sum())) for crew, room in pairs)
            # Crews mostly compete for the same room.
            if (together := min(fitting, int(np.max(within, axis=0, initial=0).sum()))) > closest:
                closest, nearest = together, f" on {fleet.name}"
            if fitting == np.count_nonzero(given == OPEN):
                graph = graph_of(check.training.spec if check else None, needs.pods)
                costs = Costs(graph, fleet.device)
                options += [
                    (*each, costs, fleet.drawbacks) for each in seating.placements(costs, within)
                ]
    if not options:
        return _shortfall(needs, int(np.count_nonzero(given >= 0)) + closest, nearest)

    def demerit(option: tuple[Array, Booker, Costs, int]) -> tuple[float, ...]:
        placement, _, costs, drawbacks = option
        seconds = float(f"{costs.seconds(sites.take(placement, axis=1)):.6e}")
        size = costs.model.usable_bytes if costs.model else 0
        return drawbacks, seating.reluctance.take(placement).sum(), seconds, size

    placement, booker, costs, _ = min(options, key=demerit) if len(options) > 1 else options[0]
    held = placement.copy()
    held[list(needs.bound)] = 0
    return Plan(placement, booker.claim(held), costs)


def _shortfall(needs: Needs, fitting: int, where: str) -> Reason:
    scope = f" in one {within}" if (within := needs.keep_within) else ""
    most = min(fitting, needs.pods - 1)
    text = f"job {needs.name} needs {needs.pods} pods{scope}, and only {most} fit{where}"
    return Reason("job_does_not_fit", text, never=False)


def _domains(
    needs: Needs, seating: Seating, sites: Array, rooms: Sequence[Array]
) -> Iterator[Array]:
    """Masks of the nodes that the whole job may use."""
    if not needs.keep_within:
        yield np.ones(sites.shape[1], bool)
        return
    domain = sites[SCOPES.index(needs.keep_within)]
    settled = domain.take(seating.given[seating.given > 0])
    if len(settled) or not rooms:
        yield domain == settled[:1].sum()
        return
    names, which = np.unique(domain, return_inverse=True)
    totals = np.array([np.bincount(which, room) for room in rooms])
    fitting = np.minimum(totals.T, [len(crew.ranks) for crew in seating.crews]).sum(axis=1)
    best = np.flatnonzero(fitting == fitting.max())
    willing = np.bincount(which, np.max(rooms, axis=0) * (seating.reluctance == 0))
    keys = totals.max(axis=0), -np.minimum(willing, needs.pods)
    best = best.take(np.lexsort([each.take(best) for each in keys]))
    roles = len(rooms) > 1 and needs.pods <= SMALL_JOB
    tried = best[: _DOMAINS_TRIED_FOR_ROLES if roles else _DOMAINS_TRIED]
    for each in dict.fromkeys([*tried, best[keys[0].take(best).argmax()]]):
        yield domain == names[each]
