"""What the registry asks of each dialect, beyond what the scheduler does."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from extender.dialects.contract import Assignment, Choice, Demand, Refusal, Share, Want
from extender.dialects.feed import Feed
from extender.dialects.requests import Names
from extender.errors import BadInput
from extender.hardware.device import Grant, Hardware, Inventory
from extender.objects.node import Node
from extender.objects.pod import Pod
from extender.objects.quantity import Quantity, amount


class Plugin(ABC):
    """A `Dialect`, with its readers."""

    name: str
    lock_key = ""
    numbers_slices = False
    names: Sequence[Names] = ()
    assignment_keys: Sequence[str] = ()  # on pods; only a scheduler or the plugin may set them
    feeds: Sequence[Feed[Any, Any]] = ()

    @abstractmethod
    def inventories(self, node: Node) -> Iterable[Inventory]: ...

    @abstractmethod
    def share(
        self, demand: Demand, want: Want, hardware: Hardware, auto_bytes: int = 0
    ) -> Share | Refusal: ...

    def wishes(self, pod: Pod, demand: Demand) -> Demand:
        """Add what the pod's annotations say. Raises BadInput."""
        return demand

    def grants(self, pod: Pod, resource: str) -> list[list[Grant]]:
        """Those of each container that has some, as assigned on the pod's node. Raises Damaged."""
        return []

    def assignment(
        self, pod: Pod, node: str, demand: Demand, choices: Sequence[Choice], now: float
    ) -> Assignment:
        return Assignment()


def with_options(demand: Demand, options: dict[str, str]) -> Demand:
    stated = tuple(option for option in options.items() if option[1])
    return replace(demand, options=demand.options + stated) if stated else demand


def advertised(quantities: Mapping[str, Quantity], resource: str) -> int:
    """0 where there is no amount that can be read."""
    try:
        return amount(quantities.get(resource, 0))
    except BadInput:
        return 0


def supply(node: Node, resource: str) -> tuple[int, int]:
    """How many the kubelet knows of, and how many of those are healthy."""
    allocatable = advertised(node.status.allocatable, resource)
    return max(advertised(node.status.capacity, resource), allocatable), allocatable


def as_offered(inventory: Inventory, node: Node, heartbeat_key: str = "") -> Inventory:
    """A registration outlives its plugin. The kubelet's count and the handshake tell."""
    allocatable = node.status.allocatable
    if inventory.resource in allocatable and not advertised(allocatable, inventory.resource):
        stopped = tuple(replace(device, healthy=False) for device in inventory.devices)
        inventory = replace(inventory, devices=stopped)
    # Stamps carry no zone, so only a change of value means anything.
    heartbeat = node.metadata.annotations.get(heartbeat_key)
    return replace(inventory, heartbeat=heartbeat) if heartbeat else inventory


def asks_for_slice(want: Want) -> bool:
    return (
        bool(want.memory)
        or want.memory_percent not in (None, 0, 100)
        or 0 < (want.cores or 0) < 100
    )
