"""HAMi's NVIDIA plugin: slices of a GPU by memory and cores."""

from collections.abc import Iterator, Sequence

import msgspec
from msgspec.structs import replace

from extender.dialects import hami, sizing
from extender.dialects.contract import Assignment, Choice, Demand, Grouping, Refusal, Share, Want
from extender.dialects.plugin import advertised, as_offered, supply, with_options
from extender.dialects.records import (
    FALSE,
    MAX_NUMBER,
    TRUE,
    flag,
    identifier,
    in_order,
    listed,
    number,
    records,
    registered,
)
from extender.dialects.requests import Names, checked
from extender.dialects.selectors import NUMA_BIND, refuse_type, type_options
from extender.dialects.settings import HamiSettings
from extender.hardware.device import Device, Grant, Hardware, Inventory
from extender.objects.node import Node
from extender.objects.pod import Pod
from extender.units import MIB

REGISTER = "hami.io/node-nvidia-register"
HANDSHAKE = "hami.io/node-handshake"
SCORES = "hami.io/node-nvidia-score"
MOST_GPUS = 16  # on one real server
MODE = "nvidia.com/vgpu-mode"
KEYS = hami.assignment_keys("vgpu")


class _Scores(msgspec.Struct):
    uuid: str = ""
    score: dict[str, int] = {}


