"""Logs of nccl-tests, in every layout since 2019."""

import re
from statistics import fmean

from extender.errors import BadInput
from extender.fabric.bandwidth.log_lines import KILLED, figure, log_lines, without_prefix
from extender.fabric.bandwidth.profile import Packets, Profile, Run

SIGNATURE = re.compile(
    rb"algbw\W+busbw|nThread \d+ nGpus|nccl-tests version|Test (?:NCCL|CUDA) failure"
)

_START = re.compile(r"nccl-tests version|Collective test starting: *(\w+)|nThread \d+ nGpus")
_RANK = re.compile(r"\bRank +(\d{1,7}) +(?:Group +\d+ +)?Pid +\d+ +on +(\S+) +device")
_HEADER = re.compile(r"\bsize\s+count\s+type\s+(.*\balgbw\s+busbw.*)")
_ROW = re.compile(r"(\d+)\s+\d+\s+[a-z]\w*(?:\s+[a-z]+\b)?(.*)")
_FIGURES = re.compile(r"(?:\s*(?:N/A|-?nan|inf|[-+\d.:e%]+)(?=\s|$))+")
_FAILURE = re.compile(
    r"Test (?:NCCL |CUDA )?failure.*|Test timeout.*|Out of bounds values *: *\d+ FAILED"
)
_AVERAGE = re.compile(r"Avg bus bandwidth\s*:\s*(\S*)(.*)")
# NCCL's own output lands in the middle of a row, which is printed while it is being measured.
_NCCL_OUTPUT = re.compile(
    r"(?:\[\d{4}-[\d :-]+\] )?[A-Za-z][\w.-]{0,63}:\d+:\d+ \[\d+\].*|NCCL version \d.*"
)


def read_log(file: str, content: memoryview, profile: Profile) -> None:
    """A log may hold several runs."""
    reader = _RunReader(file)
    for number, line in log_lines(content):
        if "NCCL " in line and "Test NCCL" not in line:
            line = _NCCL_OUTPUT.sub("", line)
        if reader.is_over_at(line):
            reader.finish(profile)
            reader = _RunReader(file)
        reader.take(number, line)
    reader.finish(profile)


class _RunReader:
    def __init__(self, file: str) -> None:
        self._run = Run(file, "nccl-tests")
        self._line = 0
        self._under_way = self._has_root = False
        # The columns of the out-of-place group, which the in-place group repeats.
        self._columns: list[str] = []
        # The size and figures of a row that is not yet whole, and the line that it began on.
        self._row: list[str] = []
        self._row_line = 0
        self._largest_mb = 0.0
        self._bus_figures: list[float] = []
        self._stated_average: float | None = None

    def is_over_at(self, line: str) -> bool:
        if self._run.failure and _START.search(line):
            return True
        if not self._run.packets:
            return False
        return bool(_START.search(line) or _RANK.search(line) or _HEADER.search(line))

    def take(self, number: int, line: str) -> None:
        run, self._line = self._run, number
        bare = without_prefix(line)
        if failed := _FAILURE.search(line) or (self._under_way and KILLED.search(line)):
            self._fail(failed[0].strip())
        elif self._columns and (row := _ROW.fullmatch(bare)):
            self._refuse_unfinished_row()
            self._row, self._row_line = [row[1]], number
            self._extend_row(row[2])
        elif self._row and _FIGURES.fullmatch(bare):
            self._extend_row(bare)
        elif started := _START.search(line):
            run.test, self._under_way = (started[1] or run.test).removesuffix("_perf"), True
        elif rank := _RANK.search(line):
            run.rank_count = max(run.rank_count, int(rank[1]) + 1)
            run.hosts.append(rank[2])
        elif header := _HEADER.search(line):
            self._read_header(header[1].split())
        elif (average := _AVERAGE.search(line)) and average[1]:
            self._stated_average, self._under_way = figure(average[1], number), False
            if "FAILED" in average[2]:
                self._fail("the average bus bandwidth is below NCCL_TESTS_MIN_BW")

    def finish(self, profile: Profile) -> None:
        run = self._run
        self._refuse_unfinished_row()
        if not run.packets and not run.failure:
            raise BadInput(f"the log is cut off at line {self._line}, before its first result")
        run.hosts = list(dict.fromkeys(run.hosts))
        if run.packets:
            run.average_bus_gb_per_s = average = round(fmean(self._bus_figures), 4)
            if self._stated_average is None and not run.failure:
                profile.notes.append(
                    f"{run.file}: the run ends at line {self._line} with no footer, "
                    "so it may be cut off"
                )
            elif self._stated_average and abs(average - self._stated_average) > 0.011:
                profile.notes.append(
                    f"{run.file}: its rows average {average:g} GB/s but its footer says "
                    f"{self._stated_average:g}, so some rows are missing"
                )
        # Only builds since 2025 name the test, but only all_reduce has a bus factor above 1.
        if not run.test and (run.bus_gb_per_s or 0) > 1.2 * run.algorithm_gb_per_s > 1:
            run.test = "all_reduce"
        profile.add_run(run, "NCCL")

    def _fail(self, why: str) -> None:
        self._run.failure = self._run.failure or f"line {self._line}: {why}"

    def _refuse_unfinished_row(self) -> None:
        if self._row and not self._run.failure:
            raise BadInput(f"line {self._row_line}: the row is cut off")

    def _read_header(self, names: list[str]) -> None:
        self._under_way, self._has_root = True, "root" in names
        measured = [name for name in names if name not in ("redop", "root", "timestamp")]
        self._columns = measured[: len(measured) // 2]
        if self._columns != measured[len(measured) // 2 :] or "busbw" not in self._columns:
            raise BadInput(f"line {self._line}: the table's header is cut off or garbled")

    def _extend_row(self, text: str) -> None:
        self._row += text.split()
        width = len(self._columns)
        size, *cells = self._row
        cells = cells[self._has_root :]
        if len(cells) < 2 * width:
            return
        self._row = []
        out_of_place, in_place = (
            dict(zip(self._columns, cells[start:], strict=False)) for start in (0, width)
        )
        size_mb = figure(size, self._line) / 1e6
        bus_gb_per_s = figure(out_of_place["busbw"], self._line)
        self._bus_figures += [bus_gb_per_s, figure(in_place["busbw"], self._line)]
        self._run.packets.append(Packets(size_mb, 1, self._time_ms(size_mb, out_of_place)))
        if size_mb >= self._largest_mb:
            self._largest_mb, self._run.bus_gb_per_s = size_mb, bus_gb_per_s
        for wrong in (group.get("#wrong", "N/A") for group in (out_of_place, in_place)):
            if wrong != "N/A" and figure(wrong, self._line):
                self._fail(f"{wrong} wrong values at {size} bytes")

    def _time_ms(self, size_mb: float, group: dict[str, str]) -> float:
        if "time" in group:
            return figure(group["time"], self._line) / 1000
        # `cputime` is only the time to launch; the bandwidth still comes from the device's time.
        algorithm_gb_per_s = figure(group.get("algbw", ""), self._line)
        return size_mb / algorithm_gb_per_s if algorithm_gb_per_s >= 0.01 else 0.0
