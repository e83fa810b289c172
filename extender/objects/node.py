"""The parts of a Node that we read."""

import msgspec

from extender.objects.meta import Object, Wire
from extender.objects.quantity import Quantity


class Taint(Wire):
    key: str = ""
    value: str = ""
    effect: str = ""


class NodeSpec(Wire):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class NodeStatus(Wire):
    capacity: dict[str, Quantity] = {}
    allocatable: dict[str, Quantity] = {}


class Node(Object):
    spec: NodeSpec = msgspec.field(default_factory=NodeSpec)
    status: NodeStatus = msgspec.field(default_factory=NodeStatus)
