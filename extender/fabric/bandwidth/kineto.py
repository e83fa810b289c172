"""NCCL kernels in PyTorch's traces. A trace never names the transport."""

import re
import sys
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import msgspec
from msgspec import Raw, field

from extender.errors import BadInput
from extender.fabric.bandwidth.profile import (
    WHOLE_JOB,
    Amount,
    Group,
    Operation,
    Profile,
    Rank,
    Transit,
    pack,
)

TRANSPORT = "NCCL"

_KERNEL = re.compile(r"nccl(?:Dev)?Kernel_([A-Za-z]*)")
_WORTH_DECODING = re.compile(rb"Kernel_|ProfilerStep#|record_param_comms")
_P2P = ("send", "recv", "sendrecv")
_ELEMENT_BYTES = {
    **dict.fromkeys(("Byte", "Char", "Bool", "QInt8", "QUInt8"), 1),
    **dict.fromkeys(("Short", "UInt16", "Half", "BFloat16"), 2),
    **dict.fromkeys(("Int", "UInt32", "Float", "ComplexHalf"), 4),
    **dict.fromkeys(("Long", "UInt64", "Double", "ComplexFloat"), 8),
    "ComplexDouble": 16,
}


class _Arguments(msgspec.Struct):
    launch: int | None = field(name="External id", default=None)
    collective: str = field(name="Collective name", default="")
    elements_in: Amount = field(name="In msg nelems", default=0)
    elements_out: Amount = field(name="Out msg nelems", default=0)
    group: str | int = field(name="Process Group Name", default="")
    dtype: str = ""


class _Event(msgspec.Struct):
    ph: str = ""
    cat: str = ""
    name: str = ""
    ts: Amount = 0.0
    dur: Amount = 0.0
    args: _Arguments = field(default_factory=_Arguments)


class _GroupConfig(msgspec.Struct):
    pg_name: str | int = ""
    pg_desc: str = ""
    ranks: list[Rank] = []


class _Distributed(msgspec.Struct):
    rank: Rank | None = None
    pg_config: list[_GroupConfig] = []


class _Kernel(msgspec.Struct, gc=False):
    launch: int | None
    start_us: float
    duration_ms: float
    kind: str
    group: str
    size_mb: float


@dataclass(frozen=True, slots=True)
class Trace:
    rank: int | None
    operations: list[Operation]


def read_trace(file: str, document: Mapping[str, Raw], profile: Profile) -> Trace:
    info = msgspec.json.decode(document.get("distributedInfo", b"{}"), type=_Distributed)
    for config in info.pg_config:
        if config.ranks:
            profile.groups[str(config.pg_name)] = Group(config.pg_desc, tuple(config.ranks))
    kernels: list[_Kernel] = []
    steps: list[tuple[float, str]] = []
    launched_us: dict[int | None, float] = {}
    for event in _events(document["traceEvents"]):
        category = event.cat.lower()
        if category == "kernel" and (named := _KERNEL.match(event.name)):
            kernels.append(_kernel(event, named[1]))
        elif event.name.startswith("ProfilerStep#") and not category.startswith("gpu"):
            steps.append((event.ts, "step" + event.name.partition("#")[2]))
        elif event.name == "record_param_comms" and event.args.launch:
            launched_us[event.args.launch] = event.ts
    if not kernels:
        profile.notes.append(f"{file}: the trace has no NCCL kernels")
    elif not any(kernel.size_mb for kernel in kernels):
        profile.notes.append(f"{file}: this PyTorch recorded no message sizes, only times")
    elif unsized := sum(not kernel.size_mb for kernel in kernels):
        profile.notes.append(
            f"{file}: {unsized} of {len(kernels)} kernels have no size or an unknown dtype; "
            "their time counts, so the table's bandwidth is too low"
        )
    steps.sort()
    kernels.sort(key=lambda kernel: kernel.start_us)
    seen: Counter[tuple[str, str, str]] = Counter()
    operations = []
    for kernel in kernels:
        # The device lags the host, so a kernel belongs to the step that launched it.
        at_us = launched_us.get(kernel.launch, kernel.start_us)
        position = max(bisect_right(steps, at_us, key=lambda step: step[0]) - 1, 0)
        step = steps[position][1] if steps else "step"
        series = (step, kernel.group, kernel.kind)
        operations.append(_operation(kernel, step, seen[series]))
        seen[series] += 1
    return Trace(info.rank, operations)


def discount_waiting(profile: Profile) -> None:
    """A kernel's time includes waiting for its peers, so the transfer took the shortest of them."""
    traced = [
        each
        for rank, operations in profile.operations.items()
        for each in operations
        if rank != WHOLE_JOB and not each.p2p and is_traced(each)
    ]
    shortest: dict[tuple[str, str, str], float] = {}
    for each in traced:
        key = (each.step, each.group, each.name)
        shortest[key] = min(each.elapsed_ms, shortest.get(key, each.elapsed_ms))
    for each in traced:
        each.transit_ms = shortest[each.step, each.group, each.name]
        if each.transit_ms < each.elapsed_ms:
            each.wait_ms = each.sync_ms = each.elapsed_ms - each.transit_ms
            each.transits = _transits(each.transits[0].size_mb, each.transit_ms)


def is_traced(operation: Operation) -> bool:
    return bool(operation.transits) and operation.transits[0].transport == TRANSPORT


def _events(events: Raw) -> Iterator[_Event]:
    decoder = msgspec.json.Decoder(_Event)
    for position, raw in enumerate(msgspec.json.decode(events, type=list[Raw])):
        if _WORTH_DECODING.search(memoryview(raw)):
            try:
                event = decoder.decode(raw)
            except msgspec.ValidationError as error:
                raise BadInput(f"in traceEvents[{position}]: {error}") from error
            if event.ph == "X":
                yield event


def _kernel(event: _Event, named_kind: str) -> _Kernel:
    args = event.args
    element_bytes = 1 if args.dtype.startswith("Float8") else _ELEMENT_BYTES.get(args.dtype, 0)
    return _Kernel(
        launch=args.launch,
        start_us=event.ts,
        duration_ms=event.dur / 1000,
        kind=sys.intern((args.collective or named_kind.lower()).strip("_")),
        group=sys.intern(str(args.group)),
        size_mb=max(args.elements_in, args.elements_out) * element_bytes / 1e6,
    )


def _operation(kernel: _Kernel, step: str, ordinal: int) -> Operation:
    return Operation(
        step=step,
        group=kernel.group,
        name=sys.intern(f"{kernel.kind}_{ordinal}"),
        kind=kernel.kind,
        p2p=kernel.kind in _P2P,
        transits=_transits(kernel.size_mb, kernel.duration_ms),
        elapsed_ms=kernel.duration_ms,
        transit_ms=kernel.duration_ms,
    )


def _transits(size_mb: float, time_ms: float) -> tuple[Transit]:
    packed = pack([(size_mb, 1, time_ms)] if size_mb else [])
    return (Transit(TRANSPORT, size_mb, time_ms, packed=packed),)
