"""The other ways in which a job could run with the same model, sequence and global batch."""

from collections.abc import Iterator
from itertools import product
from math import lcm
from typing import Any, NamedTuple

from extender.errors import BadInput
from extender.training.parallelism import MAX_STAGES
from extender.training.spec import Spec

# Below this, a rank's part of the sequence is too short to hide the exchange of keys and values.
_LEAST_CP_TOKENS = 2048
_MOST_EP = 64
_RECOMPUTE = ("none", "selective", "full")


class _Knobs(NamedTuple):
    """What a framework lets a user change by configuration alone."""

    axes: tuple[str, ...]
    zero: tuple[int, ...]
    recompute: tuple[str, ...] = ("none", "full")


_MEGATRON = _Knobs(("tp", "pp", "cp", "ep", "etp"), (0, 1), _RECOMPUTE)
_KNOBS = {
    "megatron": _MEGATRON,
    "mindspeed": _MEGATRON,
    "torchtitan": _Knobs(("tp", "pp", "cp", "ep"), (3,), _RECOMPUTE),
    "nanotron": _Knobs(("tp", "pp"), (0, 1)),
    "deepspeed": _Knobs((), (0, 1, 2, 3)),
    "hf": _Knobs((), (0, 2, 3)),
    "torchtune": _Knobs(("tp",), (3,)),
}


class Split(NamedTuple):
    """How the model is divided. Data parallelism takes the devices that are left."""

    tp: int
    pp: int
    cp: int
    ep: int
    etp: int

    @classmethod
    def of(cls, spec: Spec) -> "Split":
        layout = spec.parallelism
        return cls(layout.tp, layout.pp, layout.cp, layout.ep, layout.expert_tp)

    def is_within(self, other: "Split") -> bool:
        """Whether `other` divides everything at least as finely, and so needs no more memory."""
        return (
            self.pp == other.pp
            and self.tp <= other.tp
            and self.cp <= other.cp
            and self.ep * self.etp <= other.ep * other.etp
        )


class Setting(NamedTuple):
    """What else a user can turn without changing what is learnt."""

    micro_batch: int
    recompute: str
    zero: int
    shard: int | None


