"""How a job is split over its devices."""

import re
from dataclasses import dataclass
from typing import Any, Literal

from extender.errors import BadInput
from extender.training.keys import Section, choice, count, flag, folded, several
from extender.training.model import Model

MAX_DEVICES = 1 << 20
MAX_STAGES = 128


@dataclass(frozen=True, slots=True, kw_only=True)
class Parallelism:
    tp: int = 1
    pp: int = 1
    cp: int = 1
    dp: int | None = None
    """None: left to the job's size."""
    ep: int = 1
    """Experts reuse the ranks of a stage and add none."""
    etp: int | None = None
    """Tensor parallelism inside an expert. None: see `expert_tp`."""
    etp_needs_ep: bool = False
    """The framework splits experts over tp, whatever `etp` is, until ep is above 1. Not a key."""
    zero: int = 0
    """1 shards optimizer state, 2 gradients too, 3 parameters too (FSDP)."""
    shard: int | None = None
    """Ranks in one shard group, cp included (HSDP). None: all dp x cp."""
    vpp: int = 1
    """Chunks of layers on each pipeline rank; above 1 the schedule is interleaved."""
    schedule: Literal["1f1b", "gpipe"] = "1f1b"
    order: Literal["tp-cp-dp-pp", "tp-cp-pp-dp"] = "tp-cp-dp-pp"
    """How ranks are numbered, the fastest-varying axis first."""
    stage_layers: tuple[int, ...] | None = None
    """Layers on each pipeline rank. None: as the framework splits them."""
    sequence_parallel: bool = True
    """Matters only with tp above 1."""
    cp_kind: Literal["ring", "all-gather", "all-to-all", "hybrid"] = "ring"
    reshard_after_forward: bool | None = None
    """With zero 3. None: yes, unless there is a pipeline."""
    defer_reduction: bool | None = None
    """Under FSDP, microbatches add to unsharded gradients. None: as the framework does."""

    def __post_init__(self) -> None:
        if (devices := self.replica_devices * (self.dp or 1)) > MAX_DEVICES:
            raise BadInput(
                f"parallelism: tp x pp x cp x dp is {devices:,} devices, above {MAX_DEVICES:,}"
            )
        if self.vpp > 1 and self.pp == 1:
            raise BadInput(f"parallelism.vpp {self.vpp} needs pp above 1")
        if self.stage_layers is not None and len(self.stage_layers) != self.pp:
            raise BadInput(
                f"parallelism.stageLayers has {len(self.stage_layers)} stages, but pp is {self.pp}"
            )
        if self.dp is None:
            return
        if self.shard and self.dp * self.cp % self.shard:
            raise BadInput(
                f"parallelism.shard {self.shard} does not divide dp {self.dp} x cp {self.cp}"
            )
        if self.tp * self.cp * self.dp % (self.ep * self.expert_tp):
            raise BadInput(
                f"parallelism: ep {self.ep} x etp {self.expert_tp} does not divide a stage's "
                f"{self.tp * self.cp * self.dp} devices "
                f"(tp {self.tp} x cp {self.cp} x dp {self.dp})"
            )

    @property
    def replica_devices(self) -> int:
        """Devices that hold one copy of the model."""
        return self.tp * self.pp * self.cp

    @property
    def expert_tp(self) -> int:
        return self.expert_tp_with(self.tp, self.ep)

    def expert_tp_with(self, tp: int, ep: int) -> int:
        """Experts are split like other layers, as in Megatron, unless `etp` says otherwise."""
        return tp if self.etp_needs_ep and ep == 1 else self.etp or tp

    @property
    def reshards(self) -> bool:
        """Whether gathered weights are freed after a layer's forward pass, and gathered again."""
        stated = self.reshard_after_forward
        return self.zero == 3 and (self.pp == 1 if stated is None else stated)

    @property
    def shard_degree(self) -> int:
        """Ranks over which the state of parameters outside the experts is sharded."""
        return self.shard or (self.dp or 1) * self.cp if self.zero else 1

    @property
    def expert_shard_degree(self) -> int:
        """Ranks of a shard group that hold the same experts."""
        return max(1, self.shard_degree * self.tp // (self.ep * self.expert_tp)) if self.zero else 1

    def check_model(self, model: Model) -> None:
        """Refuse a split that the model's shape does not allow."""
        if model.heads % self.tp:
            raise BadInput(
                f"parallelism.tp {self.tp} does not divide the model's {model.heads} heads"
            )
        if model.kv_heads % self.tp and self.tp % model.kv_heads:
            raise BadInput(
                f"parallelism.tp {self.tp} does not divide the model's {model.kv_heads} KV heads"
            )
        if model.moe_layers() < model.layers and model.ffn % self.tp:
            raise BadInput(
                f"parallelism.tp {self.tp} does not divide the model's MLP width of {model.ffn}"
            )
        if self.cp_kind == "all-to-all" and model.heads % (self.tp * self.cp):
            raise BadInput(
                f"parallelism: with all-to-all context parallelism, tp {self.tp} x cp {self.cp} "
                f"must divide the model's {model.heads} heads"
            )
        if self.ep > 1 and not model.experts:
            raise BadInput(f"parallelism.ep is {self.ep}, but the model has no experts")
        if model.experts % self.ep:
            raise BadInput(
                f"parallelism.ep {self.ep} does not divide the model's {model.experts} experts"
            )
        if self.stage_layers is not None and sum(self.stage_layers) != model.layers:
            raise BadInput(
                f"parallelism.stageLayers adds up to {sum(self.stage_layers)} layers, "
                f"but the model has {model.layers}"
            )
        # The embedding and the head may each take a chunk of their own.
        if self.pp * self.vpp > model.layers + (2 if self.vpp > 1 or self.stage_layers else 0):
            raise BadInput(
                f"parallelism: pp {self.pp} x vpp {self.vpp} is more than the model's "
                f"{model.layers} layers"
            )


def _read_zero(value: Any, path: str) -> int:
    stage = re.sub("^(zero)?(stage)?", "", folded(value)) if isinstance(value, str) else value
    return int(count(3, least=0)(stage, path))


_DEGREE = count(MAX_DEVICES)
PARALLELISM = Section(
    tp=_DEGREE,
    pp=count(MAX_STAGES),
    cp=_DEGREE,
    dp=_DEGREE,
    ep=_DEGREE,
    etp=_DEGREE,
    zero=_read_zero,
    shard=_DEGREE,
    vpp=count(MAX_STAGES),
    schedule=choice("1f1b", "gpipe", also={"afab": "gpipe"}),
    order=choice("tp-cp-dp-pp", "tp-cp-pp-dp"),
    stage_layers=several(count(1024, least=0), MAX_STAGES),
    sequence_parallel=flag,
    cp_kind=choice(
        *("ring", "all-gather", "all-to-all", "hybrid"),
        also={"p2p": "ring", "a2a": "all-to-all", "ulysses": "all-to-all", "a2a+p2p": "hybrid"},
    ),
    reshard_after_forward=flag,
    defer_reduction=flag,
)
PARALLELISM.also_called(
    {
        key: f"{word} {word}_parallel {word}_parallel_size {word}_parallel_degree "
        f"{word}_model_parallel_size {key}_size {more}"
        for key, word, more in (
            ("tp", "tensor", ""),
            ("pp", "pipeline", ""),
            ("cp", "context", ""),
            ("ep", "expert", ""),
            ("dp", "data", "devices gpus num_gpus world_size nodes replicas"),
        )
    }
    | {"zero": "fsdp zero_stage sharding use_distributed_optimizer", "shard": "hsdp"}
)
