"""The facts about a node that the pool checks compare. None, or empty text, means unknown."""

from extender.cluster.views import NodeView
from extender.hardware.catalogue import recognise
from extender.hardware.device import Record
from extender.scheduling.pools_settings import PoolSettings
from extender.units import MIB

_KARPENTER = "karpenter.k8s.aws/"
_EFA = "vpc.amazonaws.com/efa"

# For accelerators that no dialect reads: each resource, and its maker.
_GPU_RESOURCES = {"nvidia.com/gpu": "NVIDIA", "amd.com/gpu": "AMD"}
_OTHER_RESOURCES = {
    "huawei.com/Ascend910": "Huawei",
    "huawei.com/Ascend310P": "Huawei",
    "aws.amazon.com/neuron": "AWS",
    "habana.ai/gaudi": "Habana",
    "google.com/tpu": "Google",
}
_MAKERS = {maker.lower(): maker for maker in (_GPU_RESOURCES | _OTHER_RESOURCES).values()}


class Accelerators(Record):
    count: int = 0
    maker: str = ""


class Member(Record, kw_only=True):
    name: str
    vcpus: int | None = None
    cores: int | None = None
    memory_mib: int | None = None
    gpus: Accelerators | None = Accelerators()
    others: Accelerators | None = Accelerators()
    model: str = ""
    device_memory_mib: int | None = None
    fabric: bool = False
    network_cards: int | None = None
    zone: str = ""
    instance_type: str = ""
    placement_group: str = ""
    capacity_type: str = ""

    @property
    def accelerated(self) -> bool:
        return (self.gpus, self.others) != (Accelerators(), Accelerators())


def read_member(view: NodeView, settings: PoolSettings) -> Member:
    labels = view.labels
    # Capacity, as allocatable has the kubelet's reservations taken off.
    vcpus = view.capacity.get("cpu", 0) // 1000 or _number(view, "instance-cpu")
    threaded = labels.get("feature.node.kubernetes.io/cpu-hardware_multithreading", "")
    threads = {"true": 2, "false": 1}.get(threaded)
    types = {(device.model, device.usable_bytes // MIB) for device in view.devices}
    return Member(
        name=view.name,
        vcpus=vcpus,
        cores=vcpus // threads if vcpus and threads else None,
        memory_mib=view.capacity.get("memory", 0) // MIB or _number(view, "instance-memory"),
        gpus=_accelerators(view, gpus=True),
        others=_accelerators(view, gpus=False),
        model=" + ".join(sorted({_model_name(model, mib) for model, mib in types if model})),
        device_memory_mib=min((mib for _, mib in types if mib), default=None),
        fabric=settings.has_fabric(labels, view.allocatable, view.fabric),
        # A quantity under rdma/ is a limit on sharing, not a number of cards.
        network_cards=view.ports if view.fabric != "unknown" else view.allocatable.get(_EFA),
        zone=labels.get("topology.kubernetes.io/zone", ""),
        instance_type=labels.get("node.kubernetes.io/instance-type", ""),
        placement_group=labels.get(_KARPENTER + "placement-group-id", ""),
        capacity_type=_capacity_type(labels),
    )


def _accelerators(view: NodeView, *, gpus: bool) -> Accelerators | None:
    if makers := [each.maker for each in view.devices if (each.kind == "GPU") == gpus]:
        return Accelerators(len(makers), " + ".join(sorted(set(map(_maker_name, makers)))))
    if view.problems and not view.devices:
        # Its registration cannot be read, and a sharing plugin's capacity counts slices.
        return None
    for resource, maker in (_GPU_RESOURCES if gpus else _OTHER_RESOURCES).items():
        if count := view.capacity.get(resource):
            return Accelerators(count, maker)
    family = "instance-gpu" if gpus else "instance-accelerator"
    if count := _number(view, f"{family}-count"):
        maker = view.labels.get(f"{_KARPENTER}{family}-manufacturer", "")
        return Accelerators(count, _maker_name(maker))
    return Accelerators()


def _maker_name(text: str) -> str:
    return _MAKERS.get(text.lower(), text)


def _model_name(text: str, memory_mib: int) -> str:
    """Plugins spell one model differently, so the catalogue's name counts where it has one."""
    known = recognise(text, memory_mib)
    return known.name if known else text


def _number(view: NodeView, karpenter_label: str) -> int | None:
    text = view.labels.get(_KARPENTER + karpenter_label, "")
    return int(text) if text.isdecimal() and len(text) < 19 else None


def _capacity_type(labels: dict[str, str]) -> str:
    if labels.get(_KARPENTER + "capacity-reservation-type") == "capacity-block":
        return "capacity-block"
    if labels.get("cloud.google.com/gke-spot") == "true":
        return "spot"
    text = labels.get("karpenter.sh/capacity-type") or labels.get("eks.amazonaws.com/capacityType")
    return (text or "").lower().replace("_", "-")
