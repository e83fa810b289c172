"""MindCluster's ascend-device-plugin: whole chips, whose state is in a ConfigMap per node."""

import re
from collections.abc import Iterator, Sequence

import msgspec
from msgspec.structs import replace

from extender.dialects import sizing
from extender.dialects.contract import Assignment, Choice, Demand, Grouping, Refusal, Share, Want
from extender.dialects.feed import ConfigMap, Feed
from extender.dialects.plugin import Plugin, asks_for_slice, supply
from extender.dialects.records import MAX_DEVICES, Damaged, in_order, listed, number, registered
from extender.dialects.requests import Names
from extender.dialects.settings import MindClusterSettings
from extender.hardware.device import Device, Grant, Hardware, Inventory, Record, Template
from extender.objects.node import Node
from extender.objects.pod import Lifetime, Pod

VENDOR = "huawei.com/"
RESOURCES = tuple(VENDOR + word for word in ("Ascend910", "Ascend310", "Ascend310P", "npu"))
GIVEN = "huawei.com/AscendReal"
CONFIG_MAP_PREFIX = "mindx-dl-deviceinfo-"
OFFLINE = ", network down"  # added to the layout's name in Hardware.mode
_LISTS = ("", "-Unhealthy", "-Recovering", "-NetworkUnhealthy")
_CHIP_KEY = re.compile(r'"[A-Za-z0-9]{1,20}-([0-9]{1,4})"\s*:')


class _Layout(Record):
    """How a server's HCCS links group its chips."""

    ring_size: int
    counts: dict[int, Grouping]  # what one pod may take; empty for any number


_LAYOUTS = {
    "one-ring": _Layout(MAX_DEVICES, {}),
    "chip4-any": _Layout(4, {}),
    "chip4-node8": _Layout(4, {**dict.fromkeys((1, 2, 4), Grouping.RING), 8: Grouping.ANY}),
    "chip8-node16": _Layout(
        8,
        dict.fromkeys(range(1, 9), Grouping.RING)
        | dict.fromkeys(range(10, 17, 2), Grouping.FACING),
    ),
    "chip2-node16": _Layout(
        2, {1: Grouping.ANY, **dict.fromkeys(range(2, 17, 2), Grouping.WHOLE_RINGS)}
    ),
}


class _DeviceInfo(msgspec.Struct, rename="pascal"):
    device_list: dict[str, str]


class _Report(msgspec.Struct, rename="pascal"):
    device_info: _DeviceInfo


# The lists of chips by key, or why the ConfigMap cannot be read.
_Lists = tuple[tuple[str, str], ...] | str


class MindCluster(Plugin):
    name = "mindcluster"
    names = tuple(Names(resource) for resource in RESOURCES)
    assignment_keys = (*RESOURCES, GIVEN, "predicate-time")

    def __init__(self, settings: MindClusterSettings) -> None:
        self._steered = settings.volcano_type
        self._reports: Feed[ConfigMap, _Lists] = Feed(
            "ConfigMap",
            ConfigMap,
            "/api/v1/namespaces/kube-system/configmaps",
            {"labelSelector": "mx-consumer-cim=true"},
            _digest,
            sorted,
        )
        self.feeds = (self._reports,) if settings.watch_chips else ()

    def inventories(self, node: Node) -> Iterator[Inventory]:
        labels, annotations, status = node.metadata.labels, node.metadata.annotations, node.status
        for resource in RESOURCES:
            if resource not in status.capacity and resource not in status.allocatable:
                continue
            capacity, allocatable = supply(node, resource)
            if not capacity:
                continue
            reports = self._reports.under(node.metadata.name)
            chip = labels.get("node.kubernetes.io/npu.chip.name", "")
            yield registered(
                Inventory(resource, self.name, steered=self._steered, counted=not self._steered),
                f"the node's {CONFIG_MAP_PREFIX}* ConfigMap",
                _fill,
                reports[-1] if reports else None,
                capacity,
                allocatable,
                chip or resource.removeprefix(VENDOR),
                labels.get("mind-cluster/npu-chip-memory", ""),
                _layout(resource, chip, _server(node), capacity),
                _fitted(annotations.get("baseDeviceInfos", "")),
            )

    def wishes(self, pod: Pod, demand: Demand) -> Demand:
        marked = pod.metadata.annotations.get("distributed-job") == "true"
        return replace(demand, distributed=True) if marked else demand

    def share(
        self, demand: Demand, want: Want, hardware: Hardware, auto_bytes: int = 0
    ) -> Share | Refusal:
        if asks_for_slice(want):
            return Refusal("MindCluster's plugin gives whole chips, not slices")
        if demand.distributed and hardware.mode.endswith(OFFLINE):
            return Refusal("the chips' network ports are down, and the job spans several pods")
        counts = _LAYOUTS[hardware.mode.removesuffix(OFFLINE)].counts if self._steered else {}
        if demand.distributed and want.count == 1 and counts.get(2) is Grouping.WHOLE_RINGS:
            return Refusal("on A3 servers, each pod of a job of several must take whole pairs")
        if counts and want.count not in counts:
            sizes = ", ".join(map(str, counts))
            return Refusal(f"the server's HCCS rings allow a pod only these chip counts: {sizes}")
        if self._steered and (len(demand.wants) > 1 or want.lifetime is not Lifetime.APP):
            return Refusal("MindCluster's plugin gives chips to one regular container of a pod")
        return Share(
            want.count,
            hardware.memory_mib,
            hardware.cores,
            template=sizing.WHOLE,
            exclusive=True,
            grouping=counts.get(want.count, Grouping.ANY),
        )

    def assignment(
        self, pod: Pod, node: str, demand: Demand, choices: Sequence[Choice], now: float
    ) -> Assignment:
        chips = ",".join(device.id for choice in choices for device, _ in choice.parts)
        # A copy of a running pod brings the plugin's record of other chips along.
        stale = {GIVEN: ""} if GIVEN in pod.metadata.annotations else {}
        return Assignment({demand.resource: chips, "predicate-time": str(int(now * 1e9)), **stale})

    def grants(self, pod: Pod, resource: str) -> list[list[Grant]]:
        # The plugin may swap the chips of two pods that ask alike, so its own record wins.
        annotations = pod.metadata.annotations
        text = annotations.get(GIVEN) or (annotations.get(resource, "") if self._steered else "")
        if text.startswith("["):
            return []  # HAMi's, which shares the 310P's resource name
        chips = [
            Grant(_chip_id(resource, index), 0, 0, template=sizing.WHOLE, exclusive=True)
            for index in _indexes(text)
        ]
        return [chips] if chips else []


