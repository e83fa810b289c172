"""What would fit: the smallest change, the fastest layouts, or else the least devices.

A split is first tried with its leanest setting. If even that does not fit, neither does any other
setting of it, nor any coarser split, so most layouts are never analysed.
"""

from enum import StrEnum
from functools import cache
from itertools import islice
from math import inf
from typing import NamedTuple

from extender.hardware.catalogue import ACCELERATORS, Accelerator
from extender.training.layouts import Layouts, Split, describe_change
from extender.training.memory import analyse
from extender.training.spec import Spec
from extender.training.step_time import step_time
from extender.training.verdict import Verdict, judge
from extender.units import gib

FASTEST = 3
MOST_DEVICES = 1 << 15
# Between a size that is too small and its double, this many sizes are tried.
_STEPS = 8
# Orders the layouts for a device whose speed we do not know.
_TYPICAL = ACCELERATORS["a100-80gb"]


class Kind(StrEnum):
    SMALLEST_CHANGE = "smallest change"
    FASTEST = "fastest"
    LEAST_DEVICES = "least devices"


class Suggestion(NamedTuple):
    kind: Kind
    spec: Spec
    change: str
    need_bytes: int


def suggestions(
    spec: Spec,
    accelerator: Accelerator | None,
    usable_bytes: int,
    devices_per_pod: int = 0,
    fastest: int = FASTEST,
) -> list[Suggestion]:
    """Layouts of a sized spec that are judged FITS, best first. Each keeps the global batch."""
    target = _Target(spec, accelerator, usable_bytes, devices_per_pod)
    search = _Search(target, spec.devices or spec.parallelism.replica_devices)
    if not search.anything_fits():
        larger = _least_devices(target, search.devices)
        return [target.offer(Kind.LEAST_DEVICES, larger.smallest_change())] if larger else []
    smallest = search.smallest_change()
    quickest = [each for each in search.fastest(fastest) if each != smallest] if fastest else []
    return [
        target.offer(Kind.SMALLEST_CHANGE, smallest),
        *(target.offer(Kind.FASTEST, each) for each in quickest),
    ]


def best_suggestion(
    spec: Spec, accelerator: Accelerator | None, usable_bytes: int, devices_per_pod: int = 0
) -> str:
    """One line for a pod's event. Too slow for a filter call: run it in the worker."""
    found = suggestions(spec, accelerator, usable_bytes, devices_per_pod, fastest=0)
    on = f" on {accelerator.display_name}" if accelerator else ""
    if not found:
        return f"no layout with this global batch fits{on}, on up to {MOST_DEVICES:,} devices"
    best = found[0]
    if not best.change:
        return f"it fits{on} as it is"
    size = f" on {best.spec.devices} devices" if best.kind is Kind.LEAST_DEVICES else ""
    return f"would fit{size} with {best.change}: {gib(best.need_bytes)} per device{on}"


class _Target:
    """The job, and the device that it must fit."""

    def __init__(
        self, spec: Spec, accelerator: Accelerator | None, usable_bytes: int, devices_per_pod: int
    ) -> None:
        self.spec, self._accelerator, self._usable_bytes = spec, accelerator, usable_bytes
        self._timed_on = accelerator or _TYPICAL
        self.node_devices = self._timed_on.devices_per_node
        self.pod_devices = devices_per_pod

    def fits(self, spec: Spec | None) -> bool:
        if spec is None:
            return False
        return judge(analyse(spec), self._accelerator, self._usable_bytes).verdict is Verdict.FITS

    def seconds_per_token(self, spec: Spec | None) -> float:
        return 1 / step_time(spec, self._timed_on).tokens_per_second if spec else inf

    def offer(self, kind: Kind, spec: Spec) -> Suggestion:
        need = judge(analyse(spec), self._accelerator, self._usable_bytes).need_bytes
        return Suggestion(kind, spec, describe_change(self.spec, spec), need)


class _Search:
    """The layouts on one number of devices."""

    def __init__(self, target: _Target, devices: int) -> None:
        self.devices, self._target = devices, target
        self._layouts = Layouts(target.spec, devices, most_tp=target.node_devices)
        # Finest first, so that one failure rules out many.
        self._splits = sorted(
            self._layouts.splits(), key=lambda each: -each.tp * each.cp * each.ep * each.etp
        )
        self._too_coarse: dict[int, list[Split]] = {split.pp: [] for split in self._splits}
        self._viable = cache(self._leanest_fits)

    def anything_fits(self) -> bool:
        return any(map(self._viable, self._splits))

    def smallest_change(self) -> Spec:
        """The fewest keys changed and, among those, the fastest. Needs `anything_fits`."""
        layouts, changes = self._layouts, 0
        while True:
            candidates = [
                spec
                for split in self._splits
                if (left := changes - layouts.split_changes(split)) >= 0 and self._viable(split)
                for setting in layouts.settings(split)
                if layouts.setting_changes(setting) == left
                and (spec := layouts.spec(split, setting))
            ]
            candidates.sort(key=self._target.seconds_per_token)
            if found := next(filter(self._target.fits, candidates), None):
                return found
            changes += 1

    def fastest(self, count: int) -> list[Spec]:
        """The best setting of each of the best splits."""
        layouts, timed = self._layouts, self._target.seconds_per_token
        # A split's hope is its time with no recompute, whether or not that fits.
        hopes = sorted((self._hope(split), split) for split in self._splits if self._open(split))
        best: list[Spec] = []
        to_beat = inf
        for hope, split in hopes:
            if hope >= to_beat:
                break
            if not self._viable(split):
                continue
            specs = filter(None, (layouts.spec(split, each) for each in layouts.settings(split)))
            ranked = sorted(((timed(spec), spec) for spec in specs), key=lambda pair: pair[0])
            quick = (spec for seconds, spec in ranked if seconds < to_beat)
            best = sorted([*best, *islice(filter(self._target.fits, quick), 1)], key=timed)[:count]
            to_beat = timed(best[-1]) if len(best) == count else inf
        return best

    def _hope(self, split: Split) -> float:
        settings = self._layouts.settings(split)
        # A pipeline wants many small microbatches, and anything else few large ones.
        size = settings[-1 if split.pp > 1 else 0].micro_batch
        spec = self._layouts.spec(split, settings[0]._replace(micro_batch=size))
        return self._target.seconds_per_token(spec)

    def _open(self, split: Split) -> bool:
        return not any(split.is_within(failed) for failed in self._too_coarse[split.pp])

    def _leanest_fits(self, split: Split) -> bool:
        if not self._open(split):
            return False
        leanest = self._layouts.spec(split, self._layouts.settings(split)[-1])
        if leanest is None:
            return False
        if not (fits := self._target.fits(leanest)):
            self._too_coarse[split.pp].append(split)
        return fits


def _least_devices(target: _Target, too_few: int) -> _Search | None:
    """The smallest size that works, in whole pods or, past one node, whole nodes."""
    enough = too_few
    while True:
        unit = target.pod_devices or (target.node_devices if enough >= target.node_devices else 1)
        # Powers of two divide most batches, whatever the job's own size was.
        too_few, enough = enough, unit << (enough // unit).bit_length()
        if enough > MOST_DEVICES:
            return None
        if (roomy := _Search(target, enough)).anything_fits():
            break
    step = unit * max(1, enough // (2 * _STEPS * unit))
    between = (_Search(target, size) for size in range(step, enough, step) if size > too_few)
    return next(filter(_Search.anything_fits, between), roomy)
