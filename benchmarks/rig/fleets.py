"""Seeded clusters of 8-device nodes, about half full, and the pods to offer them."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from extender.sandbox import nodes
from extender.sandbox.nodes import Manifest, device_id
from extender.sandbox.pods import Limits, hami_pod, pod

NODES_PER_RACK = 16
RACKS_PER_BLOCK = 16

# Given a pod's name, its node, device indexes and the share of each device that it takes.
Occupant = Callable[[str, str, Sequence[int], float], Manifest]


@dataclass(frozen=True)
class Kind:
    """One kind of node, and the pods that already run on it."""

    node: Callable[..., Manifest]
    occupant: Occupant
    shareable: bool = True


def _on_hami(
    memory_mib: int, name: str, node: str, indexes: Sequence[int], share: float
) -> Manifest:
    ids = [device_id(node, index) for index in indexes]
    return hami_pod(name, node, ids, int(memory_mib * share), int(100 * share))


def _on_stock(resource: str, name: str, node: str, indexes: Sequence[int], _: float) -> Manifest:
    return pod(name, {resource: len(indexes)}, node=node)


def _on_openfuyao(name: str, node: str, indexes: Sequence[int], share: float) -> Manifest:
    gib, cores = int(64 * share), int(100 * share)
    limits = {"number": len(indexes), "memory.1Gi": gib, "cores": cores}
    records = "".join(
        f"{index},{device_id(node, index, 'NPU')},NPU,{gib * 1024},{cores},0,:" for index in indexes
    )
    return pod(
        name,
        {f"huawei.com/vnpu-{key}": value for key, value in limits.items()},
        node=node,
        annotations={"huawei.com/vnpu-ids-new": records, "huawei.com/vnpu-node": node},
    )


def _on_hami_ascend(name: str, node: str, indexes: Sequence[int], share: float) -> Manifest:
    word, memory_mib = "Ascend910B3", int(65536 * share)
    records = "".join(f"{device_id(node, i, 'NPU')},{word},{memory_mib},0:" for i in indexes)
    return pod(
        name,
        {f"huawei.com/{word}": len(indexes), f"huawei.com/{word}-memory": memory_mib},
        node=node,
        annotations={f"hami.io/{word}-devices-allocated": f"{records};", "hami.io/vgpu-node": node},
    )


def _on_volcano(name: str, node: str, indexes: Sequence[int], share: float) -> Manifest:
    memory_mib = int(nodes.H100_MIB * share)
    records = "".join(f"{device_id(node, index)},NVIDIA,{memory_mib},0:" for index in indexes)
    return pod(
        name,
        {"volcano.sh/vgpu-number": len(indexes), "volcano.sh/vgpu-memory": memory_mib},
        node=node,
        annotations={"volcano.sh/vgpu-ids-new": records, "volcano.sh/vgpu-node": node},
    )


def _on_mindcluster(name: str, node: str, indexes: Sequence[int], _: float) -> Manifest:
    chips = ",".join(f"Ascend910-{index}" for index in indexes)
    annotations = {"huawei.com/Ascend910": chips, "huawei.com/AscendReal": chips}
    return pod(name, {"huawei.com/Ascend910": len(indexes)}, node=node, annotations=annotations)


def _hami(model: str, memory_mib: int) -> Kind:
    node = partial(nodes.hami_nvidia_node, model=model, memory_mib=memory_mib)
    return Kind(node, partial(_on_hami, memory_mib))


H100 = _hami(nodes.H100, nodes.H100_MIB)
STOCK_H100 = Kind(nodes.stock_nvidia_node, partial(_on_stock, "nvidia.com/gpu"), False)
# One rack in 64 has H200s, so that some pods fit almost nowhere.
HAMI_RACKS = [_hami("NVIDIA H200", 143771)] + 21 * [
    H100,
    _hami("NVIDIA A100-SXM4-80GB", 81920),
    _hami("NVIDIA A100-SXM4-40GB", 40960),
]
ALL_DIALECTS = [
    H100,
    STOCK_H100,
    Kind(nodes.openfuyao_node, _on_openfuyao),
    Kind(nodes.hami_ascend_node, _on_hami_ascend),
    Kind(nodes.mindcluster_node, _on_mindcluster, False),
    Kind(nodes.volcano_vgpu_node, _on_volcano),
    Kind(nodes.stock_amd_node, partial(_on_stock, "amd.com/gpu"), False),
]


def node_name(number: int) -> str:
    rack, place = divmod(number, NODES_PER_RACK)
    return f"accel-r{rack:03}-n{place:02}"


def fleet(racks: Sequence[Kind], numbers: range, half_full: bool = True) -> list[Manifest]:
    """These nodes, then their ConfigMaps and pods. Racks take the kinds in turn."""
    objects = []
    for number in numbers:
        name, rack = node_name(number), number // NODES_PER_RACK
        kind = racks[rack % len(racks)]
        objects.append(kind.node(name, rack=f"r{rack}", block=f"b{rack // RACKS_PER_BLOCK}"))
        if kind.node is nodes.mindcluster_node:
            objects.append(nodes.mindcluster_inventory(name))
        if half_full:
            objects += _occupants(kind, name, random.Random(number))
    order = ["Node", "ConfigMap", "Pod"]
    return sorted(objects, key=lambda manifest: order.index(manifest["kind"]))


def _occupants(kind: Kind, node: str, chance: random.Random) -> Iterator[Manifest]:
    """From none to all of the devices are in use, a third of the single ones in part."""
    used, start = chance.randint(0, 8), 0
    while start < used:
        count = min(chance.choice([1, 1, 2, 4]), used - start)
        share = chance.choice([0.25, 0.5, 1, 1, 1, 1]) if kind.shareable and count == 1 else 1
        occupant = kind.occupant(f"{node}-{start}", node, range(start, start + count), share)
        requests = occupant["spec"]["containers"][0]["resources"]["requests"]
        requests |= {"cpu": str(8 * count), "memory": f"{64 * count}Gi"}
        yield occupant
        start += count


def nvidia_pod(name: str, chance: random.Random) -> Manifest:
    """A slice of any size, some whole devices, or a training pod, a third of each."""
    match chance.randrange(3):
        case 0:
            sizes = {"nvidia.com/gpumem": chance.randrange(1000, 40000)}
            sizes["nvidia.com/gpucores"] = chance.choice([0, 10, 25, 50])
            return _asking(name, chance, {"nvidia.com/gpu": 1, **sizes})
        case 1:
            return _asking(name, chance, {"nvidia.com/gpu": chance.choice([1, 1, 2, 4, 8])})
        case _:
            return _training(name, chance, "nvidia.com/gpu")


def oversized_pod(name: str, chance: random.Random) -> Manifest:
    """Only an H200 holds it."""
    limits = {"nvidia.com/gpu": 1, "nvidia.com/gpumem": chance.randrange(90000, 140000)}
    return _asking(name, chance, limits)


def any_vendors_pod(name: str, chance: random.Random) -> Manifest:
    match chance.randrange(6):
        case 0:
            sizes = {"memory.1Gi": chance.randint(1, 48), "cores": chance.randint(5, 60)}
            limits = {f"huawei.com/vnpu-{key}": value for key, value in sizes.items()}
            return _asking(name, chance, {"huawei.com/vnpu-number": 1, **limits})
        case 1:
            memory = {"huawei.com/Ascend910B3-memory": chance.randrange(1000, 65536)}
            return _asking(name, chance, {"huawei.com/Ascend910B3": 1, **memory})
        case 2:
            return _training(name, chance, "huawei.com/Ascend910")
        case 3:
            return _training(name, chance, "amd.com/gpu")
        case _:
            return nvidia_pod(name, chance)


def _training(name: str, chance: random.Random, resource: str) -> Manifest:
    devices = chance.choice([4, 8])
    spec = {
        "model": chance.choice(["llama-3.1-8b", "qwen3-8b", "llama-2-7b"]),
        "framework": "torchtitan",
        "seqLen": chance.choice([1024, 2048, 4096]),
        "recompute": chance.choice(["selective", "full"]),
        "parallelism": {"dp": devices, "zero": 3},
    }
    return _asking(name, chance, {resource: devices}, training=spec)


def _asking(name: str, chance: random.Random, limits: Limits, **options: object) -> Manifest:
    host = {"cpu": chance.choice([2, 4, 8, 16]), "memory": f"{chance.choice([8, 32, 64])}Gi"}
    return pod(name, {**limits, **host}, **options)
