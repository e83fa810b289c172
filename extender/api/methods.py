"""Every method of the service and its handler. gRPC, HTTP and the commands all go by this table."""

from collections.abc import Callable
from enum import Enum, auto
from pkgutil import resolve_name
from typing import Any, NamedTuple

from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from extender.api.errors import TooLarge
from extender.units import MIB
from extender.v1 import extender_pb2

SERVICE = extender_pb2.DESCRIPTOR.services_by_name["ExtenderService"]


class Kind(Enum):
    JOB = auto()
    """`handler(request)`, in the job process. It sees no cluster."""
    READ = auto()
    """`handler(request, replica)`, in the replica's process."""
    STREAM = auto()
    """The same as a generator, advanced when the cluster changes. It yields None for no news."""
    LIVE = auto()
    """`await handler(request, live)`, on the event loop, where it must be brief."""


class Method(NamedTuple):
    name: str
    kind: Kind
    target: str  # imported only by the process that runs it
    max_request_bytes: int = MIB

    @property
    def handler(self) -> Callable[..., Any]:
        handler: Callable[..., Any] = resolve_name(f"extender.api.{self.target}")
        return handler

    @property
    def request_type(self) -> type[Message]:
        return GetMessageClass(SERVICE.methods_by_name[self.name].input_type)

    @property
    def response_type(self) -> type[Message]:
        return GetMessageClass(SERVICE.methods_by_name[self.name].output_type)

    @property
    def path(self) -> str:
        return f"/{SERVICE.full_name}/{self.name}"

    def check_size(self, request_bytes: int) -> None:
        if request_bytes > self.max_request_bytes:
            limit_mib = self.max_request_bytes // MIB
            raise TooLarge(f"the request is larger than {self.name}'s limit of {limit_mib} MiB")


METHODS = {
    method.name: method
    for method in (
        Method("GetNodeDevices", Kind.LIVE, "nodes:get_node_devices"),
        Method("ListNodes", Kind.READ, "nodes:list_nodes"),
        Method("ValidatePool", Kind.READ, "pools:validate_pool"),
        Method("Plan", Kind.LIVE, "plan_cluster:serve_plan", 8 * MIB),
        Method("Explain", Kind.LIVE, "explain:explain"),
        Method("ListPresets", Kind.JOB, "plan:list_presets"),
        Method("GetScene", Kind.READ, "scene:get_scene"),
        Method("WatchScene", Kind.STREAM, "scene:watch_scene"),
        Method("DescribeTarget", Kind.READ, "scene:describe_target"),
        Method("ListScenarios", Kind.JOB, "scene:list_scenarios"),
        Method("ListPending", Kind.READ, "scene:list_pending"),
        Method("AnalyzeBandwidth", Kind.JOB, "bandwidth:analyze_bandwidth", 64 * MIB),
    )
}