def _digest(config_map: ConfigMap) -> dict[str, _Lists]:
    meta = config_map.metadata
    if meta.namespace != "kube-system" or not meta.name.startswith(CONFIG_MAP_PREFIX):
        return {}
    node = meta.name.removeprefix(CONFIG_MAP_PREFIX)
    try:
        report = msgspec.json.decode(config_map.data.get("DeviceInfoCfg", ""), type=_Report)
    except (msgspec.DecodeError, RecursionError) as error:
        return {node: str(error)}
    lists = report.device_info.device_list
    keys = (resource + suffix for resource in RESOURCES for suffix in _LISTS)
    return {node: tuple((key, lists[key]) for key in keys if key in lists)}


def _server(node: Node) -> str:
    """Operators set the label. The plugin itself marks only A3 servers."""
    marked = node.metadata.annotations.get("serverType") == "A3"
    return "module-a3" if marked else node.metadata.labels.get("accelerator-type", "")


def _fitted(base_infos: str) -> tuple[int, ...]:
    """The machine's chips, from the keys of a node annotation that older plugins do not write."""
    return tuple(sorted({int(index) for index in _CHIP_KEY.findall(base_infos)}))


def _layout(resource: str, chip: str, server: str, capacity: int) -> str:
    if "-4p-" in server:
        return "chip4-any"
    if resource != RESOURCES[0] or server.startswith("card") or chip.startswith("Ascend950"):
        return "one-ring"
    if server.startswith("module-a3") or re.match(r"Ascend910$|910C|(Ascend910_)?93", chip):
        return "chip2-node16"
    if server.startswith("module-910b") or re.match(r"910B\d|A2G\d", chip):
        return "chip8-node16" if capacity > 8 else "one-ring"
    return "chip4-node8" if capacity <= 8 else "chip2-node16"


def _chip_id(resource: str, index: int) -> str:
    return f"{resource.removeprefix(VENDOR)}-{index}"


def _indexes(chips: str) -> list[int]:
    return [number(chip.rpartition("-")[2]) for chip in listed(chips)]


def _fill(
    blank: Inventory,
    report: _Lists | None,
    capacity: int,
    allocatable: int,
    model: str,
    memory_label: str,
    layout: str,
    fitted: tuple[int, ...],
) -> Inventory:
    if isinstance(report, str):
        raise Damaged(report)
    if capacity > MAX_DEVICES:
        return replace(blank, problem=f"it advertises more than {MAX_DEVICES} chips")
    lists = dict(report or ())
    free, broken, recovering, offline = (
        set(_indexes(lists.get(blank.resource + suffix, ""))) for suffix in _LISTS
    )
    unhealthy = broken | recovering
    # Chips in use are in no list. Ids run from 0, but for a machine that has only some of a board.
    named = free | unhealthy | offline
    indexes: Sequence[int] = fitted
    if len(fitted) != capacity:
        indexes = range(capacity) if max(named, default=0) < capacity else sorted(named)
    if report is None and allocatable < capacity:
        if blank.steered:
            problem = f"some chips are unhealthy, and no {CONFIG_MAP_PREFIX}* ConfigMap says which"
            return replace(blank, problem=problem)
        unhealthy = set(indexes[allocatable:])
    stated = re.fullmatch(r"(\d{1,5})G", memory_label)
    memory = int(stated[1]) * 1024 if stated else 0
    whole = (Template(sizing.WHOLE, memory, 100),)
    devices = in_order(
        Device(
            index,
            _chip_id(blank.resource, index),
            sizing.hardware(
                "Huawei", model, memory, mode=layout + OFFLINE * (index in offline), templates=whole
            ),
            healthy=allocatable > 0 and index not in unhealthy,
            ring=index // _LAYOUTS[layout].ring_size,
        )
        for index in indexes
    )
    return replace(blank, devices=devices)
