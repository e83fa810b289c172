"""Layouts that their publishers trained with. None may be refused."""

import pytest

from extender.hardware.catalogue import accelerator
from extender.training.memory import analyse
from extender.training.spec import read_spec
from extender.training.verdict import Verdict, judge

# OLMo-core is compiled HSDP like torchtitan. Selective recompute stands for its compiler budget.
OLMO = "framework: torchtitan, compile: true, loss: compiled"
RECIPES = {
    "OLMo 3 7B": f"""model: olmo-3-7b, {OLMO}, seqLen: 8k, globalBatch: 512, recompute: none,
        parallelism: {{dp: 512, shard: 8}}""",
    "OLMo 3 7B, long": f"""model: olmo-3-7b, {OLMO}, seqLen: 64k, globalBatch: 64, recompute: none,
        fp8: true, parallelism: {{dp: 32, cp: 8, shard: 8}}""",
    "OLMo 3 32B": f"""model: olmo-3-32b, {OLMO}, seqLen: 8k, globalBatch: 1024,
        parallelism: {{dp: 1024, shard: 64}}""",
    "OLMo 3 32B, long": f"""model: olmo-3-32b, {OLMO}, seqLen: 64k, globalBatch: 128,
        parallelism: {{dp: 128, cp: 8, shard: 64}}""",
    "Trinity Large": """model: trinity-large, framework: torchtitan, seqLen: 8k, optimizer: muon,
        parallelism: {dp: 2048, shard: 128, ep: 8}""",
    "Llama 3.1 70B": """model: llama-3.1-70b, seqLen: 8k, globalBatch: 512, recompute: selective,
        parallelism: {tp: 8, pp: 4, dp: 8, zero: 1}""",
    "Llama 3.1 405B": """model: llama-3.1-405b, seqLen: 8k, globalBatch: 2048,
        parallelism: {tp: 8, pp: 16, dp: 64, zero: 1}""",
    "Llama 3.1 405B, interleaved": """model: llama-3.1-405b, seqLen: 8k, globalBatch: 2048,
        parallelism: {tp: 8, pp: 16, vpp: 8, dp: 128, zero: 2}""",
    "Llama 3.1 405B, long": """model: llama-3.1-405b, seqLen: 128k, globalBatch: 128,
        parallelism: {tp: 8, cp: 16, pp: 16, dp: 8, zero: 2, cpKind: all-gather}""",
    "DeepSeek-V3": """model: deepseek-v3, seqLen: 4k, globalBatch: 15360, fp8: true,
        optimizerDtype: bf16, recompute: selective,
        recomputeModules: [layernorm, mla_up_proj, moe_act],
        parallelism: {pp: 16, ep: 64, dp: 128, zero: 1}""",
}
DEVICES = {"Trinity Large": "b300", "DeepSeek-V3": "h800"}


@pytest.mark.parametrize("name", RECIPES)
def test_a_published_recipe_is_not_refused(name):
    device = accelerator(DEVICES.get(name, "h100-80gb"))

    judgement = judge(analyse(read_spec(f"{{{RECIPES[name]}}}")), device, device.usable_bytes)

    assert judgement.verdict is not Verdict.EXCEEDS
