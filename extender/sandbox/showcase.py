"""The demo's cluster and jobs."""

from extender.sandbox import nodes
from extender.sandbox.nodes import Manifest
from extender.sandbox.pods import Limits, indexed_job

_TRAINER: Limits = {"cpu": 96, "memory": "768Gi"}


def cluster() -> list[Manifest]:
    """Two blocks: four racks of H100s, one device of them sick, and four racks of the rest."""
    objects = [
        nodes.hami_nvidia_node(
            f"h100-{rack}-{n}", rack=rack, block="east", unhealthy=[5] * ((rack, n) == ("e1", 2))
        )
        for rack in ("e1", "e2", "e3", "e4")
        for n in range(4)
    ]
    objects += [nodes.stock_amd_node(f"mi300x-w1-{n}", rack="w1", block="west") for n in range(4)]
    objects += [nodes.mindcluster_node(f"910b-w2-{n}", rack="w2", block="west") for n in range(4)]
    objects += [nodes.openfuyao_node(f"vnpu-w3-{n}", rack="w3", block="west") for n in range(2)]
    objects += [nodes.hami_ascend_node(f"910b-w3-{n}", rack="w3", block="west") for n in range(2)]
    older = {"a10": ("NVIDIA A10", 23028), "v100": ("Tesla V100-SXM2-32GB", 32768)}
    objects += [
        nodes.stock_nvidia_node(
            f"{short}-w4-{n}", model=model, memory_mib=memory_mib, rack="w4", block="west"
        )
        for short, (model, memory_mib) in older.items()
        for n in range(2)
    ]
    return objects + [nodes.mindcluster_inventory(f"910b-w2-{n}") for n in range(4)]


def jobs() -> list[Manifest]:
    """In the order to submit them. The last fits on no device here."""
    return [
        _training(
            "llama-70b-pretrain",
            8,
            "nvidia.com/gpu",
            "model: llama-3.1-70b",
            "framework: megatron",
            "seqLen: 8192",
            "globalBatch: 512",
            "recompute: selective",
            "parallelism: {tp: 8, pp: 4, dp: 2, zero: 1}",
        ),
        _training(
            "llama-8b-finetune",
            1,
            "nvidia.com/gpu",
            "model: llama-3.1-8b",
            "framework: torchtitan",
            "seqLen: 8192",
            "parallelism: {dp: 8, zero: 3}",
        ),
        _training(
            "qwen3-moe",
            2,
            "amd.com/gpu",
            "model: qwen3-30b-a3b",
            "framework: megatron",
            "seqLen: 4096",
            "globalBatch: 256",
            "parallelism: {ep: 8, dp: 16, zero: 1}",
        ),
        _training(
            "qwen3-8b-ascend",
            2,
            "huawei.com/Ascend910",
            "model: qwen3-8b",
            "framework: megatron",
            "seqLen: 4096",
            "globalBatch: 128",
            "parallelism: {tp: 4, pp: 2, dp: 2, zero: 1}",
        ),
        _job("notebook", 1, {"nvidia.com/gpu": 1, "nvidia.com/gpumem": 20000}),
        _job(
            "evaluation",
            3,
            {"nvidia.com/gpu": 1, "nvidia.com/gpumem": 12000, "nvidia.com/gpucores": 25},
        ),
        _job(
            "embedding",
            3,
            {
                "huawei.com/vnpu-number": 1,
                "huawei.com/vnpu-memory.1Gi": 16,
                "huawei.com/vnpu-cores": 25,
            },
        ),
        _job("reranker", 2, {"huawei.com/Ascend910B3": 1, "huawei.com/Ascend910B3-memory": 16384}),
        _training(
            "llama-70b-unsharded",
            1,
            "nvidia.com/gpu",
            "model: llama-3.1-70b",
            "framework: megatron",
            "seqLen: 8192",
            "parallelism: {dp: 8, zero: 0}",
        ),
    ]


def _training(name: str, pods: int, resource: str, *spec_lines: str) -> Manifest:
    spec = "".join(f"{line}\n" for line in spec_lines)
    return indexed_job(name, pods, {resource: 8, **_TRAINER}, training=spec)


def _job(name: str, pods: int, limits: Limits) -> Manifest:
    host: Limits = {"cpu": 4, "memory": "32Gi"}
    return indexed_job(name, pods, {**host, **limits})
