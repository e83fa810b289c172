"""A row's configuration keys, translated into the product's own spec."""

import re
from collections.abc import Collection
from typing import Any

from benchmarks.accuracy.runs import Row
from extender.errors import BadInput
from extender.training.keys import count, folded
from extender.training.presets import PRESETS
from extender.training.spec import LINEAR_LAYERS, RECOMPUTE_MODULES, Spec, spec_from_mapping

# Keys that mean the same in a row and in a spec, which takes snake_case too.
_MODEL_KEYS = (
    "layers hidden ffn heads kv_heads head_dim vocab tied mlp dropout experts top_k expert_ffn "
    "dense_layers q_lora_rank kv_lora_rank v_head_dim mtp_layers"
)
_SPEC_KEYS = (
    "framework seq_len micro_batch grad_accum precision fp8 param_dtype master_weights grad_dtype "
    "optimizer optimizer_in_backward recompute flash_attention compile loss expandable_segments"
)
_LAYOUT_KEYS = "tp pp vpp cp ep etp dp sequence_parallel cp_kind reshard_after_forward"
# Rows have no keys for these, so they come from the preset whose family the row names.
_FAMILY_TRAITS = ("qk_norm", "norms", "bias", "gated_attention")
_FAMILIES = {
    folded(match[0]): model
    for name, model in PRESETS.items()
    if (match := re.match(r"qwen[\d.]+|olmo-\d|trinity", name))
}
_COUNT = count(1 << 26, least=0)


def spec_of(row: Row) -> Spec:
    """Reads configuration keys only. A missing or null key takes the framework's default."""
    try:
        mapping = _picked(row, _SPEC_KEYS) | _batch(row) | _state(row) | _recompute(row)
        mapping |= {"model": _model(row), "parallelism": _layout(row), "lora": _lora(row)}
        mapping["vocab_multiple"] = row.get("vocab_pad_multiple") or 1
        mapping["moe_capacity"] = 1 if row.get("moe_balanced") else None
        return spec_from_mapping(mapping | _of_version(row))
    except TypeError as error:
        raise BadInput(f"a key has a value of the wrong type: {error}") from error


def _picked(row: Row, keys: str) -> dict[str, Any]:
    return {key: row.get(key) for key in keys.split()}


def _number(row: Row, key: str, default: int = 1) -> int:
    return int(_COUNT(row.get(key) or default, key))


def _known(names: Any, known: Collection[str]) -> list[str]:
    """Those of a list, or of a text with commas, that bear on the analysis."""
    listed = re.split(r"[,\s]+", names) if isinstance(names, str) else names or ()
    return sorted({name for name in listed if name in known})


def _model(row: Row) -> dict[str, Any]:
    model = _picked(row, _MODEL_KEYS) | {"rope_dim": row.get("qk_rope_dim")}
    model |= {key: row.get(key) or None for key in ("ffn", "expert_ffn")}
    if row.get("experts"):
        width = _number(row, "expert_ffn", 0) or _number(row, "ffn", 0)
        model["shared_ffn"] = _number(row, "shared_experts", 0) * width
    if row.get("position_embedding") == "learned":
        model["positions"] = row.get("seq_len")
    if row.get("mlp") == "gelu":
        model["norm"] = "layer"
    for family, preset in _FAMILIES.items():
        if folded(row.get("model")).startswith(family):
            model |= {trait: getattr(preset, trait) for trait in _FAMILY_TRAITS}
    return model


def _dp(row: Row) -> int:
    replica = _number(row, "tp") * _number(row, "pp") * _number(row, "cp")
    return _number(row, "dp", 0) or _number(row, "world_size") // replica or 1


def _layout(row: Row) -> dict[str, Any]:
    layout = _picked(row, _LAYOUT_KEYS) | {"dp": _dp(row), "zero": row.get("zero_stage")}
    layout["stage_layers"] = row.get("pp_layers")
    if row.get("zero_stage") != 0:
        layout["shard"] = row.get("shard_degree")
    # Frameworks ignore these where they have nothing to act on, and a spec refuses them.
    if not row.get("experts"):
        layout |= {"ep": None, "etp": None}
    if _number(row, "pp") == 1:
        layout["vpp"] = None
    return layout


def _batch(row: Row) -> dict[str, Any]:
    if row.get("grad_accum") is None:
        return {"global_batch": row.get("global_batch")}
    stated = _number(row, "global_batch") // (_number(row, "grad_accum") * _dp(row))
    return {"micro_batch": row.get("micro_batch") or stated or None}


def _state(row: Row) -> dict[str, Any]:
    offload, moments = row.get("offload"), row.get("optimizer_state_dtype")
    spec = {"offload": "parameters,optimizer" if offload == "params_and_optimizer" else offload}
    if moments in ("int8", "fp8"):
        paged = "paged" in str(row.get("optimizer"))
        spec["optimizer"] = "paged-adamw-8bit" if paged else "adamw-8bit"
    # Naming the moments' type where it is the usual one would mean a precision-aware optimizer.
    elif moments != ("fp32" if row.get("master_weights") else row.get("param_dtype")):
        spec["optimizer_dtype"] = moments
    return spec


def _recompute(row: Row) -> dict[str, Any]:
    detail = row.get("recompute_detail")
    if detail == "every_2nd_layer":
        return {"recompute": "full", "recompute_every": 2}
    if row.get("recompute") == "selective":
        return {"recompute_modules": _known(detail, RECOMPUTE_MODULES)}
    return {}


def _lora(row: Row) -> dict[str, Any] | None:
    if not row.get("lora_rank"):
        return None
    listed = row.get("lora_targets") or ()
    text = listed if isinstance(listed, str) else ",".join(listed)
    # A fused gate and up has one adapter. Those on the head or a router are too small to matter.
    names = re.sub("_fused|_proj|gate_(?=up)", "", text)
    return {
        "rank": row["lora_rank"],
        "targets": _known(names, LINEAR_LAYERS) or None,
        "dropout": row.get("lora_dropout"),
        "quantize": row.get("base_quant"),
    }


def _of_version(row: Row) -> dict[str, Any]:
    """Defaults that changed between a framework's versions."""
    framework, version = row.get("framework"), str(row.get("framework_version"))
    spec: dict[str, Any] = {}
    if "local layers" in version:
        spec["transformer_engine"] = False
    torch = re.search(r"\b(?:py)?torch (\d+)\.(\d+)", version, re.IGNORECASE)
    if framework in ("hf", "deepspeed") and torch and (int(torch[1]), int(torch[2])) >= (2, 8):
        spec["fused_optimizer"] = "unfused" not in version
    if framework == "torchtitan" and (date := re.search(r"\b20\d\d-\d\d(-\d\d)?", version)):
        spec["keep_logits"] = date[0] < "2025-10-22"
        if date[0] >= "2026" and row.get("loss") == "chunked":
            spec["loss"] = "fused-linear"
    return spec