class Layouts:
    """The valid variations of one sized spec on a number of devices."""

    def __init__(self, spec: Spec, devices: int, most_tp: int) -> None:
        self._spec, self._devices, self._most_tp = spec, devices, most_tp
        self._knobs = _KNOBS.get(spec.framework, _Knobs((), ()))
        layout = spec.parallelism
        self._split = Split.of(spec)
        self._setting = Setting(spec.micro_batch, spec.recompute, layout.zero, layout.shard)
        stated = spec.global_batch or spec.grad_accum
        self._batch = stated and spec.microbatches * spec.micro_batch * (layout.dp or 1)

    def splits(self) -> Iterator[Split]:
        spec, model, devices = self._spec, self._spec.model, self._devices
        tps = [
            tp
            for tp in range(1, self._most_tp + 1)
            if not (model.kv_heads % tp or model.ffn % tp or spec.seq_len % tp)
        ]
        pps = [pp for pp in range(1, min(model.layers // 2, MAX_STAGES) + 1) if devices % pp == 0]
        cps = [1] + [
            cp
            for cp in _doublings(2, spec.seq_len // _LEAST_CP_TOKENS)
            if spec.seq_len % (2 * cp) == 0
        ]
        eps = [ep for ep in range(1, _MOST_EP + 1) if model.experts and model.experts % ep == 0]
        for tp, pp, cp in product(*map(self._choices, ("tp", "pp", "cp"), (tps, pps, cps))):
            dp, spare = divmod(devices, tp * pp * cp)
            if spare or (self._batch or 0) % dp:
                continue
            if (tp, cp) != (self._split.tp, self._split.cp) and spec.seq_len % (tp * cp):
                continue
            for ep in self._choices("ep", eps):
                etp = spec.parallelism.expert_tp_with(tp, ep)
                for each in {etp, 1} if ep > 1 and "etp" in self._knobs.axes else {etp}:
                    if devices // pp % (ep * each) == 0:
                        yield Split(tp, pp, cp, ep, each)

    def settings(self, split: Split) -> list[Setting]:
        """The last is the one that needs least memory."""
        own = self._setting
        per_replica = (self._batch or 0) // self._dp(split)
        larger = 4 * own.micro_batch if self._batch else own.micro_batch
        micro_batches = sorted(
            size for size in {own.micro_batch, *_doublings(1, larger)} if per_replica % size == 0
        )
        group = self._dp(split) * split.cp
        zeros = sorted({own.zero, *(self._knobs.zero if group > 1 else ())})
        # A weaker sharding than the job's own saves no memory and little time.
        shardings = [(zero, None) for zero in zeros if zero >= own.zero]
        if own.shard:
            sizes = [size for size in _doublings(own.shard, group - 1) if group % size == 0]
            shardings = [*((own.zero, size) for size in sizes[:4]), *shardings]  # type: ignore[list-item]
        recomputes = [
            each for each in _RECOMPUTE if each in (own.recompute, *self._knobs.recompute)
        ]
        return [
            Setting(micro_batch, recompute, zero, shard)
            for micro_batch in reversed(micro_batches)
            for recompute in recomputes
            for zero, shard in shardings
        ]

    def spec(self, split: Split, setting: Setting) -> Spec | None:
        """None where the spec's own checks refuse the combination."""
        own, layout = self._spec, self._spec.parallelism
        changes: dict[str, Any] = split._asdict() | setting._asdict() | {"dp": self._dp(split)}
        if self._etp_follows(split):
            changes["etp"] = layout.etp
        if self._batch and not (own.grad_accum and self._keeps_accumulation(split, setting)):
            changes |= {"global_batch": self._batch, "grad_accum": None}
        if split.pp != layout.pp:
            changes |= {"vpp": 1, "stage_layers": None}
        elif layout.vpp > 1 and self._batch:
            # The interleaved schedule takes microbatches in rounds of pp.
            microbatches = self._batch // (self._dp(split) * setting.micro_batch)
            if microbatches % split.pp and microbatches != own.microbatches:
                return None
        if split.tp > 1 and split.tp != layout.tp and "etp" in self._knobs.axes:
            changes["sequence_parallel"] = True
        if setting.recompute != own.recompute:
            changes["recompute_modules"] = ()
        if setting.recompute != own.recompute or setting.recompute == "full":
            changes |= {"recompute_layers": None, "recompute_every": 1}
        try:
            return own.varied(**changes)
        except BadInput:
            return None

    def split_changes(self, split: Split) -> int:
        """How many keys a user must change. dp follows from the others, and so may etp."""
        own = self._split
        uneven = split.pp != own.pp and self._spec.model.layers % split.pp > 0
        degrees = sum(new != old for new, old in zip(split[:4], own[:4], strict=True))
        return degrees + (not self._etp_follows(split)) + uneven

    def setting_changes(self, setting: Setting) -> int:
        return sum(new != old for new, old in zip(setting, self._setting, strict=True))

    def _etp_follows(self, split: Split) -> bool:
        return split.etp == self._spec.parallelism.expert_tp_with(split.tp, split.ep)

    def _choices(self, axis: str, values: list[int]) -> list[int]:
        return sorted({getattr(self._split, axis), *(values if axis in self._knobs.axes else ())})

    def _dp(self, split: Split) -> int:
        return self._devices // (split.tp * split.pp * split.cp)

    def _keeps_accumulation(self, split: Split, setting: Setting) -> bool:
        own = self._spec
        return (self._dp(split), setting.micro_batch) == (own.parallelism.dp, own.micro_batch)


def smallest_job(spec: Spec, devices_per_pod: int) -> Spec:
    """A spec with an open dp, on the fewest whole pods that its other degrees allow."""
    layout = spec.parallelism
    stage = lcm(
        layout.tp * layout.cp, layout.ep * layout.expert_tp, layout.tp * (layout.shard or 1)
    )
    return spec.sized(lcm(stage * layout.pp, devices_per_pod))


def describe_change(old: Spec, new: Spec) -> str:
    """Such as `tp 4, dp 2, recompute full`: each key that differs, with its new value."""
    before, after = _turnable(old), _turnable(new)
    changes = [f"{key} {value}" for key, value in after.items() if value != before[key]]
    uneven = new.model.layers % new.parallelism.pp and new.parallelism.pp != old.parallelism.pp
    return ", ".join(changes) + (" (uneven stages)" if uneven else "")


def _turnable(spec: Spec) -> dict[str, object]:
    layout = spec.parallelism
    partly = spec.recompute == "full" and (
        spec.recompute_layers is not None or spec.recompute_every > 1
    )
    return {
        "tp": layout.tp,
        "pp": layout.pp,
        "cp": layout.cp,
        "ep": layout.ep,
        "etp": layout.etp,
        "dp": layout.dp,
        "vpp": layout.vpp,
        "zero": layout.zero,
        "shard": layout.shard or "all",
        "sequenceParallel": str(layout.sequence_parallel).lower(),
        "microBatch": spec.micro_batch,
        "recompute": "partly" if partly else spec.recompute,
    }


def _doublings(first: int, most: int) -> list[int]:
    return [first << power for power in range((most // first).bit_length())]
