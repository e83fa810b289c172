"""One node, read for the scene: where it is, what is wrong with it, and who holds its devices."""

import re
from typing import NamedTuple

from extender.cluster.views import DeviceView, NodeView, PodView, SliceView
from extender.hardware.catalogue import Accelerator, recognise
from extender.scene.layout import Footprint
from extender.settings import Settings
from extender.units import MIB
from extender.v1 import scene_pb2 as pb

_PCIE_BYTES_PER_S = 64e9
_OWN_BUS = {"NVIDIA": "nvlink", "AMD": "infinity-fabric", "Huawei": "hccs"}
_FABRIC_BY_WORD = {"efa": "efa", "roce": "roce", "ib": "infiniband", "infiniband": "infiniband"}


class Holding(NamedTuple):
    """One pod's devices on its node."""

    pod: PodView
    positions: list[int]
    """In the node's list of devices. The pod's ranks are taken to follow this order."""


class Site:
    def __init__(self, view: NodeView, settings: Settings) -> None:
        self.view = view
        self.location = settings.topology.locate(view.labels)
        self.footprint = Footprint(self.location.rack, len(view.devices))
        self.problems = _problems(view)
        self.holdings = {pod.key: Holding(pod, []) for pod in view.pods}
        self._settings = settings
        for position, device in enumerate(view.devices):
            for pod in {share.pod for share in device.slices}:
                if pod in self.holdings:
                    self.holdings[pod].positions.append(position)
        self.indexes = [device.index for device in view.devices]
        if len(set(self.indexes)) < len(self.indexes):  # each resource counts from 0
            self.indexes = list(range(len(self.indexes)))
        self.in_use = sum(device.in_use for device in view.devices)
        self.unwell = sum(map(bool, map(self.health, view.devices)))

    def health(self, device: DeviceView) -> pb.SceneHealth.ValueType:
        if not device.healthy:
            return pb.SCENE_HEALTH_UNHEALTHY
        if device.cordoned:
            return pb.SCENE_HEALTH_CORDONED
        return pb.SCENE_HEALTH_DEGRADED if self.problems else pb.SCENE_HEALTH_UNSPECIFIED

    @property
    def bus(self) -> str:
        """What joins its devices."""
        known = accelerator_of(self.view.devices[0]) if self.view.devices else None
        if known is None:
            return "unknown"
        return _OWN_BUS[known.maker] if known.intra_node_bytes_per_s > _PCIE_BYTES_PER_S else "pcie"

    @property
    def fabric(self) -> str:
        """What joins it to other nodes. Kubernetes tells only through the names of resources."""
        view = self.view
        if self.bus == "hccs":
            return "roce"  # each NPU has a port of its own
        pools = self._settings.pools
        for resource, amount in view.allocatable.items():
            if pools.asks_for_fabric({resource: amount}):
                for word in re.findall("[a-z]+", resource.lower()):
                    if word in _FABRIC_BY_WORD:
                        return _FABRIC_BY_WORD[word]
        return "rdma" if pools.has_fabric(view.labels, view.allocatable, view.fabric) else "unknown"

    def transport_to(self, other: "Site") -> str:
        if other is self or self.location.shared_level(other.location) == "domain":
            return self.bus
        fabric = self.fabric
        return fabric if fabric == other.fabric else "mixed"


def job_name(pod: PodView) -> str:
    return pod.job or pod.key


def accelerator_of(device: DeviceView) -> Accelerator | None:
    return recognise(device.model, device.usable_bytes // MIB)


def model_name(device: DeviceView) -> str:
    known = accelerator_of(device)
    return known.display_name if known else device.model or device.resource


def granted_bytes(device: DeviceView, share: SliceView) -> int:
    """Real memory, whatever unit the plugin counts in."""
    if not (share.memory_mib and device.memory_mib):
        return device.usable_bytes // max(device.slots, 1)
    unit_bytes = max(MIB, device.usable_bytes / device.memory_mib)
    return min(device.usable_bytes, round(share.memory_mib * unit_bytes))


def _problems(view: NodeView) -> list[str]:
    problems = [f"plugin {cause}" for cause in sorted({each.cause for each in view.problems})]
    if view.fabric in ("down", "degraded"):
        problems.append(f"fabric {view.fabric}")
    if view.slow:
        problems.append("slow links")
    if any(pod.lost_devices for pod in view.pods):
        problems.append("device lost")
    if view.unschedulable:
        problems.append("unschedulable")
    return problems
