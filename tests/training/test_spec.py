import re
from pathlib import Path

import pytest

from extender.errors import BadInput
from extender.hardware.catalogue import ACCELERATORS
from extender.training.model import MODEL_READERS
from extender.training.parallelism import PARALLELISM
from extender.training.presets import PRESETS
from extender.training.spec import Spec, read_spec

CLEAN = """\
model: llama-3.1-70b
framework: megatron
seqLen: 8192
globalBatch: 1024
recompute: selective
parallelism: {tp: 8, pp: 4, dp: 8, zero: 1}
"""


@pytest.mark.parametrize(
    "typed",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n\r\n"),
        CLEAN.replace("llama-3.1-70b", "Llama-3.1-70B"),
        CLEAN.replace("llama-3.1-70b", "meta-llama/Meta-Llama-3.1-70B-Instruct"),
        CLEAN.replace("llama-3.1-70b", "Llama 3.1 70B"),
        CLEAN.replace("llama-3.1-70b", "llama3_1_70b"),
        CLEAN.replace("zero: 1", "zero: ZeRO-1") + "optimizer: adamw_torch_fused\noffload: false",
        CLEAN.replace("megatron", "Megatron-LM").replace("selective", "Selective"),
        CLEAN.replace("8192", "8k").replace("1024", "1K"),
        CLEAN.replace("8192", "8,192").replace("tp: 8", "TP: '8'"),
        CLEAN.replace("seqLen", "seq_len").replace("1024", "1024.0"),
        '{"model": "llama-3.1-70b", "seqLen": 8192, "globalBatch": 1024, "microBatch": null,'
        '"recompute": "selective", "parallelism": {"tp": 8, "pp": 4, "dp": 8, "zero": 1}}',
    ],
)
def test_a_spec_as_people_type_it_reads_like_the_clean_one(typed):
    assert {read_spec(typed)} == {read_spec(CLEAN)}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seqLen", "seqLength", "unknown key 'seqLength'; did you mean seqLen?"),
        ("zero", "zeros", "unknown key 'parallelism.zeros'; did you mean parallelism.zero?"),
        ("recompute: selective", "cp: 2", "unknown key 'cp'; did you mean parallelism.cp?"),
        ("tp:", "tensor_model_parallel_size:", "did you mean parallelism.tp?"),
        ("recompute: selective", "gpus: 8", "did you mean parallelism.dp?"),
        ("recompute: selective", "gradient_checkpointing: true", "did you mean recompute?"),
        ("llama-3.1-70b", "gemma-3-27b", "no preset is named 'gemma-3-27b'. For any other"),
        ("70b", "70", "did you mean llama-3.1-70b?"),
        ("seqLen: 8192", "", "seqLen is required"),
        ("recompute: selective", "seq_len: 1", "seqLen is given twice"),
        ("8192", "1e30", "seqLen must be a whole number from 1 to 16,777,216, got 1e+30"),
        ("8192", "8.192", "seqLen must be a whole number"),
        ("8192", "true", "seqLen must be a whole number"),
        ("pp: 4", "pp: 1000000", "parallelism.pp must be a whole number from 1 to 128"),
        ("dp: 8", "dp: 1m", "is 33,554,432 devices"),
        ("selective", "some", "recompute must be one of none, selective, full, got 'some'"),
        ("{tp: 8, pp: 4, dp: 8, zero: 1}", "8", "parallelism must be a mapping"),
        ("tp: 8", "tp: 6", "parallelism.tp 6 does not divide the model's 64 heads"),
        ("1024", "1020", "globalBatch 1020 is not a multiple of microBatch 1 x dp 8"),
        ("recompute: selective", "gradAccum: 3", "is not microBatch 1 x dp 8 x gradAccum 3"),
        ("zero: 1", "cp: 3", "seqLen 8192 is not a multiple of parallelism.cp 3"),
        ("zero: 1", "ep: 2", "parallelism.ep is 2, but the model has no experts"),
        ("zero: 1", "shard: 3", "parallelism.shard 3 does not divide dp 8 x cp 1"),
        ("zero: 1", "stageLayers: [20, 20, 20, 19]", "adds up to 79 layers, but the model has 80"),
        ("pp: 4", "pp: 81", "is more than the model's 80 layers"),
        ("dp: 8", "dp: 512, vpp: 2", "a microbatch for each of pp 4 stages, but a step has 2"),
        ("recompute: selective", "lora: {dropout: 0.1}", "lora.rank is required"),
        ("recompute", "#" * 70_000, "larger than the limit of 64 KiB"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_spec_is_refused_with_the_field_and_the_numbers(old, new, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        read_spec(CLEAN.replace(old, new))


def test_the_job_fills_an_open_dp_and_must_agree_with_a_given_one():
    open_spec = read_spec(CLEAN.replace("dp: 8, ", ""))

    assert open_spec.devices is None
    assert open_spec.sized(256) == read_spec(CLEAN)
    with pytest.raises(
        BadInput, match=r"has 48 devices.*not a multiple of tp 8 x pp 4 x cp 1 = 32"
    ):
        open_spec.sized(48)
    with pytest.raises(BadInput, match="is 256 devices, but the job has 128"):
        read_spec(CLEAN).sized(128)


def test_a_varied_spec_is_checked_again():
    assert read_spec(CLEAN).varied(tp=4, micro_batch=2).microbatches == 64
    with pytest.raises(BadInput, match="64 heads"):
        read_spec(CLEAN).varied(tp=5)


def test_the_framework_sets_what_the_spec_leaves_out():
    titan = read_spec("{model: olmo-3-7b, framework: torchtitan, seqLen: 8k}")
    overridden = read_spec(titan.as_yaml() + "recompute: false")

    assert (titan.parallelism.zero, titan.param_dtype, titan.recompute) == (3, "fp32", "selective")
    assert overridden.recompute == "none"


def test_the_reference_names_every_key_preset_and_accelerator():
    page = (Path(__file__).parents[2] / "docs/spec.md").read_text()
    named = {word.lower() for word in re.findall(r"`([\w.-]+)`", page)}
    keys = {*Spec.__dataclass_fields__, *PARALLELISM.keys, *MODEL_READERS}

    assert {key.replace("_", "") for key in keys} | set(PRESETS) | set(ACCELERATORS) <= named
