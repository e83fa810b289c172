"""Whether an analysed job fits a device, given how wrong the analysis may be."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from extender.hardware.catalogue import Accelerator
from extender.training.calibration import Band
from extender.training.frameworks import FRAMEWORKS
from extender.training.memory import Analysis, Stage
from extender.units import GIB, gib

# Dropless routing has no bound. This is a margin on activations for it, not a measurement.
_HOT_EXPERTS = 0.25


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
    spec = analysis.spec
    held = analysis.stages if stages is None else [analysis.stages[index] for index in stages]
    band = analysis.calibration.bands.get(FRAMEWORKS[spec.framework].evidence)
    unmeasured_offload = any(part != "activations" for part in spec.offload)
    if unmeasured_offload or (accelerator is not None and accelerator.kind == "NPU"):
        band = None
    least, safe = 0.0, 0.0
    for stage in held:
        low, high = _within(band, stage) if band else _on_any_reading(stage)
        if spec.routes_unevenly:
            high += _HOT_EXPERTS * stage.terms["activations"]
        least, safe = max(least, low), max(safe, high)
    return Demand(int(least), max(stage.device_bytes for stage in held), int(safe))


def _within(band: Band, stage: Stage) -> tuple[float, float]:
    return band.low * stage.device_bytes, band.high * stage.device_bytes


def _on_any_reading(stage: Stage) -> tuple[float, float]:
    """With no runs to go by, trust the state to a tenth and other tensors to a factor of two."""
    terms = stage.terms
    state = terms["weights"] + terms["gradients"] + terms["optimizer"]
    others = stage.allocated_bytes - state
    return 0.9 * state + 0.5 * others, stage.device_bytes + 0.1 * state + others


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


def summary(verdict: Verdict, need_bytes: int, usable_bytes: int, device_name: str) -> str:
    """Any verdict in words."""
    if verdict is Verdict.EXCEEDS:
        return refusal(need_bytes, usable_bytes, device_name)
    close = ", within the estimate's error" if verdict is Verdict.TIGHT else ""
    usable = f"{gib(usable_bytes)} usable on {device_name}"
    return f"needs {gib(need_bytes)} per device of the {usable}{close}"
