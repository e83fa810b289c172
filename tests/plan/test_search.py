import itertools

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from extender.api.plan import plan
from extender.errors import BadInput
from extender.hardware.catalogue import accelerator
from extender.training.frameworks import FRAMEWORKS
from extender.training.layouts import Layouts
from extender.training.memory import analyse
from extender.training.presets import PRESETS
from extender.training.search import Kind, best_suggestion, suggestions
from extender.training.spec import read_spec, spec_from_mapping
from extender.training.step_time import step_time
from extender.training.verdict import Verdict, judge
from extender.v1.plan_pb2 import Fit, PlanRequest, PlanSuggestion

H100 = accelerator("h100-80gb")


@st.composite
def specs(draw):
    def one_of(*values):
        return draw(st.sampled_from(values))

    model = one_of(*PRESETS)
    dp, micro_batch, pp = one_of(1, 3, 8, 32), one_of(1, 2, 8), one_of(1, 1, 2, 4)
    layout = {"tp": one_of(1, 1, 2, 4), "pp": pp, "cp": one_of(1, 1, 2), "dp": dp}
    layout |= {
        "vpp": one_of(1, 2) if pp > 1 else 1,
        "shard": one_of(None, None, 8 if dp > 3 else None),
    }
    layout["ep"] = one_of(1, 8) if PRESETS[model].experts and dp > 3 else 1
    batch = one_of({}, {"gradAccum": 4}, {"globalBatch": dp * micro_batch * one_of(1, 12, 64)})
    mapping = {
        "model": model,
        "framework": one_of(*FRAMEWORKS),
        "seqLen": one_of(8192, 2048, 5000, 65536),
        "microBatch": micro_batch,
        "parallelism": layout,
        **one_of({}, {"recompute": "full"}, {"recompute": "full", "recomputeLayers": 1}),
        **one_of({}, {}, {"lora": {"rank": 16}}),
    }
    try:
        return spec_from_mapping(mapping | batch)
    except BadInput:
        assume(False)


@settings(max_examples=150)
@given(specs(), st.sampled_from(["a100-40gb", "h100-80gb", "b200", "ascend-910b"]))
def test_every_suggestion_is_valid_and_fits_when_planned_again(spec, device):
    reply = plan(PlanRequest(text=spec.as_yaml(), device=device))
    assume(reply.suggestions)

    for each in reply.suggestions:
        again = plan(PlanRequest(text=each.annotation, device=device))
        changed = read_spec(each.annotation)
        assert (again.verdict, again.need_bytes) == (Fit.FITS, each.need_bytes)
        assert (changed.model, changed.seq_len) == (spec.model, spec.seq_len)
        assert again.layout == each.layout
        assert each.change
        if spec.global_batch or spec.grad_accum:
            assert again.layout.global_batch == reply.layout.global_batch
        if each.kind == PlanSuggestion.KIND_LEAST_DEVICES:
            assert changed.devices > spec.devices
        else:
            assert changed.devices == spec.devices


def fitting(spec, devices):
    """Every layout that fits, with no pruning, and how many keys it changes."""
    layouts = Layouts(spec, devices, most_tp=8)
    for split in layouts.splits():
        for setting in layouts.settings(split):
            each = layouts.spec(split, setting)
            if each and judge(analyse(each), H100, H100.usable_bytes).verdict is Verdict.FITS:
                yield each, layouts.split_changes(split) + layouts.setting_changes(setting)


def job(model, framework="megatron", micro_batch=1, **parallelism):
    run = {"seqLen": 8192, "microBatch": micro_batch, "globalBatch": 256}
    return spec_from_mapping(
        {"model": model, "framework": framework, "parallelism": parallelism} | run
    )


@pytest.mark.parametrize(
    "spec",
    [
        job("llama-3.1-70b", dp=64),
        job("mixtral-8x7b", ep=2, dp=32),
        job("qwen3-32b", "torchtitan", 4, dp=64, shard=8),
    ],
    ids=lambda spec: spec.model.name,
)
def test_pruning_loses_nothing_against_trying_every_layout(spec):
    changes = dict(fitting(spec, spec.devices))
    found = [each.spec for each in suggestions(spec, H100, H100.usable_bytes)]

    def seconds(layouts):
        return min(step_time(each, H100).seconds for each in layouts)

    assert changes[found[0]] == min(changes.values())
    assert seconds(found) == pytest.approx(seconds(changes), rel=0.01)


def test_when_nothing_fits_the_least_whole_pods_are_offered():
    spec = job("llama-3.1-70b", dp=8)

    [offer] = suggestions(spec, H100, H100.usable_bytes, devices_per_pod=8)

    least = next(size for size in itertools.count(8, 8) if next(fitting(spec, size), None))
    assert (offer.kind, offer.spec.devices) == (Kind.LEAST_DEVICES, least)


def test_a_framework_is_offered_only_what_it_can_do():
    spec = job("llama-3.1-8b", "hf", 8, dp=8)

    offered = suggestions(spec, H100, H100.usable_bytes)

    assert {each.spec.parallelism.replica_devices for each in offered} == {1}


def test_the_event_gets_one_line():
    spec = job("llama-3.1-8b", "torchtitan", 16, dp=8)

    assert best_suggestion(spec, H100, H100.usable_bytes).startswith("would fit with microBatch ")
    assert best_suggestion(spec, None, 1 << 20).startswith("no layout with this global batch fits")
