"""Well-known models by name. The shapes are those of their publishers' configurations."""

import difflib
import re
from dataclasses import replace
from typing import Any

from extender.errors import BadInput
from extender.training.keys import folded, shown
from extender.training.model import Model


def _model(
    name: str, layers: int, hidden: int, ffn: int, heads: int, kv_heads: int, **rest: Any
) -> Model:
    shape = {"layers": layers, "hidden": hidden, "ffn": ffn, "heads": heads, "kv_heads": kv_heads}
    fields: dict[str, Any] = shape | {"head_dim": 128} | rest
    return Model(name=name, **fields)


def _experts(top_k: int, of: int, width: int, shared: int = 0, dense: int = 0) -> dict[str, Any]:
    return {
        "experts": of,
        "top_k": top_k,
        "expert_ffn": width,
        "shared_ffn": shared * width,
        "dense_layers": dense,
    }


_LLAMA_2: dict[str, Any] = {"vocab": 32000}
_LLAMA_3: dict[str, Any] = {"vocab": 128256}
_OLMO_2: dict[str, Any] = {"vocab": 100352, "qk_norm": "full"}
_OLMO_3: dict[str, Any] = {"vocab": 100278, "qk_norm": "full"}
_QWEN_2: dict[str, Any] = {"vocab": 152064, "bias": "qkv"}
_QWEN_3: dict[str, Any] = {"vocab": 151936, "qk_norm": "head"}
_LATENT = {"kv_lora_rank": 512, "rope_dim": 64, "v_head_dim": 128}
_DEEPSEEK_V2_LITE = _experts(6, 64, 1408, shared=2, dense=1) | _LATENT | {"vocab": 102400}
_DEEPSEEK_V3 = _experts(8, 256, 2048, shared=1, dense=3) | _LATENT
_DEEPSEEK_V3 |= {"vocab": 129280, "q_lora_rank": 1536, "mtp_layers": 1}
_TRINITY_LARGE = _experts(4, 256, 3072, shared=1, dense=6)
_TRINITY_LARGE |= {"vocab": 200192, "gated_attention": True, "qk_norm": "head", "norms": 4}
_GPT_3: dict[str, Any] = {"vocab": 50257, "tied": True, "positions": 2048, "dropout": 0.1}
_GPT_3 |= {"mlp": "gelu", "norm": "layer", "bias": "all"}

