"""`xpu-extender nodes`."""

from typing import TYPE_CHECKING

import click

from extender.cli.output import json_option, print_json, print_line, print_table
from extender.cli.source import Source, source_options
from extender.errors import BadInput
from extender.units import MIB, gib

if TYPE_CHECKING:
    from extender.v1.nodes_pb2 import Device, GetNodeDevicesResponse, ListNodesResponse


@click.command()
@click.argument("node", required=False)
@click.option("-l", "--selector", metavar="KEY=VALUE,...", help="Only nodes with these labels.")
@click.option("--all", "every", is_flag=True, help="Also list nodes without accelerators.")
@source_options
@json_option
def command(
    node: str | None, selector: str | None, every: bool, source: Source, as_json: bool
) -> None:
    """List the nodes and their accelerators, or NODE's devices and who holds them."""
    from extender.v1 import nodes_pb2 as pb

    if node is None:
        request = pb.ListNodesRequest(labels=_labels(selector), all=every)
        nodes = source.call("ListNodes", request, pb.ListNodesResponse)
        (print_json if as_json else _print_nodes)(nodes)
        return
    if selector or every:
        raise BadInput("give a node's name, or --selector and --all, not both")
    lookup = pb.GetNodeDevicesRequest(node=node)
    devices = source.call("GetNodeDevices", lookup, pb.GetNodeDevicesResponse)
    if as_json:
        print_json(devices)
    elif devices.devices:
        _print_devices(devices)
    else:
        print_line(f"No devices are known on {node}.")


def _labels(selector: str | None) -> dict[str, str]:
    labels = {}
    for term in selector.split(",") if selector else ():
        key, equals, value = (part.strip() for part in term.partition("="))
        if not (key and equals) or key.endswith("!"):
            raise BadInput(f"--selector takes KEY=VALUE terms only, not {term!r}")
        labels[key] = value.removeprefix("=")
    return labels


def _print_nodes(reply: "ListNodesResponse") -> None:
    from extender.v1.nodes_pb2 import DeviceGroup

    if not reply.nodes:
        print_line("No node with accelerators matches.")
        return
    rows = []
    for node in reply.nodes:
        marks = [
            *(["unschedulable"] if node.unschedulable else []),
            *([f"fabric {node.fabric}"] if node.fabric in ("degraded", "down") else []),
            *(["slow"] if node.slow else []),
            *node.problems,
        ]
        rows += [
            (
                node.name,
                group.model or "-",
                group.dialect or "-",
                group.devices,
                group.free,
                _memory(group.used_memory_mib, group.memory_mib),
                node.pods,
                node.rack or "-",
                "; ".join(marks) or "ok",
            )
            for group in node.groups or [DeviceGroup()]
        ]
    headers = ("NODE", "MODEL", "PLUGIN", "DEVICES", "FREE", "MEMORY", "PODS", "RACK", "STATE")
    print_table(headers, rows, right=("DEVICES", "FREE", "MEMORY", "PODS"))


def _print_devices(reply: "GetNodeDevicesResponse") -> None:
    rows = [
        (
            device.index,
            device.id or "-",
            device.model or "-",
            _memory(device.used_memory_mib, device.memory_mib),
            f"{device.used_cores} of {device.cores}",
            f"{device.used_slots} of {device.slots}",
            device.numa if device.numa >= 0 else "-",
            _state(device),
            # The kubelet does not tell the API server which device it chose.
            ", ".join(
                f"{each.pod or 'other'}{'' if each.certain else '?'}" for each in device.slices
            ),
        )
        for device in reply.devices
    ]
    headers = ("INDEX", "ID", "MODEL", "MEMORY", "CORES", "SLOTS", "NUMA", "STATE", "PODS")
    print_table(headers, rows, right=("INDEX", "MEMORY", "CORES", "SLOTS", "NUMA"))


def _memory(used_mib: float, total_mib: float) -> str:
    if not total_mib:
        return "-"
    return f"{gib(used_mib * MIB).removesuffix(' GiB')} of {gib(total_mib * MIB)}"


def _state(device: "Device") -> str:
    if not device.healthy:
        return "unhealthy"
    if device.cordoned:
        return "cordoned"
    return device.fault or ("in use" if device.in_use else "free")
