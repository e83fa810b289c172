"""A node for every rank of a job, or how close it came. It changes nothing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from extender.cluster.cache import Cache
from extender.cluster.ledger import Claim
from extender.cluster.tables import Array
from extender.dialects.agent_report import Fabric
from extender.scheduling.jobs.arrange import ABSENT, OPEN, arrange
from extender.scheduling.jobs.booker import Booker
from extender.scheduling.jobs.graph import Costs, graph_of
from extender.scheduling.jobs.hardware import fleets
from extender.scheduling.jobs.needs import Crew, Needs, by_stage
from extender.scheduling.jobs.offerable import one_per_node
from extender.scheduling.jobs.sites import RACK, SCOPES
from extender.scheduling.reasons import Reason

# Under keep-within, this many of the tightest domains are tried, and the roomiest.
_DOMAINS_TRIED = 3
# Up to this size, placing role by role is tried even where all roles could swap places.
_SMALL_JOB = 32


@dataclass(frozen=True)
class Plan:
    placement: Array
    """Each rank's host row."""
    claim: Claim
    """The room for the ranks that are not bound."""
    costs: Costs


def draft(cache: Cache, needs: Needs, own: Claim | None = None) -> Plan | Reason:
    """`own` is the claim that the plan would replace."""
    return _Planner(cache, needs, own).plan()


