"""The vendors' own plugins. The kubelet picks the device, and labels describe it."""

import re
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from extender.dialects import sizing
from extender.dialects.contract import Demand, Refusal, Share, Want
from extender.dialects.plugin import Plugin, asks_for_slice, supply
from extender.dialects.records import MAX_DEVICES, Damaged, number, registered
from extender.dialects.requests import Names
from extender.dialects.selectors import NUMA_BIND, refuse_type
from extender.hardware.device import Device, Hardware, Inventory, Record
from extender.objects.node import Node
from extender.units import MIB

NVIDIA, AMD, SHARED = "nvidia.com/gpu", "amd.com/gpu", ".shared"
# MIG profiles and AMD partitions are resources too, and there is no fixed list of them.
PARTITION = re.compile(r"nvidia\.com/mig-[-\w.+]+|amd\.com/\w+px_nps\d")

# NVIDIA's and GKE's words. In these modes the plugin fails a container that asks for more.
_ONE_SHARE_ONLY = ("mps", "time-sharing")
_MIG = "nvidia.com/mig-"
_GKE = "cloud.google.com/gke-"
_KARPENTER = ("karpenter.k8s.aws/instance-gpu-", "eks.amazonaws.com/instance-gpu-")


class _Description(Record):
    """Label values, as written. Each is empty where no label says."""

    model: str
    memory_mib: str = ""
    count: str = ""
    replicas: str = ""
    sharing: str = ""
    note: str = ""


class Stock(Plugin):
    def __init__(self, maker: str, resource: str) -> None:
        self.name = f"stock-{maker.lower()}"
        self._maker = maker
        self._resource = resource

    def share(
        self, demand: Demand, want: Want, hardware: Hardware, auto_bytes: int = 0
    ) -> Share | Refusal:
        plugin = f"the stock {self._maker} plugin"
        if asks_for_slice(want):
            return Refusal(f"{plugin} gives whole devices, not slices of memory or cores")
        if demand.only_ids or demand.except_ids:
            return Refusal(f"{plugin} cannot select devices by UUID")
        if demand.option(NUMA_BIND) and want.count > 1:
            return Refusal(f"{plugin} cannot promise {NUMA_BIND}")
        if hardware.mode in _ONE_SHARE_ONLY and want.count > 1:
            return Refusal(f"under {hardware.mode}, a container may have only one share of a GPU")
        return refuse_type(demand, hardware) or Share(
            want.count,
            hardware.memory_mib // hardware.slots,
            hardware.cores // hardware.slots,
            exclusive=hardware.slots == 1,
            cap_bytes=hardware.usable_bytes // hardware.slots if hardware.mode == "mps" else 0,
        )

    def _inventory(self, node: Node, resource: str, description: _Description) -> Inventory:
        capacity, allocatable = supply(node, resource)
        blank = Inventory(resource, self.name, counted=True)
        source = f"the labels of {resource}"
        return registered(blank, source, _fill, self._maker, description, capacity, allocatable)

    def _advertised(self, node: Node) -> list[str]:
        vendor = self._resource.removesuffix("gpu")
        return [
            name
            for name in node.status.capacity | node.status.allocatable
            if name.startswith(vendor)
            and (name.removesuffix(SHARED) == self._resource or PARTITION.fullmatch(name))
        ]


class StockNvidia(Stock):
    names = (Names(NVIDIA), Names(NVIDIA + SHARED))

    def __init__(self) -> None:
        super().__init__("NVIDIA", NVIDIA)

    def inventories(self, node: Node) -> Iterator[Inventory]:
        labels = node.metadata.labels
        resources = self._advertised(node) or [
            key.removesuffix(".count")
            for key in labels
            if key.endswith(".count") and key.startswith((NVIDIA, _MIG))
        ]
        for resource in resources:
            yield self._inventory(node, resource, _nvidia(labels, resource.removesuffix(SHARED)))


class StockAmd(Stock):
    names = (Names(AMD),)

    def __init__(self) -> None:
        super().__init__("AMD", AMD)

    def inventories(self, node: Node) -> Iterator[Inventory]:
        for resource in self._advertised(node):
            inventory = self._inventory(node, resource, _amd(node.metadata.labels))
            if "hami.io/node-amd-register" in node.metadata.annotations:
                inventory = Inventory(
                    resource, self.name, problem="HAMi's AMD plugin is not supported"
                )
            yield inventory


