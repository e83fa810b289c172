"""HAMi's Ascend plugin: whole chips, driver templates, or `hami-core` soft slices."""

from collections.abc import Iterator, Sequence

import msgspec
from msgspec.structs import replace

from extender.dialects import hami, sizing
from extender.dialects.contract import Assignment, Choice, Demand, Grouping, Refusal, Share, Want
from extender.dialects.plugin import as_offered, with_options
from extender.dialects.records import identifier, in_order, number, registered
from extender.dialects.requests import Names, one_of
from extender.dialects.settings import AscendChip, HamiSettings
from extender.hardware.device import Device, Grant, Hardware, Inventory
from extender.objects.node import Node
from extender.objects.pod import Pod
from extender.units import MIB

MODE = "huawei.com/vnpu-mode"
SOFT, HARD = "hami-core", "template"
VENDOR = "huawei.com/"

# From the device configuration in HAMi v2.10's chart.
_OF_64_GIB = {"vir05_1c_16g": 16384, "vir10_3c_32g": 32768}
CHIPS = {
    "Ascend910A": AscendChip({"vir02": 2184, "vir04": 4369, "vir08": 8738, "vir16": 17476}),
    "Ascend910B2": AscendChip({"vir03_1c_8g": 8192, "vir06_1c_16g": 16384, "vir12_3c_32g": 32768}),
    "Ascend910B3": AscendChip(_OF_64_GIB),
    "Ascend910B4-1": AscendChip(_OF_64_GIB),
    "Ascend910B4": AscendChip({"vir05_1c_8g": 8192, "vir10_3c_16g": 16384}),
    "Ascend910C": AscendChip(_OF_64_GIB, pairs=True),
    "Ascend310P": AscendChip({"vir01": 3072, "vir02": 6144, "vir04": 12288}),
}


class _RuntimeInfo(msgspec.Struct, omit_defaults=True):
    uuid: str = msgspec.field(name="UUID")
    temp: str = ""
    memory: int = 0
    core: int = 0


