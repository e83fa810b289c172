"""`xpu-extender bandwidth`."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from extender.cli.output import json_option, print_json, print_line, print_table
from extender.cli.source import default_kubeconfig
from extender.errors import BadInput

if TYPE_CHECKING:
    from extender.fabric.bandwidth.peers import Comparison
    from extender.fabric.bandwidth.profile import Profile
    from extender.kube.bandwidth_record import Whereabouts
    from extender.v1.bandwidth_pb2 import AnalyzeBandwidthResponse, TransportRow

_COLOURS = {"error": "red", "warning": "yellow"}
_LINKS_SHOWN = 8


@click.command()
@click.argument(
    "paths",
    metavar="PATH...",
    nargs=-1,
    required=True,
    type=click.Path(exists=True, path_type=Path),
)
@click.option("--step", default="", help="Only this step.")
@click.option("--rank", default="", help="Only this rank.")
@click.option("--operator", default="", help="Only this operator, or this kind of operator.")
@click.option("--group", default="", help="Only this process group.")
@click.option("--stage", default="", help="Only this pipeline stage.")
@click.option(
    "--chip", default="", help="Whose nominal speeds to judge by: 910, or 910b (default)."
)
@click.option("--record", is_flag=True, help="Annotate the nodes, so that slow ones are used last.")
@click.option(
    "--job", metavar="NS/NAME", default="", help="For --record: the job that was measured."
)
@click.option("--nodes", metavar="A,B,...", default="", help="Or its nodes, in rank order.")
@click.option(
    "--ranks-per-node",
    type=click.IntRange(1, 1024),
    help="The default: as many as each pod of --job holds devices.",
)
@click.option(
    "--valid-hours",
    type=click.IntRange(1, 24 * 365),
    default=72,
    show_default=True,
    help="How long recorded evidence counts.",
)
@click.option(
    "--kubeconfig",
    type=click.Path(exists=True, dir_okay=False),
    help="For --record. The default: KUBECONFIG, then ~/.kube/config.",
)
@json_option
def command(
    paths: tuple[Path, ...],
    chip: str,
    record: bool,
    job: str,
    nodes: str,
    ranks_per_node: int | None,
    valid_hours: int,
    kubeconfig: str | None,
    as_json: bool,
    **selected: str,
) -> None:
    """Tell a slow link from small packets and from a slow rank.

    PATH is a file or folder of Ascend profiler output, nccl-tests or hccl_test logs, or PyTorch
    traces. Exit status 1: a run failed, or the network lost packets.
    """
    import asyncio

    from extender.api.bandwidth import describe
    from extender.fabric.bandwidth.files import files_under, read_profile
    from extender.fabric.bandwidth.selection import Selection

    if not record and (job or nodes or ranks_per_node):
        raise BadInput("--job, --nodes and --ranks-per-node go with --record")
    if record and any(selected.values()):
        raise BadInput("--record weighs everything in the files; leave out the selection")
    profile = read_profile(files_under(paths))
    reply = describe(profile, Selection(**selected), chip)
    if record:
        from extender.kube.bandwidth_record import Whereabouts

        names = tuple(nodes.replace(",", " ").split())
        where = Whereabouts(job, names, ranks_per_node or 0)
        for each in asyncio.run(_record(profile, where, kubeconfig, valid_hours)):
            reply.nodes.add(
                node=each.node,
                transport=each.transport,
                bandwidth_gb_per_s=each.gb_per_s,
                peers_gb_per_s=each.peers_gb_per_s,
                slow=each.slow,
            )
    if as_json:
        print_json(reply)
    else:
        _print_report(reply)
    if any(finding.severity == "error" for finding in reply.findings):
        sys.exit(1)


async def _record(
    profile: "Profile", where: "Whereabouts", kubeconfig: str | None, valid_hours: int
) -> list["Comparison"]:
    import time

    from extender.dialects.registry import Dialects
    from extender.dialects.settings import DialectSettings
    from extender.kube.bandwidth_record import record_bandwidth
    from extender.kube.client import Api

    expires = int(time.time()) + valid_hours * 3600
    async with await Api.connect(kubeconfig or default_kubeconfig()) as api:
        return await record_bandwidth(api, Dialects(DialectSettings()), profile, where, expires)


def _print_report(reply: "AnalyzeBandwidthResponse") -> None:
    from collections import Counter

    formats = Counter(source.format for source in reply.sources)
    print_line("Files: " + ", ".join(f"{number} {name}" for name, number in formats.items()))
    _section(
        ["FILE", "TEST", "RANKS", "LARGEST MB", "ALG GB/s", "BUS GB/s", "RESULT"],
        [
            [
                run.file,
                run.test or "-",
                run.rank_count or "-",
                f"{run.largest_mb:.2f}",
                f"{run.algorithm_gb_per_s:.2f}",
                f"{run.bus_gb_per_s:.2f}" if run.HasField("bus_gb_per_s") else "-",
                "failed" if run.failure else "ok",
            ]
            for run in reply.runs
        ],
    )
    _section(["TRANSPORT", "MB", "ms", "GB/s", "LARGE RATIO"], list(_table_rows(reply.table)))
    _section(
        ["TRANSPORT", "PACKET MB", "COUNT", "GB/s"],
        [
            [
                chart.transport,
                f"{at.size_mb:.6f}",
                f"{at.count:.0f}",
                f"{at.bandwidth_gb_per_s:.4f}",
            ]
            for chart in reply.distributions
            for at in chart.points
        ],
    )
    _section(
        ["SLOWEST LINKS", "TRANSPORT", "MB", "GB/s"],
        [
            [
                f"{link.source} > {link.destination}"
                + f" in group {link.group}" * bool(link.group),
                link.transport,
                f"{link.size_mb:.4f}",
                f"{link.bandwidth_gb_per_s:.4f}",
            ]
            for link in reply.links[:_LINKS_SHOWN]
        ],
    )
    _section(
        ["NODE", "TRANSPORT", "GB/s", "PEERS GB/s", "RECORDED AS"],
        [
            [
                each.node,
                each.transport,
                f"{each.bandwidth_gb_per_s:.2f}",
                f"{each.peers_gb_per_s:.2f}",
                "slow" if each.slow else "ok",
            ]
            for each in reply.nodes
        ],
    )
    print_line()
    for finding in reply.findings:
        print_line(f"{finding.severity}: {finding.message}", colour=_COLOURS.get(finding.severity))
    if not reply.findings:
        print_line("No findings.")


def _table_rows(rows: Sequence["TransportRow"], indent: str = "") -> Iterator[list[str]]:
    for row in rows:
        figures = (row.size_mb, row.time_ms, row.bandwidth_gb_per_s)
        ratio = f"{row.large_packet_ratio:g}" if row.HasField("large_packet_ratio") else "/"
        yield [indent + row.transport, *(f"{each:.4f}" for each in figures), ratio]
        yield from _table_rows(row.children, indent + "  ")


def _section(headers: list[str], rows: Sequence[Sequence[object]]) -> None:
    if rows:
        print_line()
        numeric = ("MB", "ms", "GB/s", "RATIO", "COUNT", "RANKS")
        print_table(headers, rows, right=[name for name in headers if name.endswith(numeric)])
