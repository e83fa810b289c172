"""`explain`: why does this pod wait?"""

import sys
from typing import TYPE_CHECKING

import click

from extender.cli.output import json_option, print_json, print_line, print_table
from extender.cli.source import Source, source_options
from extender.units import gib

if TYPE_CHECKING:
    from extender.v1.explain_pb2 import ExplainResponse

_NODES_SHOWN = 20


@click.command("explain")
@click.argument("pod", metavar="NS/POD")
@click.option("--all", "every", is_flag=True, help=f"List every node, not the best {_NODES_SHOWN}.")
@source_options
@json_option
def command(pod: str, every: bool, source: Source, as_json: bool) -> None:
    """Why does a pod wait, and what would fit?

    Only the running service (--server) knows what is held for other jobs. Exits with 1 when the
    pod cannot start now.
    """
    from extender.v1.explain_pb2 import ExplainRequest, ExplainResponse

    request = ExplainRequest(pod=pod, max_nodes=0 if every or as_json else _NODES_SHOWN)
    reply = source.call("Explain", request, ExplainResponse)
    (print_json if as_json else _print)(reply)
    sys.exit(int(not reply.schedulable))


def _print(reply: "ExplainResponse") -> None:
    from extender.cli.placement_report import print_placement
    from extender.cli.plan_report import print_plan

    colour = "green" if reply.schedulable else "red"
    print_line(f"{reply.pod} {reply.summary}", colour=colour, bold=True)
    if reply.last_attempt:
        print_line(f"The scheduler last said: {reply.last_attempt}")
    for warning in reply.warnings:
        print_line(f"Warning: {warning}", colour="yellow")
    if reply.reasons:
        print_line()
        rows = [(each.nodes, each.text) for each in reply.reasons]
        print_table(("NODES", "REFUSED BECAUSE"), rows, right=("NODES",))
    if reply.nodes:
        print_line()
        _print_nodes(reply)
    if reply.HasField("placement"):
        print_placement(reply.placement)
    if reply.analysis.stages:
        print_line()
        print_plan(reply.analysis)
    elif reply.analysis.summary:
        print_line(f"Memory was not checked: {reply.analysis.summary}", colour="yellow")


def _print_nodes(reply: "ExplainResponse") -> None:
    rows = [
        (
            each.node,
            each.model or "-",
            f"{each.free_devices}/{each.healthy_devices}/{each.devices}",
            gib(each.usable_bytes) if each.usable_bytes else "-",
            each.most_free_memory_mib,
            f"{each.free_cpu:g}",
            gib(each.free_host_bytes),
            "; ".join([each.reason or "fits", *each.notes]),
        )
        for each in reply.nodes
    ]
    figures = ("FREE/HEALTHY/ALL", "USABLE", "MOST FREE MiB", "FREE CPU", "FREE HOST")
    print_table(("NODE", "MODEL", *figures, "VERDICT"), rows, right=figures)
