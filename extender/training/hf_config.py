"""A model's shape from its Hugging Face config.json."""

from collections.abc import Mapping
from typing import Any

from extender.errors import BadInput
from extender.training.model import MODEL_READERS

_KEYS = {
    "layers": ("num_hidden_layers",),
    "hidden": ("hidden_size",),
    "ffn": ("intermediate_size",),
    "heads": ("num_attention_heads",),
    "kv_heads": ("num_key_value_heads",),
    "head_dim": ("qk_nope_head_dim", "head_dim"),
    "vocab": ("vocab_size",),
    "tied": ("tie_word_embeddings",),
    "experts": ("num_local_experts", "n_routed_experts", "num_experts"),
    "top_k": ("num_experts_per_tok",),
    "expert_ffn": ("moe_intermediate_size",),
    "dense_layers": ("first_k_dense_replace",),
    "q_lora_rank": ("q_lora_rank",),
    "kv_lora_rank": ("kv_lora_rank",),
    "rope_dim": ("qk_rope_head_dim",),
    "v_head_dim": ("v_head_dim",),
    "mtp_layers": ("num_nextn_predict_layers",),
}


def shape_from_config(config: Mapping[str, Any], path: str) -> dict[str, Any]:
    shape = {}
    for name, keys in _KEYS.items():
        if key := next((key for key in keys if config.get(key) is not None), None):
            shape[name] = MODEL_READERS[name](config[key], f"{path}.{key}")
        elif name in ("layers", "hidden", "heads", "vocab"):
            raise BadInput(f"{path}.{keys[0]} is required")
    if shared := config.get("n_shared_experts"):
        shape["shared_ffn"] = MODEL_READERS["experts"](shared, path) * shape.get("expert_ffn", 0)
    return shape
