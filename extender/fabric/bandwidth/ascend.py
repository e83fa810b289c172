"""The files of Ascend's profiler, per rank or merged by msprof-analyze."""

import csv
import io
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Annotated, TypeVar

import msgspec
from msgspec import Raw, field

from extender.errors import BadInput
from extender.fabric.bandwidth.profile import (
    LARGE_PACKET_MB,
    SDMA_PARTS,
    Amount,
    Chart,
    Group,
    Link,
    Operation,
    Phases,
    Profile,
    Rank,
    Signed,
    Transit,
    pack,
)

T = TypeVar("T")
Document = Mapping[str, Raw]

# Sums of their siblings, and single operators that a newer matrix picks out beside its totals.
_COUNTED_ELSEWHERE = re.compile(r"^Total Op Info|-(top1|middle|bottom[123])(@|$)")
_PHASE_COLUMNS = ("computing", "communication(not overlapped)", "free", "overlapped")


class _Times(msgspec.Struct):
    elapsed_ms: Signed = field(name="Elapse Time(ms)", default=0.0)
    transit_ms: Signed = field(name="Transit Time(ms)", default=0.0)
    wait_ms: Signed = field(name="Wait Time(ms)", default=0.0)
    sync_ms: Signed = field(name="Synchronization Time(ms)", default=0.0)


class _Moved(msgspec.Struct):
    size_mb: Amount = field(name="Transit Size(MB)", default=0.0)
    time_ms: Amount = field(name="Transit Time(ms)", default=0.0)
    ratio: Amount | None = field(name="Large Packet Ratio", default=None)
    distribution: Raw = field(name="Size Distribution", default=Raw(b"null"))
    transport: str = field(name="Transport Type", default="")


class _Operator(msgspec.Struct):
    times: _Times = field(name="Communication Time Info", default_factory=_Times)
    moved: dict[str, _Moved | None] = field(name="Communication Bandwidth Info", default={})


class _GroupInfo(msgspec.Struct):
    group_name: str = ""
    group_rank: Rank | None = None
    global_ranks: list[Rank] = []


class _Arguments(msgspec.Struct):
    rank: Rank | None = None


class _Metadata(msgspec.Struct):
    distributed_args: _Arguments = field(default_factory=_Arguments)
    parallel_group_info: dict[str, _GroupInfo] = {}


class _RankSets(msgspec.Struct):
    p2p: list[list[Rank]] = []


_Ends = Annotated[str, msgspec.Meta(pattern=r"^\d{1,7}-\d{1,7}$")]
_LEVEL = msgspec.json.Decoder(dict[str, Raw])
_OPERATOR = msgspec.json.Decoder(_Operator)
_OPERATOR_BY_RANK = msgspec.json.Decoder(dict[Rank, _Operator])
_LINKS = msgspec.json.Decoder(dict[_Ends, _Moved])
_DISTRIBUTION = msgspec.json.Decoder(dict[Amount, tuple[Amount, Amount]] | str | None)


def group_id(key: str) -> str:
    """The hash by which operator names refer to a key of `parallel_group_info`."""
    high = low = 0
    for character in key:
        high = (high * 29 + ord(character)) % 2**32
        low = (low * 131 + ord(character)) % 2**32
    return str(high << 32 | low)


def read_operations(document: Document) -> list[Operation]:
    """communication.json: step, then p2p or collective, then operator."""
    return [
        _operation(step, section, key, operator)
        for step, section, key, operator in _operators(document, _OPERATOR)
    ]


def read_merged_operations(document: Document, profile: Profile) -> dict[int, list[Operation]]:
    """cluster_communication.json: rank set, then step, then operator, then rank."""
    operations = defaultdict(list)
    for rank_set, step, key, by_rank in _operators(document, _OPERATOR_BY_RANK):
        _name_group(profile, key, rank_set)
        for rank, operator in by_rank.items():
            operations[rank].append(_operation(step, rank_set, key, operator))
    return operations


def read_matrix(document: Document, profile: Profile, *, merged: bool) -> None:
    for outer, inner, key, links in _operators(document, _LINKS):
        if merged:
            _name_group(profile, key, outer)
        step, group = inner if merged else outer, key.partition("@")[2]
        for ends, moved in links.items():
            if moved.transport in LARGE_PACKET_MB:
                source, destination = map(int, ends.split("-"))
                # Merging has already turned positions into ranks.
                link = Link(step, group, source, destination, moved.transport, not merged)
                totals = profile.links[link]
                totals[0] += moved.size_mb
                totals[1] += moved.time_ms


def read_metadata(content: memoryview, profile: Profile) -> int | None:
    """profiler_metadata.json: the process groups, and the rank that wrote it."""
    metadata = msgspec.json.decode(content, type=_Metadata)
    rank, stage = metadata.distributed_args.rank, None
    for key, info in metadata.parallel_group_info.items():
        ranks = tuple(sorted(info.global_ranks))
        profile.groups[group_id(key)] = Group(info.group_name, ranks)
        if rank is None and info.group_rank is not None and info.group_rank < len(ranks):
            rank = ranks[info.group_rank]
        if info.group_name == "pp":
            stage = info.group_rank
    if rank is not None and stage is not None:
        profile.stages[rank] = str(stage)
    return rank


def read_stages(content: memoryview, profile: Profile) -> None:
    """communication_group.json lists the ranks of each pipeline stage under `p2p`."""
    for stage, ranks in enumerate(sorted(msgspec.json.decode(content, type=_RankSets).p2p)):
        profile.stages |= dict.fromkeys(ranks, str(stage))


