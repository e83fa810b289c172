"""Stand-ins for the device plugins that take their devices from a pod's annotations.

The kubelet's `Allocate` call names no pod. Each stand-in finds the pod by its original's rule and
makes its original's checks. It also knows which pod was meant, so it rejects what the original
would get wrong in silence: another pod's devices, or a sick one.
"""

import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime

from extender.kube.client import ApiError
from extender.sandbox.manifests import Manifests, node_path, pod_path
from extender.sandbox.nodes import Manifest
from extender.sandbox.records import (
    Chip,
    Slots,
    join_slots,
    registered_chips,
    split_records,
    split_slots,
)

_TAKEN = str(2**64 - 1)
_FUYAO_PHASE = "huawei.com/bind-phase"
_OWNERLESS_LOCK = "vxpu"


class Rejected(Exception):
    """The plugin fails the kubelet's call, and so the pod."""


@dataclass(frozen=True)
class Call:
    """One `Allocate`. A real plugin is told only `resource` and `count`."""

    client: Manifests
    node: Manifest
    resource: str
    count: int
    pod_key: str
    slot: int
    """The container's place among the pod's containers, as this HAMi version counts them."""

    @property
    def node_name(self) -> str:
        return str(self.node["metadata"]["name"])


Plugin = Callable[[Call], Awaitable[list[str]]]
"""Gives the ids of the container's devices, or raises Rejected."""


def plugin_for(resource: str, node: Manifest) -> Plugin | None:
    """None where the kubelet picks the devices itself."""
    annotations = _annotations(node)
    word = resource.removeprefix("huawei.com/")
    if resource == "nvidia.com/gpu" and "hami.io/node-nvidia-register" in annotations:
        return _hami
    if f"hami.io/node-register-{word}" in annotations:
        return _hami
    if word in ("vnpu-number", "vgpu-number") and (
        records := split_records(annotations.get(f"huawei.com/node-{word[:4]}-register", ""))
    ):
        return _openfuyao_first_generation if len(records[0]) == 7 else _openfuyao
    if word == "Ascend910" and "mind-cluster/npu-chip-memory" in node["metadata"]["labels"]:
        return _mindcluster
    return None


async def _hami(call: Call) -> list[str]:
    lock = "hami.io/mutex.lock"
    pod = await _lock_holder(call, lock) or await _hami_pending_pod(call)
    nvidia = call.resource == "nvidia.com/gpu"
    kind = "NVIDIA" if nvidia else call.resource.removeprefix("huawei.com/")
    key = f"hami.io/{'vgpu' if nvidia else kind}-devices-to-allocate"

    def check(slot: int, records: list[list[str]]) -> list[str]:
        if slot != call.slot:
            raise Rejected(f"the devices of container {call.slot} are in slot {slot}")
        for fields in records:
            if len(fields) < 4 or fields[1] != kind or not all(map(str.isdecimal, fields[2:4])):
                raise Rejected(f"cannot read the record {','.join(fields)}")
            _check_share(call, fields[0], int(fields[2]))
        ids = [fields[0] for fields in records]
        if not nvidia:
            _check_runtime_info(pod, call.resource, ids)
        return ids

    return await _take_slot(call, pod, key, "hami.io/bind-phase", lock, check)


async def _hami_pending_pod(call: Call) -> Manifest:
    for pod in await _pods_on_node(call):
        annotations = _annotations(pod)
        if (
            pod["status"]["phase"] == "Pending"
            and "hami.io/bind-time" in annotations
            and annotations.get("hami.io/bind-phase") in ("allocating", "success")
            and annotations.get("hami.io/vgpu-node") == call.node_name
        ):
            return pod
    raise Rejected(f"no binding pod found on node {call.node_name}")


def _check_runtime_info(pod: Manifest, key: str, ids: list[str]) -> None:
    try:
        described = {entry["UUID"] for entry in json.loads(_annotations(pod)[key])}
    except (KeyError, TypeError, ValueError) as error:
        raise Rejected(f"the annotation {key} is missing or invalid") from error
    if not described.issuperset(ids):
        raise Rejected(f"{key} leaves out one of {ids}, which would be handed over uncut")


async def _openfuyao(call: Call) -> list[str]:
    lock = "vnpu/mutex.lock"
    pod = await _lock_holder(call, lock)
    if pod is None:
        raise Rejected(f"{lock} names no pod")
    return await _take_openfuyao_slot(call, pod, lock, width=7)


async def _openfuyao_first_generation(call: Call) -> list[str]:
    node_key = call.resource.replace("-number", "-node")
    waiting = [
        pod
        for pod in await _pods_on_node(call)
        if (annotations := _annotations(pod)).get(node_key) == call.node_name
        and annotations.get(_FUYAO_PHASE) == "allocating"
        and annotations.get("huawei.com/bind-time", "").isdecimal()
    ]
    if not waiting:
        raise Rejected(f"no pod on {call.node_name} is allocating")
    oldest = min(waiting, key=lambda pod: int(_annotations(pod)["huawei.com/bind-time"]))
    return await _take_openfuyao_slot(call, oldest, _OWNERLESS_LOCK, width=6)


