"""Errors and verdicts by framework, beside their targets."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from benchmarks.accuracy.predictions import Prediction
from benchmarks.accuracy.runs import Row, is_scored, measured_gib

Result = tuple[Row, Prediction]


@dataclass(frozen=True)
class Score:
    runs: int
    unsupported: int
    errors: list[float]
    """Relative and unsigned, one for each counter that a run measured."""
    worked: Counter[str]
    died: Counter[str]

    def error(self, quantile: float) -> float:
        return float(np.quantile(self.errors, quantile)) if self.errors else 0.0

    @property
    def admitted(self) -> int:
        return self.died.total() - self.died["EXCEEDS"]


@dataclass(frozen=True)
class Target:
    name: str
    value: float
    most: float

    def __str__(self) -> str:
        outcome = "met" if self.value <= self.most else "NOT MET"
        return f"{self.name}: {self.value:.1%} (at most {self.most:.0%}: {outcome})"


def score(results: Sequence[Result]) -> Score:
    def verdicts(outcome: str) -> Counter[str]:
        return Counter(
            said.get("verdict") for row, said in results if row.get("outcome") == outcome
        )

    supported = [(row, said) for row, said in results if "verdict" in said]
    errors = [
        abs(said[f"{counter}_gib"] / size - 1)
        for row, said in supported
        for counter, size in measured_gib(row).items()
    ]
    return Score(
        len(results), len(results) - len(supported), errors, verdicts("ran"), verdicts("oom")
    )


def by_framework(results: Sequence[Result]) -> dict[str, Score]:
    names = sorted({str(row.get("framework")) for row, _ in results})
    return {
        name: score([each for each in results if str(each[0].get("framework")) == name])
        for name in names
    }


def targets(results: Sequence[Result]) -> list[Target]:
    scored = [each for each in results if is_scored(each[0])]
    whole = score(scored)
    worst = max((each.error(0.5) for each in by_framework(scored).values()), default=0)
    found = [Target("Runs that cannot be expressed", whole.unsupported / max(1, whole.runs), 0.05)]
    if whole.errors:
        found += (
            Target("Median error", whole.error(0.5), 0.07),
            Target("90th percentile error", whole.error(0.9), 0.20),
            Target("Worst framework's median error", worst, 0.10),
        )
    if died := whole.died.total():
        found.append(Target("Out-of-memory runs admitted", whole.admitted / died, 0.10))
    if worked := whole.worked.total():
        found.append(Target("Good runs refused", whole.worked["EXCEEDS"] / worked, 0.03))
    return found


def report(results: Sequence[Result]) -> str:
    """Markdown, as docs/accuracy.md shows it."""
    scored = [each for each in results if is_scored(each[0])]
    lines = by_framework(scored) | {"**all**": score(scored)}
    for name, each in by_framework([each for each in results if not is_scored(each[0])]).items():
        lines[f"{name}, quality C or first step (not scored)"] = each
    table = [
        "| Framework | Runs | Unsupported | Median error | p90 error "
        "| Worked: fits / tight / refused | Out of memory: admitted |",
        "|---|--:|--:|--:|--:|--:|--:|",
        *(_line(name, each) for name, each in lines.items()),
    ]
    return "\n".join([*table, "", *(f"- {target}" for target in targets(results))])


def _line(name: str, each: Score) -> str:
    errors = (f"{each.error(quantile):.1%}" if each.errors else "" for quantile in (0.5, 0.9))
    worked = " / ".join(str(each.worked[verdict]) for verdict in ("FITS", "TIGHT", "EXCEEDS"))
    admitted = f"{each.admitted} of {each.died.total()}" if each.died else ""
    cells = name, each.runs, each.unsupported, *errors, worked if each.worked else "", admitted
    return "| " + " | ".join(map(str, cells)) + " |"
