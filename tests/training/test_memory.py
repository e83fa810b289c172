import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from extender.errors import BadInput
from extender.hardware.catalogue import accelerator
from extender.training.frameworks import FRAMEWORKS
from extender.training.memory import TERMS, analyse
from extender.training.pipeline import stage_layers
from extender.training.presets import PRESETS
from extender.training.spec import read_spec, spec_from_mapping
from extender.training.verdict import Verdict, demand, judge, refusal, slice_bytes, summary
from extender.units import GIB

H100 = accelerator("h100-80gb")


def job(model="llama-3.1-8b", framework="megatron", seq_len=8192, layout=None, **keys):
    given = {"model": model, "framework": framework, "seqLen": seq_len, "parallelism": layout}
    return spec_from_mapping(given | keys)


def term(name, spec, stage=0):
    return analyse(spec).stages[stage].terms[name]


def verdict_on(name, spec, stages=None):
    device = accelerator(name)
    return judge(analyse(spec), device, device.usable_bytes, stages).verdict


def test_llama_8b_under_fsdp_fits_80_gb_and_is_refused_on_24_and_32():
    spec = job(framework="torchtitan", layout={"dp": 8})

    verdicts = [verdict_on(name, spec) for name in ("h100-80gb", "v100-32gb", "rtx-4090")]

    assert verdicts == [Verdict.FITS, Verdict.EXCEEDS, Verdict.EXCEEDS]


@pytest.mark.parametrize(
    ("framework", "layout", "keys", "bytes_each"),
    [
        ("megatron", {}, {}, 18),
        ("megatron", {"zero": 1}, {}, 6 + 12 / 8),
        ("megatron", {"zero": 1}, {"precision": "fp16"}, 4 + 12 / 8),
        ("megatron", {"zero": 1}, {"optimizerDtype": "bf16", "gradDtype": "bf16"}, 4 + 6 / 8),
        ("megatron", {"zero": 1, "cp": 2}, {}, 6 + 12 / 16),
        ("torchtitan", {}, {}, 16 / 8),
        ("torchtitan", {"shard": 4}, {}, 16 / 4),
        ("torchtitan", {}, {"optimizer": "muon"}, (12 + 4 * 0.1308) / 8),
        ("deepspeed", {"zero": 2}, {}, 2 + 14 / 8),
        ("deepspeed", {"zero": 3}, {}, 16 / 8),
        ("deepspeed", {"zero": 2}, {"offload": "optimizer"}, 2),
        ("hf", {}, {}, 8),
        ("hf", {}, {"optimizer": "adamw-8bit"}, 6.03),
        ("hf", {}, {"lora": {"rank": 1}}, 2.005),
    ],
)
def test_model_state_has_its_known_bytes_a_parameter(framework, layout, keys, bytes_each):
    analysis = analyse(job(framework=framework, layout={"dp": 8} | layout, gradAccum=2, **keys))

    state = sum(analysis.stages[0].terms[name] for name in ("weights", "gradients", "optimizer"))

    assert state / analysis.parameters == pytest.approx(bytes_each, rel=0.001)


def test_a_fused_layer_saves_the_tensors_that_can_be_counted_by_hand():
    hidden, kv, ffn = 4096, 1024, 14336
    by_hand = 32 * 2 * 8192 * (4 * hidden + 2 * hidden + 2 * kv + 3 * ffn)

    assert term("activations", job()) == pytest.approx(by_hand, rel=0.005)
    assert term("activations", job(layout={"tp": 4})) == pytest.approx(by_hand / 4, rel=0.005)
    assert term("activations", job(layout={"cp": 4})) == pytest.approx(by_hand / 4, rel=0.005)


def test_gpt_3_saves_what_korthikanti_et_al_derive():
    s, h, a, t = 2048, 12288, 96, 8
    spec = job(
        "gpt-3", seq_len=s, layout={"tp": t, "sequenceParallel": False}, flashAttention=False
    )

    per_layer = s * h * (10 + 24 / t + 5 * a * s / (h * t))

    assert term("activations", spec) == pytest.approx(96 * per_layer, rel=0.01)


@pytest.mark.parametrize(
    ("layout", "microbatches", "times_unpipelined"),
    [
        ({"pp": 4}, 16, 1),
        ({"pp": 4}, 2, 2 / 4),
        ({"pp": 4, "vpp": 2}, 16, 1 + 3 / 8),
        ({"pp": 4, "schedule": "gpipe"}, 16, 4),
    ],
)
def test_the_first_stage_holds_what_its_schedule_keeps_in_flight(
    layout, microbatches, times_unpipelined
):
    held = term("activations", job(layout=layout, gradAccum=microbatches))

    assert held / term("activations", job()) == pytest.approx(times_unpipelined, rel=0.04)


