"""Each job's pods that are not bound yet, and stand-ins for those that do not exist yet."""

from collections.abc import Iterator, Mapping

import msgspec
from msgspec.structs import replace

from extender.cluster.cache import Cache
from extender.errors import BadInput
from extender.objects.pod import Pod, Toleration
from extender.scheduling.request import Request, read_request
from extender.settings import Settings
from extender.workloads.membership import Membership, membership

Siblings = Mapping[str, tuple[Pod, Membership]]
"""A job's unbound pods, by uid."""


class Roll:
    def __init__(self, cache: Cache, settings: Settings) -> None:
        self._cache = cache
        self._settings = settings
        self._siblings: dict[str, dict[str, tuple[Pod, Membership]]] = {}
        self._job_of: dict[str, str] = {}
        for uid in cache.pending:
            self.update(uid)

    def of(self, job_key: str) -> Siblings:
        return self._siblings.get(job_key, {})

    def update(self, uid: str) -> str | None:
        """Follow a change in the cache's pending pods. Gives the key of the pod's job."""
        if key := self._job_of.pop(uid, None):
            del self._siblings[key][uid]
            if not self._siblings[key]:
                del self._siblings[key]
        pod = self._cache.pending.get(uid)
        if pod and (member := membership(pod)):
            key = self._job_of[uid] = member.key
            self._siblings.setdefault(key, {})[uid] = pod, member
        return key

    def read(self, pod: Pod, member: Membership) -> Request | None:
        """None for a pod that cannot be read, or asks for no devices."""
        try:
            request = read_request(pod, self._cache.dialects, self._settings, member)
        except BadInput:
            return None
        return request if request.demands else None

    def waiting_pod(self, job_key: str) -> Pod | None:
        """One of a job's unbound pods that asks for devices."""
        by_role = {member.role: (pod, member) for pod, member in self.of(job_key).values()}
        return next((pod for pod, member in by_role.values() if self.read(pod, member)), None)


def stand_ins(pod: Pod, member: Membership) -> Iterator[tuple[Pod, Membership]]:
    """The first pod of each role, from the workload's templates, given any pod of the job.

    Admission adds a priority and tolerations to real pods, so those are taken on trust.
    """
    rank = 0
    for role in member.roles:
        if role.template:
            made = msgspec.json.decode(role.template, type=Pod)
            resources = {name for each in made.spec.containers for name in each.resources.limits}
            implied = tuple(Toleration(name, "Exists") for name in resources)
            made.spec.tolerations += pod.spec.tolerations + implied
            made.spec.priority, made.metadata.namespace = pod.spec.priority, pod.metadata.namespace
            yield made, replace(member, role=role.name, rank=rank)
        rank += role.pods
