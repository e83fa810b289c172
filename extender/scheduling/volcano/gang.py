"""One job's plan under Volcano. It is advice: nothing is held, since Volcano's queues decide
whether the job runs, and its gang plugin throws incomplete trials away without a word."""

import numpy as np

from extender.cluster.cache import Cache
from extender.cluster.tables import Array, HostSet
from extender.scheduling.jobs.holds import Holds
from extender.scheduling.jobs.job import Job
from extender.scheduling.jobs.planner import Plan
from extender.scheduling.jobs.sites import RACK, distances
from extender.scheduling.reasons import Reason
from extender.scheduling.request import Request
from extender.scheduling.volcano.nodes import changes


class Gang:
    def __init__(self, cache: Cache, holds: Holds, request: Request) -> None:
        assert request.member is not None
        self.job = Job(cache, request.member, request.job_pods)
        self._cache = cache
        self._holds = holds

    def plan(self, request: Request, allowed: Array) -> Plan | Reason:
        """A new plan on the allowed host rows, around the ranks placed so far in this trial."""
        job, offered = self.job, HostSet.of(allowed)
        job.note(request, offered)
        if job.blocked and job.blocked[1] == changes(self._cache, self._holds):
            return job.blocked[0]
        rank = job.rank(request.uid, request.member) or 0
        plan = self._holds.sketch(job, (request, rank, offered))
        if isinstance(plan, Reason):
            job.blocked = plan, changes(self._cache, self._holds)
            return plan
        if job.plan is None:
            for listener in self._holds.on_plan:
                listener(request, plan)
        job.plan, job.blocked = plan, None
        return plan

    def start_over(self) -> None:
        """Volcano has discarded whatever it had placed."""
        self.job.promised_at[:] = -np.inf
        self.job.blocked = None

    def steer(self, request: Request, offered: Array, allowed: Array) -> int | None:
        """The host row, among those offered, that the pod should get. None without a plan.

        `allowed` masks the rows that a plan may use: more than those offered, in a sample.
        """
        job = self.job
        rank = job.rank(request.uid, request.member)
        if rank is None:
            return None
        if job.promised_at[rank] > 0:
            self.start_over()
        news = job.note(request, HostSet.of(allowed))
        if (
            news
            or job.plan is None
            or not allowed[job.plan.placement[rank]]
            or job.unreachable(request, job.plan.placement * ~job.started)
        ):
            self.plan(request, allowed)
        if job.plan is None:
            return None
        placement = job.plan.placement
        job.promised_at[rank] = np.inf
        if placement[rank] not in offered:
            self._move(placement, rank, offered)
        return int(placement[rank])

    def _move(self, placement: Array, rank: int, offered: Array) -> None:
        """Trade places with a later rank in the same rack. Failing that, open no new rack."""
        later = (self.job.promised_at < 0) & ~self.job.started
        sites = self._cache.hosts.site
        apart = distances(sites[:, offered], sites[:, placement[rank], None])
        planned = np.isin(offered, placement[later])
        new_rack = ~np.isin(sites[RACK, offered], sites[RACK, placement])
        chosen = offered[np.lexsort((planned != (apart <= RACK), apart, new_rack))[0]]
        placement[np.flatnonzero(later & (placement == chosen))[:1]] = placement[rank]
        placement[rank] = chosen
