import numpy as np
import pytest

from extender.hardware.catalogue import accelerator
from extender.training.ranks import Axis, Ranks
from extender.training.spec import spec_from_mapping
from extender.training.step_time import step_time
from extender.training.traffic import Pattern, traffic

H100 = accelerator("h100-80gb")


def spec(model="llama-3.1-8b", framework="megatron", **parallelism):
    run = {"seqLen": 8192, "globalBatch": 2048, "recompute": "none"}
    return spec_from_mapping(
        {"model": model, "framework": framework, "parallelism": parallelism} | run
    )


def test_groups_are_those_in_megatrons_own_example():
    # parallel_state.initialize_model_parallel documents 16 ranks with tp 2 and pp 4.
    ranks = Ranks(spec(tp=2, pp=4, dp=2))

    assert ranks.groups(Axis.TP).tolist() == [[rank, rank + 1] for rank in range(0, 16, 2)]
    assert ranks.groups(Axis.REPLICATE).tolist()[:4] == [[0, 2], [1, 3], [4, 6], [5, 7]]
    assert ranks.groups(Axis.PP).tolist() == [list(range(first, 16, 4)) for first in range(4)]


def test_stages_may_come_before_data_parallelism():
    ranks = Ranks(spec(tp=2, pp=4, dp=2, order="tp-cp-pp-dp"))

    assert ranks.groups(Axis.PP)[0].tolist() == [0, 2, 4, 6]
    assert ranks.groups(Axis.REPLICATE)[0].tolist() == [0, 8]
    assert ranks.stages_of(4, 8) == (0, 1, 2, 3)


def test_hsdp_shards_over_neighbours_and_experts_regroup_them():
    ranks = Ranks(spec("qwen3-30b-a3b", "torchtitan", dp=32, shard=16, ep=8))
    first = {axis: ranks.groups(axis)[0].tolist() for axis in ranks.axes}

    assert first == {
        Axis.SHARD: list(range(16)),
        Axis.REPLICATE: [0, 16],
        Axis.EP: list(range(8)),
        Axis.EXPERT_SHARD: [0, 8],
        Axis.EXPERT_REPLICATE: [0, 16],
    }


@pytest.mark.parametrize("order", ["tp-cp-dp-pp", "tp-cp-pp-dp"])
def test_coordinates_groups_and_strides_agree_on_16384_ranks(order):
    ranks = Ranks(
        spec("deepseek-v3", tp=2, cp=2, pp=8, dp=512, ep=32, zero=1, shard=256, order=order)
    )
    every = np.arange(16384)

    assert len(ranks.axes) == len(Axis)
    for axis in ranks.axes:
        groups = ranks.groups(axis)
        assert (groups[ranks.group(axis, every), ranks.coordinate(axis, every)] == every).all()
        assert groups[0, 1] == ranks.stride(axis)
        assert (groups[0] < 72).sum() == ranks.within(axis, 72)


def sent(job):
    return {flow.axis: flow.bytes for flow in traffic(job)}


def test_dense_volumes_follow_the_usual_formulas():
    tokens, hidden, layers, microbatches = 8192 / 2, 4096, 32 / 4, 2048 / 8
    each_layer = microbatches * layers * tokens

    assert sent(spec(tp=4, cp=2, pp=4, dp=8, zero=1)) == pytest.approx(
        {
            Axis.TP: 16 * each_layer * hidden * 3 / 4,
            Axis.CP: 12 * each_layer * 8 * 128 / 4,
            Axis.SHARD: (2 + 4) * 8_030_261_248 / 16 * 15 / 16,
            Axis.PP: 4 * microbatches * tokens * hidden / 4 * 3 / 4,
        }
    )


def test_fsdp_gathers_twice_for_each_microbatch_and_replicas_send_their_shard():
    assert sent(spec(framework="torchtitan", dp=1024, shard=8)) == pytest.approx(
        {
            Axis.SHARD: 2 * (4 + 4) * 8_030_261_248 * 7 / 8,
            Axis.REPLICATE: 2 * 4 * 8_030_261_248 / 8 * 127 / 128,
        }
    )


def test_experts_exchange_each_routed_token_four_times():
    [flow] = (each for each in traffic(spec("mixtral-8x7b", ep=8, dp=2048)) if each.axis is Axis.EP)

    assert flow.pattern is Pattern.ALL_TO_ALL
    assert flow.bytes == pytest.approx(8 * 8192 * 2 * 4096 * 32 * 7 / 8)


def test_a_slow_link_costs_by_what_its_axis_sends():
    job = spec(tp=8, pp=2, dp=16, zero=1)
    usual = step_time(job, H100).seconds
    slow_tp, slow_pp = (step_time(job, H100, {axis: 5e9}).seconds for axis in (Axis.TP, Axis.PP))

    assert usual < slow_pp < 1.1 * usual
    assert slow_tp > 5 * usual


def test_recompute_and_an_empty_pipeline_cost_time():
    job = spec(pp=8, dp=256)
    step = step_time(job, H100)

    assert step.bubble_seconds == pytest.approx(step.compute_seconds * 7 / 8)
    again = step_time(job.varied(recompute="full"), H100)
    assert again.compute_seconds == pytest.approx(step.compute_seconds * 4 / 3)
