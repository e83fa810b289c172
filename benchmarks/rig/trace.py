"""Node and pod lists in the form of Alibaba's cluster-trace-gpu-v2023, and their replay order."""

import csv
import io
import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from extender.documents import read_text
from extender.errors import BadInput
from extender.sandbox.nodes import Manifest, hami_nvidia_node, node
from extender.sandbox.pods import pod

# Every device is registered with this many MiB and slots, so a MiB is a thousandth of it.
WHOLE = 1000
OVERLOAD_PERCENT = 130
MAX_ARRIVALS = 1_000_000
_MAX_FILE_BYTES = 64 << 20
_MOST = {"cpu_milli": 10**9, "memory_mib": 10**9, "gpu": 64, "num_gpu": 64, "gpu_milli": WHOLE}


class TraceNode(NamedTuple):
    cpu_milli: int
    memory_mib: int
    gpus: int
    model: str

    def manifest(self, name: str) -> Manifest:
        host = {"cpu": f"{self.cpu_milli}m", "memory": f"{self.memory_mib}Mi"}
        if not self.gpus:
            return node(name, pods=WHOLE, resources=host)
        return hami_nvidia_node(
            name,
            devices=self.gpus,
            model=_bracketed(self.model),
            memory_mib=WHOLE,
            slots=WHOLE,
            pods=WHOLE,
            resources=host,
        )


class TracePod(NamedTuple):
    cpu_milli: int
    memory_mib: int
    gpus: int
    gpu_milli: int
    """Of each device."""
    models: tuple[str, ...] = ()

    @property
    def thousandths(self) -> int:
        return self.gpus * self.gpu_milli

    def manifest(self, name: str) -> Manifest:
        limits = {"cpu": f"{self.cpu_milli}m", "memory": f"{self.memory_mib}Mi"}
        if self.gpus:
            limits["nvidia.com/gpu"] = str(self.gpus)
        if 0 < self.thousandths < WHOLE:
            limits["nvidia.com/gpumem"] = str(self.gpu_milli)
        accepted = ",".join(map(_bracketed, self.models))
        return pod(
            name, limits, annotations={"nvidia.com/use-gputype": accepted} if accepted else {}
        )


def _bracketed(model: str) -> str:
    # The selector matches substrings, so A10 alone would accept an A100.
    return f"[{model}]"


def read_nodes(path: Path) -> list[TraceNode]:
    nodes = [
        TraceNode(*row.numbers("cpu_milli", "memory_mib", "gpu"), row.cells.get("model", ""))
        for row in _rows(path)
    ]
    if not any(each.gpus for each in nodes):
        raise BadInput(f"{path} has no node with a GPU")
    return nodes


def read_pods(path: Path) -> list[TracePod]:
    pods = []
    for row in _rows(path):
        cpu, memory, gpus, milli = row.numbers("cpu_milli", "memory_mib", "num_gpu", "gpu_milli")
        if gpus == 1 and not milli:
            raise BadInput(f"{row.where}: a pod with one GPU needs a gpu_milli above 0")
        models = tuple(filter(None, map(str.strip, row.cells.get("gpu_spec", "").split("|"))))
        pods.append(TracePod(cpu, memory, gpus, milli if gpus == 1 else WHOLE, models))
    if not any(each.gpus for each in pods):
        raise BadInput(f"{path} has no pod that asks for a GPU")
    return pods


def capacity(nodes: Sequence[TraceNode]) -> int:
    return WHOLE * sum(each.gpus for each in nodes)


def arrivals(nodes: Sequence[TraceNode], pods: Sequence[TracePod], seed: int) -> list[TracePod]:
    """The list shuffled, then cut, or extended by random draws, to ask for 130% of the GPUs."""
    chance = random.Random(seed)
    shuffled = chance.sample(pods, len(pods))
    left = capacity(nodes) * OVERLOAD_PERCENT // 100
    order: list[TracePod] = []
    while len(order) < MAX_ARRIVALS:
        arrival = shuffled[len(order)] if len(order) < len(pods) else chance.choice(pods)
        left -= arrival.thousandths
        if left < 0:
            return order
        order.append(arrival)
    raise BadInput(f"it takes over {MAX_ARRIVALS:,} of these pods to fill these nodes")


class _Row(NamedTuple):
    where: str
    cells: dict[str, str]

    def numbers(self, *columns: str) -> list[int]:
        return [self._number(column) for column in columns]

    def _number(self, column: str) -> int:
        if column not in self.cells:
            found = ", ".join(self.cells)
            raise BadInput(f"{self.where}: no column {column} among the headings {found!r:.200}")
        text, most = self.cells[column], _MOST[column]
        # Data frames write 8 as 8.0.
        digits = text.removesuffix(".0")
        if not (digits.isdecimal() and len(digits) < 12 and int(digits) <= most):
            raise BadInput(f"{self.where}: {column} is {text!r:.40}; give 0 to {most:,}")
        return int(digits)


def _rows(path: Path) -> Iterator[_Row]:
    text = read_text(path, max_bytes=_MAX_FILE_BYTES)
    delimiter = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
    header: list[str] = []
    try:
        for line in reader:
            cells = [cell.strip() for cell in line]
            where = f"{path}, line {reader.line_num}"
            if not any(cells):
                continue
            if not header:
                header = [cell.lower() for cell in cells]
            elif any(cells[len(header) :]):
                raise BadInput(f"{where}: {len(cells)} cells under {len(header)} headings")
            else:
                yield _Row(where, dict(zip(header, cells + [""] * len(header), strict=False)))
    except csv.Error as error:
        raise BadInput(f"{path}, line {reader.line_num}: {error}") from error
