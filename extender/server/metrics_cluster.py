"""The cluster's metrics, rendered from the replica. A node's lines are kept until it changes.

Devices are summed by node and model: a series for each of 40,000 would burden Prometheus for
little, and GetNodeDevices has the detail.
"""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from prometheus_client.core import GaugeMetricFamily, Metric

from extender.api.nodes import is_open
from extender.api.replica import Replica
from extender.cluster.views import DeviceView, NodeView
from extender.settings import Settings
from extender.units import MIB

PREFIX = "xpu_extender_"

_BY_MODEL = {
    "devices": "Devices by state: free, in_use, or closed (unhealthy, faulty or cordoned).",
    "device_memory_bytes": "Device memory, as the plugin advertises it.",
    "device_memory_used_bytes": "Device memory that pods hold.",
    "device_cores": "Device cores, in the plugin's units.",
    "device_cores_used": "Device cores that pods hold.",
}
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})
_MODEL_CHARACTERS = 64


class _NodeFigures(NamedTuple):
    lines: tuple[str, ...]  # for each family of _BY_MODEL
    sidelined: frozenset[tuple[str, str]]  # dialect and cause
    lost_devices: int
    locked_at: float | None


def device_text(replica: Replica) -> str:
    # Written as text: prometheus_client takes 10 us a series, each time.
    nodes = replica.per_node(_figures).values()
    return "".join(
        f"# HELP {PREFIX}{name} {meaning}\n# TYPE {PREFIX}{name} gauge\n"
        + "".join([node.lines[position] for node in nodes])
        for position, (name, meaning) in enumerate(_BY_MODEL.items())
    )


def trouble_families(replica: Replica, now: float) -> Iterator[Metric]:
    nodes = replica.per_node(_figures)
    sidelined = Counter(pair for node in nodes.values() for pair in node.sidelined)
    by_cause = GaugeMetricFamily(
        PREFIX + "sidelined_nodes",
        "Nodes whose devices cannot be used.",
        labels=("dialect", "cause"),
    )
    for pair, count in sorted(sidelined.items()):
        by_cause.add_metric(pair, count)
    yield by_cause

    locks = GaugeMetricFamily(
        PREFIX + "node_lock_age_seconds", "Age of a locked node's oldest lock.", labels=("node",)
    )
    for name, node in nodes.items():
        if node.locked_at is not None:
            locks.add_metric((name,), max(0.0, now - node.locked_at))
    yield locks

    unreadable = sum(
        any(cause == "unreadable" for _, cause in node.sidelined) for node in nodes.values()
    )
    lost = sum(node.lost_devices for node in nodes.values())
    for name, meaning, value in (
        ("nodes", "Nodes in the cache.", len(nodes)),
        ("unreadable_nodes", "Nodes with a damaged registration or assignment.", unreadable),
        ("lost_devices", "Devices that a pod holds but its node no longer has.", lost),
        (
            "waiting_pods",
            "Pods that their last filter call admitted nowhere.",
            len(replica.waiting),
        ),
    ):
        yield GaugeMetricFamily(PREFIX + name, meaning, value)


def _figures(view: NodeView, _: Settings) -> _NodeFigures:
    groups: dict[tuple[str, str], list[DeviceView]] = {}
    for device in view.devices:
        groups.setdefault((device.kind, device.model[:_MODEL_CHARACTERS]), []).append(device)
    by_group = [_lines(view.name, *key, devices) for key, devices in groups.items()]
    lock_times = [at for value in view.locks.values() if (at := _locked_at(value)) is not None]
    return _NodeFigures(
        lines=tuple("".join(lines[at] for lines in by_group) for at in range(len(_BY_MODEL))),
        sidelined=frozenset((problem.dialect, problem.cause) for problem in view.problems),
        lost_devices=len({device for pod in view.pods for device in pod.lost_devices}),
        locked_at=min(lock_times, default=None),
    )


def _lines(node: str, kind: str, model: str, devices: list[DeviceView]) -> list[str]:
    kind, model, node = (text.translate(_ESCAPES) for text in (kind, model, node))
    labels = f'kind="{kind}",model="{model}",node="{node}"'
    closed = sum(not is_open(device) for device in devices)
    in_use = sum(is_open(device) and device.in_use for device in devices)
    states = {"closed": closed, "free": len(devices) - closed - in_use, "in_use": in_use}
    amounts = (
        sum(device.memory_mib for device in devices) * MIB,
        sum(device.used_memory_mib for device in devices) * MIB,
        sum(device.cores for device in devices),
        sum(device.used_cores for device in devices),
    )
    counted, *summed = (PREFIX + name for name in _BY_MODEL)
    return [
        "".join(f'{counted}{{{labels},state="{state}"}} {n}\n' for state, n in states.items()),
        *(f"{name}{{{labels}}} {amount}\n" for name, amount in zip(summed, amounts, strict=True)),
    ]


def _locked_at(lock: str) -> float | None:
    try:
        return datetime.fromisoformat(lock.partition(",")[0]).timestamp()
    except (ValueError, OverflowError):
        return None
