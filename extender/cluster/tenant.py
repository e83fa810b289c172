"""The little that the cache keeps of a bound pod."""

import sys

from extender.cluster.views import PodView
from extender.dialects.contract import Holding
from extender.dialects.registry import Dialects
from extender.hardware.device import Record
from extender.objects.pod import Pod
from extender.workloads.membership import Membership, membership
from extender.workloads.training import TRAINING

# So that the sum over a node's pods stays inside 63 bits.
_MOST = 1 << 52


class Tenant(Record):
    node: str
    cpu_milli: int
    host_bytes: int
    # The rest is kept only for a pod that holds devices.
    holdings: tuple[Holding, ...] = ()
    key: str = ""
    priority: int = 0
    member: Membership | None = None
    spec: str = ""
    created: str = ""
    leaving: bool = False


def host_request(pod: Pod) -> tuple[int, int]:
    """Thousandths of a CPU, and bytes of host memory."""
    return min(pod.spec.requested("cpu", 1000), _MOST), min(pod.spec.requested("memory"), _MOST)


def read_tenant(pod: Pod, dialects: Dialects) -> Tenant:
    node = sys.intern(pod.spec.node_name)
    holdings = dialects.holdings(pod)
    if not holdings:
        return Tenant(node, *host_request(pod))
    meta = pod.metadata
    return Tenant(
        node,
        *host_request(pod),
        holdings=holdings,
        key=pod.key,
        priority=pod.spec.priority,
        member=membership(pod),
        spec=sys.intern(meta.annotations.get(TRAINING, "")),
        created=sys.intern(meta.creation_timestamp or ""),
        leaving=meta.deletion_timestamp is not None,
    )


def pod_view(
    key: str, uid: str, devices: int, member: Membership | None, spec: str, lost: tuple[str, ...]
) -> PodView:
    job, rank, pods = (member.name, member.rank, member.pods) if member else ("", -1, 0)
    return PodView(key, uid, devices, job, rank, pods, spec, lost)
