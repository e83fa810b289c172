"""Which ranks talk to which.

Every framework that we know numbers its ranks alike, fastest first: tp, cp, shards, replicas,
stages. Expert layers regroup a stage's ranks as etp, ep, shards, replicas. Megatron can instead
put stages before data parallelism (`order: tp-cp-pp-dp`).

Methods that take a rank take a NumPy array of ranks as well.
"""

from enum import StrEnum
from math import gcd
from typing import TYPE_CHECKING, TypeVar

from extender.training.spec import Spec

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Rank = TypeVar("Rank", int, "NDArray[np.int64]")


class Axis(StrEnum):
    TP = "tp"
    CP = "cp"
    SHARD = "dp-shard"
    """FSDP or ZeRO. The cp ranks are part of it."""
    REPLICATE = "dp-replicate"
    """Plain data parallelism, or HSDP's replicas."""
    ETP = "etp"
    EP = "ep"
    EXPERT_SHARD = "expert-shard"
    EXPERT_REPLICATE = "expert-replicate"
    PP = "pp"


class Ranks:
    """The ranks of a sized spec. An open dp counts as 1."""

    def __init__(self, spec: Spec) -> None:
        layout = spec.parallelism
        tp, shards = layout.tp, layout.shard_degree
        self._per_stage = tp * layout.cp * (layout.dp or 1)
        self.world = self._per_stage * layout.pp
        # Consecutive ranks that share a stage.
        self._run = tp * layout.cp if layout.order == "tp-cp-pp-dp" else self._per_stage
        etp = layout.expert_tp if spec.model.experts else 1
        copies = max(self._per_stage // (etp * layout.ep), 1) if spec.model.experts else 1
        expert_shards = gcd(layout.expert_shard_degree, copies)
        # Each axis's stride among the ranks of one stage, and its degree.
        self._axes = {
            Axis.TP: (1, tp),
            Axis.CP: (tp, layout.cp),
            Axis.SHARD: (tp, shards),
            Axis.REPLICATE: (tp * shards, max(self._per_stage // (tp * shards), 1)),
            Axis.ETP: (1, etp),
            Axis.EP: (etp, layout.ep),
            Axis.EXPERT_SHARD: (etp * layout.ep, expert_shards),
            Axis.EXPERT_REPLICATE: (etp * layout.ep * expert_shards, copies // expert_shards),
            Axis.PP: (self._run, layout.pp),
        }
        self._stages = layout.pp

    @property
    def axes(self) -> list[Axis]:
        """Those with more than one rank in a group."""
        return [axis for axis, (_, degree) in self._axes.items() if degree > 1]

    def degree(self, axis: Axis) -> int:
        return self._axes[axis][1]

    def stride(self, axis: Axis) -> int:
        """From a group's first rank to its second."""
        stride = self._axes[axis][0]
        return stride * self._stages if axis is not Axis.PP and stride >= self._run else stride

    def within(self, axis: Axis, block: int) -> int:
        """How many ranks of the first group are among the first `block`, such as a node's."""
        if axis is not Axis.PP:
            turns, rest = divmod(block, self._run * self._stages)
            block = turns * self._run + min(rest, self._run)
        stride, degree = self._axes[axis]
        return min(degree, -(-block // stride))

    def stage(self, rank: Rank) -> Rank:
        return rank // self._run % self._stages

    def coordinate(self, axis: Axis, rank: Rank) -> Rank:
        """The rank's position in its group: its expert lane on EP, its FSDP rank on SHARD."""
        if axis is Axis.PP:
            return self.stage(rank)
        stride, degree = self._axes[axis]
        return self._in_stage(rank) // stride % degree

    def group(self, axis: Axis, rank: Rank) -> Rank:
        """The row of `groups(axis)` that holds the rank."""
        position = self._in_stage(rank)
        if axis is Axis.PP:
            return position
        stride, degree = self._axes[axis]
        before = self.stage(rank) * (self._per_stage // degree)
        return before + position // (stride * degree) * stride + position % stride

    def groups(self, axis: Axis) -> "NDArray[np.int64]":
        """One row for each group, holding its ranks in order."""
        # Imported late: `plan` needs no arrays, and starts in half the time without NumPy.
        import numpy as np

        ranks = np.arange(self.world, dtype=np.int64)
        by_stage = ranks.reshape(-1, self._stages, self._run).swapaxes(0, 1)
        if axis is Axis.PP:
            return by_stage.reshape(self._stages, -1).T
        stride, degree = self._axes[axis]
        return by_stage.reshape(-1, degree, stride).swapaxes(1, 2).reshape(-1, degree)

    def stages_of(self, first_rank: int, count: int) -> tuple[int, ...]:
        """The stages that consecutive ranks hold, such as one pod's."""
        runs = range(first_rank // self._run, (first_rank + count - 1) // self._run + 1)
        return tuple(sorted({run % self._stages for run in runs[: self._stages]}))

    def _in_stage(self, rank: Rank) -> Rank:
        return rank // (self._run * self._stages) * self._run + rank % self._run
