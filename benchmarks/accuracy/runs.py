"""Rows in the form of `measured.jsonl`, and their translation into the product's own spec."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from extender.documents import read_document, read_text
from extender.errors import BadInput
from extender.hardware.catalogue import Accelerator, accelerator, recognise
from extender.training.keys import count, real
from extender.training.memory import Stage
from extender.training.spec import Spec, spec_from_mapping
from extender.units import GIB, MIB

Row = Mapping[str, Any]
COUNTERS = ("allocated", "reserved", "device")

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


def read_rows(path: Path) -> list[Row]:
    lines = read_text(path, max_bytes=256 * MIB).split("\n")
    rows = []
    for number, line in enumerate(lines, start=1):
        if line.strip():
            rows.append(read_document(line, f"{path}, line {number},"))
            if not isinstance(rows[-1], dict):
                raise BadInput(f"{path}, line {number}, is not a JSON object")
    return rows


def spec_of(row: Row) -> Spec:
    """Reads configuration keys only. A missing or null key takes the framework's default."""
    try:
        return spec_from_mapping(_mapping(row))
    except TypeError as error:
        raise BadInput(f"a key has a value of the wrong type: {error}") from error


def device_of(row: Row) -> tuple[Accelerator | None, int]:
    """The accelerator, if it is known, and its usable bytes."""
    name, size_gib = str(row.get("device")), row.get("device_memory_gib")
    size = int(real(0, 1 << 20)(size_gib, "device_memory_gib") * GIB) if size_gib else 0
    known = recognise(name, size // MIB)
    if known is None and "ascend" in name.lower():
        known = accelerator("ascend-910b")
    if not size and known is None:
        raise BadInput(f"the memory of device {name!r} is not known; give device_memory_gib")
    return known, size or known.usable_bytes


def figures_gib(row: Row, stages: Sequence[Stage]) -> dict[str, float]:
    """Each counter's peak, for the rank that the row's measurement is from."""
    rank = row.get("rank")
    among = stages[:1] if rank == "first" else stages[-1:] if rank == "last" else stages
    figures = {}
    for counter in COUNTERS:
        sizes = [getattr(stage, f"{counter}_bytes") / GIB for stage in among]
        figures[counter] = sum(sizes) / len(sizes) if rank == "mean" else max(sizes)
    return figures


def measured_gib(row: Row) -> dict[str, float]:
    return {name: size for name in COUNTERS if (size := row.get(f"peak_{name}_gib"))}


def is_scored(row: Row) -> bool:
    """Quality A or B, and not a first step, which peaks before the optimizer's state exists."""
    return row.get("quality") != "C" and row.get("peak_window") != "first_step"


def _picked(row: Row, keys: str) -> dict[str, Any]:
    return {key: row.get(key) for key in keys.split()}


def _mapping(row: Row) -> dict[str, Any]:
    spec = _picked(row, _SPEC_KEYS)
    spec["model"] = _model(row)
    spec["parallelism"] = _picked(row, _LAYOUT_KEYS) | {
        "zero": row.get("zero_stage"),
        "shard": row.get("shard_degree") if row.get("zero_stage") else None,
        "stage_layers": row.get("pp_layers"),
    }
    if row.get("grad_accum") is None:
        spec["global_batch"] = row.get("global_batch")
    spec["vocab_multiple"] = row.get("vocab_pad_multiple") or 1
    spec["moe_capacity"] = 1 if row.get("moe_balanced") else None
    offload = row.get("offload")
    spec["offload"] = "parameters,optimizer" if offload == "params_and_optimizer" else offload
    # Naming the moments' type where it is the usual one would mean a precision-aware optimizer.
    usual = "fp32" if row.get("master_weights") else row.get("param_dtype")
    if row.get("optimizer_state_dtype") not in (usual, "int8"):
        spec["optimizer_dtype"] = row.get("optimizer_state_dtype")
    if "local layers" in str(row.get("framework_version")):
        spec["transformer_engine"] = False
    detail = row.get("recompute_detail")
    if detail == "every_2nd_layer":
        spec |= {"recompute": "full", "recompute_every": 2}
    elif detail != "op" and row.get("recompute") == "selective":
        spec["recompute_modules"] = detail
    if row.get("lora_rank"):
        spec["lora"] = {
            "rank": row["lora_rank"],
            "targets": [str(each).removesuffix("_fused") for each in row.get("lora_targets") or ()]
            or None,
            "dropout": row.get("lora_dropout"),
            "quantize": row.get("base_quant"),
        }
    return spec


def _model(row: Row) -> dict[str, Any]:
    model = _picked(row, _MODEL_KEYS) | {"rope_dim": row.get("qk_rope_dim")}
    model["ffn"] = row.get("ffn") or None
    if row.get("experts"):
        model["shared_ffn"] = math.prod(
            count(1 << 20, least=0)(row.get(key) or 0, key)
            for key in ("shared_experts", "expert_ffn")
        )
    if row.get("position_embedding") == "learned":
        model["positions"] = row.get("seq_len")
    if row.get("mlp") == "gelu":
        model["norm"] = "layer"
    return model
