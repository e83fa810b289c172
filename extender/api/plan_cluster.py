"""Plan against a cluster's own types of device, and show where the job would go."""

from collections import Counter

from extender.api.live import Live
from extender.api.placement import describe_placement
from extender.api.plan import plan, plan_worst
from extender.api.plan_input import DeviceType
from extender.api.plan_pods import StandIns, stand_ins
from extender.api.replica import Replica
from extender.cluster.views import NodeView
from extender.dialects.dra import RESOURCE as DRA
from extender.dialects.settings import DialectSettings
from extender.hardware.catalogue import recognise
from extender.settings import Settings
from extender.units import MIB
from extender.v1.plan_pb2 import Fit, PlanRequest, PlanResponse

_Type = tuple[str, int, str]  # model, usable bytes, resource


async def serve_plan(request: PlanRequest, live: Live) -> PlanResponse:
    if request.device:
        return await live.run(plan, request, (), live.settings.dialects)
    types = await live.read(device_types)
    reply, pods = await live.run(_plan_with_pods, request, types, live.settings.dialects)
    if pods:
        asking = live.scheduler.request(*pods[0])
        siblings = {str(at): entry for at, entry in enumerate(pods)}
        placed = live.scheduler.holds.preview(asking, siblings=siblings)
        reply.placement.CopyFrom(await describe_placement(live, asking, placed))
    return reply


def _plan_with_pods(
    request: PlanRequest, types: list[DeviceType], settings: DialectSettings
) -> tuple[PlanResponse, StandIns]:
    reply, job = plan_worst(request, types, settings)
    best = reply.device_types[0]
    device = next(
        each
        for each in types
        if (each.model, each.usable_bytes) == (best.model, best.usable_bytes)
        and (not job.resources or each.resource in job.resources)
    )
    # kube-scheduler's own plugin allocates DRA devices.
    placeable = reply.verdict != Fit.EXCEEDS and device.resource != DRA
    return reply, stand_ins(job, device) if placeable else []


def device_types(replica: Replica) -> list[DeviceType]:
    """With the devices that could be given to a job: healthy, and on a node that takes pods."""
    usable: Counter[_Type] = Counter()
    free: Counter[_Type] = Counter()
    most: Counter[_Type] = Counter()
    for counts in replica.per_node(_count).values():
        for (kind, in_use), count in counts.items():
            usable[kind] += count
            free[kind] += 0 if in_use else count
            most[kind] = max(most[kind], counts[kind, True] + counts[kind, False])
    return [
        DeviceType(
            model, size, recognise(model, size // MIB), resource, count, free[kind], most[kind]
        )
        for kind, count in sorted(usable.items())
        for model, size, resource in [kind]
    ]


def _count(node: NodeView, settings: Settings) -> Counter[tuple[_Type, bool]]:
    return Counter(
        ((each.model, each.usable_bytes, each.resource), each.in_use)
        for each in node.devices
        if each.healthy and not (each.cordoned or each.fault or node.unschedulable)
    )
