"""Fitting the calibration to measured runs, and cross-validating that by group."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from benchmarks.accuracy.predictions import Prediction, predict
from benchmarks.accuracy.row_spec import spec_of
from benchmarks.accuracy.runs import Row, device_of, figures_gib, has_room, is_scored, measured_gib
from extender.errors import BadInput
from extender.training.calibration import Band, Calibration
from extender.training.memory import analyse
from extender.training.verdict import demand

# Where a constant stays when no run bears on it. Round figures, so that no fold starts from a fit.
PRIORS = {
    "workspace_gib": 0.1,
    "context_gib": 1.0,
    "communicator_gib": 1.0,
    "stream_units": 2.0,
    "collectives_queued": 50.0,
    "layers_cached": 1.0,
    "accumulated": 0.1,
    "eager": 0.1,
    "expandable": 0.05,
}
_PATTERNS = ("accumulated", "eager", "expandable")
_PRIOR_WEIGHT = 0.01  # Doubling a constant costs as much as a 1% error in one run.
_QUALITY_C_WEIGHT = 0.25
_OUTLIER_ERROR = 0.2  # Past this a run pulls less: its allocator may have emptied its cache.

_BAND_QUANTILES = (0.05, 0.95)
_BAND_FROM_GIB = 20  # Errors in smaller runs decide no verdict.
_RUNS_FOR_ANY_BAND = 5
_RUNS_FOR_OWN_BAND = 40
_DEATHS_FOR_HEADROOM = 10
_BOUNDARY_WIDTH = 0.03
_REFUSAL_WEIGHT = 2  # Refusing a good run is worse than admitting one that dies.


@dataclass(frozen=True)
class _Observation:
    """One counter of one run. Predicted over measured is `base + slopes @ constants`."""

    row: Row
    base: float
    slopes: np.ndarray


class Fitter:
    def __init__(self, rows: Sequence[Row]) -> None:
        self._rows = [row for row in rows if "unsupported" not in predict(row)]
        steady = (row for row in self._rows if row.get("peak_window") != "first_step")
        self._observations = [each for row in steady for each in _observe(row)]

    def fit(self, without_group: str | None = None) -> Calibration:
        def kept(row: Row) -> bool:
            return without_group is None or row.get("group") != without_group

        observations = [each for each in self._observations if kept(each.row)]
        if not observations:
            raise BadInput("fitting needs measured runs in at least two groups")
        rows = [row for row in self._rows if kept(row) and is_scored(row)]
        calibration = _calibration(_least_absolute_error(observations).round(3))
        bands = _bands(rows, calibration)
        # Where many runs died they place the limit itself, and the band needs no lower part.
        deaths = Counter(row["framework"] for row in rows if row.get("outcome") == "oom")
        bracketed = [name for name in bands if deaths[name] >= _DEATHS_FOR_HEADROOM]
        bands |= {name: replace(bands[name], low=1.0) for name in bracketed}
        calibration = replace(calibration, bands=bands)
        headroom = {name: _headroom(name, rows, calibration) for name in bracketed}
        return replace(calibration, headroom=headroom)


def cross_validated(rows: Sequence[Row]) -> list[Prediction]:
    """Each row's prediction from constants and bands that never saw its group."""
    if not all(isinstance(row.get("group"), str) for row in rows):
        raise BadInput("cross-validation needs a group on every row")
    fitter = Fitter(rows)
    folds = {group: fitter.fit(group) for group in {row["group"] for row in rows}}
    return [predict(row, folds[row["group"]]) for row in rows]


def _calibration(values: Sequence[float] | np.ndarray) -> Calibration:
    named = dict(zip(PRIORS, map(float, values), strict=True))
    fragmentation = {pattern: named.pop(pattern) for pattern in _PATTERNS}
    return Calibration(**named, fragmentation=fragmentation, headroom={}, bands={})


