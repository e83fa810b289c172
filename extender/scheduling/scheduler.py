"""The decisions behind the scheduler verbs. Nothing here awaits, so each sees one cache."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from extender.cluster.cache import Cache
from extender.cluster.ledger import ADVICE
from extender.cluster.tables import Array
from extender.cluster.views import WaitingView
from extender.errors import BadInput
from extender.objects.pod import Pod
from extender.scheduling import reasons
from extender.scheduling.advice import Adviser
from extender.scheduling.ask import MemoryFinding
from extender.scheduling.assign import Assumed, assign
from extender.scheduling.choose import Seat, choose
from extender.scheduling.filter import judge, rooms
from extender.scheduling.jobs.holds import Holds
from extender.scheduling.packing import Packing
from extender.scheduling.preempt import helped_by_eviction
from extender.scheduling.reasons import Reason, Verdicts
from extender.scheduling.request import Request, read_request
from extender.scheduling.score import backed_up, host_scores
from extender.scheduling.waitlist import Refused, Waitlist
from extender.settings import Settings
from extender.workloads.membership import Membership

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


class Scheduler:
    """`member`, wherever it appears, is the pod's membership as completed from its workload."""

    def __init__(self, cache: Cache, settings: Settings) -> None:
        self.cache = cache
        self.settings = settings
        self.packing = Packing(cache)
        self.adviser = Adviser(cache, self.packing)
        self.waitlist = Waitlist(cache)
        self.holds = Holds(cache, settings)

    def request(self, pod: Pod, member: Membership | None = None) -> Request:
        """Raises BadInput."""
        return read_request(pod, self.cache.dialects, self.settings, member)

    def filter(self, pod: Pod, names: list[str], member: Membership | None = None) -> Filtered:
        uid, hosts = pod.metadata.uid, self.cache.hosts.rows(names)
        self.adviser.withdraw(uid)
        try:
            request = self.request(pod, member)
        except BadInput as error:
            verdicts = Verdicts.passing(len(names))
            verdicts.refuse(slice(None), reasons.bad_request(str(error)))
            self.waitlist.refuse(pod, None, names, hosts, verdicts)
            return Filtered(None, hosts, verdicts, verdicts.codes == 0)
        verdicts = self._judge(request, hosts)
        passed = verdicts.codes == 0
        fitting = np.flatnonzero(passed)
        if not len(fitting):
            if names != [pod.status.nominated_node_name] and not request.is_planned:
                self._note_unoffered(request, hosts, verdicts)
            self.waitlist.refuse(pod, request, names, hosts, verdicts)
            return Filtered(request, hosts, verdicts, passed)
        self.waitlist.remove(uid)
        if request.demands:
            self.packing.learn(request)
        if request.demands and not request.is_planned:
            limit = 0 if pod.spec.states_preferences else self.settings.scheduling.shortlist
            kept = self.adviser.narrow(request, hosts.take(fitting), limit)
            if kept is not None:
                passed = np.zeros_like(passed)
                passed[fitting.take(kept)] = True
        return Filtered(request, hosts, verdicts, passed)

    def put_off(self, filtered: Filtered) -> bool:
        """Whether the pod should ask again later, as its bind would outwait the scheduler."""
        request = filtered.request
        if not (
            request and request.demands and backed_up(self.cache, filtered.hosts, filtered.passed)
        ):
            return False
        self.adviser.withdraw(request.uid)
        return True

    def prioritize(self, pod: Pod, names: list[str], member: Membership | None = None) -> Array:
        """A whole number from 0 to 10 for each name."""
        return self.scores(pod, self.cache.hosts.rows(names), member)

    def scores(self, pod: Pod, hosts: Array, member: Membership | None = None) -> Array:
        try:
            request = self.adviser.expected(pod) or self.request(pod, member)
        except BadInput:
            return np.zeros(len(hosts), np.int8)
        if request.is_planned or not len(hosts):
            return np.zeros(len(hosts), np.int8)
        if not request.demands:
            return host_scores(self.cache, self.packing, request, hosts)
        return self.adviser.scores(request, hosts)

    def preempt(
        self, pod: Pod, victims: Mapping[str, Sequence[str]], member: Membership | None = None
    ) -> list[str]:
        """The nodes on which evicting the victims, given by uid, would let the pod in."""
        try:
            request = self.request(pod, member)
        except BadInput:
            return []
        return helped_by_eviction(self.cache, self.holds, request, victims)

    def assume(self, pod: Pod, node: str, member: Membership | None = None) -> Assumed | Reason:
        """Check again, choose devices, and count the pod as bound. Replaces an earlier choice."""
        cache, uid = self.cache, pod.metadata.uid
        self.adviser.withdraw(uid)
        try:
            request = self.request(pod, member)
        except BadInput as error:
            return reasons.bad_request(str(error))
        with self.holds.redeeming(request):
            with cache.without([uid] if uid in cache.assumed else []):
                assumed = self._seat(request, node)
            if isinstance(assumed, Assumed):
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
        yield from self.holds.review()
        gains = self.waitlist.gains
        left: dict[Hashable, int] = {}
        for uid, refused in list(self.waitlist.refused.items()):
            request = refused.request
            if refused.gains == gains or self.waitlist.refused.get(uid) is not refused:
                continue
            alike = (request.shape, refused.offered, refused.unseen)
            if alike not in left:
                wanted = request.job_pods if request.is_planned else WAKE_ALIKE
                left[alike] = wanted if self._fits_now(refused) else -1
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

    def _judge(self, request: Request, hosts: Array) -> Verdicts:
        if self.holds.covers(request):
            return self.holds.judge(request, hosts)
        # This may hold room for the workers, which the helper must then leave alone.
        reason = self.holds.obstacle(request) if request.is_helper else None
        verdicts = judge(self.cache, request, hosts)
        if reason:
            verdicts.refuse(slice(None), reason)
        return verdicts

    def _fits_now(self, refused: Refused) -> bool:
        request = refused.request
        if self.holds.covers(request):
            return self.holds.obstacle(request) is None
        return bool((self._judge(request, refused.hosts(self.cache.hosts)).codes == 0).any())

    def _seat(self, request: Request, node: str) -> Assumed | Reason:
        cache = self.cache
        if reason := judge(cache, request, cache.hosts.rows([node])).reason(0):
            return reason
        seats: list[Seat] | None = []
        if request.demands and (host := cache.host(node)):
            # Leave what was recommended to others, if that is possible.
            seats = choose(cache, self.packing, request, host, ADVICE) or choose(
                cache, self.packing, request, host, request.priority
            )
        return reasons.BUSY if seats is None else assign(cache, request, node, seats)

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
