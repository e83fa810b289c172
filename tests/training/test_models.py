import json
import re
from pathlib import Path

import pytest

from extender.errors import BadInput
from extender.training.memory import analyse
from extender.training.model_reader import read_model
from extender.training.presets import preset
from extender.training.spec import spec_from_mapping

# The sizes in each family's default configuration in transformers 5.27, and the count it builds.
FAMILIES = json.loads(Path(__file__).with_name("families.json").read_text())
LLAMA = FAMILIES["llama"]["config"]


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("llama-2-7b", 6_738_415_616),
        ("llama-3.1-8b", 8_030_261_248),
        ("llama-3.1-70b", 70_553_706_496),
        ("llama-3.1-405b", 405_853_388_800),
        ("olmo-3.1-32b-instruct", 32_233_522_176),
        ("mixtral-8x7b", 46_702_792_704),
        ("qwen2.5-7b-instruct", 7_615_616_512),
        ("qwen3-8b", 8_190_735_360),
        ("qwen3-32b", 32_762_123_264),
        ("qwen3-30b-a3b", 30_532_122_624),
        ("qwen3-235b-a22b", 235_093_634_560),
        ("deepseek-v3", 671_026_404_352),
    ],
)
def test_a_published_config_and_its_preset_have_the_exact_count(shared_data, name, parameters):
    config = json.loads((shared_data / "model-configs" / f"{name}.json").read_text())

    assert read_model(config).parameters == preset(name).parameters == parameters


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_is_counted_as_transformers_builds_it(family):
    model = read_model(FAMILIES[family]["config"])

    assert model.parameters == pytest.approx(FAMILIES[family]["parameters"], rel=0.001)
    assert not model.unverified


@pytest.mark.parametrize(
    ("hub_name", "name"),
    [
        ("allenai/Olmo-3-1025-7B", "olmo-3-7b"),
        ("Qwen/Qwen3-235B-A22B-Thinking-2507", "qwen3-235b-a22b"),
        ("mistralai/Mistral-7B-Instruct-v0.2", "mistral-7b"),
        ("mistralai/Mistral-7B-Instruct-v0.3", "mistral-7b-v0.3"),
    ],
)
def test_a_hubs_name_finds_its_preset(hub_name, name):
    assert preset(hub_name).name == name


def test_trinity_large_has_its_published_size():
    model = preset("Trinity Large")

    assert (model.parameters // 10**9, model.active_parameters // 10**9) == (398, 13)


@pytest.mark.parametrize(
    ("change", "key"),
    [
        ({"layer_types": ["linear_attention", "full_attention"]}, "layer_types"),
        ({"mamba_d_state": 16}, "mamba_d_state"),
        ({"index_topk": 2048}, "index_topk"),
        ({"text_config": LLAMA, "vision_config": {"depth": 2}}, "vision_config"),
        ({"model_type": "new", "memory_slots": 64}, "memory_slots"),
        ({"model_type": "new", "hidden_act": "relu2"}, "hidden_act"),
        ({"num_experts": 8}, "num_experts_per_tok"),
        ({"num_experts": 8, "num_experts_per_tok": 2, "mlp_only_layers": [5]}, "mlp_only_layers"),
        ({"hidden_size": None}, "model.hidden_size"),
        ({"num_hidden_layers": 10**12}, "model.num_hidden_layers"),
    ],
)
def test_what_cannot_be_modelled_is_refused_by_its_key(change, key):
    with pytest.raises(BadInput, match=re.escape(key)):
        read_model(LLAMA | change)


def test_an_unknown_family_with_only_llamas_keys_is_read_with_a_warning():
    analysis = analyse(spec_from_mapping({"model": LLAMA | {"model_type": "new"}, "seqLen": 8}))

    assert analysis.parameters == FAMILIES["llama"]["parameters"]
    assert "'new' is not one we know" in analysis.warnings[0]


def test_a_preset_can_be_cut_down():
    whole, half = preset("llama-3.1-8b"), read_model({"preset": "llama-3.1-8b", "layers": 16})

    assert whole.parameters - half.parameters == 16 * 218_112_000