def _observe(row: Row) -> list[_Observation]:
    """The analysis is linear in the constants, so one step in each gives its slope."""
    measured = measured_gib(row)
    if not measured:
        return []
    spec, priors = spec_of(row), np.array(list(PRIORS.values()))
    points = [priors, *(priors + np.diag(priors) / 10)]
    analyses = [analyse(spec, _calibration(point)).stages for point in points]
    figures = [figures_gib(row, stages, has_room(row, analyses[0])) for stages in analyses]
    observations = []
    for counter, size in measured.items():
        predicted = np.array([each[counter] for each in figures])
        if counter != "allocated" and "allocated" in measured:
            # Fit the overhead alone, so that it does not make up for a miscounted tensor.
            predicted += measured["allocated"] - np.array([each["allocated"] for each in figures])
        ratios = predicted / size
        slopes = (ratios[1:] - ratios[0]) / (priors / 10)
        observations.append(_Observation(row, ratios[0] - slopes @ priors, slopes))
    return observations


def _least_absolute_error(observations: Sequence[_Observation]) -> np.ndarray:
    """Reweighted least squares, with each prior as one more observation and no value below 0."""
    priors = np.array(list(PRIORS.values()))
    slopes = np.vstack([*(each.slopes for each in observations), np.diag(1 / priors)])
    wanted = np.array([1 - each.base for each in observations] + [1.0] * len(priors))
    weights = np.array(
        [1 if is_scored(each.row) else _QUALITY_C_WEIGHT for each in observations]
        + [_PRIOR_WEIGHT] * len(priors)
    )
    values = priors.copy()
    for _ in range(100):
        errors = np.maximum(np.abs(slopes @ values - wanted), 0.01)
        scaled = slopes.T * (weights / errors / (1 + errors / _OUTLIER_ERROR))
        normal, target = scaled @ slopes, scaled @ wanted
        for i in range(len(values)):
            values[i] = max(0, values[i] + (target[i] - normal[i] @ values) / normal[i, i])
    return values


def _bands(rows: Sequence[Row], calibration: Calibration) -> dict[str, Band]:
    """A framework with few runs gets no narrower a band than all the frameworks together."""
    ratios: dict[str, list[float]] = {}
    for row in rows:
        for counter, size in measured_gib(row).items():
            if size >= _BAND_FROM_GIB:
                predicted = figures_gib(row, analyse(spec_of(row), calibration).stages)[counter]
                ratios.setdefault(row["framework"], []).append(size / predicted)

    def band(among: list[float]) -> Band:
        low, high = np.quantile(among, _BAND_QUANTILES)
        return Band(min(1.0, round(float(low), 3)), max(1.0, round(float(high), 3)))

    bands = {}
    for framework, its_ratios in sorted(ratios.items()):
        own = band(its_ratios)
        if len(its_ratios) >= _RUNS_FOR_OWN_BAND:
            bands[framework] = own
        elif len(its_ratios) >= _RUNS_FOR_ANY_BAND:
            pooled = band([ratio for each in ratios.values() for ratio in each])
            bands[framework] = Band(min(own.low, pooled.low), max(own.high, pooled.high))
    return bands


def _headroom(framework: str, rows: Sequence[Row], calibration: Calibration) -> float:
    """The share that best parts a framework's runs that died from those that worked."""
    runs = [row for row in rows if row["framework"] == framework]
    died = np.array([row.get("outcome") == "oom" for row in runs])
    limits = np.array([_share_that_refuses(row, calibration) for row in runs])
    tried = np.arange(0, 0.3, 0.005)
    # A run close to the threshold counts in part: its like could fall on either side.
    refused = (1 + np.tanh((tried[:, None] - limits) / _BOUNDARY_WIDTH)) / 2
    mistakes = np.where(died, 1 - refused, _REFUSAL_WEIGHT * refused).sum(axis=1)
    return round(float(tried[mistakes.argmin()]), 3)


def _share_that_refuses(row: Row, calibration: Calibration) -> float:
    """The verdict's threshold is linear in the headroom, so two points give it."""
    spec, (accelerator, usable_bytes) = spec_of(row), device_of(row)
    without, doubled = (
        demand(analyse(spec, replace(calibration, headroom={spec.framework: share})), accelerator)
        for share in (0, 1)
    )
    return (usable_bytes - without.least_bytes) / max(1, doubled.least_bytes - without.least_bytes)
