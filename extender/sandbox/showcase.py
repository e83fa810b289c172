"""The demo's cluster and jobs."""

from collections.abc import Callable
from typing import Any

from extender.dialects.cordons import CORDON
from extender.fabric.reports import BANDWIDTH_KEY, VERSION, BandwidthRecord, Measurement, encode
from extender.sandbox import nodes
from extender.sandbox.nodes import Manifest
from extender.sandbox.pods import Limits, indexed_job

_TRAINER: Limits = {"cpu": 32, "memory": "256Gi"}
_INFINIBAND = {"rdma/ib": 1}
_BLOCKS = {"e": "east", "w": "west"}
_DAY_SECONDS = 24 * 3600


def cluster(now: int) -> list[Manifest]:
    """Four racks of H100s, with a sick device, a cordoned one and a slow node; four of the rest."""
    slow = BandwidthRecord(VERSION, (Measurement("RDMA", 11.2, 46.8, True, now + _DAY_SECONDS),))
    troubles: dict[str, dict[str, Any]] = {
        "h100-e1-2": {"unhealthy": [5]},
        "h100-e4-1": {"annotations": {CORDON: nodes.device_id("h100-e4-1", 2)}},
        "h100-e4-3": {"annotations": {BANDWIDTH_KEY: encode(slow)}},
    }
    objects: list[Manifest] = []

    def add(
        build: Callable[..., Manifest], short: str, rack: str, count: int, pool: str, **options: Any
    ) -> None:
        place = {"rack": rack, "block": _BLOCKS[rack[0]], "labels": {"xpu-extender.io/pool": pool}}
        for name in (f"{short}-{rack}-{n}" for n in range(count)):
            objects.append(build(name, **place, **options, **troubles.get(name, {})))

    for rack in ("e1", "e2", "e3", "e4"):
        add(nodes.hami_nvidia_node, "h100", rack, 4, "h100", resources=_INFINIBAND)
    add(nodes.stock_amd_node, "mi300x", "w1", 4, "mi300x", resources=_INFINIBAND)
    add(nodes.mindcluster_node, "910b", "w2", 4, "ascend")
    add(nodes.openfuyao_node, "vnpu", "w3", 2, "ascend-soft-slices")
    add(nodes.hami_ascend_node, "910b", "w3", 2, "ascend-hard-slices")
    add(nodes.stock_nvidia_node, "a10", "w4", 2, "legacy", model="NVIDIA A10", memory_mib=23028)
    v100 = {"model": "Tesla V100-SXM2-32GB", "memory_mib": 32768}
    add(nodes.stock_nvidia_node, "v100", "w4", 2, "legacy", **v100)
    return objects + [nodes.mindcluster_inventory(f"910b-w2-{n}") for n in range(4)]


def jobs() -> list[Manifest]:
    """In the order to submit them. Of the last two, one lacks room and one fits on no device."""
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
            3,
            "amd.com/gpu",
            "model: qwen3-30b-a3b",
            "framework: megatron",
            "seqLen: 4096",
            "globalBatch: 384",
            "parallelism: {ep: 8, dp: 24, zero: 1}",
        ),
        _training(
            "qwen3-8b-ascend",
            4,
            "huawei.com/Ascend910",
            "model: qwen3-8b",
            "framework: megatron",
            "seqLen: 4096",
            "globalBatch: 128",
            "parallelism: {tp: 4, pp: 2, dp: 4, zero: 1}",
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
        _job("speech", 2, {"nvidia.com/gpu": 3}, nodeSelector={"xpu-extender.io/pool": "legacy"}),
        _training(
            "llama-70b-next",
            12,
            "nvidia.com/gpu",
            "model: llama-3.1-70b",
            "framework: megatron",
            "seqLen: 8192",
            "globalBatch: 480",
            "recompute: selective",
            "parallelism: {tp: 8, pp: 4, dp: 3, zero: 1}",
        ),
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


def _job(name: str, pods: int, limits: Limits, **options: Any) -> Manifest:
    host: Limits = {"cpu": 4, "memory": "32Gi"}
    return indexed_job(name, pods, {**host, **limits}, **options)
