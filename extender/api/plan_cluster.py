"""Plan against a cluster's own types of device."""

from collections import Counter

from extender.api.live import Live
from extender.api.plan import plan
from extender.api.plan_input import DeviceType
from extender.api.replica import Replica
from extender.cluster.views import NodeView
from extender.hardware.catalogue import recognise
from extender.settings import Settings
from extender.units import MIB
from extender.v1.plan_pb2 import PlanRequest, PlanResponse

_Type = tuple[str, int, str]  # model, usable bytes, resource


async def serve_plan(request: PlanRequest, live: Live) -> PlanResponse:
    types = [] if request.device else await live.read(device_types)
    return await live.run(plan, request, types, live.settings.dialects)


def device_types(replica: Replica) -> list[DeviceType]:
    """With the devices that could be given to a job: healthy, and on a node that takes pods."""
    usable: Counter[_Type] = Counter()
    free: Counter[_Type] = Counter()
    for counts in replica.per_node(_count).values():
        for (kind, in_use), count in counts.items():
            usable[kind] += count
            free[kind] += 0 if in_use else count
    return [
        DeviceType(model, size, recognise(model, size // MIB), resource, count, free[kind])
        for kind, count in sorted(usable.items())
        for model, size, resource in [kind]
    ]


def _count(node: NodeView, settings: Settings) -> Counter[tuple[_Type, bool]]:
    return Counter(
        ((each.model, each.usable_bytes, each.resource), each.in_use)
        for each in node.devices
        if each.healthy and not (each.cordoned or each.fault or node.unschedulable)
    )
