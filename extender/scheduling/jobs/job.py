"""What has been learnt of one job from its pods' filter calls."""

from collections.abc import Callable, Iterable, Mapping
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
from extender.scheduling.reasons import Reason
from extender.scheduling.request import Request
from extender.workloads.membership import Membership

# After passing filter, a pod's bind may take this long to reach us.
PROMISE_SECONDS = 5.0

Siblings = Mapping[str, tuple[Pod, Membership]]
"""A job's unbound pods, by uid."""


@dataclass
class _Role:
    request: Request
    offers: dict[bytes, HostSet] = field(default_factory=dict)
    """The latest for each set of constraints: pods with volumes of their own get their own."""
    offered: HostSet = field(default_factory=HostSet)
    """All of them together."""
    ranks: Array = field(default_factory=lambda: np.zeros(0, np.intp))
    """Those that the last plan counted as this role's."""


class Job:
    def __init__(self, cache: Cache, request: Request, member: Membership) -> None:
        self.member = member
        self.pods = request.job_pods
        self.plan: Plan | None = None
        self.blocked: tuple[Reason, int] | None = None
        """Why there is no plan, and the cluster's count of gains when that was found."""
        self.started = np.zeros(self.pods, bool)
        """Ranks that are bound or being bound."""
        self.promised_at = np.full(self.pods, -np.inf)
        self.seen = False
        """Whether the watch has shown any of its pods."""
        self._cache = cache
        self._roles: dict[str, _Role] = {}
        self._lent_ranks: dict[str, int] = {}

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

    def note(self, request: Request, offered: HostSet) -> bool:
        """Take in a call. True if it changes what a plan must provide."""
        name = request.member.role if request.member else ""
        role = self._roles.get(name)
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
        role = self._roles[request.member.role if request.member else ""]
        hosts = held.take(role.ranks[~self._promised().take(role.ranks)])
        return not role.offered.mask(self._cache.hosts.size).take(hosts[hosts > 0]).all()

    def needs(
        self,
        siblings: Siblings,
        read: Callable[[Pod, Membership], Request | None],
        caller: tuple[Request, int, HostSet] | None,
    ) -> Needs:
        """`caller` is the pod being filtered, with its rank and its offer."""
        cache, size = self._cache, self._cache.hosts.size
        bound = self._bound()
        promised = {}
        if self.plan is not None:
            ranks = np.flatnonzero(self._promised() & ~self.started)
            promised = dict(zip(ranks.tolist(), self.plan.placement[ranks].tolist(), strict=True))
        role_of = self._take_roll(siblings, read, bound, promised)
        if caller is not None:
            request, rank, offered = caller
            role_of[rank] = request.member.role if request.member else ""
            bound.pop(rank, None)
            if not offered.mask(size)[promised.get(rank, 0)]:
                promised.pop(rank, None)
        self.started[:] = False
        self.started[list(bound)] = True
        # Pods that do not exist yet are taken to be workers or, if none has shown, like the rest.
        names = list(self._roles)
        usual = max(names, key=lambda name: (name not in ("master", "launcher", "leader"), name))
        roles = np.full(self.pods, names.index(usual))
        roles[list(role_of)] = [names.index(name) for name in role_of.values()]
        crews = []
        for number, role in enumerate(self._roles.values()):
            ranks = role.ranks = np.flatnonzero((roles == number) & ~self.started)
            if caller is not None and rank in ranks and offered != role.offered:
                crews.append(Crew(request, np.array([rank]), offered.mask(size)))
                ranks = ranks[ranks != rank]
            crews.append(Crew(role.request, ranks, role.offered.mask(size)))
        previous = None if self.plan is None else self.plan.placement
        if previous is not None and not (bound or cache.ledger.get(self.member.key)):
            previous = None
        crews = [crew for crew in crews if len(crew.ranks)]
        return Needs(self.member.name, self.pods, tuple(crews), bound, promised, previous)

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
        read: Callable[[Pod, Membership], Request | None],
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
                request = read(pod, member)
                if request is None or not request.demands:
                    deviceless.add(member.role)
                    continue
                self._roles[member.role] = _Role(request, offered=self._likely_offer(pod))
            if (rank := self.rank(uid, member)) is not None and rank not in bound:
                role_of[rank] = member.role
                if host := self._cache.hosts.row_of[nominated]:
                    promised[rank] = host
        return role_of

    def _likely_offer(self, pod: Pod) -> HostSet:
        return HostSet.of(offerable(self._cache, pod))

    def _promised(self) -> Array:
        return self.promised_at > self._cache.clock() - PROMISE_SECONDS


def _wants(request: Request) -> Iterable[object]:
    spec = request.check.training.spec if request.check else None
    return request.demands, request.cpu_milli, request.host_bytes, request.priority, spec


def _constraints(pod: Pod) -> bytes:
    spec = pod.spec
    claims = [volume.persistent_volume_claim for volume in spec.volumes]
    return msgspec.json.encode((spec.node_selector, spec.affinity, claims))
