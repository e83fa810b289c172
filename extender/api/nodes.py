"""GetNodeDevices and ListNodes."""

from collections.abc import Iterator

from extender.api.live import Live
from extender.api.replica import Replica
from extender.cluster.views import DeviceView, NodeView
from extender.settings import Settings
from extender.v1.nodes_pb2 import (
    Device,
    DeviceGroup,
    DeviceSlice,
    GetNodeDevicesRequest,
    GetNodeDevicesResponse,
    ListNodesRequest,
    ListNodesResponse,
    Node,
)

_INT32_MAX = 2**31 - 1


async def get_node_devices(request: GetNodeDevicesRequest, live: Live) -> GetNodeDevicesResponse:
    view = live.scheduler.cache.view(request.node)
    return GetNodeDevicesResponse(devices=map(device_message, view.devices if view else ()))


def list_nodes(request: ListNodesRequest, replica: Replica) -> ListNodesResponse:
    wanted = dict(request.labels).items()
    return ListNodesResponse(
        nodes=(
            node
            for name, node in replica.per_node(_node).items()
            if (request.all or node.groups or node.problems)
            and wanted <= replica.nodes[name].labels.items()
        )
    )


def is_open(device: DeviceView) -> bool:
    return device.healthy and not device.cordoned and not device.fault


def device_message(device: DeviceView) -> Device:
    return Device(
        index=device.index,
        id=device.id,
        node=device.node,
        kind=device.kind,
        model=device.model,
        healthy=device.healthy,
        cores=device.cores,
        memory_mib=device.memory_mib,
        slots=device.slots,
        used_cores=_int32(device.used_cores),
        used_memory_mib=_int32(device.used_memory_mib),
        used_vids=device.used_vids,
        in_use=device.in_use,
        numa=device.numa,
        maker=device.maker,
        resource=device.resource,
        usable_bytes=device.usable_bytes,
        used_slots=device.used_slots,
        cordoned=device.cordoned,
        fault=device.fault,
        slices=[
            DeviceSlice(
                pod=each.pod,
                memory_mib=_int32(each.memory_mib),
                cores=_int32(each.cores),
                vid=each.vid,
                certain=each.certain,
            )
            for each in device.slices
        ],
    )


def _int32(amount: int) -> int:
    """Use is summed from annotations that any pod's author can write."""
    return min(amount, _INT32_MAX)


def _node(view: NodeView, settings: Settings) -> Node:
    members: dict[tuple[str, str], list[DeviceView]] = {}
    for device in view.devices:
        members.setdefault((device.resource, device.model), []).append(device)
    return Node(
        name=view.name,
        groups=map(_group, members.values()),
        unschedulable=view.unschedulable,
        pods=len(view.pods),
        fabric=view.fabric,
        slow=view.slow,
        problems=_problems(view),
        **settings.topology.locate(view.labels)._asdict(),
    )


def _group(devices: list[DeviceView]) -> DeviceGroup:
    first = devices[0]
    return DeviceGroup(
        resource=first.resource,
        dialect=first.dialect,
        kind=first.kind,
        model=first.model,
        devices=len(devices),
        open=sum(map(is_open, devices)),
        free=sum(is_open(device) and not device.in_use for device in devices),
        memory_mib=sum(device.memory_mib for device in devices),
        used_memory_mib=sum(device.used_memory_mib for device in devices),
    )


def _problems(view: NodeView) -> Iterator[str]:
    for problem in view.problems:
        yield f"{problem.resource}: {problem.text}"
    for device in view.devices:
        if not is_open(device):
            cause = device.fault or ("cordoned" if device.healthy else "unhealthy")
            yield f"device {device.index}: {cause}"
    for pod in view.pods:
        if pod.lost_devices:
            yield f"{pod.key} has lost {', '.join(pod.lost_devices)}"
