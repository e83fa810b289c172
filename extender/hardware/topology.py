"""Where a node is, from its labels. Label values are opaque: only equality matters."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec


class Location(NamedTuple):
    """One name for each level, nearest first; empty where the labels do not say.

    A name is a path, such as `zone-a/block-1/rack-7`, so it is unique in the cluster: two nodes
    share a rack exactly when their `rack` is equal and not empty. An NVLink domain may span racks,
    so its path holds the zone alone.
    """

    domain: str = ""
    rack: str = ""
    block: str = ""
    zone: str = ""

    def shared_level(self, other: "Location") -> str | None:
        """The nearest level that holds both nodes. A node with no labels is near nothing."""
        for level, mine, theirs in zip(LEVELS, self, other, strict=True):
            if mine and mine == theirs:
                return level
        return None


LEVELS = Location._fields
# The cache adds these, one for each level, to nodes that Volcano's HyperNodes hold.
HYPERNODE_LABEL = "hypernode.xpu-extender.io/"


class TopologySettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True, rename="camel"):
    """The node labels that name each level. The first that a node has counts."""

    domain: tuple[str, ...] = (
        "accelerator.topograph.run/sub-domain",
        "accelerator.topograph.run/domain",
        "network.topology.nvidia.com/accelerator",
        "nvidia.com/gpu.clique",
        "topology.k8s.aws/ultraserver-id",
        HYPERNODE_LABEL + "domain",
    )
    """Nodes joined by NVLink or HCCS."""

    rack: tuple[str, ...] = (
        "fabric.topograph.run/tier-0",
        "network.topology.nvidia.com/leaf",
        "cloud.google.com/gce-topology-subblock",
        "topology.k8s.aws/network-node-layer-3",
        "xpu-extender.io/rack",
        HYPERNODE_LABEL + "rack",
    )
    """Nodes under one leaf switch."""

    block: tuple[str, ...] = (
        "fabric.topograph.run/tier-1",
        "network.topology.nvidia.com/spine",
        "cloud.google.com/gce-topology-block",
        "topology.k8s.aws/network-node-layer-2",
        "xpu-extender.io/block",
        HYPERNODE_LABEL + "block",
    )
    """Racks under one spine."""

    zone: tuple[str, ...] = (
        "topology.kubernetes.io/zone",
        "fabric.topograph.run/tier-2",
        "network.topology.nvidia.com/core",
        "topology.k8s.aws/network-node-layer-1",
        HYPERNODE_LABEL + "zone",
    )
    """An availability zone or, without one, the core of the network."""

    def locate(self, labels: Mapping[str, str]) -> Location:
        zone = _path("", self.zone, labels)
        block = _path(zone, self.block, labels)
        rack = _path(block or zone, self.rack, labels)
        return Location(_path(zone, self.domain, labels), rack, block, zone)


def short_name(path: str) -> str:
    """The label's own value, for display. A label value never holds a slash."""
    return path.rpartition("/")[2]


def _path(parent: str, keys: tuple[str, ...], labels: Mapping[str, str]) -> str:
    for key in keys:
        if value := labels.get(key):
            return f"{parent}/{value}" if parent else value
    return ""
