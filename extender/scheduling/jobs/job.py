"""What has been learnt of one job from its pods' filter calls."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import count

import msgspec
import numpy as np

from extender.cluster.cache import Cache
from extender.cluster.tables import Array, HostSet
from extender.objects.pod import Pod
from extender.scheduling.jobs.needs import Crew, Needs
from extender.scheduling.jobs.offerable import offerable
from extender.scheduling.jobs.planner import Plan
from extender.scheduling.jobs.roll import Siblings, stand_ins
from extender.scheduling.jobs.sites import SCOPES
from extender.scheduling.reasons import Reason
from extender.scheduling.request import Request
from extender.workloads.membership import Membership

# Between our filter and our bind, kube-scheduler waits this long for a pod's volumes.
PROMISE_SECONDS = 600.0

Caller = tuple[Request, int, HostSet]
"""The pod being filtered, with its rank and its offer."""
Reader = Callable[[Pod, Membership], Request | None]


@dataclass
class _Role:
    request: Request
    offers: dict[bytes, HostSet] = field(default_factory=dict)
    """The latest for each set of constraints: pods with volumes of their own get their own."""
    offered: HostSet = field(default_factory=HostSet)
    """All of them together, or a guess until a pod of the role has been filtered."""
    ranks: Array = field(default_factory=lambda: np.zeros(0, np.intp))
    """Those that the last plan counted as this role's."""
    examined: int = -1
    """The bits of the last offer that the plan was checked against; all of them if none."""


