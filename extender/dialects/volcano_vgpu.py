"""Volcano's vGPU plugin, read-only: Volcano assigns the slices, and we count them."""

from collections.abc import Iterator

from msgspec.structs import replace

from extender.dialects import hami, sizing
from extender.dialects.contract import Demand, Refusal, Share, Want
from extender.dialects.plugin import Plugin, as_offered, with_options
from extender.dialects.records import flag, identifier, in_order, number, records, registered
from extender.dialects.requests import Names
from extender.dialects.selectors import ids, refuse_type, type_options
from extender.dialects.settings import VolcanoSettings
from extender.hardware.device import Device, Grant, Hardware, Inventory
from extender.objects.node import Node
from extender.objects.pod import Pod
from extender.units import MIB

REGISTER = "volcano.sh/node-vgpu-register"
ASSIGNED = "volcano.sh/vgpu-ids-new"
NODE = "volcano.sh/vgpu-node"
MODE = "volcano.sh/vgpu-mode"
UNSERVED = "unserved"


class VolcanoVgpu(Plugin):
    name = "volcano-vgpu"
    assignment_keys = (ASSIGNED, NODE)

    def __init__(self, settings: VolcanoSettings) -> None:
        self._settings = settings
        self.names = (
            Names(
                "volcano.sh/vgpu-number",
                "volcano.sh/vgpu-memory",
                "volcano.sh/vgpu-memory-percentage",
                "volcano.sh/vgpu-cores",
                memory_unit_bytes=settings.memory_factor * MIB,
                memory_implies_count=True,
            ),
        )
        self._blank = Inventory(self.names[0].count, self.name)

    def inventories(self, node: Node) -> Iterator[Inventory]:
        text = node.metadata.annotations.get(REGISTER)
        if text is not None:
            # No heartbeat: current plugins leave the handshake that older ones wrote in place.
            factor = self._settings.memory_factor
            yield as_offered(registered(self._blank, REGISTER, _fill, text, factor), node)

    def wishes(self, pod: Pod, demand: Demand) -> Demand:
        served = pod.spec.scheduler_name in self._settings.scheduler_names
        options = {
            **type_options(pod),
            MODE: pod.metadata.annotations.get(MODE, ""),
            UNSERVED: "" if served else "true",
        }
        return replace(
            with_options(demand, options),
            only_ids=ids(pod, "volcano.sh/vgpu-use-gpuuuid"),
            except_ids=ids(pod, "volcano.sh/vgpu-nouse-gpuuuid"),
        )

    def share(
        self, demand: Demand, want: Want, hardware: Hardware, auto_bytes: int = 0
    ) -> Share | Refusal:
        if demand.option(UNSERVED):
            volcano = " or ".join(self._settings.scheduler_names) or "Volcano's"
            return Refusal(f"only Volcano can assign its vGPUs: set schedulerName to {volcano}")
        if demand.option(MODE, hardware.mode) != hardware.mode:
            return Refusal(f"the devices' mode is not the pod's {MODE}")
        if refusal := refuse_type(demand, hardware):
            return refusal
        if want.memory_percent is None:
            memory = want.memory or hardware.memory_mib
        else:
            memory = hardware.memory_mib * want.memory_percent // 100
        cores = want.cores or 0
        # Volcano rounds a MIG slice up to a profile, so the request is not its limit.
        cap = 0 if hardware.mode == "mig" else sizing.cap_bytes(memory, hardware)
        return Share(
            want.count,
            memory,
            cores,
            exclusive=cores == 100,
            needs_spare_cores=cores == 0,
            cap_bytes=cap,
        )

    def grants(self, pod: Pod, resource: str) -> list[list[Grant]]:
        if pod.metadata.annotations.get(NODE) != pod.spec.node_name:
            return []
        return [
            [Grant(gpu, memory, cores, exclusive=cores >= 100) for gpu, memory, cores in slot]
            for slot in hami.assigned(pod, ASSIGNED)
        ]


def _fill(blank: Inventory, text: str, factor: int) -> Inventory:
    devices = in_order(
        Device(
            index,
            identifier(device_id),
            sizing.hardware(
                "NVIDIA",
                model,
                number(memory),
                slots=number(count),
                mode="".join(mode) or "hami-core",
                unit_mib=factor,
            ),
            flag(health),
        )
        for index, (device_id, count, memory, model, health, *mode) in enumerate(
            records(text, (5, 6))
        )
    )
    note = sizing.trust_note(devices, "dialects.volcano.memoryFactor") if factor == 1 else ""
    return replace(blank, devices=devices, note=note)
