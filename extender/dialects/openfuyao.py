"""openFuyao's xpu-device-plugin: numbered slices of an Ascend chip or an NVIDIA GPU.

Two generations are in use. The first registers 7 fields and has no modes, policies or templates.
"""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from extender.dialects import openfuyao_templates as hard
from extender.dialects import sizing
from extender.dialects.contract import Assignment, Choice, Demand, Refusal, Share, Want
from extender.dialects.plugin import Plugin, as_offered, with_options
from extender.dialects.records import (
    Damaged,
    flag,
    identifier,
    in_order,
    joined,
    number,
    records,
    registered,
)
from extender.dialects.requests import Names, one_of, spreads
from extender.dialects.selectors import ids
from extender.dialects.settings import OpenFuyaoSettings
from extender.errors import BadInput
from extender.hardware.device import Device, Grant, Hardware, Inventory
from extender.objects.node import Node
from extender.objects.pod import Lifetime, Pod
from extender.units import GIB, MIB

MODE = "huawei.com/vnpu-mode"
POLICY = "huawei.com/vnpu-soft-scheduler-policy"
CPU_LEVEL = "huawei.com/vnpu-hard-aicpu-level"
USE_TYPE = "huawei.com/vnpu-use-npu-type"
POLICIES = ("fixed-share", "elastic", "best-effort")
MAX_VIDS = 64  # the plugin's bit mask


class _Generation(Plugin):
    numbers_slices = True
    record_width: int

    def __init__(self, name: str, kind: str) -> None:
        self.name = name
        self._kind = kind
        own = f"huawei.com/v{kind.lower()}"
        self._names = Names(
            f"{own}-number",
            memory=f"{own}-memory.1Gi",
            cores=f"{own}-cores",
            model_prefix=f"{own}-type.",
            memory_unit_bytes=GIB,
        )
        self.names = (self._names,)
        self._register = f"huawei.com/node-v{kind.lower()}-register"
        self._handshake = f"huawei.com/node-v{kind.lower()}-handshake"
        self._assigned, self._node = f"{own}-ids-new", f"{own}-node"
        self.assignment_keys = (
            self._assigned,
            f"{own}-devices-to-allocate",
            self._node,
            "huawei.com/bind-phase",
            "huawei.com/bind-time",
        )
        self._blank = Inventory(self._names.count, name, steered=True)

    def assignment(
        self, pod: Pod, node: str, demand: Demand, choices: Sequence[Choice], now: float
    ) -> Assignment:
        chosen = {
            choice.want.container: joined(self._record(*part) for part in choice.parts)
            for choice in choices
        }
        # The plugin counts a slot for each container that names the resource, even with 0.
        text = ";".join(
            chosen.get(position, "")
            for position, each in enumerate(pod.spec.containers, len(pod.spec.init_containers))
            if each.resources.requested(self._names.count) is not None
        )
        values = (text, text, node, "allocating", str(int(now * 1e9)))
        return Assignment(dict(zip(self.assignment_keys, values, strict=True)))

    def _record(self, device: Device, grant: Grant) -> Sequence[object]:
        sizes = (0, 0) if grant.template else (grant.memory_mib, grant.cores)
        fields = (device.index, device.id, self._kind, *sizes, grant.vid, grant.template)
        return fields[: self.record_width]

    def grants(self, pod: Pod, resource: str) -> list[list[Grant]]:
        annotations = pod.metadata.annotations
        if annotations.get(self._node) != pod.spec.node_name:
            return []
        policy = annotations.get(POLICY, "")
        policy = policy if policy in POLICIES else POLICIES[0]  # as the plugin reads it
        slots = (records(slot, (6, 7)) for slot in annotations.get(self._assigned, "").split(";"))
        return [[_grant(fields, policy) for fields in slot] for slot in slots if slot]

    def _refuse(self, demand: Demand, want: Want, hardware: Hardware) -> Refusal | None:
        if want.lifetime is not Lifetime.APP:
            return Refusal("openFuyao's plugin cannot give devices to an init container")
        if {want.model, demand.option(USE_TYPE)} - {"", hardware.model}:
            return Refusal("the device type is not the one that the pod selects")
        if want.count > 1 and 0 < (want.cores or 0) < 100:
            return Refusal(f"several devices are given whole: leave out {self._names.cores}")
        if demand.option(MODE, "soft") != hardware.mode:
            return Refusal(f"the node slices in {hardware.mode} mode, unlike the pod's {MODE}")
        return None


class FirstGeneration(_Generation):
    lock_key = "vxpu"
    record_width = 6

    def inventories(self, node: Node) -> Iterator[Inventory]:
        text = node.metadata.annotations.get(self._register)
        if text is not None:
            inventory = registered(self._blank, self._register, _fill, text, self._kind, (7,), ())
            yield as_offered(inventory, node, self._handshake)

    def share(
        self, demand: Demand, want: Want, hardware: Hardware, auto_bytes: int = 0
    ) -> Share | Refusal:
        if refusal := self._refuse(demand, want, hardware):
            return refusal
        if len(demand.wants) > 1:
            # After the first container it joins the slots with commas, then dies reading them.
            return Refusal("openFuyao's older plugin serves one container of a pod")
        memory = _soft_memory(want, hardware, auto_bytes)
        cores = want.cores or (0 if want.memory or auto_bytes else 100)
        return Share(want.count, memory, cores, cap_bytes=sizing.cap_bytes(memory, hardware))


