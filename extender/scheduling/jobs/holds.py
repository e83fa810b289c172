"""Plans jobs as their pods arrive, holds the places, and steers each pod to its own.

A job is planned at its first pod, and again when a place is lost. Its holds end when every rank
is bound, when its pods are gone, or when no rank has been bound for `holdSeconds`.
"""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from extender.cluster.cache import Cache
from extender.cluster.ledger import FACTS_ONLY, Claim
from extender.cluster.tables import Array, HostSet
from extender.errors import BadInput
from extender.objects.pod import Pod
from extender.scheduling.filter import judge
from extender.scheduling.jobs.booker import overtaken
from extender.scheduling.jobs.job import Job, Siblings
from extender.scheduling.jobs.offerable import offerable
from extender.scheduling.jobs.planner import Plan, draft
from extender.scheduling.jobs.sites import Sites
from extender.scheduling.reasons import Reason, Verdicts
from extender.scheduling.request import Request, read_request
from extender.settings import Settings
from extender.workloads.membership import Membership, membership

ELSEWHERE = Reason("planned_elsewhere", "the job's plan has this pod on another node", never=False)
UNPLANNED = Reason("unplanned", "the job has no plan that uses this node", never=False)
SURPLUS = Reason("surplus_pod", "the job already has as many pods as its spec describes")

# kube-scheduler's normal call follows its call about a nominated node at once.
_SAME_ATTEMPT_SECONDS = 1.0


