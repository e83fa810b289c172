"""A training job, as the `xpu-extender.io/training` annotation describes it."""

from collections.abc import Mapping
from dataclasses import MISSING, dataclass, fields, replace
from typing import Any, Literal

import yaml

from extender.documents import read_document
from extender.errors import BadInput
from extender.training.frameworks import FRAMEWORKS, OTHER_NAMES
from extender.training.keys import Section, choice, count, flag, real, several
from extender.training.model import Model
from extender.training.model_reader import read_model, written_model
from extender.training.parallelism import MAX_DEVICES, PARALLELISM, Parallelism

MAX_SPEC_BYTES = 64 * 1024

Dtype = Literal["fp32", "bf16", "fp16"]
DTYPE_BYTES = {"fp32": 4, "bf16": 2, "fp16": 2}
LINEAR_LAYERS = ("q", "k", "v", "qkv", "o", "gate", "up", "down")
# Megatron's recompute modules, and the tensors that each spares.
RECOMPUTE_MODULES = {
    "core_attn": ("scores",),
    "layernorm": ("attention input", "mlp input"),
    "mla_up_proj": ("qkv",),
    "mlp": ("mlp",),
    "moe": ("router", "experts", "expert activations", "shared experts"),
    "moe_act": ("expert activations",),
    "shared_experts": ("shared experts",),
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Lora:
    rank: int
    targets: tuple[str, ...] = ("q", "k", "v", "o", "gate", "up", "down")
    dropout: float = 0.0
    quantize: Literal["none", "int8", "nf4"] = "none"
    """How the frozen linear layers are stored; nf4 is QLoRA."""

    def adapters(self, names: tuple[str, ...]) -> list[str]:
        """Those of the linear layers `names` that have an adapter. A fused `qkv` has one."""
        if "qkv" in self.targets and names[0] in ("q", "k", "v"):
            return [names[0]]
        return [name for name in names if name in self.targets or "all" in self.targets]


@dataclass(frozen=True, slots=True, kw_only=True)
class Spec:
    """Valid once built. `read_spec` fills in the framework's defaults; see docs/spec.md."""

    model: Model
    framework: str = "megatron"
    seq_len: int
    micro_batch: int = 1
    global_batch: int | None = None
    grad_accum: int | None = None
    """Microbatches in a step, for jobs that state this and not `global_batch`."""
    parallelism: Parallelism

    recompute: Literal["none", "selective", "full"] = "none"
    recompute_modules: tuple[str, ...] = ()
    """What selective recompute drops, in Megatron's words. Empty: the framework's own policy."""
    recompute_layers: int | None = None
    """With full recompute, how many layers of each pipeline chunk. None: all."""
    recompute_every: int = 1
    """With full recompute, every n-th layer only."""

    precision: Dtype = "bf16"
    fp8: bool = False
    param_dtype: Dtype | None = None
    """As stored. None: `precision`."""
    grad_dtype: Dtype | None = None
    """None: as the parameters are stored, or fp32 where the framework accumulates bf16 so."""
    master_weights: bool = False
    optimizer: str = "adamw"
    optimizer_dtype: Dtype | None = None
    """Of the moments. None: that of the weights which the optimizer updates."""
    fused_optimizer: bool = True
    optimizer_in_backward: bool = False
    offload: tuple[str, ...] = ()
    lora: Lora | None = None

    flash_attention: bool = True
    compile: bool = False
    transformer_engine: bool = True
    loss: str = "standard"
    keep_logits: bool = False
    """The last pipeline stage returns every microbatch's logits when the step ends."""
    vocab_multiple: int = 1
    """The vocabulary is padded to a multiple of this times tp."""
    moe_capacity: float | None = None
    """An expert's tokens over the mean, where routing is balanced or capped. None: dropless."""
    expandable_segments: bool = False

    def __post_init__(self) -> None:
        layout = self.parallelism
        layout.check_model(self.model)
        if self.seq_len % layout.cp:
            raise BadInput(f"seqLen {self.seq_len} is not a multiple of parallelism.cp {layout.cp}")
        if self.global_batch:
            self._check_batch(self.global_batch)
        if layout.vpp > 1 and self.microbatches < layout.pp:
            raise BadInput(
                f"parallelism.vpp {layout.vpp} needs a microbatch for each of pp {layout.pp} "
                f"stages, but a step has {self.microbatches}"
            )

    def _check_batch(self, global_batch: int) -> None:
        dp = self.parallelism.dp
        at_once = f"microBatch {self.micro_batch}" + (f" x dp {dp}" if dp else "")
        if global_batch % (self.micro_batch * (dp or 1)):
            raise BadInput(f"globalBatch {global_batch} is not a multiple of {at_once}")
        if dp and self.grad_accum and self.grad_accum != self.microbatches:
            raise BadInput(
                f"globalBatch {global_batch} is not {at_once} x gradAccum {self.grad_accum}"
            )

    @property
    def devices(self) -> int | None:
        """The job's size, or None while dp is open."""
        layout = self.parallelism
        return layout.dp and layout.dp * layout.replica_devices

    @property
    def microbatches(self) -> int:
        """In one step on one replica. When nothing says, just enough to fill the pipeline."""
        layout = self.parallelism
        if self.global_batch and (layout.dp or not self.grad_accum):
            return self.global_batch // (self.micro_batch * (layout.dp or 1))
        return self.grad_accum or layout.pp * min(layout.vpp, 2)

    @property
    def padded_vocab(self) -> int:
        multiple = self.vocab_multiple * self.parallelism.tp
        return -(-self.model.vocab // multiple) * multiple

    @property
    def recomputed_share(self) -> float:
        """The share of layers whose whole forward pass, collectives included, runs twice."""
        if self.recompute != "full":
            return 0.0
        chunk_layers = self.model.layers / (self.parallelism.pp * self.parallelism.vpp)
        chosen = chunk_layers if self.recompute_layers is None else self.recompute_layers
        return min(1, chosen / chunk_layers) / self.recompute_every

    @property
    def trained_bytes(self) -> int:
        """Of a trained weight as it is stored."""
        # PEFT keeps adapters in fp32, unless sharding needs one type throughout.
        peft = self.lora and FRAMEWORKS[self.framework].layers.autocast
        if peft and self.parallelism.zero < 3 and not self.master_weights:
            return 4
        return DTYPE_BYTES[self.param_dtype or self.precision]

    @property
    def gradient_bytes(self) -> int:
        if self.grad_dtype:
            return DTYPE_BYTES[self.grad_dtype]
        buffered = FRAMEWORKS[self.framework].gradients != "autograd"
        return 4 if buffered and self.precision == "bf16" else self.trained_bytes

    @property
    def routes_unevenly(self) -> bool:
        """Whether the router decides how many tokens a device's experts get."""
        return self.parallelism.ep > 1 and self.moe_capacity is None

    @property
    def casts_weights(self) -> bool:
        """Whether autocast makes 16-bit copies of fp32 weights, layer by layer."""
        mixed = self.param_dtype == "fp32" and self.precision != "fp32"
        return mixed and self.parallelism.zero < 2

    @property
    def defers_reduction(self) -> bool:
        """Whether FSDP keeps whole gradients from one microbatch to the next."""
        layout, framework = self.parallelism, FRAMEWORKS[self.framework]
        sharded = framework.sharding == "fsdp" and layout.zero >= 2 and layout.shard_degree > 1
        if not sharded or self.microbatches == 1:
            return False
        if layout.defer_reduction is not None:
            return layout.defer_reduction
        when = framework.defers_reduction
        return when == "always" or (when == "in pipelines" and layout.pp > 1)

    @property
    def upcasts_frozen_weights(self) -> bool:
        """PEFT readies a quantized model by making all else fp32, which sharding rules out."""
        quantized = self.lora is not None and self.lora.quantize != "none"
        peft = FRAMEWORKS[self.framework].layers.autocast
        return quantized and peft and self.parallelism.zero < 3

    def sized(self, devices: int) -> "Spec":
        """This spec on a job of `devices`, which fills an open dp or must agree with dp."""
        layout = self.parallelism
        degrees = f"tp {layout.tp} x pp {layout.pp} x cp {layout.cp}"
        if self.devices == devices:
            return self
        if layout.dp:
            raise BadInput(
                f"parallelism: {degrees} x dp {layout.dp} is {self.devices} devices, but the job "
                f"has {devices}; change one, or leave dp out"
            )
        if not 0 < devices <= MAX_DEVICES or devices % layout.replica_devices:
            raise BadInput(
                f"parallelism: the job has {devices} devices, which is not a multiple of "
                f"{degrees} = {layout.replica_devices} up to {MAX_DEVICES:,}"
            )
        return self.varied(dp=devices // layout.replica_devices)

    def varied(self, **changes: Any) -> "Spec":
        """A copy with other values for fields of the spec or of its parallelism, checked again."""
        layout = {name: changes.pop(name) for name in PARALLELISM.keys if name in changes}
        if layout:
            changes["parallelism"] = replace(self.parallelism, **layout)
        return replace(self, **changes)

    def as_mapping(self) -> dict[str, Any]:
        """The shortest mapping that `spec_from_mapping` turns back into this spec."""
        framework = FRAMEWORKS[self.framework]
        mapping = _SPEC.written(self, _defaults(Spec) | framework.defaults | {"framework": None})
        mapping["model"] = written_model(self.model)
        mapping["parallelism"] = PARALLELISM.written(
            self.parallelism, _defaults(Parallelism) | framework.parallelism_defaults
        )
        if self.lora:
            mapping["lora"] = _LORA.written(self.lora, _defaults(Lora))
        return mapping

    def as_yaml(self) -> str:
        """The annotation's text."""
        return yaml.safe_dump(self.as_mapping(), sort_keys=False, default_flow_style=None)


def read_spec(text: str | bytes) -> Spec:
    """The spec in an annotation or a file, as YAML or JSON."""
    return spec_from_mapping(read_document(text, "the spec", max_bytes=MAX_SPEC_BYTES))


def spec_from_mapping(mapping: Mapping[str, Any]) -> Spec:
    """The spec in decoded YAML or JSON. `model` may also be a `Model`."""
    given = _SPEC(mapping, "")
    for name in ("model", "seq_len"):
        if name not in given:
            raise BadInput(f"{_SPEC.keys[name]} is required")
    if given.get("precision") == "fp8":
        given |= {"precision": "bf16", "fp8": True}
    if given.get("optimizer") == "adamw-fused":
        given |= {"optimizer": "adamw", "fused_optimizer": True}
    if "lora" in given:
        if "rank" not in given["lora"]:
            raise BadInput("lora.rank is required")
        given["lora"] = Lora(**given["lora"])
    framework = FRAMEWORKS[given.get("framework", "megatron")]
    layout = framework.parallelism_defaults | given.get("parallelism", {})
    given["parallelism"] = Parallelism(**layout)
    return Spec(**(framework.defaults | given))


def _defaults(record: type) -> dict[str, Any]:
    return {each.name: each.default for each in fields(record) if each.default is not MISSING}


def _read_offload(value: Any, path: str) -> tuple[str, ...]:
    parts = _OFFLOADED(str(value).lower() if isinstance(value, bool) else value, path)
    return tuple(sorted(set(parts) - {"none"}))


_DTYPE_SPELLINGS = {"float32": "fp32", "bfloat16": "bf16", "float16": "fp16"}
_DTYPE = choice("bf16", "fp16", "fp32", also=_DTYPE_SPELLINGS)
_PARTS = ("none", "optimizer", "parameters", "activations")
_OFFLOADED = several(choice(*_PARTS, also={"params": "parameters", "false": "none"}), 4)
# The Trainer's `optim` values.
_OPTIMIZER_SPELLINGS = {
    "adamw_torch_fused": "adamw-fused",
    **dict.fromkeys(("adam", "adamw_torch"), "adamw"),
    **dict.fromkeys(("adam_8bit", "adamw_bnb_8bit", "adamw_torch_8bit"), "adamw-8bit"),
}
_PEFT_NAMES = {f"{name}_proj": name for name in LINEAR_LAYERS} | {"all-linear": "all"}
_LORA = Section(
    rank=count(1 << 16),
    targets=several(choice(*LINEAR_LAYERS, "all", also=_PEFT_NAMES), 16),
    dropout=real(0, 1),
    quantize=choice(
        *("none", "int8", "nf4"),
        also={"false": "none", "8bit": "int8", "4bit": "nf4", "int4": "nf4", "fp4": "nf4"},
    ),
)
_SPEC = Section(
    model=read_model,
    framework=choice(*FRAMEWORKS, also=OTHER_NAMES),
    seq_len=count(1 << 24),
    micro_batch=count(1 << 16),
    global_batch=count(1 << 26),
    grad_accum=count(1 << 20),
    recompute=choice("none", "selective", "full", also={"false": "none", "true": "full"}),
    recompute_modules=several(choice(*RECOMPUTE_MODULES), 16),
    recompute_layers=count(1024, least=0),
    recompute_every=count(1024),
    parallelism=PARALLELISM,
    precision=choice("bf16", "fp16", "fp32", "fp8", also=_DTYPE_SPELLINGS),
    fp8=flag,
    param_dtype=_DTYPE,
    grad_dtype=_DTYPE,
    master_weights=flag,
    optimizer=choice(
        *("adamw", "adamw-8bit", "paged-adamw-8bit", "muon", "sgd", "adafactor"),
        also=_OPTIMIZER_SPELLINGS,
    ),
    optimizer_dtype=_DTYPE,
    fused_optimizer=flag,
    optimizer_in_backward=flag,
    offload=_read_offload,
    lora=_LORA,
    flash_attention=flag,
    compile=flag,
    transformer_engine=flag,
    loss=choice(
        *("standard", "compiled", "chunked", "fused-native", "fused-te", "fused-linear"),
        also={"liger": "fused-linear"},
    ),
    keep_logits=flag,
    vocab_multiple=count(1 << 16),
    moe_capacity=real(0.1, 64),
    expandable_segments=flag,
)
_SPEC.also_called(
    {
        "seqLen": "max_length max_seq_length context_length block_size cutoff_len",
        "microBatch": "mbs local_batch_size per_device_train_batch_size",
        "globalBatch": "gbs train_batch_size",
        "recompute": "gradient_checkpointing activation_checkpointing activation_checkpoint",
        "precision": "dtype torch_dtype bf16 fp16 mixed_precision",
        "lora": "qlora peft",
    }
)
_SPEC.point_to("parallelism", PARALLELISM)
