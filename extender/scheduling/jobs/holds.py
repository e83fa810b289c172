"""Plans jobs as their pods arrive, holds the places, and steers each pod to its own.

A job is planned at its first pod, and again when a place is lost. Its holds end when every rank
is bound or finished, when its pods are gone, or when its tenure runs out.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from extender.cluster.cache import Cache
from extender.cluster.ledger import FACTS_ONLY
from extender.cluster.tables import Array, HostSet
from extender.scheduling.filter import judge
from extender.scheduling.jobs.booker import overtaken
from extender.scheduling.jobs.holder import Holder
from extender.scheduling.jobs.job import Caller, Job
from extender.scheduling.jobs.needs import Needs
from extender.scheduling.jobs.offerable import offerable
from extender.scheduling.jobs.planner import Plan, draft
from extender.scheduling.jobs.roll import Roll, Siblings, stand_ins
from extender.scheduling.jobs.sites import Sites
from extender.scheduling.jobs.tenure import Tenure, Waste
from extender.scheduling.reasons import Reason, Verdicts
from extender.scheduling.request import Request
from extender.settings import Settings
from extender.workloads.membership import Membership, membership

ELSEWHERE = Reason("planned_elsewhere", "the job's plan has this pod on another node", never=False)
UNPLANNED = Reason("unplanned", "the job has no plan that uses this node", never=False)
SURPLUS = Reason("surplus_pod", "the job already has as many pods as its spec describes")

# Below any pod's priority.
_RESTING = -(2.0**40)
# kube-scheduler's normal call follows its call about a nominated node at once.
_SAME_ATTEMPT_SECONDS = 1.0


class Holds:
    def __init__(self, cache: Cache, settings: Settings) -> None:
        self.sites = Sites(cache, settings)
        self.roll = Roll(cache, settings)
        self.on_plan: list[Callable[[Request, Plan], None]] = []
        """Told of each job's first plan."""
        self.on_missing: list[Callable[[Membership], None]] = []
        """Told of a job with ranks that have no pod. The cache forgets pods that finish."""
        self.restored = False
        """Whether the jobs that were partly bound when we took over have their holds back."""
        self._plans = 0
        self._cache = cache
        self._hold_seconds = settings.scheduling.hold_seconds
        self._holders: dict[str, Holder] = {}
        self._waste = Waste(cache.clock, self._hold_seconds)
        self._probe = ("", 0.0)
        cache.on_pending.append(self._pod_changed)

    @property
    def changes(self) -> int:
        """Goes up whenever a hold is made or given up."""
        return self._plans + self._cache.ledger.releases

    def covers(self, request: Request) -> bool:
        """Whether the pod goes where a plan says. Only one of a job's roles need ask for that."""
        return request.is_planned or bool(request.demands and self.known(request.member))

    def judge(self, request: Request, hosts: Array) -> Verdicts:
        """Pass the pod's own node, if the whole job fits. For a request that it `covers`."""
        holder = self.holder(request)
        holder.only_launcher = False
        job, verdicts = holder.job, Verdicts.passing(len(hosts))
        rank = job.rank(request.uid, request.member)
        if rank is None:
            verdicts.refuse(slice(None), SURPLUS)
            return verdicts
        probe = self._is_probe(request, hosts)
        if probe:
            held = self._held(holder)
        else:
            offered = HostSet.of_rows(hosts, self._cache.hosts.size)
            job.promised_at[rank] = -np.inf
            held = None if job.note(request, offered) else self._held(holder)
            if held is None or int(held[rank]) not in offered or job.unreachable(request, held):
                if reason := self._plan(holder, (request, rank, offered)):
                    holder.turned_away = True
                    verdicts = judge(self._cache, request, hosts, FACTS_ONLY)
                    verdicts.refuse(verdicts.codes == 0, reason)
                    return verdicts
                assert job.plan is not None
                held = job.plan.claim.hosts
        others = hosts != (-1 if held is None else held[rank] or -1)
        verdicts.codes += others * np.int16(
            verdicts.reasons.number(UNPLANNED if probe else ELSEWHERE)
        )
        if not others.all():
            job.promised_at[rank] = self._cache.clock()
        elif probe:
            self._probe = request.uid, self._cache.clock()
        return verdicts

    def obstacle(self, request: Request) -> Reason | None:
        """Why the pod's job cannot start now, planning it if need be. For launchers, and waking."""
        if request.member is None:
            return None
        holder = self._holders.get(request.member.key) or self._holder_of_others(request)
        if holder is None or holder.job.started.all() or self._held(holder) is not None:
            return None
        reason = self._plan(holder)
        holder.turned_away |= reason is not None
        return reason

    def known(self, member: Membership | None) -> Job | None:
        """The pod's job, if it is being placed."""
        holder = self._holders.get(member.key) if member else None
        return holder.job if holder else None

    def restore(self, request: Request) -> None:
        """Plan a partly bound job around its bound ranks, given any of its pods."""
        self._plan(self._introduced(request))

    def finish(self, key: str, succeeded: Iterable[Membership]) -> None:
        """These are all the job's pods that have succeeded. They need no places."""
        holder = self._holders.get(key)
        if holder and holder.job.finish(succeeded):
            holder.job.blocked = None
            self._plan(holder)

    def preview(
        self, request: Request, siblings: Siblings | None = None, allowed: Array | None = None
    ) -> Plan | Reason:
        """The plan that the job has or would get. Nothing is held.

        `siblings` are the pods of a job that has not been submitted. `allowed` masks the host rows
        that the pod may have, if not all that it would be offered.
        """
        assert request.member is not None
        known = self._holders.get(request.member.key)
        if known and known.job.plan and self._held(known) is not None:
            return known.job.plan
        if known and (reason := self._still_blocked(known.job)):
            return reason
        job = known.job.afresh() if known else Job(self._cache, request.member, request.job_pods)
        offered = HostSet.of(offerable(self._cache, request.pod) if allowed is None else allowed)
        job.note(request, offered)
        caller = request, job.rank(request.uid, request.member) or 0, offered
        needs = job.needs(siblings or self.roll.of(job.member.key), self.roll.read, caller)
        return draft(self._cache, needs, self._cache.ledger.get(job.member.key))

    def sketch(self, job: Job, caller: Caller) -> Plan | Reason:
        """A plan for a job that another scheduler will bind. Nothing is held or kept."""
        return draft(self._cache, self.needs(job, caller))

    def needs(self, job: Job, caller: Caller | None) -> Needs:
        return job.needs(self.roll.of(job.member.key), self.roll.read, caller)

    def holder(self, request: Request) -> Holder:
        assert request.member is not None
        key = request.member.key
        holder = self._holders.get(key)
        if holder is None or (request.is_planned and holder.job.pods != request.job_pods):
            self._cache.ledger.drop(key)
            tenure = holder.tenure if holder else Tenure(self._cache.clock, self._hold_seconds)
            job = Job(self._cache, request.member, request.job_pods)
            holder = self._holders[key] = Holder(job, tenure)
        return holder

    def hold(self, holder: Holder, needs: Needs, plan: Plan) -> None:
        job, tenure = holder.job, holder.tenure
        holder.distrusted = self._waste.excessive(holder.namespace) and self._lacks_pods(holder)
        if not holder.distrusted:
            tenure.begin(len(needs.bound))
        claim = replace(plan.claim, priority=_RESTING) if holder.resting else plan.claim
        self._cache.ledger.put(holder.key, claim, self._seconds_left(holder))
        self._plans += 1
        if job.plan is None:
            for listener in self.on_plan:
                listener(needs.lead, plan)
        job.plan, job.blocked = plan, None
        holder.victims, holder.planned_at = {}, self.changes

    @contextmanager
    def redeeming(self, request: Request) -> Iterator[None]:
        """Inside, the pod is assumed or refused. Its place is its own to take."""
        holder = self._holders.get(request.member.key) if request.member else None
        if holder is None or not request.demands:
            yield
            return
        self._redeem(holder, request)
        sound = holder.verified == (self._cache.generation, self.changes)
        yield
        # A pod is seated only in what its siblings' holds leave.
        if sound and not holder.resting:
            holder.verified = self._cache.generation, holder.verified[1]
        self._take_back(holder, request.uid)

    def _redeem(self, holder: Holder, request: Request) -> None:
        job, ledger = holder.job, self._cache.ledger
        rank = job.rank(request.uid, request.member)
        if rank is None or job.started[rank]:
            return
        job.started[rank], holder.binding[request.uid] = True, rank
        holder.tenure.progress(int(np.count_nonzero(job.started)))
        if ledger.get(holder.key):
            ledger.redeem(holder.key, rank)
            ledger.renew(holder.key, self._seconds_left(holder))
        # With one pod fewer to place, a job that did not fit may.
        self._cache.gains += job.blocked is not None

    def _take_back(self, holder: Holder, uid: str) -> None:
        """If the pod's bind has failed, hold a place for it again before anyone else is asked."""
        if uid in holder.binding and not self._cache.tenant(uid):
            job, rank = holder.job, holder.binding.pop(uid)
            job.started[rank] = False
            if job.plan is not None and self._cache.hosts.jammed[job.plan.placement[rank]]:
                job.promised_at[rank] = -np.inf
            self._plan(holder)

    def review(self) -> Iterator[None]:
        """Drop what is finished and mend what is broken. Yields after each job, for pausing."""
        cache = self._cache
        for key, holder in list(self._holders.items()):
            if self._holders.get(key) is not holder:
                continue
            job, waiting = holder.job, len(self.roll.of(key))
            bound = len(cache.tenants_of(key).keys() - cache.leaving - cache.assumed.keys())
            holder.seen |= waiting + bound > 0
            gone = holder.seen and not (waiting or bound or holder.only_launcher)
            done = bound + len(job.finished)
            missing = not gone and self._lacks_pods(holder)
            if missing and holder.due_a_look((bound, waiting), cache.clock()):
                for listener in self.on_missing:
                    listener(job.member)
            if done < job.pods and (gone or holder.tenure.resting):
                self._write_off(holder)
            if gone or done >= job.pods:
                cache.ledger.drop(key)
                del self._holders[key]
            elif not cache.ledger.get(key):
                if not waiting and holder.tenure.over:
                    del self._holders[key]
            elif holder.distrusted:
                if not missing:
                    self._plan(holder)
            elif not holder.resting and (
                self._held(holder) is None
                or (waiting and done + len(holder.binding) < job.started.sum())
            ):
                self._plan(holder)
            yield

    def clear(self) -> None:
        """Forget every plan: another replica decides from here on."""
        self._holders.clear()
        self._cache.ledger.clear()
        self.restored = False

    def _lacks_pods(self, holder: Holder) -> bool:
        uids = self._cache.tenants_of(holder.key).keys() | self.roll.of(holder.key).keys()
        return len(uids - self._cache.leaving) + len(holder.job.finished) < holder.job.pods

    def _seconds_left(self, holder: Holder) -> float:
        return self._hold_seconds if holder.distrusted else holder.tenure.seconds_left

    def _write_off(self, holder: Holder) -> None:
        if seconds := holder.tenure.write_off():
            self._waste.add(holder.namespace, seconds)

    def _introduced(self, request: Request) -> Holder:
        holder = self.holder(request)
        holder.job.introduce(request)
        return holder

    def _holder_of_others(self, helper: Request) -> Holder | None:
        """A helper's job, known by a waiting worker or, for a launcher, by their template."""
        member = helper.member
        assert member is not None
        pod = self.roll.waiting_pod(member.key)
        if pod and (theirs := membership(pod)):
            workers = [(pod, theirs.among(member.roles))]
        elif member.role == "launcher" and not self._cache.tenants_of(member.key):
            workers = list(stand_ins(helper.pod, member))
        else:
            return None
        requests = (self.roll.read(*worker) for worker in workers)
        request = next((each for each in requests if each and each.is_planned), None)
        if request is None:
            return None
        holder = self._introduced(request)
        holder.only_launcher = pod is None
        return holder

    def _plan(self, holder: Holder, caller: Caller | None = None) -> Reason | None:
        cache, job = self._cache, holder.job
        if reason := self._still_blocked(job):
            return reason
        needs = self.needs(job, caller)
        if not needs.crews:
            return None
        plan = draft(cache, needs, cache.ledger.get(holder.key))
        if isinstance(plan, Reason):
            # A job that has begun, or has had pods evicted, keeps what it has.
            if not needs.bound and not holder.victims:
                cache.ledger.drop(holder.key)
                holder.tenure.end()
            job.blocked, holder.verified = (plan, cache.gains + cache.ledger.releases), (-1, -1)
            return plan
        self.hold(holder, needs, plan)
        holder.verified = cache.generation, self.changes
        cache.gains += holder.turned_away  # which wakes its waiting pods
        holder.turned_away = False
        return None

    def _still_blocked(self, job: Job) -> Reason | None:
        gains = self._cache.gains + self._cache.ledger.releases
        return job.blocked[0] if job.blocked and job.blocked[1] == gains else None

    def _held(self, holder: Holder) -> Array | None:
        """Each rank's held row, if every rank that has not started still has its place."""
        cache, job = self._cache, holder.job
        claim = cache.ledger.get(holder.key)
        if claim is None or job.blocked:
            return None
        generation, changes = holder.verified
        if changes != self.changes:
            if not np.logical_or(claim.hosts, job.started).all() or overtaken(cache, claim).size:
                return None
        elif (changed := cache.changed_since(generation)) and len(
            overtaken(cache, claim, cache.hosts.rows(changed))
        ):
            return None
        holder.verified = cache.generation, self.changes
        return claim.hosts

    def _is_probe(self, request: Request, hosts: Array) -> bool:
        """Whether this is the call that offers only the nominated node, and not the one after it.

        The one after may offer that node alone as well, if the job's other pods have the rest.
        """
        (uid, at), self._probe = self._probe, ("", 0.0)
        follows = uid == request.uid and self._cache.clock() - at < _SAME_ATTEMPT_SECONDS
        nominated = self._cache.hosts.row_of[request.pod.status.nominated_node_name]
        return not follows and len(hosts) == 1 and 0 < nominated == hosts[0]

    def _pod_changed(self, uid: str) -> None:
        holder = self._holders.get(self.roll.update(uid) or "")
        if holder is not None:
            holder.seen = True
            if uid in self._cache.pending:
                self._take_back(holder, uid)
            else:
                holder.binding.pop(uid, None)