async def _take_openfuyao_slot(call: Call, pod: Manifest, lock: str, width: int) -> list[str]:
    kind = "GPU" if "vgpu" in call.resource else "NPU"

    def check(_: int, records: list[list[str]]) -> list[str]:
        if _annotations(pod).get(_FUYAO_PHASE) not in ("allocating", "success"):
            raise Rejected(f"{_FUYAO_PHASE} is not allocating")
        for fields in records:
            numbers = fields[:1] + fields[3:6]
            if len(fields) != width or fields[2] != kind or not all(map(str.isdecimal, numbers)):
                raise Rejected(f"cannot read the record {','.join(fields)}")
            chip = _check_share(call, fields[1], int(fields[3]))
            if int(fields[0]) != chip.position:
                raise Rejected(f"{fields[1]} is chip {chip.position}, not {fields[0]}")
            if int(fields[5]) >= chip.slots:
                raise Rejected(f"vid {fields[5]} is past the chip's {chip.slots} slices")
            if chip.hard_mode != any(fields[6:]):
                raise Rejected("a record names a template if, and only if, the mode is hard")
        return [fields[1] for fields in records]

    key = call.resource.replace("-number", "-devices-to-allocate")
    return await _take_slot(call, pod, key, _FUYAO_PHASE, lock, check)


async def _mindcluster(call: Call) -> list[str]:
    waiting = [
        (int(annotations["predicate-time"]), _key(pod), annotations[call.resource].split(","))
        for pod in await _pods_on_node(call)
        if call.resource in (annotations := _annotations(pod))
        and annotations.get("predicate-time", _TAKEN) != _TAKEN
        and pod["status"]["phase"] not in ("Succeeded", "Failed")
        and "deletionTimestamp" not in pod["metadata"]
    ]
    matching = [entry for entry in waiting if len(entry[2]) == call.count]
    if not matching:
        raise Rejected(f"no pod on {call.node_name} lists {call.count} chips")
    _, found, chips = min(matching)
    await call.client.annotate(
        pod_path(found), {"predicate-time": _TAKEN, "huawei.com/AscendReal": ",".join(chips)}
    )
    _check_meant(call, found)
    inventory = await call.client.get(
        f"/api/v1/namespaces/kube-system/configmaps/mindx-dl-deviceinfo-{call.node_name}"
    )
    lists = json.loads(inventory["data"]["DeviceInfoCfg"])["DeviceInfo"]["DeviceList"]
    present = {f"Ascend910-{n}" for n in range(int(call.node["status"]["capacity"][call.resource]))}
    healthy = present.difference(lists[f"{call.resource}-Unhealthy"].split(","))
    if len(healthy.intersection(chips)) != call.count:
        raise Rejected(f"{chips} are not {call.count} healthy chips")
    return chips


async def _take_slot(
    call: Call,
    pod: Manifest,
    key: str,
    phase_key: str,
    lock: str,
    check: Callable[[int, list[list[str]]], list[str]],
) -> list[str]:
    """Empty the first slot that has records. After the last, or a failure, release the lock."""
    slots: Slots = split_slots(_annotations(pod).get(key, ""))
    try:
        _check_meant(call, _key(pod))
        slot = next((position for position, records in enumerate(slots) if records), None)
        if slot is None:
            raise Rejected(f"{key} holds no devices")
        ids = check(slot, slots[slot])
        if not len(ids) == len(set(ids)) == call.count:
            raise Rejected(f"the kubelet asked for {call.count} devices, but the slot has {ids}")
    except Rejected:
        await call.client.annotate(pod_path(_key(pod)), {phase_key: "failed"})
        await _release(call, lock, pod)
        raise
    slots[slot] = []
    finished = {} if any(slots) else {phase_key: "success"}
    await call.client.annotate(pod_path(_key(pod)), {key: join_slots(slots), **finished})
    if finished:
        await _release(call, lock, pod)
    return ids


async def _lock_holder(call: Call, lock: str) -> Manifest | None:
    value = _annotations(call.node).get(lock)
    if value is None:
        return None
    stamp, *holder = value.split(",")
    try:
        datetime.strptime(stamp, "%Y-%m-%dT%H:%M:%S%z")
    except ValueError as error:
        raise Rejected(f"the lock {value} does not start with an RFC 3339 time") from error
    if not holder:
        return None
    if len(holder) != 2:
        raise Rejected(f"the lock {value} does not have three parts")
    try:
        return await call.client.get(pod_path("/".join(holder)))
    except ApiError as error:
        if error.status != 404:
            raise
        raise Rejected(f"the lock {value} names a pod that is gone") from error


async def _release(call: Call, lock: str, pod: Manifest) -> None:
    path, node = node_path(call.node_name), call.node
    while value := _annotations(node).get(lock):
        holder = value.partition(",")[2].replace(",", "/")
        if lock != _OWNERLESS_LOCK and holder not in ("", _key(pod)):
            return
        version = node["metadata"]["resourceVersion"]
        try:
            await call.client.patch(
                path, {"metadata": {"annotations": {lock: None}, "resourceVersion": version}}
            )
            return
        except ApiError as error:
            if error.status != 409:
                raise
            node = await call.client.get(path)


def _check_meant(call: Call, found: str) -> None:
    if found != call.pod_key:
        raise Rejected(f"would be given the devices of {found}")


def _check_share(call: Call, device: str, memory_mib: int) -> Chip:
    chip = registered_chips(_annotations(call.node)).get(device)
    if chip is None:
        raise Rejected(f"{call.node_name} has no device {device}")
    if not chip.healthy:
        raise Rejected(f"{device} is unhealthy")
    if memory_mib > chip.memory_mib:
        raise Rejected(f"{device} has {chip.memory_mib} MiB, not {memory_mib}")
    return chip


async def _pods_on_node(call: Call) -> list[Manifest]:
    return await call.client.items("/api/v1/pods", fieldSelector=f"spec.nodeName={call.node_name}")


def _annotations(manifest: Manifest) -> dict[str, str]:
    return manifest["metadata"].get("annotations") or {}


def _key(pod: Manifest) -> str:
    return f"{pod['metadata']['namespace']}/{pod['metadata']['name']}"
