"""Tells files apart by their content, and gathers them into one profile."""

import codecs
import gzip
import io
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path, PurePosixPath

import msgspec

from extender.errors import BadInput
from extender.fabric.bandwidth import ascend, hccl_test, kineto, nccl_tests
from extender.fabric.bandwidth.profile import WHOLE_JOB, Operation, Phases, Profile, Rank
from extender.units import GIB, MIB

MAX_FILE_BYTES = 2 * GIB
NOT_RECOGNISED = "not recognised"

_SUFFIXES = (".json", ".gz", ".csv", ".txt", ".log", ".out")
# Beside the files that we read, Ascend leaves gigabytes of raw data and timeline.
_BULK = re.compile(r"(^|/)(PROF_[^/]*|FRAMEWORK|trace_view\.json)(/|$)")
_JSON_OBJECT = re.compile(rb'\s*\{\s*(?:["}]|\Z)')
# A launcher or a trainer that logs in JSON: one short object on the first line, and more lines.
_JSON_LOG = re.compile(rb"\s*(\{[^\r\n]{0,4000}\})[ \t]*[\r\n]\s*\S")
_ASCEND_KEY = re.compile(r"step\d*|p2p|\(\d[\d, ]*\)")
_ASCEND_LEAF = re.compile(rb'"(?:(Transport Type)|Communication (?:Time|Bandwidth) Info)"')
_STEP_TIMES = re.compile(rb"(?is).{0,2000}?Communication\(Not Overlapped\)")
# Neither /home/frank2 nor 8rank_20250101 names one.
_RANK_IN_NAME = re.compile(r"(?<![a-z\d])rank[-_]?(\d{1,7})(?!\d)", re.IGNORECASE)


@dataclass(slots=True)
class _Folder:
    """The files of one rank. Which rank may be known only once they have all been read."""

    name: str
    rank: int | None = None
    operations: list[Operation] = field(default_factory=list)
    phases: list[Phases] = field(default_factory=list)


def files_under(paths: Iterable[Path]) -> Iterator[tuple[str, bytes]]:
    """The name and content of each file, one at a time. Folders are searched."""
    for path in dict.fromkeys(file for given in paths for file in _find(given)):
        try:
            if path.stat().st_size > MAX_FILE_BYTES:
                raise BadInput(f"{path} is larger than the limit of {MAX_FILE_BYTES // MIB} MiB")
            yield str(path), path.read_bytes()
        except OSError as error:
            raise BadInput(f"cannot read {path}: {error.strerror}") from error


