"""Rows in the form of `measured.jsonl`: their device, and the counters that they measured."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from extender.documents import read_document, read_text
from extender.errors import BadInput
from extender.hardware.catalogue import Accelerator, accelerator, recognise
from extender.training.keys import real
from extender.training.memory import Stage
from extender.units import GIB, MIB

Row = Mapping[str, Any]
COUNTERS = ("allocated", "reserved", "device")


def read_rows(path: Path) -> list[Row]:
    lines = read_text(path, max_bytes=256 * MIB).split("\n")
    rows = []
    for number, line in enumerate(lines, start=1):
        if line.strip():
            rows.append(read_document(line, f"{path}, line {number},"))
            if not isinstance(rows[-1], dict):
                raise BadInput(f"{path}, line {number}, is not a JSON object")
    return rows


def device_of(row: Row) -> tuple[Accelerator | None, int]:
    """The accelerator, if it is known, and its usable bytes, or 0 if nothing gives them."""
    name, size_gib = str(row.get("device")), row.get("device_memory_gib")
    size = int(real(0, 1 << 20)(size_gib, "device_memory_gib") * GIB) if size_gib else 0
    known = recognise(name, size // MIB)
    if known is None and "ascend" in name.lower():
        known = accelerator("ascend-910b")
    if known:
        return known, size or known.usable_bytes
    nameplate = re.search(r"\b(\d{1,3}) ?gi?b\b", name, re.IGNORECASE)
    return None, size or (int(nameplate[1]) * GIB if nameplate else 0)


def has_room(row: Row, stages: Sequence[Stage]) -> bool:
    """Whether the allocator can keep the cache that it would otherwise give back."""
    return all(each.device_bytes + each.releasable_bytes <= device_of(row)[1] for each in stages)


def figures_gib(row: Row, stages: Sequence[Stage], room: bool | None = None) -> dict[str, float]:
    """Each counter's peak, for the rank that the row's measurement is from."""
    rank, room = row.get("rank"), has_room(row, stages) if room is None else room
    among = stages[:1] if rank == "first" else stages[-1:] if rank == "last" else stages
    figures = {}
    for counter in COUNTERS:
        cached = room and counter != "allocated"
        sizes = [
            (getattr(stage, f"{counter}_bytes") + cached * stage.releasable_bytes) / GIB
            for stage in among
        ]
        figures[counter] = sum(sizes) / len(sizes) if rank == "mean" else max(sizes)
    return figures


def measured_gib(row: Row) -> dict[str, float]:
    return {name: size for name in COUNTERS if (size := row.get(f"peak_{name}_gib"))}


def is_scored(row: Row) -> bool:
    """Quality A or B, and not a first step, which peaks before the optimizer's state exists."""
    return row.get("quality") != "C" and row.get("peak_window") != "first_step"
