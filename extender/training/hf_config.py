"""A model's shape from its Hugging Face config.json, or the key that we cannot model."""

import re
from collections.abc import Mapping
from typing import Any, NoReturn

from extender.errors import BadInput
from extender.training.keys import count, flag, several, shown, text
from extender.training.model import MODEL_READERS

# Our field, and the keys that hold it in one family or another, the more specific first.
_KEYS = {
    "layers": "num_hidden_layers n_layer num_layers",
    "hidden": "hidden_size n_embd n_embed",
    "ffn": "intermediate_size_mlp intermediate_size n_inner ffn_dim ffn_hidden_size",
    "heads": "num_attention_heads n_head",
    "kv_heads": "num_key_value_heads num_kv_heads",
    "head_dim": "qk_nope_head_dim head_dim",
    "vocab": "vocab_size",
    "tied": "tie_word_embeddings",
    "dropout": "attn_pdrop attention_dropout",
    "experts": "num_local_experts n_routed_experts num_experts moe_num_experts",
    "top_k": "num_experts_per_tok experts_per_token moe_k",
    "expert_ffn": "moe_intermediate_size intermediate_size",
    "shared_ffn": "shared_expert_intermediate_size shared_intermediate_size",
    "dense_layers": "first_k_dense_replace num_dense_layers moe_layer_start_index",
    "moe_every": "decoder_sparse_step interleave_moe_layer_step moe_layer_freq moe_layer_interval",
    "q_lora_rank": "q_lora_rank",
    "kv_lora_rank": "kv_lora_rank",
    "rope_dim": "qk_rope_head_dim",
    "v_head_dim": "v_head_dim",
    "mtp_layers": "num_nextn_predict_layers num_mtp_modules",
}
_REQUIRED = ("layers", "hidden", "heads", "vocab")
_SHARED_EXPERTS = ("n_shared_experts", "num_shared_experts", "moe_num_shared_experts")

# What a family's code fixes, or takes when its config.json is silent.
_HEAD_NORMS = {"qk_norm": "head"}
_GEMMA = {"tied": True, "head_dim": 256}
_GPT = {"mlp": "gelu", "norm": "layer", "bias": "all"}
_TRAITS: dict[str, dict[str, Any]] = {
    "llama mistral ministral ministral3 mixtral phi3 granite granitemoe granitemoeshared": {},
    "deepseek deepseek_v2 deepseek_v3 kimi_k2 glm4_moe_lite minicpm3 internlm2 helium": {},
    "qwen2 qwen2_moe seed_oss": {"bias": "qkv"},
    "qwen3 qwen3_moe dots1 hunyuan_v1_dense": _HEAD_NORMS,
    "glm glm4_moe phimoe": {},
    "glm4": {"norms": 4},
    "exaone4": _HEAD_NORMS,
    "olmo": {"norms": 0},
    "olmo2 olmo3 olmoe flex_olmo minimax_m2": {"qk_norm": "full"},
    "smollm3 ernie4_5 ernie4_5_moe": {"tied": True},
    "gemma": _GEMMA,
    "gemma2": _GEMMA | {"norms": 4},
    "gemma3_text": _GEMMA | _HEAD_NORMS | {"norms": 4, "kv_heads": 4},
    "cohere cohere2": {"tied": True, "norms": 1},
    "afmoe": _HEAD_NORMS | {"norms": 4, "gated_attention": True},
    "gpt_oss": {"bias": "all", "head_dim": 64},
    "llama4_text": {},
    "stablelm": {"norm": "layer"},
    "arcee": {"mlp": "gelu"},
    "apertus": _HEAD_NORMS | {"mlp": "gelu"},
    "nemotron": {"mlp": "gelu", "norm": "layer"},
    "gpt2 gpt_bigcode bloom starcoder2 opt": _GPT | {"tied": True},
    "gpt_neox": _GPT,
    "phi gptj": _GPT | {"norms": 1},
    "falcon": _GPT | {"tied": True, "norms": 1, "bias": "none"},
}
FAMILIES = {name: traits for names, traits in _TRAITS.items() for name in names.split()}
_POSITION_TABLES = {
    "gpt2": "n_positions",
    "gpt_bigcode": "n_positions",
    "opt": "max_position_embeddings",
}

# Keys of parts that we have no model of: other kinds of layer, other towers, sparse attention.
_FOREIGN = re.compile(
    r"_config$|mamba|ssm|state_size|conv|linear_|hybrid|index_|per_layer|cross_att|encoder|"
    r"block_configs|block_types|attn_type|kv_shared|zero_expert|engram|altup"
)
_PLAIN_CONFIGS = {"quantization_config", "generation_config", "transformers.js_config"}
_ATTENTION_TYPES = ("full_attention", "sliding_attention", "chunked_attention", "attention")

# In a family that we do not know, any other whole number may be a size.
_NOT_A_SIZE = re.compile(
    r"token|position|window|rope|rotary|seq|length|_tp$|^ep_size$|^qk_head_dim$|group|eps|dropout|pdrop|scal|"
    r"multiplier|initializer|coef|cap"
)
_SHAPE_KEYS = {key for keys in _KEYS.values() for key in keys.split()} | set(_SHARED_EXPERTS)


