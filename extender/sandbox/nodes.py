"""Simulated nodes as plain dictionaries, marked the way each device plugin marks a real one.

Every builder takes `node`'s keywords too, such as `rack` and `labels`.
"""

import json
import re
from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Any, Literal

Manifest = dict[str, Any]

H100 = "NVIDIA H100 80GB HBM3"
H100_MIB = 81559

# Chip word: memory in MiB, AI cores, and memory over the smallest template.
_HAMI_ASCEND_CHIPS = {
    "Ascend910A": (32768, 30, 15),
    "Ascend910B2": (65536, 24, 8),
    "Ascend910B3": (65536, 20, 4),
    "Ascend910B4-1": (65536, 20, 4),
    "Ascend910B4": (32768, 20, 4),
    "Ascend910C": (65536, 20, 4),
    "Ascend310P": (21527, 8, 7),
}


def node(
    name: str,
    *,
    cpu: int = 128,
    host_memory_gib: int = 1024,
    pods: int = 250,
    rack: str | None = None,
    block: str | None = None,
    labels: Mapping[str, str] | None = None,
    annotations: Mapping[str, str] | None = None,
    resources: Mapping[str, int | str] | None = None,
) -> Manifest:
    """A ready node with no accelerators."""
    topology = {"xpu-extender.io/rack": rack, "xpu-extender.io/block": block}
    allocatable = {"cpu": cpu, "memory": f"{host_memory_gib}Gi", "pods": pods, **(resources or {})}
    quantities = {resource: str(amount) for resource, amount in allocatable.items()}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": name,
            "labels": {
                "kubernetes.io/hostname": name,
                **{key: value for key, value in topology.items() if value},
                **(labels or {}),
            },
            "annotations": dict(annotations or {}),
        },
        "spec": {},
        "status": {
            "capacity": dict(quantities),
            "allocatable": quantities,
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def device_id(node_name: str, index: int, prefix: str = "GPU") -> str:
    """The id that these builders give a device. Ascend chips have the prefix "NPU"."""
    return f"{prefix}-{node_name}-{index}"


def handshake() -> str:
    """What the Ascend and Volcano plugins write every 30 s, in local time with no zone."""
    return datetime.now().strftime("Reported_%Y.%m.%d %H:%M:%S")


def hami_nvidia_node(
    name: str,
    *,
    devices: int = 8,
    model: str = H100,
    memory_mib: int = H100_MIB,
    slots: int = 10,
    unhealthy: Collection[int] = (),
    form: Literal["json", "csv9", "csv7"] = "json",
    **node_options: Any,
) -> Manifest:
    """The first half of the devices are on NUMA node 0, the rest on 1."""
    records = [
        {
            "id": device_id(name, index),
            "index": index,
            "count": slots,
            "devmem": memory_mib,
            "devcore": 100,
            "type": model if form == "json" else f"NVIDIA-{model}",
            "numa": 2 * index // devices,
            "mode": "hami-core",
            "health": index not in unhealthy,
        }
        for index in range(devices)
    ]
    if form == "json":
        register = _go_json(records)
    else:
        fields = ["id", "count", "devmem", "devcore", "type", "numa", "health"]
        fields += ["index", "mode"] if form == "csv9" else []
        register = "".join(_record(*(record[field] for field in fields)) for record in records)
    manifest = node(name, **node_options)
    _annotate(manifest, {"hami.io/node-nvidia-register": register})
    return _advertise(manifest, "nvidia.com/gpu", devices, unhealthy, slots)


def hami_ascend_node(
    name: str,
    *,
    devices: int = 8,
    chip: str = "Ascend910B3",
    soft: bool = False,
    unhealthy: Collection[int] = (),
    **node_options: Any,
) -> Manifest:
    memory_mib, ai_cores, slots = _HAMI_ASCEND_CHIPS[chip]
    records: list[dict[str, Any]] = [
        {
            "id": device_id(name, index, "NPU"),
            "index": index,
            "count": slots,
            "devmem": memory_mib,
            "devcore": 100 if soft else ai_cores,
            "type": chip,
            "health": index not in unhealthy,
            "custominfo": {"NetworkID": int(index > 3 and chip != "Ascend910C")}
            if chip.startswith("Ascend910")
            else None,
        }
        for index in range(devices)
    ]
    manifest = node(name, **node_options)
    _annotate(
        manifest,
        {
            f"hami.io/node-register-{chip}": _go_json(records),
            f"hami.io/node-handshake-{chip}": handshake(),
            **({"hami-vnpu-core": "true"} if soft else {}),
        },
    )
    return _advertise(manifest, f"huawei.com/{chip}", devices, unhealthy, slots)


def openfuyao_node(
    name: str,
    *,
    devices: int = 8,
    model: str = "NPU-ASCEND-910B3",
    memory_mib: int = 65536,
    slots: int = 20,
    ai_cores: int = 20,
    mode: Literal["soft", "hard"] = "soft",
    unhealthy: Collection[int] = (),
    legacy: bool = False,
    kind: Literal["NPU", "GPU"] = "NPU",
    **node_options: Any,
) -> Manifest:
    """`legacy` is the plugin's first generation, the only one that also serves GPUs."""
    later_fields = () if legacy else (mode, ai_cores)
    register = "".join(
        _record(
            n,
            device_id(name, n, kind),
            slots,
            memory_mib,
            model,
            n not in unhealthy,
            0,
            *later_fields,
        )
        for n in range(devices)
    )
    word = f"v{kind.lower()}"
    manifest = node(name, **node_options)
    _annotate(
        manifest,
        {
            f"huawei.com/node-{word}-register": register,
            f"huawei.com/node-{word}-handshake": handshake(),
        },
    )
    return _advertise(manifest, f"huawei.com/{word}-number", devices, unhealthy, slots)


def volcano_vgpu_node(
    name: str,
    *,
    devices: int = 8,
    model: str = H100,
    memory_mib: int = H100_MIB,
    slots: int = 10,
    unhealthy: Collection[int] = (),
    **node_options: Any,
) -> Manifest:
    register = "".join(
        _record(
            device_id(name, index),
            slots,
            memory_mib,
            f"NVIDIA-{model}",
            index not in unhealthy,
            "hami-core",
        )
        for index in range(devices)
    )
    manifest = node(name, **node_options)
    _annotate(
        manifest,
        {"volcano.sh/node-vgpu-register": register, "volcano.sh/node-vgpu-handshake": handshake()},
    )
    for resource, per_device in (("number", slots), ("memory", memory_mib), ("cores", 100)):
        _advertise(manifest, f"volcano.sh/vgpu-{resource}", devices, unhealthy, per_device)
    return manifest


def mindcluster_node(
    name: str,
    *,
    devices: int = 8,
    chip: str = "910B3",
    memory_gib: int = 64,
    unhealthy: Collection[int] = (),
    **node_options: Any,
) -> Manifest:
    """Its inventory is not on the node: create `mindcluster_inventory` with it."""
    manifest = node(name, **node_options)
    _label(
        manifest,
        {
            "node.kubernetes.io/npu.chip.name": chip,
            "mind-cluster/npu-chip-memory": f"{memory_gib}G",
        },
    )
    return _advertise(manifest, "huawei.com/Ascend910", devices, unhealthy)


def mindcluster_inventory(
    node_name: str,
    *,
    devices: int = 8,
    unhealthy: Collection[int] = (),
    network_unhealthy: Collection[int] = (),
) -> Manifest:
    lists = {
        "": [index for index in range(devices) if index not in unhealthy],
        "-Unhealthy": unhealthy,
        "-NetworkUnhealthy": network_unhealthy,
        "-Recovering": (),
    }
    device_list = {
        f"huawei.com/Ascend910{suffix}": ",".join(f"Ascend910-{index}" for index in indexes)
        for suffix, indexes in lists.items()
    }
    info = {
        "DeviceInfo": {
            "DeviceList": {**device_list, "huawei.com/Ascend910-Fault": "[]"},
            "UpdateTime": int(datetime.now().timestamp()),
        },
        "SuperPodID": -1,
        "ServerIndex": -1,
    }
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {
            "name": f"mindx-dl-deviceinfo-{node_name}",
            "namespace": "kube-system",
            "labels": {"mx-consumer-cim": "true"},
        },
        "data": {"DeviceInfoCfg": json.dumps(info)},
    }