def read_phases(text: str) -> list[tuple[int | None, Phases]]:
    """step_trace_time.csv. Only the merged form says which rank a row is for."""
    # A spreadsheet may save it with another separator.
    separator = re.search(r'(?i)Not Overlapped\)["\s]*?([;\t])', text)
    reader = csv.reader(
        io.StringIO(text, newline=None), delimiter=separator[1] if separator else ","
    )
    rows = ([cell.strip() for cell in row] for row in reader if any(map(str.strip, row)))
    phases = []
    try:
        # A title may come first.
        lowered = ([name.lower() for name in row] for row in rows)
        header = next((row for row in lowered if "not overlapped" in "".join(row)), [])
        if missing := [name for name in _PHASE_COLUMNS if name not in header]:
            raise BadInput(f"it has no column {missing[0]!r}")
        for row in rows:
            # A spreadsheet adds notes and a row of totals, and may write step 13 as 13.0.
            if not any(cell[:1].isdecimal() for cell in row) or row[0].lower().startswith("total"):
                continue
            if len(row) < len(header):
                raise BadInput(f"the row is cut off after {len(row)} of {len(header)} columns")
            cells = dict(zip(header, row, strict=False))
            if cells.get("type", "rank") != "rank":
                continue
            times_ms = [_microseconds(cells[name], name) / 1000 for name in _PHASE_COLUMNS]
            rank = msgspec.convert(cells.get("index"), Rank | None, strict=False)
            step = cells.get("step", "").removesuffix(".0")
            phases.append((rank, Phases(f"step{step}", *times_ms)))
        if not phases:
            raise BadInput("the table is cut off before its first row")
    except (ValueError, csv.Error) as error:
        raise BadInput(f"line {reader.line_num}: {error}") from error
    return phases


def _microseconds(cell: str, column: str) -> float:
    try:
        return msgspec.convert(float(cell), Signed)
    except ValueError as error:
        raise BadInput(
            f"column {column!r} has {cell[:40]!r}; expected microseconds, such as 1234.5"
        ) from error


def positions_to_ranks(profile: Profile) -> None:
    """Translate the ends of each link whose group some file has described."""
    merged = {link for link in profile.links if not link.positional}
    for link in [link for link in profile.links if link.positional]:
        ranks = profile.groups[link.group].ranks if link.group in profile.groups else ()
        if max(link.source, link.destination) < len(ranks):
            totals = profile.links.pop(link)
            named = link._replace(
                source=ranks[link.source], destination=ranks[link.destination], positional=False
            )
            if named not in merged:
                profile.links[named] = totals


def _operators(
    document: Document, decoder: msgspec.json.Decoder[T]
) -> Iterator[tuple[str, str, str, T]]:
    """Decodes one operator at a time, since the whole tree would take many times the file."""
    for outer, sections in document.items():
        for inner, operators in _decode(_LEVEL, sections, outer).items():
            for key, raw in _decode(_LEVEL, operators, outer, inner).items():
                if not _COUNTED_ELSEWHERE.search(key):
                    yield outer, inner, key, _decode(decoder, raw, outer, inner, key)


def _decode(decoder: msgspec.json.Decoder[T], raw: Raw, *place: str) -> T:
    try:
        return decoder.decode(raw)
    except msgspec.ValidationError as error:
        raise BadInput(f"under {' > '.join(key[:80] for key in place)}: {error}") from error


def _name_group(profile: Profile, key: str, rank_set: str) -> None:
    group = key.partition("@")[2]
    if group not in profile.groups and rank_set != "p2p":
        ranks = sorted(map(int, re.findall(r"\d{1,7}", rank_set)))
        profile.groups[group] = Group("", tuple(ranks))


def _operation(step: str, section: str, key: str, operator: _Operator) -> Operation:
    name, _, group = key.partition("@")
    # SDMA is the sum of its parts, so it counts only where they are missing.
    has_parts = any(part in operator.moved for part in SDMA_PARTS)
    transits = [
        _transit(transport, moved or _Moved())
        for transport, moved in operator.moved.items()
        if transport in LARGE_PACKET_MB or (transport == "SDMA" and not has_parts)
    ]
    times = operator.times
    return Operation(
        step=step,
        group=sys.intern(group),
        name=name,
        kind=sys.intern(name.removeprefix("hcom_").partition("_")[0]),
        p2p=section == "p2p",
        transits=tuple(transits),
        elapsed_ms=times.elapsed_ms,
        transit_ms=times.transit_ms,
        wait_ms=times.wait_ms,
        sync_ms=times.sync_ms,
    )


def _transit(transport: str, moved: _Moved) -> Transit:
    packed, chart = _distribution(moved.distribution)
    if not (moved.size_mb or moved.time_ms or packed):
        return _unused(transport, moved.ratio, chart)
    return Transit(sys.intern(transport), moved.size_mb, moved.time_ms, moved.ratio, packed, chart)


@lru_cache(maxsize=64)
def _unused(transport: str, ratio: float | None, chart: Chart) -> Transit:
    """Most transports of most operators are idle; they share one record."""
    return Transit(transport, 0.0, 0.0, ratio, chart=chart)


def _distribution(raw: Raw | str) -> tuple[Sequence[float], Chart]:
    try:
        sizes = _DISTRIBUTION.decode(raw)
    except msgspec.ValidationError:
        return (), Chart.MALFORMED
    except msgspec.DecodeError:
        return (), Chart.SHOWN
    if isinstance(sizes, str):
        # MindStudio Insight's exports hold the mapping as JSON text.
        return _distribution(sizes) if sizes else ((), Chart.HIDDEN)
    if not sizes:
        return (), Chart.SHOWN
    return pack((size, *pair) for size, pair in sizes.items()), Chart.SHOWN
