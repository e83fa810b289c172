"""The decisions behind Volcano's predicate and prioritize. Nothing here awaits.

Volcano takes one task at a time and asks about every node in turn, so all nodes are judged at the
task's first call and the rest are look-ups.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np

from extender.cluster.ledger import ADVICE
from extender.cluster.tables import Array
from extender.objects.pod import Pod
from extender.scheduling import reasons
from extender.scheduling.ask import MemoryFinding
from extender.scheduling.reasons import Reason, Verdicts
from extender.scheduling.request import Request, read_request
from extender.scheduling.scheduler import Scheduler
from extender.scheduling.score import MAX_SCORE, host_scores, rank
from extender.scheduling.volcano.fence import Fence
from extender.scheduling.volcano.gang import Gang
from extender.scheduling.volcano.nodes import (
    Guest,
    Offers,
    changes,
    memory_findings,
    verdicts_for,
    with_guests,
)
from extender.workloads.membership import Membership

# Volcano adds our scores to its plugins' own, which with default weights stay below this.
POINTS_PER_SCORE = 1000
# Volcano's default --minimum-feasible-nodes. It never stops searching with fewer.
_LEAST_SAMPLE = 100
_FREED_BY_LEAVERS = frozenset((reasons.BUSY, reasons.NO_CPU, reasons.NO_HOST_MEMORY))
_GUESTS = "volcano/guests"
# A job that Volcano has not asked about for this long has started, gone, or lost its turn.
_FORGET_SECONDS = 300.0


@dataclass(slots=True)
class _Sheet:
    """The verdicts for all pods of one shape, as of one state of the cache."""

    shape: Hashable
    changes: int
    verdicts: Verdicts
    by_host: list[Reason | None]
    beside_guests: dict[Hashable, Reason | None] = field(default_factory=dict)


@dataclass(slots=True)
class _Steering:
    gang: Gang
    fence: Fence
    used_at: float = 0.0


@dataclass(slots=True)
class Task:
    """One pod, while Volcano looks for its node."""

    request: Request
    sheet: _Sheet
    steering: _Steering | None
    passed: set[int] = field(default_factory=set)


class Placer:
    def __init__(self, scheduler: Scheduler) -> None:
        self.requests: dict[str, Request] = {}
        """By uid, the unbound pods that Volcano has shown us."""
        self.on_placed: list[Callable[[Request, set[MemoryFinding]], None]] = []
        """Told when the watch shows one of them bound."""
        self.scheduler = scheduler
        self.offers = Offers(scheduler.cache)
        self._cache = scheduler.cache
        self._sheet: _Sheet | None = None
        self._steerings: dict[str, _Steering] = {}
        self._swept_at = self._cache.clock()
        self._cache.on_pending.append(self._pod_changed)

    def read(self, pod: Pod, member: Membership | None = None) -> Request:
        """With the worst stage, as Volcano reuses a refusal for other ranks. Raises BadInput."""
        settings = self.scheduler.settings
        request = read_request(pod, self._cache.dialects, settings, member, worst_stage=True)
        self.requests[request.uid] = request
        return request

    def task(self, pod: Pod, member: Membership | None = None) -> Task:
        """Raises BadInput."""
        self._sweep()
        request = self.read(pod, member)
        return Task(request, self._sheet_for(request), self._steering(request))

    def predicate(
        self, task: Task, node: str, guests: Sequence[Request] = (), must_wait: bool = False
    ) -> Reason | None:
        """`guests` are on the node for Volcano, but not bound as far as we know.

        `must_wait` means that Volcano can only queue the pod behind others that are leaving.
        """
        sheet, host = self._current(task), self._cache.hosts.row_of[node]
        reason = sheet.by_host[host]
        if task.steering:
            outside = task.steering.fence.check(task.request, sheet.verdicts, host)
            if outside and host and not (reason and reason.never):
                return outside
        if reason is None and guests and task.request.demands:
            reason = self._beside(task, host, guests)
        # Refusing would have it evict more pods elsewhere. It asks again before it binds.
        if reason is None or (must_wait and reason in _FREED_BY_LEAVERS):
            task.passed.add(host)
            return None
        return reason

    def scores(self, task: Task, hosts: Array, guests: Callable[[], list[Guest]]) -> Array:
        """For each of the host rows that Volcano offers. `guests` is called only if needed."""
        if not hosts.any():
            return np.zeros(len(hosts), np.intp)
        if task.steering:
            allowed = self._plannable(task, task.steering, hosts)
            host = task.steering.gang.steer(task.request, hosts[hosts > 0], allowed)
            if host is not None:
                return np.asarray((hosts == host) * MAX_SCORE * POINTS_PER_SCORE)
        cache = self._cache
        booker, _ = with_guests(cache, ADVICE, guests())
        cache.ledger.put(_GUESTS, booker.claim(np.arange(cache.hosts.size)), 0)
        try:
            return self._packed(task.request, hosts).astype(np.intp) * POINTS_PER_SCORE
        finally:
            cache.ledger.drop(_GUESTS)

    def _packed(self, request: Request, hosts: Array) -> Array:
        if not request.demands:
            return host_scores(self._cache, self.scheduler.packing, request, hosts)
        ranking = rank(self._cache, self.scheduler.packing, request, hosts)
        return ranking.tier_scores() if request.pod.spec.states_preferences else ranking.scores()

    def _current(self, task: Task) -> _Sheet:
        if task.sheet.changes != changes(self._cache, self.scheduler.holds):
            task.sheet = self._sheet_for(task.request)
        return task.sheet

    def _sheet_for(self, request: Request) -> _Sheet:
        sheet, shape, now = self._sheet, request.shape, changes(self._cache, self.scheduler.holds)
        if sheet is None or (sheet.changes, sheet.shape) != (now, shape):
            verdicts = verdicts_for(self._cache, self.scheduler.settings.dialects.volcano, request)
            by_code = [None, *verdicts.reasons.values]
            by_host = list(map(by_code.__getitem__, verdicts.codes.tolist()))
            sheet = self._sheet = _Sheet(shape, now, verdicts, by_host)
        return sheet

    def _beside(self, task: Task, host: int, guests: Sequence[Request]) -> Reason | None:
        known, key = task.sheet.beside_guests, (host, *(guest.uid for guest in guests))
        if key not in known:
            request, at = task.request, np.array([host])
            booker, seated = with_guests(
                self._cache, request.priority, [(guest, host) for guest in guests]
            )
            known[key] = None if seated and booker.book(request, at, at)[0] else reasons.BUSY
        return known[key]

    def _plannable(self, task: Task, steering: _Steering, hosts: Array) -> Array:
        """The offer or, if that is only a sample, the nodes that a full search would offer."""
        size, request = self._cache.hosts.size, task.request
        allowed = np.zeros(size, bool)
        allowed[hosts] = True
        # A search stops when one node too many has passed.
        if len(hosts) >= _LEAST_SAMPLE and not allowed[list(task.passed)].all():
            allowed |= self.offers.likely(request.pod)
        allowed &= steering.fence.mask()
        return np.asarray(allowed & (self._current(task).verdicts.codes == 0))

    def _steering(self, request: Request) -> _Steering | None:
        if not (request.demands and request.member):
            return None
        steering = self._steerings.get(request.member.key)
        if not request.is_planned:
            if steering is None:  # Otherwise another of the job's roles has asked for a plan.
                return None
        elif steering is None or steering.gang.job.pods != request.job_pods:
            gang = Gang(self._cache, self.scheduler.holds, request)
            fence = Fence(self._cache, self.offers, gang, request.keep_within)
            steering = self._steerings[request.member.key] = _Steering(gang, fence)
        elif request.keep_within and not steering.fence.level:
            steering.fence = Fence(self._cache, self.offers, steering.gang, request.keep_within)
        steering.used_at = self._cache.clock()
        return steering

    def _sweep(self) -> None:
        now = self._cache.clock()
        if now - self._swept_at >= _FORGET_SECONDS:
            self._steerings = {
                key: each for key, each in self._steerings.items() if each.used_at >= self._swept_at
            }
            for uid in self.requests.keys() - self._cache.pending.keys():
                del self.requests[uid]
            self._swept_at = now

    def _pod_changed(self, uid: str) -> None:
        cache = self._cache
        if uid in cache.pending or (request := self.requests.pop(uid, None)) is None:
            return
        tenant = cache.tenant(uid)
        if tenant and request.demands:
            self.scheduler.packing.learn(request)
        if tenant and (request.check or request.warning):
            if request.check and request.member:
                request = self.scheduler.request(request.pod, request.member)  # its own stage
            findings = set(memory_findings(cache, request, cache.hosts.rows([tenant.node])))
            for listener in self.on_placed:
                listener(request, findings)
