"""The decisions behind the scheduler verbs. Nothing here awaits, so each sees one cache."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from extender.cluster.cache import Cache
from extender.cluster.ledger import ADVICE
from extender.cluster.tables import Array
from extender.cluster.views import WaitingView
from extender.dialects.contract import Assignment
from extender.errors import BadInput
from extender.objects.pod import Pod
from extender.scheduling import reasons
from extender.scheduling.ask import MemoryFinding
from extender.scheduling.choose import Seat, choices, choose, recommendation
from extender.scheduling.filter import judge, rooms
from extender.scheduling.packing import Packing
from extender.scheduling.preempt import helped_by_eviction
from extender.scheduling.reasons import Reason, Verdicts
from extender.scheduling.request import Request, read_request
from extender.scheduling.score import CROWDED, Ranking, rank
from extender.scheduling.waitlist import Waitlist
from extender.settings import Settings
from extender.workloads.membership import Membership

# The bind follows within milliseconds, unless kube-scheduler is waiting for volumes.
ADVICE_SECONDS = 5.0
# Of pods that wait for the same thing, this many are woken at a time.
WAKE_ALIKE = 64


@dataclass(frozen=True, slots=True)
class Filtered:
    """The arrays follow the order of the names offered."""

    request: Request | None
    """None if the pod cannot be read; the verdicts then say why."""
    hosts: Array
    verdicts: Verdicts
    passed: Array
    """The nodes that fit, or the shortlist of them."""


@dataclass(frozen=True, slots=True)
class Assumed:
    """What binding a pod takes."""

    request: Request
    pod: Pod
    """As it will be once bound."""
    assignment: Assignment
    lock_keys: frozenset[str]
    memory: tuple[MemoryFinding, ...]
    """For the types of device that the pod got."""


class Scheduler:
    """`member`, wherever it appears, is the pod's membership as completed from its workload."""

    def __init__(self, cache: Cache, settings: Settings) -> None:
        self.cache = cache
        self.settings = settings
        self.packing = Packing()
        self.waitlist = Waitlist(cache)

    def request(self, pod: Pod, member: Membership | None = None) -> Request:
        """Raises BadInput."""
        return read_request(pod, self.cache.dialects, self.settings, member)

    def filter(self, pod: Pod, names: list[str], member: Membership | None = None) -> Filtered:
        uid, hosts = pod.metadata.uid, self.cache.hosts.rows(names)
        self.cache.ledger.drop(uid)
        try:
            request = self.request(pod, member)
        except BadInput as error:
            verdicts = Verdicts.passing(len(names))
            verdicts.refuse(slice(None), reasons.bad_request(str(error)))
            self.waitlist.refuse(pod, None, hosts, verdicts.counts())
            return Filtered(None, hosts, verdicts, verdicts.codes == 0)
        verdicts = judge(self.cache, request, hosts)
        passed = verdicts.codes == 0
        fitting = np.flatnonzero(passed)
        if not len(fitting):
            if names != [pod.status.nominated_node_name]:
                self._note_unoffered(request, hosts, verdicts)
                self.waitlist.refuse(pod, request, hosts, verdicts.counts())
        elif request.demands:
            self.waitlist.remove(uid)
            self.packing.learn(request)
            limit = 0 if pod.spec.states_preferences else self.settings.scheduling.shortlist
            # With one node left, prioritize is not called.
            if len(fitting) == 1 or 0 < limit < len(fitting):
                keys = self._recommend(request, hosts[fitting]).keys
                passed[fitting[np.argsort(keys, kind="stable")[max(limit, 1) :]]] = False
        return Filtered(request, hosts, verdicts, passed)

    def prioritize(self, pod: Pod, names: list[str], member: Membership | None = None) -> Array:
        """A whole number from 0 to 10 for each name."""
        return self.scores(pod, self.cache.hosts.rows(names), member)

    def scores(self, pod: Pod, hosts: Array, member: Membership | None = None) -> Array:
        self.cache.ledger.drop(pod.metadata.uid)
        try:
            request = self.request(pod, member)
        except BadInput:
            return np.zeros(len(hosts), np.int8)
        if not request.demands or not len(hosts):
            return np.zeros(len(hosts), np.int8)
        if pod.spec.states_preferences:
            return rank(self.cache, self.packing, request, hosts).tier_scores()
        return self._recommend(request, hosts).scores()

    def preempt(
        self, pod: Pod, victims: Mapping[str, Sequence[str]], member: Membership | None = None
    ) -> list[str]:
        """The nodes on which evicting the victims, given by uid, would let the pod in."""
        try:
            return helped_by_eviction(self.cache, self.request(pod, member), victims)
        except BadInput:
            return []

    def assume(self, pod: Pod, node: str, member: Membership | None = None) -> Assumed | Reason:
        """Check again, choose devices, and count the pod as bound. Replaces an earlier choice."""
        cache = self.cache
        cache.forget(pod.metadata.uid)
        cache.ledger.drop(pod.metadata.uid)
        try:
            request = self.request(pod, member)
        except BadInput as error:
            return reasons.bad_request(str(error))
        if reason := judge(cache, request, cache.hosts.rows([node])).reason(0):
            return reason
        seats: list[Seat] | None = []
        if request.demands and (host := cache.host(node)):
            # Leave what was recommended to others, if that is possible.
            seats = choose(cache, self.packing, request, host, ADVICE) or choose(
                cache, self.packing, request, host, request.priority
            )
        if seats is None:
            return reasons.BUSY
        assumed = self._assign(request, node, seats)
        cache.assume(assumed.pod)
        return assumed

    def tick(self) -> None:
        """Apply the passing of time. Call about once a second."""
        self.cache.tick()
        self.waitlist.tick()

    def waiting(self) -> list[WaitingView]:
        return list(self.waitlist.views.values())

    def unblocked(self) -> Iterator[Pod | None]:
        """Waiting pods that would now fit. Yields None after other work, so a caller can pause."""
        gains = self.waitlist.gains
        left: dict[Hashable, int] = {}
        for uid, refused in list(self.waitlist.refused.items()):
            request = refused.request
            if refused.gains == gains or self.waitlist.refused.get(uid) is not refused:
                continue
            alike = (request.shape, refused.offered)
            if alike not in left:
                fitting = (judge(self.cache, request, refused.hosts).codes == 0).any()
                left[alike] = WAKE_ALIKE if fitting else -1
                yield None
            if left[alike]:
                refused.gains = gains
            if left[alike] > 0:
                left[alike] -= 1
                yield request.pod

    def best_refused(self, request: Request, hosts: Array) -> MemoryFinding | None:
        """The roomiest type of device on these nodes, if the analysis refuses the pod on all."""
        offered = np.zeros(self.cache.hosts.size, bool)
        offered[hosts] = True
        offers = [
            offer
            for demand in request.demands
            for room in rooms(self.cache, request, demand, hosts)
            for ask in room.asks
            for number in np.flatnonzero(
                np.bincount(room.type[:, offered[room.hosts]].ravel())
            ).tolist()
            if (offer := ask.offers[number]).memory
        ]
        if any(offer.share for offer in offers):
            return None
        findings = [offer.memory for offer in offers if offer.memory]
        return max(findings, key=lambda finding: finding.usable_bytes, default=None)

    def _recommend(self, request: Request, hosts: Array) -> Ranking:
        """Rank the nodes, and set the best aside until the pod's bind arrives."""
        cache = self.cache
        ranking = rank(cache, self.packing, request, hosts)
        best = ranking.keys.argmin()
        host = cache.host(cache.hosts.name[hosts[best]])
        if host and ranking.tiers[best] != CROWDED:
            seats = choose(cache, self.packing, request, host, ADVICE)
            if seats:
                claim = recommendation(cache, request, host, seats)
                cache.ledger.put(request.uid, claim, ADVICE_SECONDS)
        return ranking

    def _note_unoffered(self, request: Request, hosts: Array, verdicts: Verdicts) -> None:
        """Say so if the scheduler's sampling, or one of its own filters, hid a node that fits."""
        if len(hosts) >= len(self.cache.hosts.row_of) or not request.demands:
            return
        elsewhere = np.flatnonzero(judge(self.cache, request).codes == 0)
        if len(elsewhere):
            note = f" ({self.cache.hosts.name[elsewhere[0]]} would fit, but was not offered)"
            verdicts.reasons.values = [
                reason._replace(text=reason.text + note) for reason in verdicts.reasons.values
            ]

    def _assign(self, request: Request, node: str, seats: list[Seat]) -> Assumed:
        annotations: dict[str, str] = {}
        labels: dict[str, str] = {}
        lock_keys = set()
        for seat in seats:
            inventory = seat.stock.inventory
            if not inventory.steered:
                continue
            dialect, vids = self.cache.dialects[inventory.dialect], None
            if dialect.numbers_slices:
                usage = seat.stock.usage(self.cache.tenants_on(node))
                vids = [usage.vids(position) for position in range(len(inventory.devices))]
            written = dialect.assignment(
                request.pod, node, seat.room.demand, choices(seat, vids), self.cache.wall()
            )
            annotations |= written.annotations
            labels |= written.labels
            lock_keys.add(dialect.lock_key)
        memory = tuple(finding for seat in seats for finding in seat.memory_findings())
        pod = request.pod
        metadata = replace(pod.metadata, annotations=pod.metadata.annotations | annotations)
        bound = replace(pod, metadata=metadata, spec=replace(pod.spec, node_name=node))
        assignment = Assignment(annotations, labels)
        return Assumed(request, bound, assignment, frozenset(lock_keys - {""}), memory)