@pytest.mark.parametrize(
    ("model", "framework", "pp", "layers"),
    [
        ("llama-3.1-8b", "nanotron", 2, (18, 14)),
        ("llama-3.1-8b", "nanotron", 8, (5, 4, 4, 5, 4, 4, 4, 2)),
        ("llama-3.1-8b", "torchtitan", 4, (8, 9, 8, 7)),
        ("llama-3.1-405b", "megatron", 8, (15, 16, 16, 16, 16, 16, 16, 15)),
    ],
)
def test_layers_are_split_as_the_framework_splits_them(model, framework, pp, layers):
    assert stage_layers(job(model, framework, layout={"pp": pp})) == layers


def test_expert_parallelism_divides_expert_weights_and_leaves_activations():
    alone, split = (analyse(job("mixtral-8x7b", layout={"dp": 8, "ep": ep})) for ep in (1, 8))

    assert alone.stages[0].expert_parameters == 8 * split.stages[0].expert_parameters
    assert alone.stages[0].terms["activations"] == split.stages[0].terms["activations"]
    assert "moeCapacity" in split.warnings[0]


def test_more_recompute_needs_less():
    ladder = [
        {},
        {"recompute": "selective", "recomputeModules": "layernorm"},
        {"recompute": "full", "recomputeLayers": 8},
        {"recompute": "full", "recomputeEvery": 2},
        {"recompute": "selective", "recomputeModules": "layernorm, mlp"},
        {"recompute": "full"},
    ]

    needs = [analyse(job(**keys)).worst().device_bytes for keys in ladder]

    assert needs == sorted(set(needs), reverse=True)


def test_a_long_pipeline_does_not_fragment_by_what_it_holds():
    one, many = (job(layout={"pp": 8}, gradAccum=microbatches) for microbatches in (1, 8))

    assert term("activations", many) > 5 * term("activations", one)
    assert term("fragmentation", many) == pytest.approx(term("fragmentation", one), rel=0.01)


def test_fsdp1_holds_each_frozen_layers_input_and_its_gradient():
    def activations(framework):
        keys = {"recompute": "full", "lora": {"rank": 8}}
        return term(
            "activations", job("llama-2-70b", framework, layout={"dp": 2, "zero": 3}, **keys)
        )

    assert activations("hf") - activations("deepspeed") == pytest.approx(80 * 8192 * 8192 * 2)


def test_the_trainer_accumulates_whole_gradients_under_fsdp_unless_told_not_to():
    deferring, syncing = (
        analyse(job("llama-3.1-70b", "hf", layout={"dp": 32, "zero": 3} | keys, gradAccum=4))
        for keys in ({}, {"deferReduction": False})
    )

    extra = deferring.worst().allocated_bytes - syncing.worst().allocated_bytes
    assert extra == pytest.approx(2 * deferring.parameters, rel=0.001)
    assert "deferReduction" in deferring.warnings[0]
    assert not syncing.warnings


def test_kept_logits_cost_the_last_stage_one_tensor_a_microbatch():
    kept, freed = (
        job(framework="torchtitan", layout={"pp": 2, "dp": 8}, gradAccum=4, keepLogits=keep)
        for keep in (True, False)
    )

    assert term("logits", kept, 1) - term("logits", freed, 1) == 4 * 8192 * 128256 * 2
    assert analyse(kept).stages[0] == analyse(freed).stages[0]


def test_torchtitan_splits_experts_over_tp_until_ep_takes_its_ranks():
    def held(**layout):
        stages = analyse(job("mixtral-8x7b", "torchtitan", layout={"dp": 4} | layout)).stages
        return stages[0].expert_parameters

    assert held() == 4 * held(tp=4) == 2 * held(tp=4, ep=2)


def test_torchtunes_chunked_loss_keeps_fp32_chunks_unless_it_is_compiled():
    def logits(compiled):
        keys = {"compile": compiled, "lora": {"rank": 8}, "recompute": "full"}
        return term("logits", job("llama-3.2-1b", "torchtune", **keys))

    assert logits(False) > 3 * logits(True) > 0


def test_a_batch_given_in_tokens_is_pointed_out():
    assert "counts sequences, not tokens" in analyse(job(globalBatch="4m")).warnings[0]


