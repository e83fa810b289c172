"""What differs between training frameworks, as data."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, slots=True, kw_only=True)
class Framework:
    defaults: dict[str, Any] = field(default_factory=dict)
    """Fields of the spec that the framework sets differently."""
    parallelism_defaults: dict[str, Any] = field(default_factory=dict)


_MEGATRON = Framework(defaults={"master_weights": True, "vocab_multiple": 128})
FRAMEWORKS = {
    "megatron": _MEGATRON,
    "mindspeed": _MEGATRON,
    "torchtitan": Framework(
        defaults={"param_dtype": "fp32", "recompute": "selective", "expandable_segments": True},
        parallelism_defaults={"zero": 3, "etp": 1, "cp_kind": "all-gather"},
    ),
    "nanotron": Framework(defaults={"master_weights": True}),
    "deepspeed": Framework(defaults={"master_weights": True}),
    "hf": Framework(),
    "torchtune": Framework(parallelism_defaults={"zero": 3}),
}
