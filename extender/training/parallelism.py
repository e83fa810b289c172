"""How a job is split over its devices."""

from dataclasses import dataclass
from typing import Literal

from extender.errors import BadInput
from extender.training.keys import Section, choice, count, flag, several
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
        """Experts are split like other layers, as in Megatron, unless `etp` says otherwise."""
        return self.etp or self.tp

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


_DEGREE = count(MAX_DEVICES)
PARALLELISM = Section(
    tp=_DEGREE,
    pp=count(MAX_STAGES),
    cp=_DEGREE,
    dp=_DEGREE,
    ep=_DEGREE,
    etp=_DEGREE,
    zero=count(3, least=0),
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
)