def shape_from_config(config: Mapping[str, Any], path: str) -> dict[str, Any]:
    """Fields of `Model`. Those that follow from the others are left out."""
    family = text(config.get("model_type") or "custom", f"{path}.model_type")
    _refuse_foreign_parts(config, path, known=family in FAMILIES)
    shape = {"name": family} | FAMILIES.get(family, {"unverified": True})
    for name, keys in _KEYS.items():
        key = next((key for key in keys.split() if config.get(key) is not None), None)
        if key:
            shape[name] = MODEL_READERS[name](config[key], f"{path}.{key}")
        elif name in _REQUIRED:
            raise BadInput(f"{path}.{keys.split()[0]} is required")
    _read_attention(config, shape, path)
    _read_experts(config, shape, path)
    if key := _POSITION_TABLES.get(family):
        shape["positions"] = MODEL_READERS["positions"](config.get(key), f"{path}.{key}")
    if config.get("word_embed_proj_dim", shape["hidden"]) != shape["hidden"]:
        _refuse(path, "word_embed_proj_dim", "embeddings narrower than the layers")
    return shape


def _refuse(path: str, key: object, what: str) -> NoReturn:
    raise BadInput(
        f"{path}: the key {shown(key)} means {what}, which the analysis cannot model; give the "
        "nearest shape as layers, hidden, heads and so on"
    )


def _refuse_foreign_parts(config: Mapping[str, Any], path: str, *, known: bool) -> None:
    if isinstance(config.get("text_config"), Mapping):
        tower = "vision_config" if "vision_config" in config else "text_config"
        raise BadInput(
            f"{path}: the key {tower!r} means a model of several parts, which the analysis cannot "
            "model; to count the language model alone, give the mapping under text_config"
        )
    kinds = config.get("layer_types") or ()
    if not isinstance(kinds, list | tuple) or any(kind not in _ATTENTION_TYPES for kind in kinds):
        _refuse(path, "layer_types", "layers other than attention")
    for key, value in config.items():
        sizes_a_part = value and not isinstance(value, str) and key not in _PLAIN_CONFIGS
        if sizes_a_part and _FOREIGN.search(str(key)):
            _refuse(path, key, "something other than a plain transformer decoder")
    if known:
        return
    for key, value in config.items():
        is_size = type(value) is int and value > 0
        if is_size and key not in _SHAPE_KEYS and not _NOT_A_SIZE.search(str(key)):
            _refuse(path, key, "a part of an unknown model_type")
    if config.get("num_experts_per_tok") and "moe_intermediate_size" not in config:
        _refuse(path, "num_experts_per_tok", "experts of unknown width")
    activation = config.get("hidden_act", None if "model_type" in config else "silu")
    if activation not in ("silu", "swiglu"):
        _refuse(path, "hidden_act" if activation else "model_type", "an MLP of unknown form")


def _read_attention(config: Mapping[str, Any], shape: dict[str, Any], path: str) -> None:
    def is_set(key: str, default: bool = False) -> bool:
        return default if config.get(key) is None else flag(config[key], f"{path}.{key}")

    one_kv_head = shape["name"] in ("gpt_bigcode", "falcon")
    if is_set("multi_query", one_kv_head) and not is_set("new_decoder_architecture"):
        shape["kv_heads"] = 1
    if is_set("mlp_bias") or is_set("use_bias"):
        shape["bias"] = "all"
    elif is_set("attention_bias") or is_set("qkv_bias") or is_set("use_qkv_bias"):
        shape.setdefault("bias", "attention")
    if is_set("use_qk_norm"):
        shape.setdefault("qk_norm", "head")
    if shape.get("kv_lora_rank"):
        shape["kv_heads"] = shape["heads"]


def _read_experts(config: Mapping[str, Any], shape: dict[str, Any], path: str) -> None:
    if not shape.get("experts"):
        for name in ("top_k", "expert_ffn", "shared_ffn", "dense_layers", "moe_every"):
            shape.pop(name, None)
        return
    if "top_k" not in shape:
        raise BadInput(f"{path}.num_experts_per_tok is required")
    shared = 1 if shape["name"] == "llama4_text" else 0
    for key in _SHARED_EXPERTS:
        shared = count(1024, least=0)(config.get(key) or shared, f"{path}.{key}")
    shape.setdefault("shared_ffn", shared * shape.get("expert_ffn", 0))

    listed = several(count(1024, least=0), 1024)(
        config.get("mlp_only_layers") or (), f"{path}.mlp_only_layers"
    )
    kinds = several(text, 1024)(config.get("mlp_layer_types") or (), f"{path}.mlp_layer_types")
    dense = sorted(listed) or [index for index, kind in enumerate(kinds) if kind == "dense"]
    if dense != list(range(len(dense))):
        key = "mlp_only_layers" if listed else "mlp_layer_types"
        _refuse(path, key, "dense layers among those with experts")
    if dense:
        shape["dense_layers"] = len(dense)
