"""Chosen devices, in the words of their plugins."""

from dataclasses import dataclass

from msgspec.structs import replace

from extender.cluster.cache import Cache
from extender.dialects.contract import Assignment
from extender.objects.pod import Pod
from extender.scheduling.ask import MemoryFinding
from extender.scheduling.choose import Seat, choices
from extender.scheduling.request import Request


@dataclass(frozen=True, slots=True)
class Assumed:
    """What binding a pod takes."""

    request: Request
    pod: Pod
    """As it will be once bound."""
    assignment: Assignment
    lock_keys: frozenset[str]
    memory: tuple[MemoryFinding, ...]
    """For the types of device that the pod got."""


def assign(cache: Cache, request: Request, node: str, seats: list[Seat]) -> Assumed:
    annotations: dict[str, str] = {}
    labels: dict[str, str] = {}
    lock_keys = set()
    for seat in seats:
        inventory = seat.stock.inventory
        if not inventory.steered:
            continue
        dialect, vids = cache.dialects[inventory.dialect], None
        if dialect.numbers_slices:
            usage = seat.stock.usage(cache.tenants_on(node))
            vids = [usage.vids(position) for position in range(len(inventory.devices))]
        written = dialect.assignment(
            request.pod, node, seat.room.demand, choices(seat, vids), cache.wall()
        )
        annotations |= written.annotations
        labels |= written.labels
        lock_keys.add(dialect.lock_key)
    memory = tuple(finding for seat in seats for finding in seat.memory_findings())
    pod = request.pod
    metadata = replace(pod.metadata, annotations=pod.metadata.annotations | annotations)
    bound = replace(pod, metadata=metadata, spec=replace(pod.spec, node_name=node))
    assignment = Assignment(annotations, labels)
    return Assumed(request, bound, assignment, frozenset(lock_keys - {""}), memory)