class HamiAscend(hami.Hami):
    name = "hami-ascend"

    def __init__(self, settings: HamiSettings) -> None:
        super().__init__(settings)
        self._chips = CHIPS | settings.ascend_chips
        self._words = {f"hami.io/node-register-{word}": word for word in self._chips}
        self.names = [
            Names(
                VENDOR + word,
                memory=f"{VENDOR}{word}-memory",
                cores=f"{VENDOR}{word}-core",
                memory_unit_bytes=settings.ascend_memory_factor * MIB,
            )
            for word in self._chips
        ]
        self.assignment_keys = [
            *(key for word in self._chips for key in (VENDOR + word, *hami.assignment_keys(word))),
            *hami.BIND_KEYS,
            "predicate-time",
        ]

    def inventories(self, node: Node) -> Iterator[Inventory]:
        annotations = node.metadata.annotations
        for key, word in self._words.items():
            if key in annotations:
                blank = Inventory(VENDOR + word, self.name, steered=True)
                soft = annotations.get("hami-vnpu-core") == "true"
                pairs = self._chips[word].pairs
                inventory = registered(blank, key, _fill, annotations[key], soft, pairs)
                yield as_offered(inventory, node, f"hami.io/node-handshake-{word}")

    def wishes(self, pod: Pod, demand: Demand) -> Demand:
        word = demand.resource.removeprefix(VENDOR)
        soft = one_of(pod, MODE, (SOFT, HARD, "hard")) == SOFT
        return self._with_policies(
            pod,
            with_options(demand, {MODE: SOFT if soft else ""}),
            f"hami.io/use-{word}-uuid",
            f"hami.io/no-use-{word}-uuid",
        )

    def share(
        self, demand: Demand, want: Want, hardware: Hardware, auto_bytes: int = 0
    ) -> Share | Refusal:
        chip = self._chips[demand.resource.removeprefix(VENDOR)]
        soft = bool(demand.option(MODE))

        def size(asked: Want) -> tuple[int, int]:
            may_slice = soft or asked.count == 1
            stated = (asked.memory or 0) * self._settings.ascend_memory_factor
            memory = stated or -(-auto_bytes // MIB) * may_slice or hardware.memory_mib
            return memory if soft else _rounded(memory, chip, hardware), asked.cores or 0

        memory, cores = size(want)
        if refusal := self._refuse_container(want):
            return refusal
        if soft and hardware.mode != SOFT:
            return Refusal(f"the node does not offer {MODE}: {SOFT}")
        if cores and not soft:
            return Refusal(f"{demand.resource}-core needs the annotation {MODE}: {SOFT}")
        if chip.pairs and want.count % 2:
            # HAMi's webhook rewrites 1 to 2. The plugin fails if only the assignment says 2.
            return Refusal(f"{demand.resource} chips come in pairs: ask for an even number")
        if want.count > 1 and not soft and memory < hardware.memory_mib:
            return Refusal(f"a template slice is of one chip: leave out {demand.resource}-memory")
        if any(size(other) != (memory, cores) for other in demand.wants):
            # The plugin looks sizes up by chip, so containers on one chip would all get the last.
            return Refusal("HAMi's Ascend plugin needs the same slice in each container of a pod")
        return Share(
            want.count,
            memory,
            cores,
            policy=SOFT if soft else HARD,
            exclusive=cores == 100 or bool(demand.option(hami.DEVICE_POLICY)),
            needs_spare_cores=soft and cores == 0,
            grouping=Grouping.WHOLE_RINGS if chip.pairs else Grouping.ANY,
            cap_bytes=sizing.cap_bytes(memory, hardware),
        )

    def assignment(
        self, pod: Pod, node: str, demand: Demand, choices: Sequence[Choice], now: float
    ) -> Assignment:
        word = demand.resource.removeprefix(VENDOR)
        cuts = {} if demand.option(MODE) else self._chips[word].templates
        template_of = {memory: name for name, memory in cuts.items()}
        runtime = [
            _RuntimeInfo(
                device.id, template_of.get(grant.memory_mib, ""), grant.memory_mib, grant.cores
            )
            for choice in choices
            for device, grant in choice.parts
        ]
        common = self._assignment(pod, node, choices, now, hami.assignment_keys(word), word)
        own = {
            demand.resource: msgspec.json.encode(runtime).decode(),
            "predicate-time": str(int(now)),
        }
        return replace(common, annotations=common.annotations | own)

    def grants(self, pod: Pod, resource: str) -> list[list[Grant]]:
        annotations = pod.metadata.annotations
        if annotations.get(hami.NODE) != pod.spec.node_name:
            return []
        policy = SOFT if annotations.get(MODE) == SOFT else HARD
        alone = hami.wants_solitude(pod)
        return [
            [
                Grant(device_id, memory, cores, policy=policy, exclusive=alone or cores >= 100)
                for device_id, memory, cores in slot
            ]
            for slot in hami.assigned(pod, hami.assignment_keys(resource.removeprefix(VENDOR))[0])
        ]


def _rounded(memory_mib: int, chip: AscendChip, hardware: Hardware) -> int:
    sizes = (*chip.templates.values(), hardware.memory_mib)
    # A chip with less to give than its nameplate (310P: 21527 of 24576) may be asked for by either.
    nameplate = -(-hardware.memory_mib // 8192) * 8192
    beyond = hardware.memory_mib if memory_mib <= nameplate else memory_mib
    return min((size for size in sizes if size >= memory_mib), default=beyond)


def _fill(blank: Inventory, text: str, soft: bool, pairs: bool) -> Inventory:
    devices = in_order(
        Device(
            index,
            identifier(entry.id),
            sizing.hardware(
                "Huawei",
                entry.type,
                number(entry.devmem),
                cores=100 if soft else number(entry.devcore),
                slots=number(entry.count),
                mode=SOFT if soft else HARD,
            ),
            entry.health,
            number(entry.numa, least=-1),
            ring=index // 2 if pairs else _network(entry),
        )
        for index, entry in hami.indexed(hami.json_entries(text))
    )
    return replace(blank, devices=devices)


def _network(entry: hami.Entry) -> int:
    return number(str((entry.custominfo or {}).get("NetworkID", 0)))
