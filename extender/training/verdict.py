"""Whether an analysed job fits a device, given how wrong the analysis may be."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from extender.hardware.catalogue import Accelerator
from extender.training.memory import Analysis
from extender.units import GIB, gib


class Verdict(StrEnum):
    FITS = "FITS"
    TIGHT = "TIGHT"
    """Inside the model's error: allowed, scored lower, with a warning."""
    EXCEEDS = "EXCEEDS"


@dataclass(frozen=True, slots=True)
class Judgement:
    verdict: Verdict
    need_bytes: int


@dataclass(frozen=True, slots=True)
class Demand:
    """A device with less than `least_bytes` is refused; one with `safe_bytes` or more fits."""

    least_bytes: int
    need_bytes: int
    """The best estimate, which lies between the other two."""
    safe_bytes: int


def demand(
    analysis: Analysis, accelerator: Accelerator | None = None, stages: Iterable[int] | None = None
) -> Demand:
    """What one device must have to hold any of `stages` (None: all of them)."""
    need = analysis.worst(stages).device_bytes
    below, above = (0.75, 1.25) if accelerator and accelerator.kind == "NPU" else (0.95, 1.1)
    return Demand(int(need * below), need, int(need * above))


def judge(
    analysis: Analysis,
    accelerator: Accelerator | None,
    usable_bytes: int,
    stages: Iterable[int] | None = None,
) -> Judgement:
    wanted = demand(analysis, accelerator, stages)
    if usable_bytes < wanted.least_bytes:
        return Judgement(Verdict.EXCEEDS, wanted.need_bytes)
    fits = usable_bytes >= wanted.safe_bytes
    return Judgement(Verdict.FITS if fits else Verdict.TIGHT, wanted.need_bytes)


def slice_bytes(
    analysis: Analysis, accelerator: Accelerator | None = None, stages: Iterable[int] | None = None
) -> int:
    """The smallest slice of a shared device on which the job is judged to fit."""
    return demand(analysis, accelerator, stages).safe_bytes


def refusal(need_bytes: int, usable_bytes: int, device_name: str) -> str:
    """`needs 131 GiB per device, exceeding the 79 GiB usable on H100`."""
    need, usable = gib(need_bytes), gib(usable_bytes)
    if need == usable:
        need, usable = f"{need_bytes / GIB:.2f} GiB", f"{usable_bytes / GIB:.2f} GiB"
    return f"needs {need} per device, exceeding the {usable} usable on {device_name}"
