"""The lines of a benchmark's log, as the benchmark itself printed them."""

import re
from collections.abc import Iterator

from extender.errors import BadInput
from extender.fabric.bandwidth.profile import LARGEST

# No line of a table comes near this. It bounds what a pattern can cost.
_MAX_LINE_BYTES = 600
_LINE = re.compile(rb"([^\r\n]*)(?:\r*\n|\r|\Z)")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# What srun, mpirun, pdsh and `kubectl logs` put first: a task, a tag, a host or a time.
_PREFIX = re.compile(
    r"(?:\s*(?:\[[^\]\s]+\](?:<std\w+>)?:?|\d{4}-\d\d-\d\dT\S+|[\w.-]+:(?=\s|$)))*"
)
# How Slurm, Open MPI and MPICH say that a rank died, which the benchmark then cannot say itself.
KILLED = re.compile(
    r"srun: error: \S+: tasks? \d.*|\*\*\* (?:JOB|STEP) \S+ ON \S+ CANCELLED AT.*"
    r"|process rank \d+ with PID .* exited on.*|one or more processes exited with non-zero status"
    r"|BAD TERMINATION OF ONE OF YOUR APPLICATION PROCESSES"
)


def log_lines(content: memoryview) -> Iterator[tuple[int, str]]:
    """Each line that is not blank, with its number."""
    for number, found in enumerate(_LINE.finditer(content), 1):
        line = _COLOUR.sub("", found[1][:_MAX_LINE_BYTES].decode(errors="replace"))
        if line.strip():
            yield number, line


def without_prefix(line: str) -> str:
    return _PREFIX.sub("", line, count=1).strip()


def figure(text: str, line_number: int) -> float:
    try:
        value = float(text)
    except ValueError:
        value = -1.0
    if not 0 <= value <= LARGEST:
        raise BadInput(f"line {line_number}: expected a figure, found {text[:40]!r}")
    return value
