"""Places a job's crews, which may differ in what they need, on one set of nodes."""

from collections.abc import Iterator

import numpy as np

from extender.cluster.cache import Cache
from extender.cluster.ledger import Claim
from extender.cluster.tables import Array
from extender.dialects.agent_report import Fabric
from extender.scheduling.jobs.arrange import ABSENT, OPEN, arrange
from extender.scheduling.jobs.booker import Booker
from extender.scheduling.jobs.graph import Costs
from extender.scheduling.jobs.needs import Crew, Needs
from extender.scheduling.jobs.offerable import one_per_node
from extender.scheduling.jobs.sites import DOMAIN, RACK, distances

# Up to this size, placing role by role is tried even where all roles could swap places.
SMALL_JOB = 32
# A small job is planned afresh around its master on this many different nodes.
_HOMES_TRIED = 8


class Seating:
    def __init__(self, cache: Cache, needs: Needs, crews: list[Crew], own: Claim | None) -> None:
        hosts, size = cache.hosts, cache.hosts.size
        ailing = hosts.slow[:size] | hosts.jammed[:size] | (hosts.fabric[:size] >= Fabric.DEGRADED)
        self.reluctance = 2 * needs.reluctance + ailing
        self._needs, self._sites = needs, hosts.site[:, :size]
        self._booker = Booker(cache, needs.lead.priority, own)
        self._homes_left = _HOMES_TRIED
        self.given = np.full(needs.pods, OPEN)
        """The rows of the ranks that are bound or promised."""
        self.given[list(needs.bound)] = list(needs.bound.values())
        self.crews = [rest for crew in crews if len((rest := self._keep_promises(crew)).ranks)]
        """Those of the other ranks."""

    def rooms(self) -> list[Array]:
        """For each crew on its own, how many of its pods each host row could take."""
        return [self._capacity(self._booker, crew, self.given, crew.offered) for crew in self.crews]

    def placements(self, costs: Costs, rooms: list[Array]) -> Iterator[tuple[Array, Booker]]:
        given, crews = self.given, self.crews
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
                if len(given) > SMALL_JOB or all((room == shared).all() for room in rooms):
                    return
        pairs = list(zip(crews, rooms, strict=True))
        fewest_first = sorted(pairs, key=lambda pair: len(pair[0].ranks))
        tightest_first = sorted(pairs, key=lambda pair: pair[1].sum() - len(pair[0].ranks))
        if guide is None:
            largest, room = fewest_first[-1]
            guide = self._arrange(
                costs, room, _opened(np.where(given == OPEN, ABSENT, given), largest)
            )
        for order in (fewest_first, tightest_first, fewest_first[::-1]):
            if found := self._crew_by_crew(costs, order, guide):
                yield found
                break
        (master, room), *others = fewest_first
        if others and len(master.ranks) == 1 and len(given) <= SMALL_JOB:
            for home in self._homes(room, others[-1][1], guide):
                only = np.arange(len(room)) == home
                if found := self._crew_by_crew(costs, [(master, only), *others], guide):
                    yield found

    def _homes(self, room: Array, others: Array, guide: Array) -> list[int]:
        """Nodes for a master that differ in some way, those nearest to its workers first."""
        nodes = np.flatnonzero(room)
        sites = self._sites.take(nodes, axis=1)
        apart = distances(sites[:, :, None], self._sites[:, None, guide[guide > 0]])
        nodes = nodes.take(np.lexsort((-others.take(nodes), apart.mean(axis=1))))[:256]
        traits = (
            *np.maximum(self._sites[DOMAIN:, nodes], 0),
            room.take(nodes),
            others.take(nodes),
            self.reluctance.take(nodes),
            np.isin(nodes, self.given) * nodes,
        )
        firsts = np.sort(np.unique(traits, axis=1, return_index=True)[1])[: self._homes_left]
        self._homes_left -= len(firsts)
        return list(nodes.take(firsts).tolist())

    def _keep_promises(self, crew: Crew) -> Crew:
        promised = self._needs.promised
        if not promised:
            return crew
        ranks = np.intersect1d(crew.ranks, list(promised)).astype(np.intp)
        hosts = np.array([promised[rank] for rank in ranks.tolist()], np.intp)
        kept = self._booker.book(crew.request, ranks, hosts)
        self.given[ranks[kept]] = hosts[kept]
        return Crew(crew.request, crew.ranks[self.given[crew.ranks] == OPEN], crew.offered)

    def _capacity(self, booker: Booker, crew: Crew, given: Array, allowed: Array) -> Array:
        if not one_per_node(crew.request.pod):
            return booker.capacity(crew.request, allowed, self._needs.pods)
        room = booker.capacity(crew.request, allowed, 1)
        room[given[given > 0]] = 0
        return room

    def _as_before(self, rooms: list[Array]) -> Booker | None:
        """The booking of the previous placement, if nothing speaks against it."""
        previous, settled = self._needs.previous, self.given != OPEN
        if previous is None or (previous != self.given)[settled].any():
            return None
        for crew, room in zip(self.crews, rooms, strict=True):
            hosts = previous.take(crew.ranks)
            if not room.take(hosts).all() or self.reluctance.take(hosts).any():
                return None
        return self._booked(previous)

    def _booked(self, placement: Array) -> Booker | None:
        booker = self._booker.fork()
        fitted = (booker.book(c.request, c.ranks, placement[c.ranks]).all() for c in self.crews)
        return booker if all(fitted) else None

    def _crew_by_crew(
        self, costs: Costs, order: list[tuple[Crew, Array]], guide: Array
    ) -> tuple[Array, Booker] | None:
        """Each crew goes near where the largest is expected, on nodes that the later can spare."""
        booker, placed = self._booker.fork(), np.where(self.given == OPEN, ABSENT, self.given)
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
        poor = np.flatnonzero(room * self.reluctance)
        if len(poor):
            willing = room * (self.reluctance == 0)
            missing = np.count_nonzero(given == OPEN) - willing.sum()
            # Beside the job's other places if possible, or else from few racks.
            placed = np.bincount(given[given > 0], minlength=len(room))
            racks = np.unique(self._sites[RACK], return_inverse=True)[1]
            near = (-np.bincount(racks, each).take(racks) for each in (room, willing + placed))
            keys = (racks, *near, self.reluctance)
            poor = poor.take(np.lexsort([each.take(poor) for each in keys]))
            theirs = room.take(poor)
            willing[poor] = np.clip(missing - (theirs.cumsum() - theirs), 0, theirs)
            room = willing
        return arrange(costs, self._sites, room, given, self._needs.previous)


def _opened(placement: Array, crew: Crew) -> Array:
    opened = placement.copy()
    opened[crew.ranks] = OPEN
    return opened
