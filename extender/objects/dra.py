"""The parts of resource.k8s.io/v1's ResourceSlice and ResourceClaim that we read."""

from msgspec import field

from extender.objects.meta import Object, Wire
from extender.objects.node import Taint
from extender.objects.quantity import Quantity


class Attribute(Wire):
    string: str = ""


class Capacity(Wire):
    value: Quantity = 0


class SliceDevice(Wire):
    name: str = ""
    attributes: dict[str, Attribute] = {}
    capacity: dict[str, Capacity] = {}
    taints: tuple[Taint, ...] = ()

    def text(self, attribute: str) -> str:
        return self.attributes[attribute].string if attribute in self.attributes else ""


class Pool(Wire):
    name: str = ""
    generation: int = 0
    resource_slice_count: int = 1


class SliceSpec(Wire):
    driver: str = ""
    node_name: str = ""
    pool: Pool = field(default_factory=Pool)
    devices: tuple[SliceDevice, ...] = ()


class ResourceSlice(Object):
    spec: SliceSpec = field(default_factory=SliceSpec)


class ExactRequest(Wire):
    device_class_name: str = ""
    count: int = 1


class Request(Wire):
    exactly: ExactRequest | None = None
    first_available: tuple[ExactRequest, ...] = ()


class Requests(Wire):
    requests: tuple[Request, ...] | None = None


class ClaimSpec(Wire):
    devices: Requests = field(default_factory=Requests)


class Result(Wire):
    driver: str = ""
    pool: str = ""
    device: str = ""
    admin_access: bool | None = None


class Results(Wire):
    results: tuple[Result, ...] = ()


class Allocation(Wire):
    devices: Results = field(default_factory=Results)


class ClaimStatus(Wire):
    allocation: Allocation = field(default_factory=Allocation)


class ResourceClaim(Object):
    spec: ClaimSpec = field(default_factory=ClaimSpec)
    status: ClaimStatus = field(default_factory=ClaimStatus)
