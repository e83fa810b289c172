"""keep-within under Volcano: every node outside one domain is refused, whatever the rank.

The domain must not change during a trial, and should after one that failed. Volcano reports
neither, but a task that is asked about the same node again, after a pause, is in a new cycle.
"""

from collections import defaultdict

import numpy as np

from extender.cluster.cache import Cache
from extender.cluster.tables import SLOTS, Array, HostSet
from extender.scheduling.filter import rooms
from extender.scheduling.jobs.planner import Plan
from extender.scheduling.jobs.sites import SCOPES
from extender.scheduling.reasons import Reason, Verdicts
from extender.scheduling.request import Request
from extender.scheduling.volcano.gang import Gang
from extender.scheduling.volcano.nodes import Offers

# Volcano's actions and dry runs follow each other at once; its cycles are a second apart.
_PAUSE_SECONDS = 0.1
_CYCLE_SECONDS = 0.9
# A trial opens with the same task each time, unless that one has gone or another now precedes it.
_OTHER_OPENER_SECONDS = 10.0
# No domain has this number.
_NOWHERE = 0


class Fence:
    def __init__(self, cache: Cache, offers: Offers, gang: Gang, level: str) -> None:
        self._cache = cache
        self._offers = offers
        self._gang = gang
        self._scope = SCOPES.index(level)
        self._elsewhere = Reason("keep_within", f"outside the {level} chosen for the job")
        self._why = self._elsewhere
        self._domain = _NOWHERE
        self._planned = HostSet()
        self._failed: list[int] = []
        """Domains in which we had a plan that Volcano's own predicates did not allow."""
        self._turn = 0
        self._opener = ""
        self._opened_at = self._heard_at = -np.inf
        self._asked: defaultdict[str, int] = defaultdict(int)
        """By task, a bit for each host row that Volcano asked about in this trial."""

    def check(self, request: Request, verdicts: Verdicts, host: int) -> Reason | None:
        """Call for every predicate, refused or not."""
        now, uid, bit = self._cache.clock(), request.uid, 1 << host
        if now - self._heard_at >= _PAUSE_SECONDS and self._is_new_trial(uid, bit, now):
            self._choose(request, verdicts)
            self._opener, self._opened_at = uid, now
            self._asked.clear()
        self._heard_at = now
        self._asked[uid] |= bit
        return None if self._cache.hosts.site[self._scope, host] == self._domain else self._why

    def mask(self) -> Array:
        return np.asarray(self._domains() == self._domain)

    def _domains(self) -> Array:
        return self._cache.hosts.site[self._scope, : self._cache.hosts.size]

    def _is_new_trial(self, uid: str, bit: int, now: float) -> bool:
        wait = _CYCLE_SECONDS if uid == self._opener else _OTHER_OPENER_SECONDS
        if now - self._opened_at < wait:
            return False
        # After a long silence the tasks may all be new ones, as when the job was restarted.
        return bool(self._asked[uid] & bit) or now - self._heard_at >= _OTHER_OPENER_SECONDS

    def _choose(self, request: Request, verdicts: Verdicts) -> None:
        cache, domains = self._cache, self._domains()
        self._gang.start_over()
        if not self._planned.within(HostSet.union(map(HostSet, self._asked.values()))):
            self._failed.append(self._domain)
        self._planned, self._why = HostSet(), self._elsewhere
        for tenant in cache.tenants_of(self._gang.job.member.key).values():
            if not tenant.leaving and (host := cache.hosts.row_of[tenant.node]):
                self._domain = int(domains[host])
                return
        likely = self._offers.likely(request.pod)
        free = likely & (verdicts.codes == 0)
        plan = self._gang.plan(request, free & ~np.isin(domains, self._failed))
        if isinstance(plan, Plan):
            self._domain = int(domains[plan.placement[0]])
            self._planned = HostSet.of_rows(plan.placement, len(domains))
            return
        self._failed.clear()
        self._why = plan._replace(never=True)
        never = np.array([False] + [reason.never for reason in verdicts.reasons.values])
        self._domain = self._to_preempt_in(request, likely & ~never.take(verdicts.codes), free)

    def _to_preempt_in(self, request: Request, usable: Array, free: Array) -> int:
        """Only Volcano knows whom it may evict, so each domain that is large enough gets a turn."""
        cache, domains = self._cache, self._domains()
        nominated = request.pod.status.nominated_node_name
        if any(tenant.leaving for tenant in cache.tenants_on(nominated).values()):
            return int(domains[cache.hosts.row_of[nominated]])
        pods = np.zeros(len(domains), np.intp)
        for room in rooms(cache, request, request.demands[0], None):
            slots = (room.capacity[SLOTS] * room.open).sum(axis=0)
            pods[room.hosts] = slots // np.maximum(room.count(room.asks[0]), 1)
        numbers, which = np.unique(domains, return_inverse=True)
        large = np.flatnonzero(np.bincount(which, pods * usable) >= request.job_pods)
        if not len(large):
            return _NOWHERE
        emptiest_first = large[np.argsort(-np.bincount(which, free)[large], kind="stable")]
        self._turn += 1
        return int(numbers[emptiest_first[(self._turn - 1) % len(large)]])