class Vnpu(_Generation):
    lock_key = "vnpu/mutex.lock"
    record_width = 7

    def __init__(self, settings: OpenFuyaoSettings) -> None:
        super().__init__("openfuyao-vnpu", "NPU")
        self._templates = hard.template_feed(settings.namespace)
        self.feeds = (self._templates,) if settings.watch_templates else ()

    def inventories(self, node: Node) -> Iterator[Inventory]:
        annotations = node.metadata.annotations
        key = self._register if annotations.get(self._register) else f"{self._register}-v2"
        text = annotations.get(key)
        if text is None or text.partition(":")[0].count(",") == 6:  # the first generation's
            return
        tables = self._templates.under(hard.KEY)
        chips = tables[-1] if tables and ",hard," in text else ()
        inventory = registered(self._blank, key, _fill, text, "NPU", (9, 10, 12), chips)
        yield as_offered(inventory, node, self._handshake)

    def wishes(self, pod: Pod, demand: Demand) -> Demand:
        options = {
            MODE: one_of(pod, MODE, ("soft", "hard")),
            POLICY: one_of(pod, POLICY, POLICIES),
            CPU_LEVEL: one_of(pod, CPU_LEVEL, ("low", "high")),
            USE_TYPE: pod.metadata.annotations.get(USE_TYPE, "").strip(),
        }
        if any(want.memory == 0 for want in demand.wants):
            raise BadInput(f"{self._names.memory} is 0; leave it out for the whole chip")
        return replace(
            with_options(demand, options),
            only_ids=ids(pod, "huawei.com/vnpu-use-npu-dieID"),
            spread_nodes=spreads(pod, "huawei.com/vnpu-pod-node-scheduler-policy"),
            spread_devices=spreads(pod, "huawei.com/vnpu-pod-device-scheduler-policy"),
        )

    def share(
        self, demand: Demand, want: Want, hardware: Hardware, auto_bytes: int = 0
    ) -> Share | Refusal:
        if refusal := self._refuse(demand, want, hardware):
            return refusal
        policy = demand.option(POLICY, POLICIES[0])
        if want.cores == 0 and policy != "best-effort":
            return Refusal(f"{self._names.cores} may be 0 only with {POLICY}: best-effort")
        auto_bytes = auto_bytes if want.count == 1 and not want.memory else 0
        if hardware.mode == "hard":
            return _hard_share(demand, want, hardware, auto_bytes)
        if want.privileged:
            return Refusal("openFuyao's soft mode cannot hold a privileged container to its slice")
        memory = _soft_memory(want, hardware, auto_bytes)
        # The plugin's default of all cores would leave the rest of an automatic slice's chip idle.
        default = -(-100 * memory // max(memory, hardware.memory_mib)) if auto_bytes else 100
        cores = default if want.cores is None else want.cores
        cap = sizing.cap_bytes(memory, hardware)
        return Share(want.count, memory, cores, policy=policy, cap_bytes=cap)


def _soft_memory(want: Want, hardware: Hardware, auto_bytes: int) -> int:
    return (want.memory or 0) * (GIB // MIB) or -(-auto_bytes // MIB) or hardware.memory_mib


def _hard_share(demand: Demand, want: Want, hardware: Hardware, auto_bytes: int) -> Share | Refusal:
    cut = hard.choose(hardware, want.cores, auto_bytes, demand.option(CPU_LEVEL) == "high")
    if cut is None:
        return Refusal(f"ConfigMap {hard.CONFIG_MAP} has no template with that many cores")
    return Share(
        want.count,
        cut.memory_mib,
        cut.cores,
        cut.ai_cpus,
        cut.name,
        exclusive=cut.name == sizing.WHOLE,
        cap_bytes=sizing.cap_bytes(cut.memory_mib, hardware),
    )


def _grant(fields: list[str], policy: str) -> Grant:
    _, device_id, _, memory, cores, vid, *later = fields
    template = later[0] if later else ""
    if number(vid) >= MAX_VIDS:
        raise Damaged(f"there is no vid {vid}")
    return Grant(
        device_id,
        number(memory),
        number(cores),
        number(vid),
        template,
        policy if later and not template else "",
        exclusive=template == sizing.WHOLE,
    )


def _fill(
    blank: Inventory, text: str, kind: str, widths: tuple[int, ...], chips: tuple[hard.Chip, ...]
) -> Inventory:
    devices = in_order(_device(fields, kind, chips) for fields in records(text, widths))
    return replace(blank, devices=devices)


def _device(fields: list[str], kind: str, chips: tuple[hard.Chip, ...]) -> Device:
    if len(fields) == 12:
        del fields[1]  # the logic id, which assignments do not use
    index, device_id, count, memory, model, health, numa, *later = fields
    mode = later[0] if later else "soft"
    if mode not in ("soft", "hard"):
        raise Damaged(f"{mode!r:.40} is not a mode")
    chip = hard.Chip(model, cores=100)
    if mode == "hard":
        uncut = hard.Chip(model, cores=number(later[1]) or 100)
        name = model.removeprefix("NPU-ASCEND-")
        chip = next((each for each in chips if each.name == name and each.cores), uncut)
    hardware = sizing.hardware(
        "Huawei" if kind == "NPU" else "NVIDIA",
        model,
        number(memory),
        cores=chip.cores,
        slots=min(number(count), MAX_VIDS),
        ai_cpus=chip.ai_cpus,
        mode=mode,
        templates=hard.templates(chip, number(memory)) if mode == "hard" else (),
    )
    return Device(number(index), identifier(device_id), hardware, flag(health), number(numa, -1))