class _Planner:
    def __init__(self, cache: Cache, needs: Needs, own: Claim | None) -> None:
        self._cache, self._needs, self._lead = cache, needs, needs.lead
        self._booker = Booker(cache, self._lead.priority, own)
        size = cache.hosts.size
        self._sites = cache.hosts.site[:, :size]
        hosts = cache.hosts
        ailing = hosts.slow[:size] | hosts.jammed[:size] | (hosts.fabric[:size] >= Fabric.DEGRADED)
        self._reluctance = 2 * needs.reluctance + ailing
        self._given = np.full(needs.pods, OPEN)
        self._given[list(needs.bound)] = list(needs.bound.values())
        self._every_crew = [part for crew in needs.crews for part in by_stage(cache, crew)]
        self._crews = [
            rest for crew in self._every_crew if len((rest := self._keep_promises(crew)).ranks)
        ]

    def plan(self) -> Plan | Reason:
        needs, given = self._needs, self._given
        check = self._lead.check
        graph = graph_of(check.training.spec if check else None, needs.pods)
        rooms = [self._capacity(self._booker, crew, given, crew.offered) for crew in self._crews]
        options: list[tuple[tuple[float, ...], Array, Booker, Costs]] = []
        closest, nearest = 0, ""
        for fleet in fleets(self._cache, self._every_crew, given[given > 0]):
            costs = Costs(graph, fleet.device)
            for nodes in self._domains(fleet.nodes, rooms):
                within = [room * nodes for room in rooms]
                pairs = zip(self._crews, within, strict=True)
                fitting = sum(min(len(crew.ranks), int(room.sum())) for crew, room in pairs)
                # Crews mostly compete for the same room.
                if (together := min(fitting, int(np.max(within or [0], axis=0).sum()))) > closest:
                    closest, nearest = together, f" on {fleet.name}"
                if fitting < np.count_nonzero(given == OPEN):
                    continue
                for placement, booker in self._placements(costs, within):
                    seconds = float(f"{costs.seconds(self._sites.take(placement, axis=1)):.6e}")
                    size = fleet.device.usable_bytes if fleet.device else 0
                    merit = fleet.drawbacks, self._reluctance[placement].sum(), seconds, size
                    options.append((merit, placement, booker, costs))
        if not options:
            return self._shortfall(closest, nearest)
        _, placement, booker, costs = min(options, key=lambda option: option[0])
        held = placement.copy()
        held[list(needs.bound)] = 0
        return Plan(placement, booker.claim(held), costs)

    def _shortfall(self, closest: int, where: str) -> Reason:
        needs, within = self._needs, self._lead.keep_within
        most = min(int(np.count_nonzero(self._given >= 0)) + closest, needs.pods - 1)
        scope = f" in one {within}" if within else ""
        text = f"job {needs.name} needs {needs.pods} pods{scope}, and only {most} fit{where}"
        return Reason("job_does_not_fit", text, never=False)

    def _keep_promises(self, crew: Crew) -> Crew:
        promised = self._needs.promised
        if not promised:
            return crew
        ranks = np.intersect1d(crew.ranks, list(promised)).astype(np.intp)
        hosts = np.array([promised[rank] for rank in ranks.tolist()], np.intp)
        kept = self._booker.book(crew.request, ranks, hosts)
        self._given[ranks[kept]] = hosts[kept]
        return Crew(crew.request, crew.ranks[self._given[crew.ranks] == OPEN], crew.offered)

    def _capacity(self, booker: Booker, crew: Crew, given: Array, allowed: Array) -> Array:
        if not one_per_node(crew.request.pod):
            return booker.capacity(crew.request, allowed, self._needs.pods)
        room = booker.capacity(crew.request, allowed, 1)
        room[given[given > 0]] = 0
        return room

    def _domains(self, nodes: Array, rooms: Sequence[Array]) -> Iterator[Array]:
        """Masks of the nodes that the whole job may use."""
        if not self._lead.keep_within:
            yield nodes
            return
        domain = self._sites[SCOPES.index(self._lead.keep_within)]
        settled = domain.take(self._given[self._given > 0])
        if len(settled) or not rooms:
            yield nodes & (domain == settled[:1].sum())
            return
        names, which = np.unique(domain, return_inverse=True)
        totals = np.array([np.bincount(which, room * nodes) for room in rooms])
        fitting = np.minimum(totals.T, [len(crew.ranks) for crew in self._crews]).sum(axis=1)
        best = np.flatnonzero(fitting == fitting.max())
        best = best.take(np.argsort(totals.max(axis=0).take(best), kind="stable"))
        few = len(best) if len(self._crews) > 1 and self._needs.pods <= _SMALL_JOB else 0
        for each in dict.fromkeys([*best[: max(_DOMAINS_TRIED, min(few, 16))], best[-1]]):
            yield nodes & (domain == names[each])

    def _placements(self, costs: Costs, rooms: list[Array]) -> Iterator[tuple[Array, Booker]]:
        given, crews = self._given, self._crews
        if not crews:
            yield given, self._booker
            return
        if (booker := self._as_before(rooms)) and self._needs.previous is not None:
            yield self._needs.previous.copy(), booker
            return
        # Where a node has room for k pods of any crew, it has room for any k of them.
        shared, guide = np.minimum.reduce(rooms), None
        if shared.sum() >= np.count_nonzero(given == OPEN):
            guide = self._arrange(costs, shared, given)
            if booker := self._booked(guide):
                yield guide, booker
                if len(given) > _SMALL_JOB or all((room == shared).all() for room in rooms):
                    return
        pairs = list(zip(crews, rooms, strict=True))
        fewest_first = sorted(pairs, key=lambda pair: len(pair[0].ranks))
        tightest_first = sorted(pairs, key=lambda pair: pair[1].sum() - len(pair[0].ranks))
        for order in (fewest_first, tightest_first, fewest_first[::-1]):
            if found := self._crew_by_crew(costs, order, guide):
                yield found
                return

    def _as_before(self, rooms: list[Array]) -> Booker | None:
        """The booking of the previous placement, if nothing speaks against it."""
        previous, settled = self._needs.previous, self._given != OPEN
        if previous is None or (previous != self._given)[settled].any():
            return None
        for crew, room in zip(self._crews, rooms, strict=True):
            hosts = previous.take(crew.ranks)
            if not room.take(hosts).all() or self._reluctance.take(hosts).any():
                return None
        return self._booked(previous)

    def _booked(self, placement: Array) -> Booker | None:
        booker = self._booker.fork()
        fitted = (booker.book(c.request, c.ranks, placement[c.ranks]).all() for c in self._crews)
        return booker if all(fitted) else None

    def _crew_by_crew(
        self, costs: Costs, order: list[tuple[Crew, Array]], guide: Array | None
    ) -> tuple[Array, Booker] | None:
        """Each crew goes near where the largest is expected, on nodes that the later can spare."""
        booker, placed = self._booker.fork(), np.where(self._given == OPEN, ABSENT, self._given)
        if guide is None:
            largest, room = max(order, key=lambda pair: len(pair[0].ranks))
            guide = self._arrange(costs, room, _opened(placed, largest))
        for at, (crew, allowed) in enumerate(order):
            room = self._capacity(booker, crew, placed, allowed > 0)
            if room.sum() < len(crew.ranks):
                return None
            for later, its_room in order[at + 1 :]:
                room = self._sparing(booker, crew, room, later, its_room > 0, placed)
            expected = np.where(placed == ABSENT, guide, placed)
            hosts = self._arrange(costs, room, _opened(expected, crew))[crew.ranks]
            if not booker.book(crew.request, crew.ranks, hosts).all():
                return None
            placed[crew.ranks] = hosts
        return placed, booker

    def _sparing(
        self, booker: Booker, crew: Crew, room: Array, later: Crew, allowed: Array, placed: Array
    ) -> Array:
        """`room`, without the nodes where a pod of `crew` takes more than `later` can spare."""
        before = self._capacity(booker, later, placed, allowed)
        trial, nodes = booker.fork(), np.flatnonzero(room)
        trial.book(crew.request, nodes, nodes)
        loss = before - self._capacity(trial, later, np.concatenate((placed, nodes)), allowed)
        least = np.sort(loss.take(nodes).repeat(room.take(nodes)))[len(crew.ranks) - 1]
        spare = (before.sum() - len(later.ranks)) // len(crew.ranks)
        return np.asarray(room * (loss <= max(least, spare)))

    def _arrange(self, costs: Costs, room: Array, given: Array) -> Array:
        """Ailing nodes, and those with pods to evict, give only what the others cannot."""
        poor = np.flatnonzero(room * self._reluctance)
        if len(poor):
            willing = room * (self._reluctance == 0)
            missing = np.count_nonzero(given == OPEN) - willing.sum()
            # Beside the job's other places if possible, or else from few racks.
            placed = np.bincount(given[given > 0], minlength=len(room))
            racks = np.unique(self._sites[RACK], return_inverse=True)[1]
            near = (-np.bincount(racks, each).take(racks) for each in (room, willing + placed))
            keys = (racks, *near, self._reluctance)
            poor = poor.take(np.lexsort([each.take(poor) for each in keys]))
            theirs = room.take(poor)
            willing[poor] = np.clip(missing - (theirs.cumsum() - theirs), 0, theirs)
            room = willing
        return arrange(costs, self._sites, room, given, self._needs.previous)


def _opened(placement: Array, crew: Crew) -> Array:
    opened = placement.copy()
    opened[crew.ranks] = OPEN
    return opened
