"""What differs between training frameworks, as data."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple


class Loss(NamedTuple):
    """Bytes for each element of the logits."""

    peak: float
    """Alive together at the worst moment of the loss and its backward pass."""
    kept: float
    """Saved until the backward pass."""
    stranded: float = 0
    """Freed before the peak, in blocks too small for what is allocated next."""
    head_gradients: int = 0
    """Copies of the head's gradient alive at the peak, where the loss goes through it in pieces."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Layers:
    """What a framework's layers save for the backward pass when they are not compiled."""

    fused_swiglu: bool = False
    """Else the activated gate is a fourth wide tensor."""
    fused_norm: bool = True
    """Else an RMS norm keeps an fp32 copy of its input, and the unscaled result."""
    repeats_kv: bool = False
    """Keys and values are copied for each query head."""
    sequence_first: bool = False
    """Changes of layout around attention leave copies of its keys, values and result."""
    keeps_gathered_input: bool = False
    """Under sequence parallelism, a linear layer saves its input gathered and not as a shard."""
    score_bytes: int = 6
    """Saved for each score of unfused attention: fp32 softmax and its 16-bit copy."""
    expert_output_bytes: int = 2
    """Saved for each element of an expert's output, to differentiate the router's weights."""
    selective: Literal["modules", "alternate products"] = "modules"
    autocast: bool = False
    """Weights stored in fp32 are cast as they are used, so the residual stream stays fp32."""
    fp8_copies: bool = False
    """fp8 layers cache their weights and the transpose, and save their inputs in 8 bits."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Framework:
    evidence: str
    """The framework whose measured runs speak for this one."""
    allocation: Literal["accumulated", "eager"] = "eager"
    """Its pattern of allocations, which decides how the cache fragments."""
    records_streams: bool = False
    """Its asynchronous collectives delay the reuse of their buffers."""
    defaults: dict[str, Any] = field(default_factory=dict)
    """Fields of the spec that the framework sets differently."""
    parallelism_defaults: dict[str, Any] = field(default_factory=dict)
    layers: Layers
    losses: Mapping[str, Loss]
    compiled_losses: Mapping[str, Loss] = field(default_factory=dict)
    """Those that are compiled whenever the layers are, and then hold less."""
    split_loss: Loss | None = None
    """The standard loss when the vocabulary is split over tp. None: the logits are gathered."""
    stage_split: Literal["even", "ends count as layers", "by compute"] = "even"
    gradients: Literal["fused into buffer", "added to buffer", "autograd"] = "autograd"
    """A buffer lives for the whole run; autograd's gradients from backward until the update."""
    ddp_buckets: bool = False
    """Unsharded data parallelism reduces through a second copy of the gradients."""
    sharding: Literal["fsdp", "zero"] = "zero"
    """FSDP shards parameters from level 2 on, and works on CUDA streams of its own."""
    defers_reduction: Literal["never", "in pipelines", "always"] = "never"
    """When microbatches add to unsharded gradients, which are reduced once a step."""
    pins_frozen_inputs: bool = False
    """FSDP1's hook on a frozen, recomputed layer holds its input and that input's gradient until
    the backward pass is over."""
    preallocates_receives: bool = False
    """A pipeline stage has receive buffers for every microbatch, not just those in flight."""
    flattens_updates: bool = False
    """Sharded optimizers exchange the new weights through two copies of them, one contiguous."""
    lean_master_bytes: int = 4
    """Of a master weight when the moments are 16-bit. 2: only the bits that bf16 lacks."""
    bucket_elements: int = 0
    """Of the buffer through which sharded gradients are reduced."""
    group_elements: int = 0
    """Level 3 keeps up to this many parameters gathered, and updates this many at a time."""


# PyTorch's cross-entropy on upcast logits: log-probabilities, their gradient and the logits'
# gradient are all fp32. Chunking shrinks the last two; compiling leaves two 16-bit tensors.
_LOSSES = {
    "standard": Loss(12, kept=4, stranded=2),
    "compiled": Loss(4, kept=2, stranded=2),
    "chunked": Loss(7, kept=4),
    "fused-native": Loss(10, kept=4),
    "fused-te": Loss(2, kept=2),
    "fused-linear": Loss(1, kept=0, head_gradients=2),
}
_MEGATRON_LOSS = Loss(6, kept=4)  # One fp32 copy, worked on in place.
_NANOTRON_LOSS = Loss(8, kept=4, stranded=2)  # Subtracting the maximum makes a second.

