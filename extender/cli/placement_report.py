"""A placement, drawn for a terminal."""

from itertools import groupby

from extender.cli.output import print_line, print_table
from extender.units import gib
from extender.v1.placement_pb2 import Placement


def print_placement(placement: Placement) -> None:
    print_line()
    if placement.blocked:
        print_line(f"No place now: {placement.blocked}", colour="red", bold=True)
        return
    held = "held" if placement.held else "nothing is held"
    device = f" on {placement.device}" if placement.device else ""
    print_line(f"Placement{device} ({held})", bold=True)
    rows = []
    for (block, rack), run in groupby(placement.pods, key=lambda pod: (pod.block, pod.rack)):
        pods = list(run)
        ranks = f"{pods[0].rank}-{pods[-1].rank}" if len(pods) > 1 else pods[0].rank
        nodes = " ".join(dict.fromkeys(pod.node or "(finished or gone)" for pod in pods))
        rows.append((ranks, block or "-", rack or "-", sum(pod.bound for pod in pods), nodes))
    print_table(("PODS", "BLOCK", "RACK", "BOUND", "NODES"), rows, right=("PODS", "BOUND"))
    if placement.step_seconds:
        print_line(
            f"Predicted there: {placement.step_seconds:,.2f} s a step, "
            f"with {gib(placement.cross_rack_bytes)} crossing racks"
        )
    for warning in placement.warnings:
        print_line(f"Warning: {warning}", colour="yellow")
