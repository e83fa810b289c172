"""The training jobs that the placement benchmarks submit."""

from typing import Any, NamedTuple

import msgspec

from extender.objects.pod import Pod
from extender.sandbox.pods import indexed_job, job_pods
from extender.scheduling.request import MEMORY_CHECK_ANNOTATION

GPU = "nvidia.com/gpu"
CPU_PER_DEVICE, HOST_GIB_PER_DEVICE = 12, 96


class Layout(NamedTuple):
    family: str
    model: str
    devices: int
    seq_len: int
    parallelism: dict[str, Any]
    options: dict[str, Any]
    devices_per_pod: int = 8

    def spec(self) -> dict[str, Any]:
        degrees = self.parallelism
        dp = self.devices // (degrees.get("tp", 1) * degrees.get("pp", 1) * degrees.get("cp", 1))
        shape = {"model": self.model, "seqLen": self.seq_len, "parallelism": {**degrees, "dp": dp}}
        return shape | self.options

    def pods(self, name: str) -> list[Pod]:
        # Some recipes need FP8 or kernels that a spec cannot state, so memory only warns.
        job = indexed_job(
            name,
            self.devices // self.devices_per_pod,
            limits_for(self.devices_per_pod),
            training=self.spec(),
            annotations={MEMORY_CHECK_ANNOTATION: "warn"},
        )
        return msgspec.convert(job_pods(job), list[Pod])


def limits_for(devices: int) -> dict[str, int | str]:
    memory = f"{HOST_GIB_PER_DEVICE * devices}Gi"
    return {GPU: devices, "cpu": CPU_PER_DEVICE * devices, "memory": memory}


def _megatron(
    family: str, model: str, devices: int, seq_len: int, microbatches: int, **degrees: int
) -> Layout:
    options = {"framework": "megatron", "gradAccum": microbatches}
    return Layout(family, model, devices, seq_len, {**degrees, "zero": 1}, options)


def _torchtitan(
    family: str, model: str, devices: int, seq_len: int, micro_batch: int, **degrees: int
) -> Layout:
    options = {"framework": "torchtitan", "microBatch": micro_batch}
    return Layout(family, model, devices, seq_len, dict(degrees), options)


LAYOUTS = (
    # The H100 rows of Megatron Bridge's performance summary.
    _megatron("dense", "llama-3.1-70b", 64, 8192, 64, tp=4, pp=8, vpp=5),
    _megatron("dense", "llama-3.1-405b", 1024, 8192, 64, tp=8, pp=8, cp=2, vpp=8),
    _megatron("moe", "deepseek-v3", 1024, 4096, 128, tp=2, pp=8, vpp=4, ep=64, etp=1),
    _megatron("moe", "qwen3-235b-a22b", 256, 4096, 128, tp=2, pp=8, vpp=4, ep=32, etp=1),
    _megatron("moe", "qwen3-30b-a3b", 16, 4096, 32, pp=2, vpp=24, ep=8),
    # Runs that torchtitan's repository reports. The second is given pods of half a node.
    _torchtitan("dense", "llama-3.1-8b", 128, 8192, 2),
    _torchtitan("dense", "qwen3-32b", 32, 4096, 16, tp=4)._replace(devices_per_pod=4),
    # The layouts of two of the page's scenarios, on fewer devices.
    _torchtitan("moe", "trinity-large", 512, 8192, 1, ep=8, shard=128),
    _torchtitan("long context", "olmo-3-32b", 512, 65536, 1, cp=8, shard=64),
    # Our own choices.
    _torchtitan("dense", "llama-3.1-70b", 256, 8192, 2, tp=8),
    _torchtitan("long context", "llama-3.1-8b", 64, 131072, 1, cp=16),
    _megatron("long context", "llama-3.1-70b", 256, 131072, 16, tp=8, cp=8, pp=4),
)
