"""Dynamic resource allocation, read-only: kube-scheduler allocates, and we judge the nodes."""

from collections.abc import Iterator

from msgspec.structs import replace

from extender.dialects import sizing
from extender.dialects.contract import Demand, Refusal, Share, Want
from extender.dialects.feed import Feed
from extender.dialects.plugin import Plugin, advertised
from extender.dialects.records import MAX_DEVICES, MAX_NUMBER
from extender.dialects.requests import MAX_COUNT
from extender.dialects.settings import DraSettings
from extender.hardware.device import Device, Grant, Hardware, Inventory, Record
from extender.objects.dra import ResourceClaim, ResourceSlice, SliceDevice
from extender.objects.node import Node
from extender.objects.pod import Lifetime, Pod
from extender.units import MIB

RESOURCE = "resource.k8s.io/accelerator"  # our own name: no pod or node carries it
API = "/apis/resource.k8s.io/v1"
TYPES = "types"
_CLASS_TYPES = {"gpu.nvidia.com": "gpu", "mig.nvidia.com": "mig"}


class _Slice(Record):
    node: str
    pool: str  # driver/name
    generation: int
    parts: int
    devices: tuple[tuple[str, Device], ...]  # each under the name that claims use


class _Claim(Record):
    """Filed under its own name for what it asks, and under each pool for what it has there."""

    classes: tuple[tuple[str, int], ...] = ()
    devices: tuple[str, ...] = ()


class Dra(Plugin):
    name = "dra"

    def __init__(self, settings: DraSettings) -> None:
        self._makers = settings.drivers
        self._slices: Feed[ResourceSlice, _Slice] = Feed(
            "ResourceSlice", ResourceSlice, f"{API}/resourceslices", {}, self._slice, self._nodes
        )
        self._claims: Feed[ResourceClaim, _Claim] = Feed(
            "ResourceClaim", ResourceClaim, f"{API}/resourceclaims", {}, self._claim, self._nodes
        )
        self._enabled = settings.enabled
        self.feeds = (self._slices, self._claims) if settings.enabled else ()

    def inventories(self, node: Node) -> Iterator[Inventory]:
        named: list[tuple[Device, bool]] = []
        for pool in sorted(
            {part.pool for part in self._slices.under(f"node {node.metadata.name}")}
        ):
            parts = self._slices.under(f"pool {pool}")
            newest = max(part.generation for part in parts)
            parts = [part for part in parts if part.generation == newest]
            if len(parts) < parts[0].parts:
                continue  # The driver is still writing the pool.
            held = {name for claim in self._claims.under(f"pool {pool}") for name in claim.devices}
            here = [
                each for part in parts if part.node == node.metadata.name for each in part.devices
            ]
            here.sort(key=lambda each: (len(each[0]), each[0]))  # gpu-2 before gpu-10
            named += [(device, name in held) for name, device in here]
        if named:
            del named[MAX_DEVICES:]
            yield Inventory(
                RESOURCE,
                self.name,
                tuple(replace(device, index=index) for index, (device, _) in enumerate(named)),
                taken=tuple(
                    Grant(device.id, device.hardware.memory_mib, 100, exclusive=True)
                    for device, taken in named
                    if taken
                ),
            )

    def demand(self, pod: Pod, trains_on_claims: bool) -> Demand | None:
        """`trains_on_claims`: the pod has a training spec and asks for no other device.

        Its claims are then accelerators, even of a class we do not know or not seen by us yet.
        """
        if not self._enabled:
            return None
        made = {each.name: each.resource_claim_name for each in pod.status.resource_claim_statuses}
        names = (
            each.resource_claim_name or made.get(each.name) for each in pod.spec.resource_claims
        )
        asked = [
            request
            for name in names
            for claim in self._claims.under(f"claim {pod.metadata.namespace}/{name}")[-1:]
            for request in claim.classes
        ]
        known = [each for each in asked if each[0] in _CLASS_TYPES or each[0] in self._makers]
        if not known and not trains_on_claims:
            return None
        count = min(sum(count for _, count in known), MAX_COUNT) or 1
        types = {_CLASS_TYPES.get(name, "") for name, _ in known}
        options = ((TYPES, ",".join(sorted(types))),) if types and "" not in types else ()
        return Demand(
            RESOURCE, (Want(len(pod.spec.init_containers), Lifetime.APP, count),), options
        )

    def share(
        self, demand: Demand, want: Want, hardware: Hardware, auto_bytes: int = 0
    ) -> Share | Refusal:
        if hardware.mode not in demand.option(TYPES, hardware.mode):
            return Refusal("the devices are not of the class that the pod claims")
        return Share(0, 0, 0)

    def _nodes(self, keys: set[str]) -> set[str]:
        named = {key.removeprefix("node ") for key in keys if key.startswith("node ")}
        return named | {part.node for key in keys for part in self._slices.under(key)}

    def _slice(self, resource_slice: ResourceSlice) -> dict[str, _Slice]:
        spec = resource_slice.spec
        if spec.driver not in self._makers or not spec.node_name:
            return {}
        devices = tuple(
            (device.name, _device(self._makers[spec.driver], device))
            for device in spec.devices
            if device.text("type") != "vfio"  # the same GPU again, offered for passthrough
        )
        pool = f"{spec.driver}/{spec.pool.name}"
        part = _Slice(
            spec.node_name, pool, spec.pool.generation, spec.pool.resource_slice_count, devices
        )
        return {f"node {spec.node_name}": part, f"pool {pool}": part}

    def _claim(self, claim: ResourceClaim) -> dict[str, _Claim]:
        # Any of a request's alternatives may serve it, but only the first is counted.
        classes = tuple(
            (each.device_class_name, 0 if later else max(each.count, 1))
            for request in claim.spec.devices.requests or ()
            for later, each in enumerate(
                [request.exactly] if request.exactly else request.first_available
            )
        )
        held: dict[str, tuple[str, ...]] = {}
        for result in claim.status.allocation.devices.results:
            if result.driver in self._makers and not result.admin_access:
                pool = f"pool {result.driver}/{result.pool}"
                held[pool] = (*held.get(pool, ()), result.device)
        return {
            f"claim {claim.metadata.namespace}/{claim.metadata.name}": _Claim(classes),
            **{pool: _Claim(devices=names) for pool, names in held.items()},
        }


def _device(maker: str, device: SliceDevice) -> Device:
    sizes = {name: capacity.value for name, capacity in device.capacity.items()}
    memory = min(advertised(sizes, "memory") // MIB, MAX_NUMBER)
    model, kind = device.text("productName"), device.text("type")
    if kind == "mig":
        model = f"{model} MIG {device.text('profile')}"
    return Device(
        0,
        device.text("uuid") or device.name,
        sizing.hardware(maker, model, memory, mode=kind),
        healthy=not any(taint.effect in ("NoSchedule", "NoExecute") for taint in device.taints),
    )
