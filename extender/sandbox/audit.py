"""Is any device over capacity? Judged from nodes and pods alone, without the extender's cache."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from extender.objects.node import Node
from extender.objects.pod import Lifetime, Pod, peak
from extender.objects.quantity import amount
from extender.sandbox.records import Chip, registered_chips, split_slots

LOCKS = ("hami.io/mutex.lock", "vnpu/mutex.lock", "vxpu")
_HAMI_ASSIGNMENT = re.compile(r"hami\.io/.+-devices-allocated")
_FUYAO_ASSIGNMENT = re.compile(r"huawei\.com/v[ng]pu-ids-new")
_TEMPLATE_CORES = re.compile(r"vir(\d+)")


class _Share(NamedTuple):
    device: str
    memory_mib: int
    cores: int
    lifetime: Lifetime = Lifetime.APP
    vid: str | None = None


def over_capacity(nodes: Iterable[Node], pods: Iterable[Pod]) -> list[str]:
    """One line for each limit that the bound, unfinished pods pass. Empty when all is well."""
    by_node = defaultdict(list)
    for pod in pods:
        if not pod.finished:
            by_node[pod.spec.node_name].append(pod)
    return [
        f"{node.metadata.name}: {finding}"
        for node in nodes
        for check in (_counted_resources, _shared_devices, _whole_chips)
        for finding in check(node, by_node[node.metadata.name])
    ]


def held_locks(nodes: Iterable[Node]) -> dict[str, str]:
    return {
        node.metadata.name: value
        for node in nodes
        for key, value in node.metadata.annotations.items()
        if key in LOCKS
    }


def _counted_resources(node: Node, pods: list[Pod]) -> Iterator[str]:
    for resource, capacity in node.status.capacity.items():
        used = sum(pod.spec.requested(resource) for pod in pods) if "/" in resource else 0
        if used > amount(capacity):
            yield f"{used} of {capacity} {resource} are in use"


def _shared_devices(node: Node, pods: list[Pod]) -> Iterator[str]:
    chips = registered_chips(node.metadata.annotations)
    used: Counter[tuple[str, str]] = Counter()
    vids: Counter[tuple[str, str]] = Counter()
    for pod in pods:
        shares = [share for share in _shares(pod, chips) if share.device in chips]
        vids.update((share.device, share.vid) for share in shares if share.vid is not None)
        for device in {share.device for share in shares}:
            own = [share for share in shares if share.device == device]
            used[device, "memory_mib"] += peak((s.lifetime, s.memory_mib) for s in own)
            used[device, "cores"] += peak((s.lifetime, s.cores) for s in own)
            used[device, "slots"] += peak((s.lifetime, 1) for s in own)
    for (device, measure), total in sorted(used.items()):
        if total > (capacity := getattr(chips[device], measure)):
            yield f"{device} has {total} of {capacity} {measure} in use"
    for (device, vid), holders in sorted(vids.items()):
        if holders > 1:
            yield f"{device} has vid {vid} in use {holders} times"


def _shares(pod: Pod, chips: dict[str, Chip]) -> Iterator[_Share]:
    lifetimes = [lifetime for lifetime, _ in pod.spec.in_start_order()]
    for key, value in pod.metadata.annotations.items():
        if _HAMI_ASSIGNMENT.fullmatch(key):
            slots = split_slots(value.removesuffix(";"))
            # Aligned at the end, since init containers have slots in some versions only.
            for lifetime, slot in zip(lifetimes[-len(slots) :], slots, strict=False):
                yield from (_Share(f[0], int(f[2]), int(f[3]), lifetime) for f in slot)
        elif key == "volcano.sh/vgpu-ids-new":
            for slot in split_slots(value):
                yield from (_Share(f[0], int(f[2]), int(f[3])) for f in slot)
        elif _FUYAO_ASSIGNMENT.fullmatch(key):
            for slot in split_slots(value):
                yield from (_fuyao_share(f, chips[f[1]]) for f in slot if f[1] in chips)


def _fuyao_share(fields: list[str], chip: Chip) -> _Share:
    cores = int(fields[4])
    if chip.hard_mode:
        template = _TEMPLATE_CORES.match(fields[6])
        cores = int(template[1]) if template else chip.cores
    return _Share(fields[1], int(fields[3]), cores, vid=fields[5])


def _whole_chips(_: Node, pods: list[Pod]) -> Iterator[str]:
    holders = Counter(
        chip
        for pod in pods
        for chip in pod.metadata.annotations.get("huawei.com/Ascend910", "").split(",")
        if chip
    )
    return (f"{chip} is given to {count} pods" for chip, count in holders.items() if count > 1)