_MODELS = (
    _model("llama-2-7b", 32, 4096, 11008, 32, 32, **_LLAMA_2),
    _model("llama-2-13b", 40, 5120, 13824, 40, 40, **_LLAMA_2),
    _model("llama-2-70b", 80, 8192, 28672, 64, 8, **_LLAMA_2),
    _model("llama-3.1-8b", 32, 4096, 14336, 32, 8, **_LLAMA_3),
    _model("llama-3.1-70b", 80, 8192, 28672, 64, 8, **_LLAMA_3),
    _model("llama-3.1-405b", 126, 16384, 53248, 128, 8, **_LLAMA_3),
    _model("llama-3.2-1b", 16, 2048, 8192, 32, 8, head_dim=64, tied=True, **_LLAMA_3),
    _model("llama-3.2-3b", 28, 3072, 8192, 24, 8, tied=True, **_LLAMA_3),
    _model("mistral-7b", 32, 4096, 14336, 32, 8, vocab=32000),
    _model("mistral-7b-v0.3", 32, 4096, 14336, 32, 8, vocab=32768),
    _model("mixtral-8x7b", 32, 4096, 14336, 32, 8, vocab=32000, **_experts(2, 8, 14336)),
    _model("mixtral-8x22b", 56, 6144, 16384, 48, 8, vocab=32000, **_experts(2, 8, 16384)),
    _model("olmo-2-7b", 32, 4096, 11008, 32, 32, **_OLMO_2),
    _model("olmo-2-32b", 64, 5120, 27648, 40, 8, **_OLMO_2),
    _model("olmo-3-7b", 32, 4096, 11008, 32, 32, **_OLMO_3),
    _model("olmo-3-32b", 64, 5120, 27648, 40, 8, **_OLMO_3),
    _model("qwen2.5-0.5b", 24, 896, 4864, 14, 2, head_dim=64, tied=True, vocab=151936, bias="qkv"),
    _model("qwen2.5-1.5b", 28, 1536, 8960, 12, 2, tied=True, vocab=151936, bias="qkv"),
    _model("qwen2.5-3b", 36, 2048, 11008, 16, 2, tied=True, vocab=151936, bias="qkv"),
    _model("qwen2.5-7b", 28, 3584, 18944, 28, 4, **_QWEN_2),
    _model("qwen2.5-14b", 48, 5120, 13824, 40, 8, **_QWEN_2),
    _model("qwen2.5-32b", 64, 5120, 27648, 40, 8, **_QWEN_2),
    _model("qwen2.5-72b", 80, 8192, 29568, 64, 8, **_QWEN_2),
    _model("qwen3-0.6b", 28, 1024, 3072, 16, 8, tied=True, **_QWEN_3),
    _model("qwen3-1.7b", 28, 2048, 6144, 16, 8, tied=True, **_QWEN_3),
    _model("qwen3-4b", 36, 2560, 9728, 32, 8, tied=True, **_QWEN_3),
    _model("qwen3-8b", 36, 4096, 12288, 32, 8, **_QWEN_3),
    _model("qwen3-14b", 40, 5120, 17408, 40, 8, **_QWEN_3),
    _model("qwen3-32b", 64, 5120, 25600, 64, 8, **_QWEN_3),
    _model("qwen3-30b-a3b", 48, 2048, 6144, 32, 4, **_QWEN_3, **_experts(8, 128, 768)),
    _model("qwen3-235b-a22b", 94, 4096, 12288, 64, 4, **_QWEN_3, **_experts(8, 128, 1536)),
    _model("deepseek-v2-lite", 27, 2048, 10944, 16, 16, **_DEEPSEEK_V2_LITE),
    _model("deepseek-v3", 61, 7168, 18432, 128, 128, **_DEEPSEEK_V3),
    _model("trinity-large", 60, 3072, 12288, 48, 8, **_TRINITY_LARGE),
    _model("gpt-3-175b", 96, 12288, 49152, 96, 96, **_GPT_3),
)
_SAME_SHAPE = {
    "llama-3-8b": "llama-3.1-8b",
    "llama-3-70b": "llama-3.1-70b",
    "llama-3.3-70b": "llama-3.1-70b",
    "olmo-3.1-32b": "olmo-3-32b",
    "deepseek-v3-671b": "deepseek-v3",
    "deepseek-r1": "deepseek-v3",
    "gpt-3": "gpt-3-175b",
}

PRESETS = {model.name: model for model in _MODELS}
PRESETS |= {name: replace(PRESETS[same], name=name) for name, same in _SAME_SHAPE.items()}
_BY_FOLDED_NAME = {folded(name).replace(".", ""): model for name, model in PRESETS.items()}

# What a hub's name adds to the architecture's: the owner, a date such as 1124, and the tuning.
_DECORATION = re.compile(
    r"^.*/|meta-(?=llama)|-(\d{4}|instruct|chat|base|hf|think(ing)?|preview|v0\.[12])(?=-|$)"
)


def preset(name: object, path: str = "model") -> Model:
    bare = _DECORATION.sub("", str(name)[:200].strip().lower())
    if model := _BY_FOLDED_NAME.get(folded(bare).replace(".", "")):
        return model
    alike = difflib.get_close_matches(bare, PRESETS, n=1, cutoff=0.7)
    hint = f"; did you mean {alike[0]}?" if alike else "."
    raise BadInput(
        f"{path}: no preset is named {shown(name)}{hint} "
        "For any other model give the mapping from its config.json"
    )
