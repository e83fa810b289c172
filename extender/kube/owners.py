"""A job's size and order of roles, from the workload's own object, where its pods do not say."""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import quote

import msgspec

from extender.kube.client import Api, CallFailed
from extender.objects.pod import Pod
from extender.workloads.membership import UNKNOWN_RANK, Membership, Role, membership
from extender.workloads.roles import device_roles, templates_of

log = logging.getLogger(__name__)

# A filter call waits this long at worst, and the scheduler with it.
TIMEOUT_SECONDS = 2.0
# Workloads can be scaled, and a failed look-up may work later.
KEEP_SECONDS = 30.0
RECHECK_SECONDS = 1.0
MAX_REMEMBERED = 4096

_JOBSET = ("JobSet", "/apis/jobset.x-k8s.io/v1alpha2/namespaces/{}/jobsets/{}")
_OBJECTS = {
    "Job": ("Job", "/apis/batch/v1/namespaces/{}/jobs/{}"),
    "StatefulSet": ("StatefulSet", "/apis/apps/v1/namespaces/{}/statefulsets/{}"),
    "JobSet": _JOBSET,
    "TrainJob": _JOBSET,
    "PyTorchJob": ("PyTorchJob", "/apis/kubeflow.org/v1/namespaces/{}/pytorchjobs/{}"),
    "MPIJob": ("MPIJob", "/apis/kubeflow.org/v2beta1/namespaces/{}/mpijobs/{}"),
    "VolcanoJob": ("VolcanoJob", "/apis/batch.volcano.sh/v1alpha1/namespaces/{}/jobs/{}"),
}


class _Workload(msgspec.Struct):
    spec: dict[str, Any]


class _LookUp(NamedTuple):
    roles: asyncio.Task[tuple[Role, ...]]
    asked_at: float


class Owners:
    def __init__(self, api: Api, clock: Callable[[], float] = time.monotonic) -> None:
        self._api = api
        self._clock = clock
        self._look_ups: dict[str, _LookUp] = {}

    async def pods(self, pod: Pod) -> int:
        """How many device-holding pods the pod's job has; 0 when unknown."""
        member = await self.member(pod)
        return member.pods if member else 0

    async def member(self, pod: Pod) -> Membership | None:
        """The pod's membership, with the size and rank that only its workload can give.

        Suspends only while the job's one GET is under way. A failure leaves what the pod says.
        """
        member = membership(pod)
        if member is None or member.kind not in _OBJECTS:
            return member
        complete = member.pods and (member.rank != UNKNOWN_RANK or member.index == UNKNOWN_RANK)
        # A master may come before its workers, and only their template says what they need.
        if complete and member.role != "master":
            return member
        roles = await self._roles(member, KEEP_SECONDS)
        if _is_beyond(member, roles):
            roles = await self._roles(member, RECHECK_SECONDS)
        return member if _is_beyond(member, roles) else member.among(roles)

    async def _roles(self, member: Membership, keep_seconds: float) -> tuple[Role, ...]:
        now = self._clock()
        known = self._look_ups.pop(member.key, None)
        if known is None or now - known.asked_at >= keep_seconds:
            known = _LookUp(asyncio.create_task(self._look_up(member)), now)
        self._look_ups[member.key] = known
        if len(self._look_ups) > MAX_REMEMBERED:
            del self._look_ups[next(iter(self._look_ups))]
        # Shielded, since the job's other pods may be waiting for the same answer.
        return await asyncio.shield(known.roles)

    async def _look_up(self, member: Membership) -> tuple[Role, ...]:
        kind, path = _OBJECTS[member.kind]
        path = path.format(*(quote(part, safe="") for part in member.name.split("/", 1)))
        try:
            body = await self._api.get(path, timeout_seconds=TIMEOUT_SECONDS)
            return device_roles(templates_of(kind, msgspec.json.decode(body, type=_Workload).spec))
        except (CallFailed, msgspec.DecodeError) as error:
            log.warning("cannot read the size of %s %r: %s", kind, member.name, error)
            return ()


def _is_beyond(member: Membership, roles: tuple[Role, ...]) -> bool:
    """Whether the pod is one that these roles do not have: the workload was scaled."""
    return any(
        role.name == member.role and member.index >= role.first_index + role.pods for role in roles
    )
