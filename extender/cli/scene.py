"""`xpu-extender scene`"""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import click

from extender.cli.output import json_option, print_json, print_line, print_table
from extender.cli.source import Source, source_options
from extender.errors import BadInput

if TYPE_CHECKING:
    from extender.v1 import scene_pb2 as pb

Reply = TypeVar("Reply", "pb.GetSceneResponse", "pb.DescribeTargetResponse")

_COUNT = click.IntRange(1, 1 << 20)


@click.command()
@click.argument("file", required=False, type=click.Path(dir_okay=False, path_type=Path))
@click.option(
    "--scenario",
    metavar="NAME",
    help="llama-pretraining, olmo-long-context, trinity-pretraining or infeasible-memory.",
)
@click.option("--device", metavar="NAME", help="The imagined cluster's device, such as h100-80gb.")
@click.option("--devices", type=_COUNT, help="The job's size, if its spec leaves dp open.")
@click.option("--devices-per-node", type=_COUNT, help="The default: as in the usual server.")
@click.option("--nodes-per-rack", type=_COUNT, help="The default for a file: 4.")
@click.option("--job", metavar="NS/NAME", default="", help="In a cluster, whose traffic to show.")
@click.option("--describe", metavar="KIND:ID", help="One thing only, such as device:node-0/3.")
@source_options
@json_option
def command(
    file: Path | None,
    scenario: str | None,
    device: str | None,
    devices: int | None,
    devices_per_node: int | None,
    nodes_per_rack: int | None,
    job: str,
    describe: str | None,
    source: Source,
    as_json: bool,
) -> None:
    """Show racks, nodes and devices, and what a job sends between them.

    With --scenario, or a training spec in FILE, the cluster is imagined and none is needed.
    """
    from extender.v1 import scene_pb2 as pb

    cluster = pb.Workbench(
        device=device or "",
        devices=devices or 0,
        devices_per_node=devices_per_node or 0,
        nodes_per_rack=nodes_per_rack or 0,
    )
    if file is None and scenario is None:
        if cluster.ListFields():
            raise BadInput("an imagined cluster needs a job: give a FILE or --scenario")
        wanted = pb.SceneSource(job=job)
    elif source.given or job or (file and scenario):
        raise BadInput("give only one of FILE, --scenario and a cluster; --job goes with a cluster")
    else:
        wanted = pb.SceneSource(workbench=_workbench(file, scenario, cluster))

    if describe is None:
        request = pb.GetSceneRequest(source=wanted, brief=not as_json)
        scene = _ask("GetScene", request, pb.GetSceneResponse, source)
        print_json(scene) if as_json else _print_scene(scene.scene)
        return
    kind, _, name = describe.partition(":")
    question = pb.DescribeTargetRequest(source=wanted, target=pb.SceneTarget(kind=kind, id=name))
    reply = _ask("DescribeTarget", question, pb.DescribeTargetResponse, source)
    if as_json:
        print_json(reply)
    elif reply.HasField("description"):
        _print_description(reply.description)
    else:
        print_line(f"The scene has no {describe}.")
    if not reply.HasField("description"):
        raise SystemExit(1)


def _workbench(file: Path | None, name: str | None, cluster: "pb.Workbench") -> "pb.Workbench":
    from extender.documents import read_text
    from extender.scene.imagined import scenario
    from extender.training.spec import MAX_SPEC_BYTES
    from extender.v1 import scene_pb2 as pb

    if file is None:
        workbench = scenario(name or "")
    elif cluster.device:
        workbench = pb.Workbench(spec=read_text(file, max_bytes=MAX_SPEC_BYTES))
    else:
        raise BadInput("say what to run it on, such as --device h100-80gb")
    workbench.MergeFrom(cluster)
    return workbench


def _ask(
    method: str,
    request: "pb.GetSceneRequest | pb.DescribeTargetRequest",
    reply_type: type[Reply],
    source: Source,
) -> Reply:
    if not request.source.HasField("workbench"):
        return source.call(method, request, reply_type)

    from extender.api.methods import METHODS
    from extender.api.replica import Replica
    from extender.settings import Settings

    reply: Reply = METHODS[method].handler(request, Replica(Settings()))
    return reply


def _print_scene(scene: "pb.Scene") -> None:
    racks: dict[str, Counter[str]] = {rack.name: Counter() for rack in scene.racks}
    for node in scene.nodes:
        racks[node.rack].update(
            NODES=1,
            DEVICES=len(node.devices),
            USED=sum(bool(device.jobs or device.used_gib) for device in node.devices),
            UNWELL=sum(bool(device.health) for device in node.devices),
        )
    counted = ("NODES", "DEVICES", "USED", "UNWELL")
    rows = ([name or "(no label)", *(sums[c] for c in counted)] for name, sums in racks.items())
    print_table(("RACK", *counted), rows, right=counted)
    if scene.jobs:
        print_line()
        jobs = ((job.name, job.devices, job.verdict or "-", job.layout) for job in scene.jobs)
        print_table(("JOB", "DEVICES", "MEMORY", "LAYOUT"), jobs, right=["DEVICES"])
    if scene.traffic:
        print_line()
        volumes = ("ESTIMATED GB A STEP", "ACROSS RACKS")
        totals = (
            (each.traffic, *(f"{size / 1e9:,.1f}" for size in sizes))
            for each in scene.traffic
            for sizes in [(each.bytes_per_step, each.cross_rack_bytes_per_step)]
        )
        print_table(("TRAFFIC", *volumes), totals, right=volumes)
    for warning in scene.warnings:
        print_line(f"warning: {warning}", colour="yellow")


def _print_description(description: "pb.TargetDescription") -> None:
    from extender.units import gib

    rows = [(metric.label, metric.value) for metric in description.metrics]
    rows += [(f"Peak: {term.name}", gib(term.bytes)) for term in description.memory_terms]
    rows += [("Held by", f"{holder.pod or '-'}: {holder.share}") for holder in description.holders]
    print_table((description.title, description.subtitle), rows)
    for warning in description.warnings:
        print_line(f"warning: {warning}", colour="yellow")
