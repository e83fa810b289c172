"""What the latest pods say about the room that a node has left, as tables to look costs up in.

The measure follows Weng et al., "Beware of Fragmentation" (USENIX ATC 2023): capacity is lost to
the extent that the cluster's own pods cannot use it. Every loss is counted in devices.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from extender.cluster.tables import BINDS, CPU, HOST_MEMORY, Array
from extender.units import GIB

WINDOW_PODS = 1024
# An idle device is at this level. Whole percentages are exact.
FULL = 200
# More idle devices than this on one node count as this many.
MOST_IDLE = 64

# The chance that a gap which one pod cannot use is offered to another.
_PATIENCE = 0.95
# The weights of the losses, against 1 for a gap that nothing fits.
_STRANDED_WEIGHT = 2.0
_LEFTOVER_WEIGHT = 0.2
_SCARCITY_WEIGHT = 0.1
_MOST_RIVALRY = 3.0
# Between equal losses, the fuller device wins.
_DEVICE_TIE_BREAK = np.linspace(0, 0.05, FULL + 1, dtype=np.float32)

# Imagined pods, which decide until real ones outnumber them. Half take a whole device, the rest
# any part of one, and some of the devices go in sets of 2, 4 and 8.
_PRIOR_PODS = 8.0
_PRIOR_SIZES = np.r_[0, np.full(FULL - 1, 0.5 / (FULL - 1)), 0.5] * _PRIOR_PODS
_PRIOR_SETS = np.bincount([2, 4, 8], [0.1, 0.1, 0.2], MOST_IDLE + 1) * _PRIOR_PODS

_LEVELS = np.arange(FULL + 1)
_FREE_SHARE = _LEVELS / FULL
# [idle devices, devices in a set]
_REMAINDERS = np.arange(MOST_IDLE + 1.0)[:, None] % np.arange(MOST_IDLE + 1).clip(1)

# Cores, or GiB, for each device are binned by the leading bits of their float: 16 bins an octave.
_BIN_SHIFT = 19
_BINS = 256
_FIRST_BIN = int(np.float32(0.25).view(np.int32)) >> _BIN_SHIFT
_BIN_EDGES = ((np.arange(_BINS, dtype=np.int32) + _FIRST_BIN) << _BIN_SHIFT).view(np.float32)
_AMOUNT_STARTS = np.array([[0], [_BINS]])
_HOST_UNITS = np.array([[1 / 1000], [1 / GIB]], np.float32)


def _bins(ratios: Array) -> Array:
    bins: Array = ratios.view(np.int32) >> _BIN_SHIFT
    bins -= _FIRST_BIN
    return bins.clip(np.int32(0), np.int32(_BINS - 1), out=bins)


def _final_gaps(gaps: Array, sizes: Array, rounds: int) -> Array:
    """By level, what will stay empty in the end, as pods of these sizes come and take what fits.

    Each round improves on the estimate in `gaps` by looking one pod further ahead.
    """
    chances = sizes / sizes.sum()
    too_big = 1 - chances.cumsum()
    given_up = too_big * (1 - _PATIENCE) * _FREE_SHARE
    settled = 1 - too_big * _PATIENCE
    for _ in range(rounds):
        gaps = (np.convolve(chances, gaps)[: FULL + 1] + given_up) / settled
    return gaps


_PRIOR_GAPS = _final_gaps(_FREE_SHARE, _PRIOR_SIZES, rounds=20)


class Mix:
    """The pods that asked for one table's resource. Arrays are by the table's type number."""

    def __init__(self, types: int) -> None:
        self._pods = 0
        # A pod's size is 0 on a type that it cannot use.
        self._sizes = np.zeros((types, WINDOW_PODS), np.intp)
        self._counts = np.zeros((types, WINDOW_PODS), np.intp)
        self._host = np.zeros((2, WINDOW_PODS), np.float32)
        self._rivalry = np.zeros(WINDOW_PODS)
        self._final_gaps = np.tile(_PRIOR_GAPS, (types, 1))
        self._stranded = np.zeros((2, types, 2, _BINS), np.float32)
        self._gaps = np.tile(_excess(_PRIOR_GAPS), (types, 1))
        """[type, level]: the loss on a device with that much free, beyond an idle device's rate."""
        self._steps: dict[bytes, Array] = {}
        self.leftovers = np.tile(_leftovers(_PRIOR_SETS / _PRIOR_PODS), (types, 1))
        """[type, idle devices]: those that pods which need several would leave over."""
        self.scarcity = np.zeros(types, np.float32)
        """The loss, for each device taken, to pods that cannot use every type."""

    @property
    def types(self) -> int:
        return len(self.scarcity)

    def widened(self, types: int) -> "Mix":
        """The same, with further types of which nothing is known."""
        wider = Mix(types)
        wider._pods, wider._host, wider._rivalry = self._pods, self._host, self._rivalry
        wider._stranded[:, : self.types] = self._stranded
        for name in ("_sizes", "_counts", "_final_gaps", "_gaps", "leftovers", "scarcity"):
            getattr(wider, name)[: self.types] = getattr(self, name)
        return wider

    def add(self, sizes: Array, counts: Array, host: tuple[int, int], reach: float) -> None:
        """Replace the oldest pod. `reach` is the share of all devices that it can use."""
        at = self._pods % WINDOW_PODS
        self._pods += 1
        self._sizes[:, at] = sizes
        self._counts[:, at] = counts
        self._host[:, at] = host
        self._rivalry[at] = 1 / reach - 1

    def lessons(self) -> list[Callable[[], None]]:
        """Short steps that, between them, bring the tables up to date."""
        steps: list[Callable[[int], None]] = [self._study_sizes, self._study_counts]
        steps += [partial(self._study_host, amount) for amount in (CPU, HOST_MEMORY)]
        return [partial(step, number) for number in range(1, self.types) for step in steps]

    def steps(self, sizes: Array) -> Array:
        """[type, level]: what a pod of these sizes costs on one device.

        Type 0 stands for devices that will not do.
        """
        key = sizes.tobytes()
        if key not in self._steps:
            after = np.maximum(_LEVELS - sizes[:, None], 0)
            steps = np.take_along_axis(self._gaps, after, 1) - self._gaps + _DEVICE_TIE_BREAK
            steps[0] = 1e6
            self._steps[key] = steps
        return self._steps[key]

    def stranding(
        self,
        types: Array,
        spare: Array,
        host_free: Array,
        taken: Array | int,
        host: tuple[int, int],
    ) -> Array:
        """[row]: how many more devices the mix would leave for want of CPU or of host memory."""
        starts = types * (2 * _BINS) + _AMOUNT_STARTS
        free = host_free[:BINDS].astype(np.float32)
        free *= _HOST_UNITS
        before = self._stranded_now(starts, spare, free)
        free -= np.array(host, np.float32)[:, None] * _HOST_UNITS
        change: Array = self._stranded_now(starts, spare - taken, free) - before
        return change

    def _stranded_now(self, starts: Array, spare: Array, free: Array) -> Array:
        """Pods that need n cores a device would leave `spare - cores / n` devices. Summed over
        the pods for which that is positive, this is two look-ups."""
        at = starts + _bins(free / np.maximum(spare, 1e-6))
        lost = self._stranded[0].take(at, mode="clip")
        lost *= spare
        lost -= self._stranded[1].take(at, mode="clip") * free
        worse: Array = np.maximum(lost[0], lost[1])
        return worse

    def _demand(self, number: int) -> tuple[Array, float]:
        """The devices of a type that each pod would take, and their sum with the imagined pods'."""
        devices = self._sizes[number] * self._counts[number] / FULL
        return devices, devices.sum() + _PRIOR_PODS

    def _study_sizes(self, number: int) -> None:
        by_size = np.bincount(self._sizes[number], self._counts[number], FULL + 1) + _PRIOR_SIZES
        by_size[0] = 0
        self._final_gaps[number] = _final_gaps(self._final_gaps[number], by_size, rounds=3)
        self._gaps[number] = _excess(self._final_gaps[number])
        self._steps.clear()

    def _study_counts(self, number: int) -> None:
        sizes, counts = self._sizes[number], np.minimum(self._counts[number], MOST_IDLE)
        devices, total = self._demand(number)
        sets = np.bincount(counts, devices * (sizes == FULL), MOST_IDLE + 1)
        seen = min(self._pods, WINDOW_PODS) + _PRIOR_PODS
        # The imagined sets fade on every type alike, or one that nobody wants would seem precious.
        self.leftovers[number] = _leftovers(sets / total + _PRIOR_SETS / seen)
        users = np.count_nonzero(sizes) / seen
        rivalry = float(users * (devices @ self._rivalry) / total)
        self.scarcity[number] = _SCARCITY_WEIGHT * min(rivalry, _MOST_RIVALRY)

    def _study_host(self, amount: int, number: int) -> None:
        devices, total = self._demand(number)
        asked = self._host[amount] * _HOST_UNITS[amount]
        bins = _bins(asked / np.maximum(devices, 1 / FULL, dtype=np.float32))
        by_need = np.bincount(bins, devices, _BINS) * (_STRANDED_WEIGHT / total)
        # Entry i sums the pods that need more than the node has: those from bin i + 1 on.
        above = np.array([by_need, by_need / _BIN_EDGES])[:, :0:-1].cumsum(axis=1)
        self._stranded[:, number, amount, :-1] = above[:, ::-1]


def _excess(final_gaps: Array) -> Array:
    return np.asarray(final_gaps - _FREE_SHARE * final_gaps[FULL], np.float32)


def _leftovers(sets: Array) -> Array:
    return np.asarray(_LEFTOVER_WEIGHT * (_REMAINDERS @ sets), np.float32)