def read_profile(files: Iterable[tuple[str, bytes]], max_unpacked_bytes: int = 0) -> Profile:
    """`max_unpacked_bytes`, if given, limits all that gzipped files hold between them."""
    reader = _Reader()
    unpacked = 0
    for name, content in files:
        try:
            if content.startswith(b"\x1f\x8b"):
                limit = max_unpacked_bytes or MAX_FILE_BYTES
                content = _gunzip(content, limit, unpacked if max_unpacked_bytes else 0)
                unpacked += len(content)
            reader.profile.sources.append((name, reader.read(name, content)))
        except (BadInput, msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise BadInput(f"{name}: {error}") from error
        # Or it would stay in memory while the next is read.
        del content
    return reader.finish()


def _find(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return sorted(
        file
        for file in path.rglob("*")
        if file.suffix.lower() in _SUFFIXES
        and file.is_file()
        and not _BULK.search(file.relative_to(path).as_posix())
    )


def _gunzip(content: bytes, limit: int, spent: int) -> bytes:
    unpacked = io.BytesIO()
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(content)) as stream:
            while chunk := stream.read1(MIB):
                unpacked.write(chunk)
                if spent + unpacked.tell() > limit:
                    raise BadInput(f"it unpacks to more than the limit of {limit // MIB} MiB")
    except (EOFError, OSError, zlib.error) as error:
        raise BadInput(
            f"the gzip data is cut off or damaged after {unpacked.tell()} unpacked bytes"
        ) from error
    return unpacked.getvalue()


def _is_json_log(body: memoryview) -> bool:
    first_line = _JSON_LOG.match(body)
    # A profile that is as short as such a line is still a profile, with something wrong after it.
    if not first_line or _ASCEND_LEAF.search(first_line[1]) or b'"traceEvents"' in first_line[1]:
        return False
    try:
        msgspec.json.decode(first_line[1])
    except msgspec.DecodeError:
        return False
    return True


def _top_level(content: bytes, start: int) -> dict[str, msgspec.Raw]:
    # Each value costs memory however short it is, and no profiler writes them this short.
    if max(24 * content.count(b"{"), 6 * content.count(b",")) > len(content) + MIB:
        raise BadInput("it holds too many tiny values to be a profile")
    try:
        return msgspec.json.decode(memoryview(content)[start:], type=dict[str, msgspec.Raw])
    except msgspec.DecodeError as error:
        at = re.search(r"\(byte (\d+)\)", str(error))
        end = start + int(at[1]) if at else len(content)
        line, column = content.count(b"\n", 0, end) + 1, end - content.rfind(b"\n", 0, end)
        what = str(error)[: at.start()] if at else "the JSON is cut off "
        raise BadInput(f"{what}at line {line}, column {column}") from error


class _Reader:
    def __init__(self) -> None:
        self.profile = Profile()
        self._folders: dict[tuple[str, int], _Folder] = {}
        self._traces: list[_Folder] = []
        self._merged: list[tuple[str, dict[int, list[Operation]]]] = []
        self._seen: Counter[str] = Counter()

    def read(self, name: str, content: bytes) -> str:
        """Returns the file's format."""
        start = len(codecs.BOM_UTF8) if content.startswith(codecs.BOM_UTF8) else 0
        body = memoryview(content)[start:]
        if _JSON_OBJECT.match(body) and not _is_json_log(body):
            return self._read_json(name, body, _top_level(content, start))
        if _STEP_TIMES.match(body):
            folder = self._folder(name)
            for rank, phases in ascend.read_phases(str(body, "utf-8")):
                (folder.phases if rank is None else self.profile.phases[rank]).append(phases)
            return "Ascend step times"
        if nccl_tests.SIGNATURE.search(body):
            nccl_tests.read_log(name, body, self.profile)
            return "nccl-tests log"
        if hccl_test.SIGNATURE.search(body):
            hccl_test.read_log(name, body, self.profile)
            return "hccl_test log"
        return NOT_RECOGNISED

    def _read_json(self, name: str, body: memoryview, document: dict[str, msgspec.Raw]) -> str:
        profile = self.profile
        if "traceEvents" in document:
            trace = kineto.read_trace(name, document, profile)
            self._traces.append(_Folder(name, trace.rank, trace.operations))
            return "PyTorch trace"
        if "parallel_group_info" in document or "distributed_args" in document:
            self._name_rank(name, ascend.read_metadata(body, profile))
            return "Ascend metadata"
        if "rank_id" in document and "config" in document:
            self._name_rank(name, msgspec.json.decode(document["rank_id"], type=Rank | None))
            return "Ascend profiler info"
        if "collective" in document and "p2p" in document:
            ascend.read_stages(body, profile)
            return "Ascend groups"
        if not document or not all(map(_ASCEND_KEY.fullmatch, document)):
            return NOT_RECOGNISED
        merged = not next(iter(document)).startswith("step")
        prefix = "Ascend merged" if merged else "Ascend"
        if (leaf := _ASCEND_LEAF.search(body)) and leaf[1]:
            ascend.read_matrix(document, profile, merged=merged)
            return f"{prefix} matrix"
        if merged:
            self._merged.append((name, ascend.read_merged_operations(document, profile)))
        else:
            self._folder(name).operations += ascend.read_operations(document)
        return f"{prefix} communication"

    def _folder(self, file: str) -> _Folder:
        path = PurePosixPath(file.replace("\\", "/"))
        # The metadata that names the rank lies one level above the other files.
        folder = path.parent.parent if path.parent.name == "ASCEND_PROFILER_OUTPUT" else path.parent
        name = str(path) if _RANK_IN_NAME.search(path.name) else str(folder)
        # A browser gives dropped files no folder; the second of one name is another rank's.
        self._seen[file] += 1
        return self._folders.setdefault((name, self._seen[file]), _Folder(name))

    def _name_rank(self, file: str, rank: int | None) -> None:
        if rank is not None:
            self._folder(file).rank = rank

    def finish(self) -> Profile:
        profile = self.profile
        unread = [name for name, kind in profile.sources if kind == NOT_RECOGNISED]
        names = ", ".join(unread[:3]) + ", ..." * (len(unread) > 3)
        if len(unread) == len(profile.sources):
            raise BadInput(
                f"nothing to analyse ({names or 'no file was found'}): give Ascend profiler "
                "output, a PyTorch trace, or the log of nccl-tests or hccl_test, in UTF-8"
            )
        if unread:
            profile.notes.append(f"left out, as empty or in no format that we know: {names}")
        folders = [each for each in self._folders.values() if each.operations or each.phases]
        for folder, rank in self._with_ranks(folders + self._traces):
            profile.add_steps(folder.name, rank, folder.operations)
            known = {each.step for each in profile.phases[rank]}
            profile.phases[rank] += [each for each in folder.phases if each.step not in known]
        for name, by_rank in self._merged:
            for rank, operations in by_rank.items():
                profile.add_steps(name, rank, operations)
        ascend.positions_to_ranks(profile)
        if (profile.links or profile.phases) and not any(
            operations for rank, operations in profile.operations.items() if rank != WHOLE_JOB
        ):
            profile.notes.append("no link is judged without communication.json; add that file")
        if len(self._traces) > 1:
            kineto.discount_waiting(profile)
        elif self._traces:
            profile.notes.append(
                "one rank's trace cannot tell waiting from transfer: its bandwidth is a lower bound"
            )
        return profile

    def _with_ranks(self, folders: list[_Folder]) -> Iterator[tuple[_Folder, int]]:
        for folder in folders:
            if folder.rank is None and (named := _RANK_IN_NAME.findall(folder.name)):
                folder.rank = int(named[-1])
        taken = {folder.rank for folder in folders}
        spare = (rank for rank in count() if rank not in taken)
        if None in taken:
            self.profile.ranks_guessed = True
            if len(folders) > 1:
                self.profile.notes.append(
                    "some files do not say their rank and are numbered in the order given; "
                    "add profiler_metadata.json, or put each rank in a folder such as rank3"
                )
        for folder in folders:
            yield folder, next(spare) if folder.rank is None else folder.rank
