"""Logs of hccl_test. They name no test, rank count or host."""

import re

from extender.errors import BadInput
from extender.fabric.bandwidth.log_lines import KILLED, figure, log_lines, without_prefix
from extender.fabric.bandwidth.profile import Packets, Profile, Run

SIGNATURE = re.compile(rb"the minbytes is|data_size\(Bytes\)|(?:hccl|acl) interface return err")

_START = re.compile(r"the minbytes is \d+, maxbytes is (\d{1,18})")
_FAILURE = re.compile(r"local rank_id \d+, check result failed|(?:hccl|acl) interface return err.*")
_ROW = re.compile(r"\d+\s*\|.*")
_RESULTS = ("success", "failed", "null")


def read_log(file: str, content: memoryview, profile: Profile) -> None:
    run, max_mb, number = Run(file, "hccl_test"), 0.0, 0
    in_table = False
    for number, line in log_lines(content):
        started, header = _START.search(line), "data_size(Bytes)" in line
        if (started or header) and (run.packets or (started and run.failure)):
            _finish(run, max_mb, number - 1, profile)
            run, max_mb = Run(file, "hccl_test"), 0.0
        if started or header:
            max_mb, in_table = int(started[1]) / 1e6 if started else max_mb, header
        elif failed := _FAILURE.search(line) or (_is_short(run, max_mb) and KILLED.search(line)):
            run.failure = run.failure or f"line {number}: {failed[0].strip()}"
        elif in_table and not run.failure and (row := _ROW.fullmatch(without_prefix(line))):
            _read_row(run, row[0], number)
    _finish(run, max_mb, number, profile)


def _read_row(run: Run, row: str, number: int) -> None:
    cells = [cell.strip() for cell in row.split("|")]
    if len(cells) < 4 or cells[3].lower() not in _RESULTS:
        raise BadInput(f"line {number}: the row is cut off")
    # The bandwidth column is GB/s in some releases and GiB/s in others, so it is not used.
    run.packets.append(Packets(figure(cells[0], number) / 1e6, 1, figure(cells[1], number) / 1000))
    if cells[3].lower() == "failed":
        run.failure = f"line {number}: the check failed at {cells[0]} bytes"


def _is_short(run: Run, max_mb: float) -> bool:
    """There is no footer, but the sizes rise by a fixed step or factor up to the stated one."""
    if not run.packets:
        return max_mb > 0
    previous, last = run.packets[-2:][0].size_mb, run.packets[-1].size_mb
    following = last * last / previous if last > previous > 0 else 2 * last
    return following <= max_mb * (1 + 1e-9)


def _finish(run: Run, max_mb: float, last_line: int, profile: Profile) -> None:
    if not run.failure:
        if not run.packets:
            raise BadInput(f"the log is cut off at line {last_line}, before its first result")
        if _is_short(run, max_mb):
            profile.notes.append(
                f"{run.file}: the run ends at line {last_line}, short of its largest size, "
                "so it may be cut off"
            )
    profile.add_run(run, "HCCL")