class HamiNvidia(hami.Hami):
    name = "hami-nvidia"
    assignment_keys = (*KEYS, *hami.BIND_KEYS, "hami.io/vgpu-mig-allocations")

    def __init__(self, settings: HamiSettings) -> None:
        super().__init__(settings)
        resources = settings.resources
        self.names = (
            Names(
                resources.count,
                resources.memory,
                resources.memory_percent,
                resources.cores,
                memory_unit_bytes=settings.memory_factor * MIB,
            ),
        )
        self._blank = Inventory(resources.count, self.name, steered=True)

    def inventories(self, node: Node) -> Iterator[Inventory]:
        annotations = node.metadata.annotations
        text = annotations.get(REGISTER)
        if text is None:
            if _counts_slots(node, self._blank.resource):
                yield replace(self._blank, problem=f"HAMi's plugin is there, but not {REGISTER}")
            return
        settings = self._settings
        scaling = settings.memory_scaling_by_node.get(node.metadata.name, settings.memory_scaling)
        scores = annotations.get(SCORES, "")
        inventory = registered(self._blank, REGISTER, _fill, text, scores, scaling)
        if _superseded(inventory, node):
            return
        # The plugins that register in JSON (v2.8 on) never touch the handshake.
        yield as_offered(inventory, node, "" if _is_json(text) else HANDSHAKE)

    def wishes(self, pod: Pod, demand: Demand) -> Demand:
        annotations = pod.metadata.annotations
        modes = listed(annotations.get(MODE, ""))
        bind = annotations.get(NUMA_BIND, "")
        if bind not in TRUE + FALSE:
            checked(NUMA_BIND, bind, ("true", "false"))
        options = {
            **type_options(pod),
            MODE: ",".join(checked(MODE, mode, ("hami-core", "mig", "mps")) for mode in modes),
            NUMA_BIND: "true" if bind in TRUE else "",
        }
        return self._with_policies(
            pod, with_options(demand, options), "nvidia.com/use-gpuuuid", "nvidia.com/nouse-gpuuuid"
        )

    def share(
        self, demand: Demand, want: Want, hardware: Hardware, auto_bytes: int = 0
    ) -> Share | Refusal:
        if hardware.mode == "mig":
            return Refusal("HAMi's dynamic MIG is not supported")
        if hardware.mode not in demand.option(MODE, hardware.mode):
            return Refusal(f"the devices' mode is not in {MODE}")
        if refusal := self._refuse_container(want) or refuse_type(demand, hardware):
            return refusal
        # HAMi's webhook gives all the cores to a container that asks for no part of the memory.
        whole = want.memory is None if want.memory_percent is None else want.memory_percent == 100
        if want.memory:
            memory = want.memory * self._settings.memory_factor
        elif want.memory_percent:
            memory = max(1, hardware.memory_mib * want.memory_percent // 100)
        elif auto_bytes:
            memory, whole = -(-auto_bytes // MIB), False
        else:
            memory = hardware.memory_mib
        cores = want.cores if want.cores is not None else 100 * whole
        return Share(
            want.count,
            memory,
            cores,
            exclusive=self._takes_all(cores) or bool(demand.option(hami.DEVICE_POLICY)),
            needs_spare_cores=cores == 0 and hardware.cores > 0,
            grouping=Grouping.NUMA if demand.option(NUMA_BIND) else Grouping.ANY,
            cap_bytes=sizing.cap_bytes(memory, hardware),
        )

    def assignment(
        self, pod: Pod, node: str, demand: Demand, choices: Sequence[Choice], now: float
    ) -> Assignment:
        return self._assignment(pod, node, choices, now, KEYS, "NVIDIA")

    def grants(self, pod: Pod, resource: str) -> list[list[Grant]]:
        if pod.metadata.annotations.get(hami.NODE) != pod.spec.node_name:
            return []
        alone = hami.wants_solitude(pod)
        return [
            [
                Grant(device_id, memory, cores, exclusive=alone or self._takes_all(cores))
                for device_id, memory, cores in slot
            ]
            for slot in hami.assigned(pod, KEYS[0])
        ]

    def _takes_all(self, cores: int) -> bool:
        return cores >= 100 and self._settings.core_scaling == 1


def _counts_slots(node: Node, resource: str) -> bool:
    """Whether HAMi's slots are advertised, which would pass for that many stock devices."""
    if node.metadata.annotations.keys().isdisjoint((HANDSHAKE, SCORES, hami.Hami.lock_key)):
        return False
    labels = node.metadata.labels
    stock = advertised(labels, "nvidia.com/gpu.count") or MOST_GPUS
    return supply(node, resource)[0] > stock * (advertised(labels, "nvidia.com/gpu.replicas") or 1)


def _superseded(inventory: Inventory, node: Node) -> bool:
    """Uninstalling HAMi leaves its registration. Whoever now counts whole GPUs is not HAMi."""
    devices = inventory.devices
    return 0 < len(devices) == supply(node, inventory.resource)[0] and all(
        device.hardware.slots > 1 and device.hardware.mode != "mig" for device in devices
    )


def _is_json(text: str) -> bool:
    return text.lstrip().startswith(("[", "null"))


def _fill(blank: Inventory, text: str, scores: str, scaling: float) -> Inventory:
    entries = hami.json_entries(text) if _is_json(text) else _comma_entries(text)
    devices = in_order(
        Device(
            index,
            identifier(entry.id),
            sizing.hardware(
                "NVIDIA",
                entry.type,
                number(entry.devmem),
                cores=number(entry.devcore),
                slots=number(entry.count),
                mode=entry.mode or "hami-core",
                scaling=scaling,
            ),
            entry.health,
            number(entry.numa, least=-1),
        )
        for index, entry in hami.indexed(entries)
    )
    note = sizing.trust_note(devices, "dialects.hami.memoryScaling") if scaling == 1 else ""
    return replace(blank, devices=devices, links=_links(scores, devices), note=note)


def _comma_entries(text: str) -> list[hami.Entry]:
    return [
        hami.Entry(
            id=device_id,
            count=number(count),
            devmem=number(memory),
            devcore=number(cores),
            type=model,
            numa=number(numa, least=-1),
            health=flag(health),
            index=number(later[0]) if later else 0,
            mode=later[1] if later else "",
        )
        for device_id, count, memory, cores, model, numa, health, *later in records(text, (7, 9))
    ]


def _links(text: str, devices: Sequence[Device]) -> tuple[tuple[int, ...], ...]:
    try:
        rows = {row.uuid: row.score for row in msgspec.json.decode(text, type=list[_Scores])}
    except (msgspec.DecodeError, RecursionError):
        return ()  # Scores are only advice, so the devices stay usable without them.
    most = MAX_NUMBER // len(devices) ** 2 if devices else 0  # Their sum stays bounded too.
    return tuple(
        tuple(min(max(rows.get(one.id, {}).get(other.id, 0), 0), most) for other in devices)
        for one in devices
    )