def _first(labels: Mapping[str, str], *keys: str) -> str:
    return next((labels[key] for key in keys if labels.get(key)), "")


def _cloud(labels: Mapping[str, str]) -> _Description:
    def karpenter(field: str) -> list[str]:
        return [prefix + field for prefix in _KARPENTER]

    model = _first(
        labels, *karpenter("name"), _GKE + "accelerator", "k8s.amazonaws.com/accelerator"
    )
    if profile := labels.get(_GKE + "gpu-partition-size"):
        whole = _mig(model, profile)
    else:
        count = _first(labels, *karpenter("count"), _GKE + "accelerator-count")
        whole = _Description(model, _first(labels, *karpenter("memory")), count)
    return replace(
        whole,
        replicas=labels.get(_GKE + "max-shared-clients-per-gpu", ""),
        sharing=labels.get(_GKE + "gpu-sharing-strategy", ""),
    )


def _mig(model: str, profile: str) -> _Description:
    # A profile's name rounds its memory up: 1g.5gb has 4864 MiB.
    stated = re.search(r"(\d{1,4})gb", profile)
    memory = str(int(stated[1]) * 972) if stated else ""
    return _Description(f"{model}-MIG-{profile}".lstrip("-"), memory)


def _nvidia(labels: Mapping[str, str], resource: str) -> _Description:
    """Feature discovery's labels, and the cloud's where those are missing."""
    cloud = _cloud(labels)
    if resource.startswith(_MIG):
        cloud = _mig(cloud.model, resource.removeprefix(_MIG))
    return _Description(
        labels.get(f"{resource}.product", "").removesuffix("-SHARED") or cloud.model,
        labels.get(f"{resource}.memory") or cloud.memory_mib,
        labels.get(f"{resource}.count") or cloud.count,
        cloud.replicas or labels.get(f"{resource}.replicas", ""),
        cloud.sharing or labels.get(f"{resource}.sharing-strategy", ""),
    )


def _amd(labels: Mapping[str, str]) -> _Description:
    def values(field: str) -> list[str]:
        """A node with one value has `key=value`; with several, `key.value=count` for each."""
        keys = (f"{AMD}.{field}", f"beta.{AMD}.{field}")
        prefixes = tuple(f"{key}." for key in keys)
        several = {name.partition(f".{field}.")[2] for name in labels if name.startswith(prefixes)}
        return [one] if (one := _first(labels, *keys)) else sorted(several)

    cloud = _cloud(labels)
    stated = (re.fullmatch(r"(\d{1,5})G", value) for value in values("vram"))
    sizes = [int(size[1]) * 1024 for size in stated if size]
    return _Description(
        " or ".join(values("product-name")) or cloud.model,
        str(min(sizes)) if sizes else cloud.memory_mib,
        note="the kubelet may pick any device, so the smallest counts" if len(sizes) > 1 else "",
    )


def _memory_mib(label: str) -> int:
    # A release of feature discovery in 2022 wrote bytes.
    in_bytes = label.isascii() and label.isdigit() and 9 < len(label) < 16
    return int(label) // MIB if in_bytes else number(label or 0)


def _fill(
    blank: Inventory, maker: str, labels: _Description, capacity: int, allocatable: int
) -> Inventory:
    count = number(labels.count or 0)
    replicas = number(labels.replicas or 0)
    if replicas <= 1:
        # Sharing can be on without a label that says so.
        replicas = (
            number(capacity // count) if 0 < count < capacity and capacity % count == 0 else 1
        )
    count = max(count, -(-capacity // replicas))
    if count > MAX_DEVICES:
        raise Damaged(f"they describe more than {MAX_DEVICES} devices")
    sharing = labels.sharing if labels.sharing in _ONE_SHARE_ONLY else "time-slicing"
    mode = "" if replicas == 1 else sharing
    memory = _memory_mib(labels.memory_mib)
    hardware = sizing.hardware(maker, labels.model, memory, slots=replicas, mode=mode)
    note = labels.note
    if not hardware.usable_bytes:
        note = "no label gives the devices' memory, so it is not checked"
    elif mode not in ("", "mps"):
        note = "time-slicing does not divide memory: a verdict holds only for a pod that is alone"
    healthy = allocatable // replicas
    devices = tuple(Device(index, "", hardware, index < healthy) for index in range(count))
    return replace(blank, devices=devices, note=note)
