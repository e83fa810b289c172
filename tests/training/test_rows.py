import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.accuracy.predictions import predict
from benchmarks.accuracy.row_spec import spec_of

SHAPE = {"layers": 32, "hidden": 4096, "heads": 32, "vocab": 128256, "seq_len": 4096}
DTYPES = ["bf16", "fp16", "fp32"]
BOTH = [True, False]
VALUES = {
    "framework": ["megatron", "nanotron", "torchtitan", "hf", "deepspeed", "torchtune"],
    "framework_version": ["abc (2025-01-01)", "2026-03", "transformers 5.0, torch 2.10"],
    "device": ["H100-80GB", "Ascend-NPU", "unknown-80GB", "A100", "TPU"],
    "device_memory_gib": [23.6, 79],
    "world_size": [64],
    "model": ["qwen3-8b-4layer", "olmo2-7b", "mine"],
    "ffn": [0, 14336],
    "kv_heads": [1, 8],
    "head_dim": [64],
    "tied": BOTH,
    "vocab_pad_multiple": [1, 128],
    "mlp": ["swiglu", "gelu"],
    "position_embedding": ["rope", "learned", "alibi"],
    "dropout": [0, 0.1],
    "experts": [0, 8],
    "expert_ffn": [0, 1024],
    "shared_experts": [0, 2],
    "dense_layers": [0, 1, 32],
    "q_lora_rank": [1536],
    "kv_lora_rank": [512],
    "qk_rope_dim": [64],
    "v_head_dim": [128],
    "mtp_layers": [0, 1],
    "micro_batch": [1, 2],
    "grad_accum": [4, 16],
    "global_batch": [2048],
    "precision": DTYPES,
    "fp8": BOTH,
    "param_dtype": DTYPES,
    "master_weights": BOTH,
    "grad_dtype": DTYPES,
    "optimizer": ["adamw", "adamw_8bit", "paged_adamw_8bit"],
    "optimizer_state_dtype": [*DTYPES, "int8"],
    "optimizer_in_backward": BOTH,
    "tp": [1, 2],
    "pp": [1, 4],
    "vpp": [1, 2],
    "cp": [1, 2],
    "ep": [1, 2],
    "etp": [1, 2],
    "zero_stage": [0, 1, 2, 3],
    "shard_degree": [1, 4],
    "reshard_after_forward": BOTH,
    "sequence_parallel": BOTH,
    "cp_kind": ["ring", "all_gather", "all_to_all", "hybrid"],
    "recompute": ["none", "selective", "full"],
    "recompute_detail": ["op", "every_2nd_layer", "core_attn", "moe, layernorm,newer_module"],
    "flash_attention": BOTH,
    "compile": BOTH,
    "loss": ["standard", "compiled", "chunked", "fused_native", "fused_te"],
    "offload": ["none", "activations", "params_and_optimizer"],
    "moe_balanced": BOTH,
    "expandable_segments": BOTH,
    "lora_rank": [0, 16],
    "lora_targets": [["qkv_fused", "gate_up_fused"], ["q", "v", "output"], ["all"], "q,v"],
    "lora_dropout": [0, 0.1],
    "base_quant": ["nf4"],
    "rank": ["max", "first", "last", "mean", "unknown"],
}
ROWS = st.fixed_dictionaries({key: st.sampled_from([None, *each]) for key, each in VALUES.items()})


@settings(max_examples=300)
@given(ROWS)
def test_a_row_gets_figures_whatever_it_states_or_leaves_null(row):
    said = predict(SHAPE | row | {"top_k": 2, "dp": None if row["world_size"] else 4})

    assert "unsupported" not in said
    assert 0 < said["allocated_gib"] <= said["reserved_gib"] < said["device_gib"]


def test_what_a_row_leaves_null_follows_from_its_other_keys():
    spec = spec_of(SHAPE | {"world_size": 16, "tp": 2, "grad_accum": 4, "global_batch": 64})

    assert (spec.parallelism.dp, spec.micro_batch) == (8, 2)


@pytest.mark.parametrize(
    ("device", "verdict"), [("new-24GB", "EXCEEDS"), ("new-512GB", "FITS"), ("new", "TIGHT")]
)
def test_an_unknown_device_is_judged_by_the_size_in_its_name_or_not_at_all(device, verdict):
    assert predict(SHAPE | {"device": device})["verdict"] == verdict


@pytest.mark.parametrize(
    ("framework", "older", "newer", "field"),
    [
        (
            "hf",
            "transformers 4.48.1, torch 2.4.1",
            "transformers 5.1, torch 2.10",
            "fused_optimizer",
        ),
        ("torchtitan", "f738a03bf (2025-08-22)", "d9bdfbb20 (2025-11-15)", "keep_logits"),
    ],
)
def test_the_version_picks_defaults_that_changed(framework, older, newer, field):
    old, new = (
        spec_of(SHAPE | {"framework": framework, "framework_version": each})
        for each in (older, newer)
    )

    assert new == old.varied(**{field: not getattr(old, field)})


def test_a_cache_that_cannot_fit_the_device_is_not_reported():
    row = SHAPE | {"framework": "nanotron", "tp": 32, "micro_batch": 48, "grad_accum": 4}

    roomy, full = (predict(row | {"device_memory_gib": size}) for size in (1000, 79))

    assert full["allocated_gib"] == roomy["allocated_gib"]
    assert full["device_gib"] < 79 < roomy["reserved_gib"]
