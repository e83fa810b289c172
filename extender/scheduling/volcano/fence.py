"""A job's hard limits under Volcano: every node outside one domain is refused, whatever the rank.

A domain is the nodes of one model of device and one kind of network, inside one `keep-within` site.
The domain must not change during a trial, and should after one that failed. Volcano reports
neither, but a task that is asked about the same node again, after a pause, is in a new cycle.
"""

from collections import defaultdict

import numpy as np

from extender.cluster.cache import Cache
from extender.cluster.tables import SLOTS, Array, HostSet
from extender.scheduling.filter import rooms
from extender.scheduling.jobs.hardware import fleets
from extender.scheduling.jobs.needs import Crew
from extender.scheduling.jobs.planner import Plan
from extender.scheduling.jobs.sites import SCOPES
from extender.scheduling.reasons import Reason, Verdicts
from extender.scheduling.request import Request
from extender.scheduling.volcano.gang import Gang
from extender.scheduling.volcano.nodes import Offers

UNLIKE = Reason("unlike_hardware", "not the model of device, or the network, chosen for the job")
_NEW = Reason("joined_late", "joined the cluster after the job's nodes were chosen")

# Volcano's actions and dry runs follow each other at once; its cycles are a second apart.
_PAUSE_SECONDS = 0.1
_CYCLE_SECONDS = 0.9
# A trial opens with the same task each time, unless that one has gone or another now precedes it.
_OTHER_OPENER_SECONDS = 10.0
# No domain has this number.
_NOWHERE = 0
# A domain's number is its site's times this, plus its kind of hardware.
_KINDS = 1 << 20


class Fence:
    def __init__(self, cache: Cache, offers: Offers, gang: Gang, level: str) -> None:
        self.level = level
        """Empty for a job without `keep-within`."""
        self._cache = cache
        self._offers = offers
        self._gang = gang
        self._domains: Array | None = None
        """By host row, as of this trial's start. None if the job may go anywhere."""
        self._why: list[Reason | None] = []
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
        if self._domains is None:
            return None
        return self._why[host] if host < len(self._why) else _NEW

    def mask(self) -> Array:
        """The host rows inside."""
        inside = np.full(self._cache.hosts.size, self._domains is None)
        if self._domains is not None:
            inside[: len(self._domains)] = self._domains == self._domain
        return inside

    def _is_new_trial(self, uid: str, bit: int, now: float) -> bool:
        wait = _CYCLE_SECONDS if uid == self._opener else _OTHER_OPENER_SECONDS
        if now - self._opened_at < wait:
            return False
        # After a long silence the tasks may all be new ones, as when the job was restarted.
        return bool(self._asked[uid] & bit) or now - self._heard_at >= _OTHER_OPENER_SECONDS

    def _choose(self, request: Request, verdicts: Verdicts) -> None:
        cache = self._cache
        likely = self._offers.likely(request.pod)
        usable, free = likely & ~verdicts.final(verdicts.codes), likely & (verdicts.codes == 0)
        kinds = self._kinds(request, usable)
        if not (self.level or kinds.any()):
            self._domains, self._why = None, []
            return
        sites = cache.hosts.site[SCOPES.index(self.level), : len(kinds)] if self.level else 1
        domains = self._domains = np.multiply(sites, _KINDS, dtype=np.int64) + kinds
        self._gang.start_over()
        if not self._planned.within(HostSet.union(map(HostSet, self._asked.values()))):
            self._failed.append(self._domain)
        self._planned = HostSet()
        tenants = cache.tenants_of(self._gang.job.member.key).values()
        rows = (cache.hosts.row_of[each.node] for each in tenants if not each.leaving)
        if settled := max(filter(None, rows), key=kinds.__getitem__, default=0):
            self._enclose(domains, int(domains[settled]))
            return
        plan = self._gang.plan(request, free & ~np.isin(domains, self._failed))
        if isinstance(plan, Plan):
            self._planned = HostSet.of_rows(plan.placement, len(domains))
            self._enclose(domains, int(domains[plan.placement[0]]))
            return
        self._failed.clear()
        cleared = self._to_preempt_in(request, domains, usable, free)
        self._enclose(domains, cleared, plan._replace(never=True))

    def _kinds(self, request: Request, usable: Array) -> Array:
        """A number for each host row's model and network. All 0 if the job could not mix any."""
        kinds, nobody = np.zeros(len(usable), np.intp), np.zeros(0, np.intp)
        for number, fleet in enumerate(
            fleets(self._cache, [Crew(request, nobody, usable)], nobody)
        ):
            kinds[fleet.nodes] = number + 1
        # Another role's selectors and stages may allow other nodes than this pod's.
        open_to_job = kinds > 0 if len(self._gang.job.member.roles) > 1 else usable
        return kinds * (np.count_nonzero(np.bincount(kinds[open_to_job])) > 1)

    def _enclose(self, domains: Array, domain: int, why: Reason | None = None) -> None:
        elsewhere = Reason("keep_within", f"outside the {self.level} chosen for the job")
        answers = None, why or UNLIKE, why or elsewhere
        away = (domains != domain).astype(np.intp) + (domains // _KINDS != domain // _KINDS)
        self._domain, self._why = domain, [answers[each] for each in away.tolist()]

    def _to_preempt_in(self, request: Request, domains: Array, usable: Array, free: Array) -> int:
        """Only Volcano knows whom it may evict, so each domain that is large enough gets a turn."""
        cache = self._cache
        nominated = request.pod.status.nominated_node_name
        if any(tenant.leaving for tenant in cache.tenants_on(nominated).values()):
            return int(domains[cache.hosts.row_of[nominated]])
        pods = np.zeros(len(domains), np.intp)
        for room in rooms(cache, request, request.demands[0], None):
            slots = (room.capacity[SLOTS] * room.open).sum(axis=0)
            pods[room.hosts] = slots // np.maximum(room.count(room.asks[0]), 1)
        numbers, which = np.unique(domains, return_inverse=True)
        large = np.flatnonzero(np.bincount(which, pods * usable) >= self._gang.job.pods)
        if not len(large):
            return _NOWHERE
        emptiest_first = large[np.argsort(-np.bincount(which, free)[large], kind="stable")]
        self._turn += 1
        return int(numbers[emptiest_first[(self._turn - 1) % len(large)]])