class Holds:
    def __init__(self, cache: Cache, settings: Settings) -> None:
        self.sites = Sites(cache, settings)
        self.on_plan: list[Callable[[Request, Plan], None]] = []
        """Told of each job's first plan."""
        self.restored = False
        """Whether the jobs that were partly bound when we took over have their holds back."""
        self._cache = cache
        self._settings = settings
        self._jobs: dict[str, Job] = {}
        self._siblings: dict[str, dict[str, tuple[Pod, Membership]]] = {}
        self._job_of: dict[str, str] = {}
        self._probe = ("", 0.0)
        cache.on_pending.append(self._pod_changed)
        for uid in cache.pending:
            self._pod_changed(uid)

    def judge(self, request: Request, hosts: Array) -> Verdicts:
        """Pass the pod's own node, if the whole job fits. For a request that `is_planned`."""
        job = self._job(request)
        verdicts = Verdicts.passing(len(hosts))
        rank = job.rank(request.uid, request.member)
        if rank is None:
            verdicts.refuse(slice(None), SURPLUS)
            return verdicts
        offered = HostSet.of_rows(hosts, self._cache.hosts.size)
        probe = self._is_probe(request, hosts)
        if probe:
            held = self._held(job)
            why, own = UNPLANNED, 0 if held is None else int(held[rank])
        else:
            job.promised_at[rank] = -np.inf
            news = job.note(request, offered)
            held = None if news else self._held(job)
            if held is None or held[rank] not in hosts[hosts > 0] or job.unreachable(request, held):
                if reason := self._plan(job, (request, rank, offered)):
                    verdicts = judge(self._cache, request, hosts, FACTS_ONLY)
                    verdicts.refuse(verdicts.codes == 0, reason)
                    return verdicts
                held = self._claim(job).hosts
            why, own = ELSEWHERE, int(held[rank])
        passed = (hosts == own) & (hosts > 0)
        verdicts.refuse(~passed, why)
        if passed.any():
            job.promised_at[rank] = self._cache.clock()
        elif probe:
            self._probe = request.uid, self._cache.clock()
        return verdicts

    def obstacle(self, request: Request) -> Reason | None:
        """Why the pod's job cannot start now, planning it if need be. For launchers, and waking."""
        if request.member is None:
            return None
        job = self._jobs.get(request.member.key) or self._job_from_siblings(request.member)
        if job is None or job.started.all() or self._held(job) is not None:
            return None
        return self._plan(job, None)

    def restore(self, request: Request) -> None:
        """Plan a partly bound job around its bound ranks, given any of its pods."""
        job = self._job(request)
        job.note(request, HostSet.of(offerable(self._cache, request.pod)))
        self._plan(job, None)

    def preview(
        self, request: Request, gone: Iterable[str] = (), siblings: Siblings | None = None
    ) -> Plan | Reason:
        """The plan that the job has or would get, with some pods gone. Nothing is held.

        `siblings` are the pods of a job that has not been submitted.
        """
        assert request.member is not None
        known = self._jobs.get(request.member.key)
        gone = list(gone)
        if known and known.plan and not gone and self._held(known) is not None:
            return known.plan
        job = Job(self._cache, request, request.member)
        offered = HostSet.of(offerable(self._cache, request.pod))
        job.note(request, offered)
        rank = job.rank(request.uid, request.member) or 0
        with self._cache.without(gone):
            needs = job.needs(
                siblings or self._siblings_of(job), self._read, (request, rank, offered)
            )
            return draft(self._cache, needs, self._cache.ledger.get(job.member.key))

    def sketch(self, job: Job, caller: tuple[Request, int, HostSet]) -> Plan | Reason:
        """A plan for a job that another scheduler will bind. Nothing is held or kept."""
        return draft(self._cache, job.needs(self._siblings_of(job), self._read, caller))

    def redeem(self, request: Request) -> None:
        """The pod is being bound: its place is its own to take, and its job is making progress."""
        job = self._jobs.get(request.member.key) if request.member else None
        if job and self._cache.ledger.get(job.member.key):
            rank = job.rank(request.uid, request.member)
            if rank is not None and not job.started[rank]:
                job.started[rank] = True
                self._cache.ledger.redeem(job.member.key, rank)
                self._cache.ledger.renew(job.member.key, self._settings.scheduling.hold_seconds)

    def review(self) -> Iterator[None]:
        """Drop what is finished and mend what is broken. Yields after each job, for pausing."""
        ledger = self._cache.ledger
        for key, job in list(self._jobs.items()):
            if self._jobs.get(key) is not job:
                continue
            waiting, bound = key in self._siblings, len(self._cache.tenants_of(key))
            job.seen |= waiting or bound > 0
            if (job.seen and not waiting and not bound) or bound >= job.pods:
                ledger.drop(key)
            if not ledger.get(key):
                if not waiting:
                    del self._jobs[key]
            elif self._held(job) is None or (waiting and bound < job.started.sum()):
                self._plan(job, None)
            yield

    def clear(self) -> None:
        """Forget every plan: another replica decides from here on."""
        self._jobs.clear()
        self._cache.ledger.clear()
        self.restored = False

    def waiting_pod(self, key: str) -> Pod | None:
        """One of a job's unbound pods that asks for devices."""
        by_role = {
            member.role: (pod, member) for pod, member in self._siblings.get(key, {}).values()
        }
        requests = (self._read(pod, member) for pod, member in by_role.values())
        return next((request.pod for request in requests if request and request.demands), None)

    def _job(self, request: Request) -> Job:
        assert request.member is not None
        job = self._jobs.get(request.member.key)
        if job is None or job.pods != request.job_pods:
            self._cache.ledger.drop(request.member.key)
            job = self._jobs[request.member.key] = Job(self._cache, request, request.member)
        return job

    def _job_from_siblings(self, member: Membership) -> Job | None:
        pod = self.waiting_pod(member.key)
        theirs = membership(pod) if pod else None
        request = self._read(pod, theirs.among(member.roles)) if pod and theirs else None
        if request is None or not request.is_planned:
            return None
        job = self._job(request)
        job.note(request, HostSet.of(offerable(self._cache, request.pod)))
        return job

    def _plan(self, job: Job, caller: tuple[Request, int, HostSet] | None) -> Reason | None:
        cache, key = self._cache, job.member.key
        if job.blocked and job.blocked[1] == cache.gains + cache.ledger.releases:
            return job.blocked[0]
        needs = job.needs(self._siblings_of(job), self._read, caller)
        if not needs.crews:
            return None
        plan = draft(cache, needs, cache.ledger.get(key))
        if isinstance(plan, Reason):
            # A job that has begun keeps what it has, as it cannot run anywhere else.
            if not needs.bound:
                cache.ledger.drop(key)
            job.blocked = plan, cache.gains + cache.ledger.releases
            return plan
        # Mending a plan is no progress, so it buys no time.
        left = cache.ledger.seconds_left(key)
        cache.ledger.put(key, plan.claim, left or self._settings.scheduling.hold_seconds)
        cache.gains += 1  # for the job's own waiting pods
        if job.plan is None:
            for listener in self.on_plan:
                listener(needs.lead, plan)
        job.plan, job.blocked = plan, None
        return None

    def _claim(self, job: Job) -> Claim:
        claim = self._cache.ledger.get(job.member.key)
        assert claim is not None, "a job that was just planned has a claim"
        return claim

    def _held(self, job: Job) -> Array | None:
        """Each rank's held row, if every rank that has not started still has its place."""
        claim = self._cache.ledger.get(job.member.key)
        if claim is None or job.blocked or ((claim.hosts == 0) & ~job.started).any():
            return None
        return None if overtaken(self._cache, claim).any() else claim.hosts

    def _is_probe(self, request: Request, hosts: Array) -> bool:
        """Whether this is the call that offers only the nominated node, and not the one after it.

        The one after may offer that node alone as well, if the job's other pods have the rest.
        """
        (uid, at), self._probe = self._probe, ("", 0.0)
        follows = uid == request.uid and self._cache.clock() - at < _SAME_ATTEMPT_SECONDS
        nominated = self._cache.hosts.row_of[request.pod.status.nominated_node_name]
        return not follows and len(hosts) == 1 and 0 < nominated == hosts[0]

    def _siblings_of(self, job: Job) -> dict[str, tuple[Pod, Membership]]:
        return self._siblings.get(job.member.key, {})

    def _read(self, pod: Pod, member: Membership) -> Request | None:
        try:
            return read_request(pod, self._cache.dialects, self._settings, member)
        except BadInput:
            return None

    def _pod_changed(self, uid: str) -> None:
        if key := self._job_of.pop(uid, None):
            del self._siblings[key][uid]
            if not self._siblings[key]:
                del self._siblings[key]
            if job := self._jobs.get(key):
                job.seen = True
        pod = self._cache.pending.get(uid)
        if pod and (member := membership(pod)):
            self._job_of[uid] = member.key
            self._siblings.setdefault(member.key, {})[uid] = pod, member