class Job:
    def __init__(self, cache: Cache, member: Membership, pods: int) -> None:
        self.member = member
        self.pods = pods
        self.plan: Plan | None = None
        self.blocked: tuple[Reason, int] | None = None
        """Why there is no plan, and the cluster's count of gains when that was found."""
        self.started = np.zeros(self.pods, bool)
        """Ranks that are bound, being bound, or finished."""
        self.finished: frozenset[int] = frozenset()
        """Ranks that have succeeded, and so will not come again."""
        self.promised_at = np.full(self.pods, -np.inf)
        self._cache = cache
        self._roles: dict[str, _Role] = {}
        self._lent_ranks: dict[str, int] = {}

    def afresh(self) -> "Job":
        """The same job, roles and finished ranks, with no plan and no offers."""
        job = Job(self._cache, self.member, self.pods)
        job.finished = self.finished
        for role in self._roles.values():
            job.introduce(role.request)
        return job

    def completed(self, member: Membership) -> Membership:
        """A sibling's membership, with what the workload's own object told us."""
        return member.among(self.member.roles)

    def rank(self, uid: str, member: Membership | None) -> int | None:
        """A pod that has no rank is lent a free one. None if the job has more pods than ranks."""
        if member is not None and 0 <= member.rank < self.pods:
            return member.rank
        if uid not in self._lent_ranks:
            if len(self._lent_ranks) >= self.pods:
                self._lent_ranks = {
                    each: rank
                    for each, rank in self._lent_ranks.items()
                    if each in self._cache.pending or self._cache.tenant(each)
                }
            taken = set(self._lent_ranks.values())
            if (free := next(rank for rank in count() if rank not in taken)) >= self.pods:
                return None
            self._lent_ranks[uid] = free
        return self._lent_ranks[uid]

    def finish(self, succeeded: Iterable[Membership]) -> bool:
        """Take in all the job's pods that have succeeded. True if that is news."""
        ranks = {self.completed(member).rank for member in succeeded} - self._bound().keys()
        before = self.finished
        self.finished = frozenset(rank for rank in ranks if 0 <= rank < self.pods)
        return self.finished != before

    def offered(self, request: Request) -> HostSet | None:
        """What has lately been offered to the pod's role."""
        role = self._roles.get(_role_name(request))
        return role.offered if role and role.offers else None

    def introduce(self, request: Request) -> None:
        """Take in a pod that kube-scheduler has not called about."""
        self._roles.setdefault(_role_name(request), _Role(request))

    def note(self, request: Request, offered: HostSet) -> bool:
        """Take in a call. True if it changes what a plan must provide."""
        name = _role_name(request)
        role = self._roles.get(name)
        if request.member and request.member.roles:
            self.member = request.member
        news = role is None or _wants(role.request) != _wants(request)
        if role is None or news:
            role = self._roles[name] = _Role(request)
        role.offers[_constraints(request.pod)] = offered
        before, role.offered = role.offered, HostSet.union(role.offers.values())
        if news or not role.offered.within(before):
            self.blocked = None
        return news

    def unreachable(self, request: Request, held: Array) -> bool:
        """Whether a place of the pod's role is on a node that the scheduler no longer offers.

        One promised to a pod may have been filled by that very pod.
        """
        role = self._roles[_role_name(request)]
        # Between two calls, little more than the last pod's node drops out of the offer.
        dropped, role.examined = role.examined & ~role.offered.bits, role.offered.bits
        if dropped.bit_count() > 1 or dropped < 0:
            lost = ~role.offered.mask(self._cache.hosts.size).take(held) & (held > 0)
        elif dropped > 1:
            lost = held == dropped.bit_length() - 1
        else:
            return False
        return bool(lost.any() and (lost & ~self._promised()).take(role.ranks).any())

    def needs(self, siblings: Siblings, read: Reader, caller: Caller | None) -> Needs:
        cache, size = self._cache, self._cache.hosts.size
        if self.finished and not self.finished.isdisjoint(
            [self.completed(member).rank for _, member in siblings.values()]
            + ([caller[1]] if caller else [])
        ):
            self.finished = frozenset()  # The job has been restarted.
        bound = dict.fromkeys(self.finished, 0) | self._bound()
        promised = {}
        if self.plan is not None:
            ranks = np.flatnonzero(self._promised() & ~self.started)
            promised = dict(zip(ranks.tolist(), self.plan.placement[ranks].tolist(), strict=True))
        role_of = self._take_roll(siblings, read, bound, promised)
        role_of = self._from_templates(read) | role_of
        if caller is not None:
            request, rank, offered = caller
            role_of[rank] = _role_name(request)
            bound.pop(rank, None)
            if not offered.mask(size)[promised.get(rank, 0)]:
                promised.pop(rank, None)
        self.started[:] = False
        self.started[list(bound)] = True
        # Pods that nothing describes are taken to be workers or, if none has shown, like the rest.
        names = list(self._roles)
        usual = max(names, key=lambda name: (name not in ("master", "launcher", "leader"), name))
        roles = np.full(self.pods, names.index(usual))
        roles[list(role_of)] = [names.index(name) for name in role_of.values()]
        crews = []
        for number, role in enumerate(self._roles.values()):
            ranks = role.ranks = np.flatnonzero((roles == number) & ~self.started)
            role.examined = -1
            if not role.offers:
                role.offered = HostSet.of(offerable(cache, role.request.pod))
            if caller is not None and rank in ranks and offered != role.offered:
                crews.append(Crew(request, np.array([rank]), offered.mask(size)))
                ranks = ranks[ranks != rank]
            allowed = role.offered.mask(size)
            if allowed[0] and caller is None:
                # The offer had nodes that the cache lacked, and may have by now.
                allowed |= offerable(cache, role.request.pod)
            crews.append(Crew(role.request, ranks, allowed))
        previous = None if self.plan is None else self.plan.placement
        if previous is not None and not (bound or cache.ledger.get(self.member.key)):
            previous = None
        crews = [crew for crew in crews if len(crew.ranks)]
        limits = {role.request.keep_within for role in self._roles.values()} - {""}
        within = min(limits, key=SCOPES.index, default="")
        return Needs(self.member.name, self.pods, tuple(crews), bound, promised, previous, within)

    def _bound(self) -> dict[int, int]:
        rows = self._cache.hosts.row_of
        return {
            rank: rows[tenant.node]
            for uid, tenant in self._cache.tenants_of(self.member.key).items()
            if tenant.member and not tenant.leaving
            if (rank := self.rank(uid, self.completed(tenant.member))) is not None
        }

    def _take_roll(
        self,
        siblings: Siblings,
        read: Reader,
        bound: dict[int, int],
        promised: dict[int, int],
    ) -> dict[int, str]:
        """Each waiting rank's role. Adds roles that have not called, and nominated nodes."""
        role_of, deviceless = {}, set[str]()
        alone = len({member.role for _, member in siblings.values()} | self._roles.keys()) == 1
        for uid, (pod, member) in siblings.items():
            nominated = pod.status.nominated_node_name
            if (alone and not nominated) or member.role in deviceless:
                continue
            member = self.completed(member)
            if member.role not in self._roles:
                if (request := read(pod, member)) is None:
                    deviceless.add(member.role)
                    continue
                self._roles[member.role] = _Role(request)
            if (rank := self.rank(uid, member)) is not None and rank not in bound:
                role_of[rank] = member.role
                if host := self._cache.hosts.row_of[nominated]:
                    promised[rank] = host
        return role_of

    def _from_templates(self, read: Reader) -> dict[int, str]:
        """Each rank's role by the workload. Adds the roles that have no pod yet."""
        roles, known = self.member.roles, next(iter(self._roles.values())).request.pod
        if len(roles) < 2 or self.member.pods != self.pods:
            return {}
        for pod, member in stand_ins(known, self.member):
            if member.role not in self._roles and (request := read(pod, member)):
                self._roles[member.role] = _Role(request)
        names = [role.name for role in roles for _ in range(role.pods)]
        return {rank: name for rank, name in enumerate(names) if name in self._roles}

    def _promised(self) -> Array:
        return self.promised_at > self._cache.clock() - PROMISE_SECONDS


def _role_name(request: Request) -> str:
    return request.member.role if request.member else ""


def _wants(request: Request) -> Iterable[object]:
    spec = request.check.training.spec if request.check else None
    return request.demands, request.cpu_milli, request.host_bytes, request.priority, spec


def _constraints(pod: Pod) -> bytes:
    spec = pod.spec
    claims = [volume.persistent_volume_claim for volume in spec.volumes]
    return msgspec.json.encode((spec.node_selector, spec.affinity, claims))