_MEGATRON = Framework(
    evidence="megatron",
    lean_master_bytes=2,
    defaults={"master_weights": True, "vocab_multiple": 128},
    layers=Layers(fused_swiglu=True, score_bytes=2, expert_output_bytes=0, fp8_copies=True),
    losses=_LOSSES | {"standard": _MEGATRON_LOSS},
    split_loss=_MEGATRON_LOSS,
    gradients="fused into buffer",
)
_HF = Framework(
    evidence="hf",
    defaults={"fused_optimizer": False},
    parallelism_defaults={"sequence_parallel": False},
    layers=Layers(fused_norm=False, autocast=True),
    # With the shifted copy of the logits that transformers 4.48 makes. Version 5 peaks at 12.
    # Its only chunked losses, Liger's and TRL's, take the head in with them.
    losses=_LOSSES | {"standard": Loss(14, kept=6), "chunked": _LOSSES["fused-linear"]},
    ddp_buckets=True,
    pins_frozen_inputs=True,
    sharding="fsdp",
    defers_reduction="always",
)

FRAMEWORKS = {
    "megatron": _MEGATRON,
    "mindspeed": replace(
        _MEGATRON,
        evidence="mindspeed",
        defaults={**_MEGATRON.defaults, "transformer_engine": False},
    ),
    "torchtitan": Framework(
        evidence="torchtitan",
        defaults={"param_dtype": "fp32", "recompute": "selective", "expandable_segments": True},
        parallelism_defaults={"zero": 3, "etp": 1, "etp_needs_ep": True, "cp_kind": "all-gather"},
        layers=Layers(
            repeats_kv=True,
            keeps_gathered_input=True,
            expert_output_bytes=4,
            selective="alternate products",
        ),
        losses=_LOSSES,
        # DTensor's loss spells log-softmax out, with one more fp32 temporary.
        split_loss=Loss(16, kept=4, stranded=2),
        stage_split="ends count as layers",
        preallocates_receives=True,
        ddp_buckets=True,
        sharding="fsdp",
        defers_reduction="in pipelines",
    ),
    "nanotron": Framework(
        evidence="nanotron",
        allocation="accumulated",
        records_streams=True,
        defaults={"master_weights": True},
        layers=Layers(sequence_first=True),
        losses=_LOSSES | {"standard": _NANOTRON_LOSS},
        split_loss=_NANOTRON_LOSS,
        stage_split="by compute",
        gradients="added to buffer",
        ddp_buckets=True,
        flattens_updates=True,
    ),
    "deepspeed": replace(
        _HF,
        evidence="deepspeed",
        defaults={"master_weights": True, "fused_optimizer": False},
        parallelism_defaults={"sequence_parallel": False, "cp_kind": "all-to-all"},
        ddp_buckets=False,
        pins_frozen_inputs=False,
        sharding="zero",
        defers_reduction="never",
        bucket_elements=500_000_000,
        group_elements=1_000_000_000,
    ),
    "hf": _HF,
    "torchtune": Framework(
        evidence="torchtune",
        defaults={"loss": "chunked"},
        parallelism_defaults={"zero": 3},
        layers=Layers(fused_norm=False, repeats_kv=True, keeps_gathered_input=True),
        # The model upcasts its logits outside the compiled loss; the chunked loss upcasts inside.
        losses=_LOSSES | {"compiled": Loss(12, kept=4), "chunked": Loss(7, 4, head_gradients=2)},
        compiled_losses={"chunked": Loss(2.25, kept=2, head_gradients=2)},
        sharding="fsdp",
    ),
}
OTHER_NAMES = {
    **dict.fromkeys(("megatron-lm", "megatron-core", "megatron-bridge", "nemo"), "megatron"),
    **dict.fromkeys(("huggingface", "transformers", "trl"), "hf"),
}
