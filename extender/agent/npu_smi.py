"""Ascend NPUs, through the tables that `npu-smi` prints."""

import re
import subprocess
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from extender.errors import Unavailable
from extender.fabric.ports import read_numa
from extender.fabric.reports import DeviceReport

TIMEOUT_SECONDS = 20

_FIRST_ROW = re.compile(r"\s*\|\s*(\d+)\s+(\S[^|]*?)\s*\|\s*([A-Za-z]+)\s*\|")
_SECOND_ROW = re.compile(r"\s*\|\s*(\d+)(?:\s+(\d+))?\s*\|\s*([\w:.-]+)\s*\|(.*)\|")
_USED_OF_TOTAL = re.compile(r"\d+\s*/\s*(\d+)")
_MAPPING_ROW = re.compile(r"^\s*(\d+)\s+(\d+)\s+(\d+)\s+(?:(\d+)\s+)?(?!Mcu)\S", re.MULTILINE)
_DEVICE_LABEL = re.compile(r"(?:NPU|Phy-ID)\d+")


@dataclass(frozen=True, slots=True)
class Chip:
    npu: int
    chip: int
    # `Phy-ID` on a 910C and `Device` on a 310P; a 910B has no such column.
    number: int | None
    name: str
    health: str
    bus_id: str
    memory_mib: int


def parse_info(text: str) -> list[Chip]:
    """`npu-smi info`: two rows for each chip, then a table of processes."""
    lines = text.partition("Process id")[0].splitlines()
    rows = [(number, line) for number, line in enumerate(lines, 1) if line.strip()]
    chips = []
    for (number, line), (_, following) in zip(rows, [*rows[1:], (0, "")], strict=False):
        first = _FIRST_ROW.match(line)
        if first is None or first[2].isdecimal():
            continue
        second = _SECOND_ROW.match(following)
        totals = _USED_OF_TOTAL.findall(second[4]) if second else []
        if second is None or not totals:
            raise Unavailable(f"the output of npu-smi is cut off or garbled after line {number}")
        chips.append(
            Chip(
                npu=int(first[1]),
                chip=int(second[1]),
                number=int(second[2]) if second[2] else None,
                name=first[2],
                health=first[3],
                bus_id=second[3].lower(),
                # HBM comes last, where there is any.
                memory_mib=int(totals[-1]),
            )
        )
    return chips


def parse_mapping(text: str) -> dict[tuple[int, int], int]:
    """`npu-smi info -m`: from NPU and chip id to the physical id, or else the logic id."""
    return {
        (int(npu), int(chip)): int(physical or logic)
        for npu, chip, logic, physical in _MAPPING_ROW.findall(text)
    }


def parse_topology(text: str) -> list[tuple[str, ...]]:
    """`npu-smi info -t topo`: a square of path names. Empty if it is not whole."""
    lines = [line.split() for line in text.partition("Legend:")[0].splitlines()]
    rows = [cells[1:] for cells in lines if "X" in cells and _DEVICE_LABEL.fullmatch(cells[0])]
    if any(len(row) < len(rows) for row in rows):
        return []
    return [tuple(row[: len(rows)]) for row in rows]


def run_npu_smi(program: str, *arguments: str) -> str | None:
    """None where the program is not installed."""
    try:
        done = subprocess.run(
            [program, *arguments], capture_output=True, timeout=TIMEOUT_SECONDS, errors="replace"
        )
    except FileNotFoundError:
        return None
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Unavailable(f"npu-smi did not run: {error}") from error
    if done.returncode:
        said = (done.stderr + done.stdout).strip().partition("\n")[0]
        raise Unavailable(f"npu-smi ended with status {done.returncode}: {said}")
    return done.stdout


class NpuProbe:
    def __init__(self, run: Callable[..., str | None], sysfs: Path) -> None:
        self._run = run
        self._sysfs = sysfs
        # Settled at first sight: when a chip drops out, the logic ids of the others shift.
        self._numbers: dict[tuple[int, int], int] = {}
        self._links: dict[tuple[int, int], tuple[str, ...]] = {}

    def __call__(self) -> list[DeviceReport]:
        text = self._run("info")
        if text is None:
            return []
        chips = parse_info(text)
        if not chips:
            raise Unavailable("npu-smi lists no chip")
        if any((chip.npu, chip.chip) not in self._numbers for chip in chips):
            self._survey(chips)
        return [self._report(chip, paired="Phy-ID" in text) for chip in chips]

    def _survey(self, chips: list[Chip]) -> None:
        mapping, topology = {}, []
        # Not every board answers these.
        with suppress(Unavailable):
            mapping = parse_mapping(self._run("info", "-m") or "")
        with suppress(Unavailable):
            topology = parse_topology(self._run("info", "-t", "topo") or "")
        for position, chip in enumerate(chips):
            key = (chip.npu, chip.chip)
            self._numbers[key] = mapping.get(key, position) if chip.number is None else chip.number
            self._links[key] = topology[position] if len(topology) == len(chips) else ()

    def _report(self, chip: Chip, paired: bool) -> DeviceReport:
        key = (chip.npu, chip.chip)
        # A 910C calls itself Ascend910; its Phy-ID column gives it away.
        name = "910C" if paired and chip.name == "Ascend910" else chip.name.removeprefix("Ascend")
        family = next((each for each in ("310P", "310") if name.startswith(each)), "910")
        numa = read_numa(self._sysfs / "bus/pci/devices" / chip.bus_id)
        said = f"npu-smi says {chip.health}"
        return DeviceReport(
            index=self._numbers[key],
            id=f"Ascend{family}-{self._numbers[key]}",
            maker="Huawei",
            model=f"Ascend{name}",
            memory_mib=chip.memory_mib,
            numa=-1 if numa is None else numa,
            fault="" if chip.health in ("OK", "Warning") else said,
            warning=said if chip.health == "Warning" else "",
            links=self._links[key],
        )