def test_a_pod_is_judged_by_its_own_stages():
    spec = job("llama-3.1-70b", layout={"tp": 8, "pp": 4, "dp": 8, "zero": 1}, microBatch=4)

    assert verdict_on("h100-80gb", spec) == Verdict.EXCEEDS
    assert verdict_on("h100-80gb", spec, stages=[3]) == Verdict.FITS


def test_the_verdict_changes_at_the_edges_of_the_band():
    analysis = analyse(job(framework="torchtitan", layout={"dp": 8}))
    least, safe = demand(analysis, H100).least_bytes, slice_bytes(analysis, H100)

    verdicts = [judge(analysis, H100, size).verdict for size in (least - 1, least, safe - 1, safe)]

    assert verdicts == [Verdict.EXCEEDS, Verdict.TIGHT, Verdict.TIGHT, Verdict.FITS]


def test_the_band_is_wide_where_evidence_is_thin():
    def width(framework, device):
        wanted = demand(analyse(job(framework=framework, layout={"dp": 8, "zero": 3})), device)
        return wanted.safe_bytes / wanted.least_bytes

    assert width("megatron", H100) < 1.5
    assert width("megatron", accelerator("ascend-910b3")) > 2
    assert width("deepspeed", H100) > 2
    assert verdict_on("ascend-910b3", job("llama-3.1-70b", "deepspeed")) == Verdict.EXCEEDS


def test_a_refusal_never_shows_two_equal_figures():
    assert refusal(131 * GIB, H100.usable_bytes, "H100") == (
        "needs 131 GiB per device, exceeding the 79 GiB usable on H100"
    )
    assert "79.40 GiB per device, exceeding the 79.18 GiB" in refusal(
        int(79.4 * GIB), H100.usable_bytes, "H100"
    )


def test_a_tight_verdict_says_that_it_is_within_the_error():
    assert summary(Verdict.TIGHT, 82 * GIB, H100.usable_bytes, "H100") == (
        "needs 82 GiB per device of the 79 GiB usable on H100, within the estimate's error"
    )


def optional(**choices):
    return st.fixed_dictionaries({}, optional={k: st.sampled_from(v) for k, v in choices.items()})


SPECS = st.builds(
    lambda model, framework, layout, keys: (
        {"model": model, "framework": framework, "seqLen": 4096, "parallelism": layout} | keys
    ),
    st.sampled_from([*PRESETS, {"preset": "qwen3-30b-a3b", "moeEvery": 2, "mtpLayers": 2}]),
    st.sampled_from(list(FRAMEWORKS)),
    optional(
        tp=[2, 4],
        pp=[2, 3, 8, 16],
        vpp=[1, 1, 2],
        cp=[2],
        dp=[1, 8],
        ep=[1, 1, 1, 2],
        zero=[0, 1, 2, 3],
        schedule=["gpipe"],
        cpKind=["all-gather", "all-to-all"],
        sequenceParallel=[False],
    ),
    optional(
        gradAccum=[1, 32],
        recompute=["none", "selective", "full"],
        recomputeLayers=[0, 2],
        precision=["fp8", "fp16", "fp32"],
        paramDtype=["fp32", "bf16"],
        optimizer=["muon", "adamw-8bit", "adafactor"],
        offload=["activations", "optimizer,parameters"],
        lora=[{"rank": 8, "targets": ["q", "v"]}, {"rank": 64, "quantize": "nf4"}],
        loss=["chunked", "fused-linear"],
        flashAttention=[False],
        compile=[True],
    ),
)


@settings(max_examples=300, suppress_health_check=list(HealthCheck))
@given(SPECS)
def test_any_valid_spec_has_a_coherent_analysis_and_can_be_written_back(mapping):
    try:
        spec = spec_from_mapping(mapping)
    except BadInput:
        assume(False)
    analysis = analyse(spec)
    wanted = demand(analysis, H100)

    assert read_spec(spec.as_yaml()) == spec
    assert sum(stage.layers for stage in analysis.stages) == spec.model.layers
    assert wanted.least_bytes <= wanted.need_bytes <= wanted.safe_bytes
    for stage, larger in zip(
        analysis.stages, analyse(spec.varied(micro_batch=2)).stages, strict=True
    ):
        assert tuple(stage.terms) == TERMS
        assert min(stage.terms.values()) >= 0
        assert sum(stage.terms.values()) == stage.device_bytes
        assert stage.allocated_bytes <= stage.reserved_bytes < stage.device_bytes
        assert stage.allocated_bytes <= larger.allocated_bytes
        assert stage.device_bytes <= larger.device_bytes + len(TERMS)  # Each term is rounded down.
