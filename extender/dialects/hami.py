"""What HAMi's NVIDIA and Ascend plugins have in common. Follows HAMi v2.10."""

import re
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from extender.dialects.contract import Assignment, Choice, Demand, Refusal, Want
from extender.dialects.plugin import Plugin, with_options
from extender.dialects.records import Damaged, joined, listed, number, records
from extender.dialects.requests import checked, spreads
from extender.dialects.selectors import ids
from extender.dialects.settings import HamiSettings
from extender.errors import BadInput
from extender.objects.pod import Lifetime, Pod

NODE = "hami.io/vgpu-node"
BIND_KEYS = (NODE, "hami.io/vgpu-time", "hami.io/bind-time", "hami.io/bind-phase")
DEVICE_POLICY = "hami.io/gpu-scheduler-policy"
WEIGHTS = "hami.io/device-scoring-weights"
ALONE = "mutex"
MAX_LABEL_LENGTH = 63


class Entry(msgspec.Struct, gc=False):
    """One registered device. Go leaves zero values out, so no `health` means unhealthy."""

    id: str = ""
    index: int = 0
    count: int = 0
    devmem: int = 0
    devcore: int = 0
    type: str = ""
    numa: int = 0
    mode: str = ""
    health: bool = False
    custominfo: dict[str, Any] | None = None


_entries = msgspec.json.Decoder(list[Entry] | None)


def json_entries(text: str) -> list[Entry]:
    try:
        entries: list[Entry] | None = _entries.decode(text)
    except (msgspec.DecodeError, RecursionError) as error:
        raise Damaged(str(error)) from None
    return entries or []


def indexed(entries: Sequence[Entry]) -> list[tuple[int, Entry]]:
    """Old plugins state no index, which reads as 0 throughout: then the position stands in."""
    if any(entry.index for entry in entries):
        return [(number(entry.index), entry) for entry in entries]
    return list(enumerate(entries))


def assignment_keys(word: str) -> tuple[str, str]:
    """The record that stays, and the copy that the plugin empties as it works."""
    return f"hami.io/{word}-devices-allocated", f"hami.io/{word}-devices-to-allocate"


def assigned(pod: Pod, key: str) -> list[list[tuple[str, int, int]]]:
    """Id, memory and cores, for each container that has devices."""
    slots = pod.metadata.annotations.get(key, "").split(";")
    # v2.4 marks an empty slot with a record that has no id; a MIG id may end in `[template-slot]`.
    found = (
        [
            (fields[0].partition("[")[0], number(fields[2]), number(fields[3]))
            for fields in records(f"{slot}:", (4,))
            if fields[0]
        ]
        for slot in slots
        if slot
    )
    return [slot for slot in found if slot]


def wants_solitude(pod: Pod) -> bool:
    return ALONE in pod.metadata.annotations.get(DEVICE_POLICY, "")


def _weights(pod: Pod) -> tuple[float, ...] | None:
    text = pod.metadata.annotations.get(WEIGHTS)
    if text is None:
        return None
    entries = [re.fullmatch(r"(\w+)\s*=\s*([0-9]{1,18})", each) for each in listed(text)]
    stated = {entry[1]: int(entry[2]) for entry in entries if entry}
    names, total = ("memory", "core", "slot"), sum(stated.values())
    if len(entries) != len(names) or stated.keys() != set(names) or not total:
        raise BadInput(f"{WEIGHTS} must read like slot=1,core=2,memory=2, and not be all 0")
    return tuple(stated[name] / total for name in names)


class Hami(Plugin):
    lock_key = "hami.io/mutex.lock"

    def __init__(self, settings: HamiSettings) -> None:
        self._settings = settings

    def _with_policies(self, pod: Pod, demand: Demand, only_key: str, except_key: str) -> Demand:
        # NUMA nodes and links always count in our choice, so two of the policies add nothing.
        allowed = ("binpack", "spread", "topology-aware", ALONE, "numa")
        stated = listed(pod.metadata.annotations.get(DEVICE_POLICY, ""))
        policies = [checked(DEVICE_POLICY, policy, allowed) for policy in stated]
        weights = _weights(pod)
        # Weights tune one of these two, and HAMi's default is to spread.
        orders = (policy for policy in policies if policy in ("binpack", "spread"))
        order = next(orders, "spread" if weights else None)
        return replace(
            with_options(demand, {DEVICE_POLICY: ALONE if ALONE in policies else ""}),
            only_ids=ids(pod, only_key),
            except_ids=ids(pod, except_key),
            spread_nodes=spreads(pod, "hami.io/node-scheduler-policy"),
            spread_devices=order == "spread" if order else None,
            weights=weights,
        )

    def _refuse_container(self, want: Want) -> Refusal | None:
        if want.privileged:
            return Refusal("HAMi cannot hold a privileged container to its devices")
        if want.lifetime is not Lifetime.APP and not self._settings.init_container_slots:
            return Refusal("HAMi before v2.9 cannot give devices to an init container")
        return None

    def _assignment(
        self,
        pod: Pod,
        node: str,
        choices: Sequence[Choice],
        now: float,
        keys: tuple[str, str],
        device_type: str,
    ) -> Assignment:
        slots = [""] * (len(pod.spec.init_containers) + len(pod.spec.containers))
        for choice in choices:
            slots[choice.want.container] = joined(
                (device.id, device_type, grant.memory_mib, grant.cores)
                for device, grant in choice.parts
            )
        if not self._settings.init_container_slots:
            del slots[: len(pod.spec.init_containers)]
        seconds = str(int(now))
        annotations = dict(zip(BIND_KEYS, (node, seconds, seconds, "allocating"), strict=True))
        annotations |= dict.fromkeys(keys, "".join(f"{slot};" for slot in slots))
        # HAMi's monitor finds a node's pods by this label.
        return Assignment(annotations, {NODE: node} if len(node) <= MAX_LABEL_LENGTH else {})