def stock_nvidia_node(
    name: str,
    *,
    devices: int = 8,
    model: str = H100,
    memory_mib: int = H100_MIB,
    unhealthy: Collection[int] = (),
    **node_options: Any,
) -> Manifest:
    manifest = node(name, **node_options)
    _label(
        manifest,
        {
            "nvidia.com/gpu.product": re.sub(r"\s+", "-", model),
            "nvidia.com/gpu.memory": str(memory_mib),
            "nvidia.com/gpu.count": str(devices),
            "nvidia.com/gpu.replicas": "1",
            "nvidia.com/gpu.sharing-strategy": "none",
        },
    )
    return _advertise(manifest, "nvidia.com/gpu", devices, unhealthy)


def stock_amd_node(
    name: str,
    *,
    devices: int = 8,
    model: str = "AMD Instinct MI300X OAM",
    memory_gib: int = 192,
    unhealthy: Collection[int] = (),
    **node_options: Any,
) -> Manifest:
    manifest = node(name, **node_options)
    _label(
        manifest,
        {
            "amd.com/gpu.product-name": model.replace(" ", "_"),
            "amd.com/gpu.vram": f"{memory_gib}G",
        },
    )
    return _advertise(manifest, "amd.com/gpu", devices, unhealthy)


def _annotate(manifest: Manifest, annotations: Mapping[str, str]) -> None:
    # The caller's own values win, so a test can damage a registration.
    manifest["metadata"]["annotations"] = {**annotations, **manifest["metadata"]["annotations"]}


def _label(manifest: Manifest, labels: Mapping[str, str]) -> None:
    manifest["metadata"]["labels"] = {**labels, **manifest["metadata"]["labels"]}


def _advertise(
    manifest: Manifest, resource: str, devices: int, unhealthy: Collection[int], per_device: int = 1
) -> Manifest:
    status = manifest["status"]
    status["capacity"].setdefault(resource, str(devices * per_device))
    status["allocatable"].setdefault(resource, str((devices - len(unhealthy)) * per_device))
    return manifest


def _record(*fields: object) -> str:
    return ",".join(str(f).lower() if isinstance(f, bool) else str(f) for f in fields) + ":"


def _go_json(records: list[dict[str, Any]]) -> str:
    """Go's `omitempty` leaves out zero, false and nil."""
    present = [{key: value for key, value in record.items() if value} for record in records]
    return json.dumps(present, separators=(",", ":"))
