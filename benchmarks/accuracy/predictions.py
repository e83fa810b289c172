"""What the product says about each row."""

from typing import Any

from benchmarks.accuracy.row_spec import spec_of
from benchmarks.accuracy.runs import Row, device_of, figures_gib
from extender.errors import BadInput
from extender.training.calibration import CALIBRATION, Calibration
from extender.training.memory import analyse
from extender.training.verdict import Verdict, judge

Prediction = dict[str, Any]


def predict(row: Row, calibration: Calibration = CALIBRATION) -> Prediction:
    """The verdict is the whole job's; the figures are those of the row's rank."""
    try:
        analysis = analyse(spec_of(row), calibration)
        accelerator, usable_bytes = device_of(row)
    except BadInput as error:
        return {"unsupported": str(error)}
    figures = figures_gib(row, analysis.stages)
    # On a device of unknown size a job is neither refused nor said to fit.
    verdict = judge(analysis, accelerator, usable_bytes).verdict if usable_bytes else Verdict.TIGHT
    return {
        "verdict": verdict.value,
        **{f"{counter}_gib": round(size, 3) for counter, size in figures.items()},
    }
