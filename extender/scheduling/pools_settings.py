"""What an operator declares about node pools, because no label carries it."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Literal

import msgspec

Strategy = Literal[
    "lowest-price",
    "capacity-optimized",
    "price-capacity-optimized",
    "prioritized",
    "capacity-optimized-prioritized",
]


class DeclaredPool(msgspec.Struct, frozen=True, forbid_unknown_fields=True, rename="camel"):
    fabric: bool | None = None
    """Whether its jobs use a fast fabric. Left out, only a mix of nodes is reported."""

    multithreading: bool = True
    """Whether jobs get hardware threads. If not, cores are compared instead of vCPUs."""

    placement_group: bool = False

    queue: str = ""
    """The queue that feeds it, named in the placement group finding."""

    capacity_type: Literal["on-demand", "spot", "capacity-block"] | None = None
    """Left out, the nodes' labels say."""

    strategy: Strategy | None = None

    memory_scheduling: bool = True
    """Whether its pods request host memory."""


class PoolSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True, rename="camel"):
    labels: tuple[str, ...] = (
        "xpu-extender.io/pool",
        "karpenter.sh/nodepool",
        "eks.amazonaws.com/nodegroup",
        "alpha.eksctl.io/nodegroup-name",
        "cloud.google.com/gke-nodepool",
        "kubernetes.azure.com/agentpool",
    )
    """The node labels that name a pool. The first that a node has counts."""

    fabric_resources: tuple[str, ...] = ("vpc.amazonaws.com/efa", "rdma/*")
    """Resource names, or shell patterns, that stand for a fast fabric."""

    declared: dict[str, DeclaredPool] = {}
    """By pool name."""

    def asks_for_fabric(self, requests: Mapping[str, int]) -> bool:
        """Whether a pod's requests, by resource, include a fast fabric."""
        return self._any_fabric(name for name, amount in requests.items() if amount > 0)

    def has_fabric(
        self, labels: Mapping[str, str], allocatable: Mapping[str, int], reported: str = "unknown"
    ) -> bool:
        """Whether a node has a fast fabric. What its agent `reported` outranks what it offers."""
        if reported != "unknown":
            return reported != "down"
        return (
            self._any_fabric(name for name, amount in allocatable.items() if amount > 0)
            or labels.get("feature.node.kubernetes.io/custom-rdma.capable") == "true"
            or labels.get("feature.node.kubernetes.io/rdma.capable") == "true"
        )

    def _any_fabric(self, resources: Iterable[str]) -> bool:
        return any(
            fnmatchcase(resource, pattern)
            for resource in resources
            if "/" in resource
            for pattern in self.fabric_resources
        )
