"""A Plan reply, drawn for a terminal."""

from itertools import accumulate, cycle, groupby

import click

from extender.cli.output import print_line, print_table
from extender.cli.placement_report import print_placement
from extender.units import GIB, gib
from extender.v1 import plan_pb2 as pb

_BAR_CELLS = 56
# Letters, so that the bars still read in a log or without colour.
_MARKS = {"weights": "W", "gradients": "G", "optimizer": "O", "activations": "A", "logits": "L"}
_MARKS |= {"buffers": "B", "fragmentation": "f", "runtime": "r"}
_TERM_COLOURS = ("blue", "cyan", "magenta", "green", "yellow", "bright_blue", "white", "white")
_COLOURS = dict(zip(_MARKS.values(), cycle(_TERM_COLOURS))) | {"|": "red"}
_VERDICT_COLOURS = {pb.Fit.FITS: "green", pb.Fit.TIGHT: "yellow", pb.Fit.EXCEEDS: "red"}
_REASONS = {
    pb.PlanSuggestion.KIND_SMALLEST_CHANGE: "smallest change",
    pb.PlanSuggestion.KIND_FASTEST: "fastest",
    pb.PlanSuggestion.KIND_LEAST_DEVICES: "least devices",
}


def print_plan(reply: pb.PlanResponse) -> None:
    _print_job(reply)
    for section in (_print_memory, _print_device_types, _print_step, _print_suggestions):
        section(reply)
    if reply.HasField("placement"):
        print_placement(reply.placement)
    if reply.warnings:
        print_line()
    for warning in reply.warnings:
        print_line(f"Warning: {warning}", colour="yellow")
    for other in reply.others:
        print_line()
        print_plan(other)


def _print_job(reply: pb.PlanResponse) -> None:
    layout = reply.layout
    verdict = f"{_verdict(reply.verdict)}: {reply.summary}"
    print_line(verdict, colour=_VERDICT_COLOURS[reply.verdict], bold=True)
    size = f"{reply.parameters / 1e9:,.3g}B parameters".replace("e+03B", "T")
    if reply.active_parameters < reply.parameters:
        size += f", {reply.active_parameters / 1e9:.3g}B active"
    workload = f"{reply.workload}: " if reply.workload else ""
    print_line(f"{workload}{reply.model} ({size}) under {reply.framework}")
    pods = f" in {reply.pods} pods" if reply.pods > 1 else ""
    experts = f", ep {layout.ep}" if layout.ep > 1 else ""
    print_line(
        f"{layout.devices} device{'s' * (layout.devices > 1)}{pods}: "
        f"tp {layout.tp} x pp {layout.pp} x cp {layout.cp} x dp {layout.dp}"
        f"{experts}, zero {layout.zero}"
    )
    print_line(
        f"seqLen {layout.seq_len}, microBatch {layout.micro_batch}, "
        f"globalBatch {layout.global_batch}, recompute {layout.recompute}"
    )


def _print_memory(reply: pb.PlanResponse) -> None:
    _heading(f"Peak memory on each device; | marks the {gib(reply.usable_bytes)} usable")
    cell_bytes = max(reply.usable_bytes, *(each.device_bytes for each in reply.stages)) / _BAR_CELLS
    for stage in reply.stages:
        bar = _bar(stage, cell_bytes, round(reply.usable_bytes / cell_bytes))
        figure = f"{stage.device_bytes / GIB:7.1f} GiB {_verdict(stage.verdict)}"
        click.echo(f"stage {stage.stage:<3} {bar} {figure}")
    print_line()
    # The ends of a pipeline differ in kind; the stages between them only in degree.
    shown = [reply.stages[i] for i in sorted({0, reply.worst_stage, len(reply.stages) - 1})]
    headers = [f"stage {stage.stage}" for stage in shown]
    rows = [
        [f"{_mark(term)} {term.name}", *(f"{each.terms[at].bytes / GIB:.1f}" for each in shown)]
        for at, term in enumerate(shown[0].terms)
    ]
    for total in ("allocated", "reserved", "device"):
        sizes = (getattr(stage, f"{total}_bytes") for stage in shown)
        rows.append([f"= {total}", *(f"{size / GIB:.1f}" for size in sizes)])
    rows.append(["(layers)", *(str(stage.layers) for stage in shown)])
    print_table(["GiB", *headers], rows, right=headers)


def _bar(stage: pb.PlanStage, cell_bytes: float, limit_cell: int) -> str:
    cells = ""
    for term, end in zip(stage.terms, accumulate(each.bytes for each in stage.terms), strict=True):
        cells = cells.ljust(round(end / cell_bytes), _mark(term))
    cells = cells.ljust(_BAR_CELLS)
    runs = groupby(f"{cells[:limit_cell]}|{cells[limit_cell:]}")
    return "".join(click.style("".join(run), fg=_COLOURS.get(mark)) for mark, run in runs)


def _print_device_types(reply: pb.PlanResponse) -> None:
    if not reply.device_types:
        return
    print_line()
    headers = ["In the cluster", "Verdict", "Usable", "Devices", "Free"]
    rows = [
        [
            each.model,
            _verdict(each.verdict) if each.verdict else "-",
            gib(each.usable_bytes) if each.usable_bytes else "unknown",
            each.devices,
            each.free_devices,
        ]
        for each in reply.device_types
    ]
    print_table(headers, rows, right=headers[2:])


def _print_step(reply: pb.PlanResponse) -> None:
    step = reply.step_time
    if step.seconds:
        _heading(f"Step time, an estimate: {_seconds(step.seconds)}")
        print_line(
            f"compute {_seconds(step.compute_seconds)}, pipeline idle "
            f"{_seconds(step.bubble_seconds)}, communication {_seconds(step.communication_seconds)}"
        )
    if reply.traffic:
        print_line()
        headers = ["Traffic, estimated", "Pattern", "Ranks", "Sent per rank", "Time", "Not hidden"]
        rows = [
            [
                each.axis,
                each.pattern,
                each.degree,
                gib(each.bytes),
                *(
                    _seconds(s) if step.seconds else "-"
                    for s in (each.seconds, each.exposed_seconds)
                ),
            ]
            for each in reply.traffic
        ]
        print_table(headers, rows, right=headers[2:])


def _print_suggestions(reply: pb.PlanResponse) -> None:
    if not reply.suggestions:
        return
    print_line()
    headers = ["What would fit", "Devices", "Needs", "Step, estimated", "Change"]
    rows = [
        [
            _REASONS[each.kind],
            each.layout.devices,
            gib(each.need_bytes),
            _seconds(each.step_seconds) if each.step_seconds else "-",
            each.change,
        ]
        for each in reply.suggestions
    ]
    print_table(headers, rows, right=headers[1:4])
    _heading("The first of these, as an annotation")
    print_line("xpu-extender.io/training: |")
    for line in reply.suggestions[0].annotation.splitlines():
        print_line(f"  {line}")


def _heading(text: str) -> None:
    print_line()
    print_line(text, bold=True)


def _mark(term: pb.PlanTerm) -> str:
    return _MARKS.get(term.name, term.name[0])


def _verdict(verdict: "pb.Fit.Verdict.ValueType") -> str:
    return pb.Fit.Verdict.Name(verdict)


def _seconds(seconds: float) -> str:
    return f"{seconds:,.{2 if seconds < 10 else 1 if seconds < 100 else 0}f} s"
