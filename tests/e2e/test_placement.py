"""Pods placed and refused through the real kube-scheduler."""

import re

import pytest

from extender.sandbox import nodes
from extender.sandbox.manifests import pod_path
from extender.sandbox.pods import hami_pod, pod

LLAMA_8B = {
    "model": "llama-3.1-8b",
    "framework": "torchtitan",
    "seqLen": 8192,
    "parallelism": {"dp": 8, "zero": 3},
}
UNSHARDED_70B = {**LLAMA_8B, "model": "llama-3.1-70b", "parallelism": {"dp": 8, "zero": 0}}
EIGHT_GPUS = {"nvidia.com/gpu": 8}

A10 = {"model": "NVIDIA A10", "memory_mib": 23028}
V100 = {"model": "Tesla V100-SXM2-32GB", "memory_mib": 32768}
MIXED = [
    nodes.stock_nvidia_node("stock-24gb", **A10),
    nodes.hami_nvidia_node("hami-24gb", form="csv7", **A10),
    nodes.hami_nvidia_node("hami-32gb", form="csv9", **V100),
    nodes.hami_nvidia_node("sick-80gb", unhealthy=[3]),
    nodes.hami_nvidia_node("sound-80gb"),
]


@pytest.mark.parametrize("names_only", [True, False], ids=["node names", "whole nodes"])
async def test_8b_lands_on_sound_80gb_devices_and_nowhere_else(cluster, names_only):
    if not names_only:
        await cluster.start_scheduler(lambda c: c["extenders"][0].update(nodeCacheCapable=False))
    await cluster.create(*MIXED, pod("first", EIGHT_GPUS, training=LLAMA_8B))
    assert (await cluster.running("first"))["spec"]["nodeName"] == "sound-80gb"

    await cluster.create(pod("second", EIGHT_GPUS, training=LLAMA_8B))

    assert "usable on A10" in await cluster.refusal("second", "usable on V100")
    await cluster.finish("first")
    assert (await cluster.running("second"))["spec"]["nodeName"] == "sound-80gb"


async def test_an_unhealthy_device_is_passed_over(cluster):
    await cluster.create(
        nodes.hami_nvidia_node("a", devices=9, unhealthy=[0]),
        pod("p", EIGHT_GPUS, training=LLAMA_8B),
    )

    await cluster.running("p")

    assert sorted(cluster.kubelets.accepted["default/p"]) == [f"GPU-a-{n}" for n in range(1, 9)]


async def test_an_unsharded_70b_waits_with_the_figures_in_its_event(cluster):
    await cluster.create(*MIXED, pod("p", EIGHT_GPUS, training=UNSHARDED_70B))

    message = await cluster.refusal("p", "usable on H100")

    figures = re.search(r"needs ([\d,]+) GiB per device, exceeding the 79 GiB usable on H", message)
    # Weights, gradients and Adam's two moments in fp32: 16 bytes a parameter.
    assert int(figures[1].replace(",", "")) > 70e9 * 16 / 2**30
    assert "nodeName" not in (await cluster.pod("p"))["spec"]


async def test_a_bad_spec_is_refused_by_its_field_and_runs_once_mended(cluster):
    misspelt = "model: llama-3.1-8b\nframework: torchtitan\nseqLenn: 8192\n"
    await cluster.create(nodes.hami_nvidia_node("a"), pod("p", EIGHT_GPUS, training=misspelt))

    assert re.search(r"\bseqLen\b", await cluster.refusal("p", "seqLenn"))

    mended = misspelt.replace("seqLenn", "seqLen")
    await cluster.annotate(pod_path("p"), {"xpu-extender.io/training": mended})
    await cluster.running("p")


async def test_two_pods_share_one_ascend_chip_under_different_vids(cluster):
    half = {
        "huawei.com/vnpu-number": 1,
        "huawei.com/vnpu-memory.1Gi": 32,
        "huawei.com/vnpu-cores": 50,
    }
    await cluster.create(nodes.openfuyao_node("a", devices=1), pod("p", half), pod("q", half))

    annotations = [(await cluster.running(name))["metadata"]["annotations"] for name in "pq"]

    assert sorted(each["huawei.com/vnpu-ids-new"] for each in annotations) == [
        "0,NPU-a-0,NPU,32768,50,0,:",
        "0,NPU-a-0,NPU,32768,50,1,:",
    ]
    assert cluster.kubelets.accepted == {"default/p": ["NPU-a-0"], "default/q": ["NPU-a-0"]}
    [chip] = (await cluster.extender.call("GetNodeDevices", {"node": "a"}))["devices"]
    assert (int(chip["usedVids"]), chip["usedCores"], chip["usedMemoryMib"]) == (0b11, 100, 65536)


async def test_a_slice_is_refused_where_the_stock_plugin_cannot_enforce_it(cluster):
    limits = {"nvidia.com/gpu": 1, "nvidia.com/gpumem": 1000}
    await cluster.create(nodes.stock_nvidia_node("stock"), pod("p", limits))
    await cluster.refusal("p", "slice")

    await cluster.create(nodes.hami_nvidia_node("hami"))

    assert await cluster.bound("p") == "hami"


async def test_a_pod_that_wants_no_device_is_bound_untouched(cluster):
    await cluster.create(nodes.node("a"), pod("p", {"cpu": 1}))

    assert "annotations" not in (await cluster.running("p"))["metadata"]


async def test_f21_the_one_suitable_node_among_300_is_found_at_the_first_attempt(unscheduled):
    small = [nodes.hami_nvidia_node(f"small-{n:03}", **A10) for n in range(299)]
    # kube-scheduler lists nodes by name, and would sample from the start.
    await unscheduled.create(*small, nodes.hami_nvidia_node("wanted"))
    await unscheduled.start_scheduling()

    await unscheduled.create(pod("p", EIGHT_GPUS, training=LLAMA_8B))

    assert await unscheduled.bound("p") == "wanted"
    assert "FailedScheduling" not in [event["reason"] for event in await unscheduled.events("p")]


async def test_f21_a_reply_names_only_the_nodes_that_were_offered(unscheduled):
    await unscheduled.create(*MIXED)
    await unscheduled.extender.start()
    offered = ["hami-24gb", "stock-24gb"]
    arguments = {"Pod": pod("p", EIGHT_GPUS, training=LLAMA_8B), "NodeNames": offered}

    reply = await unscheduled.extender.verb("filter", arguments)

    assert not reply.get("NodeNames")
    assert not reply.get("FailedNodes")
    assert sorted(reply["FailedAndUnresolvableNodes"]) == offered
    assert all("offered" in reason for reason in reply["FailedAndUnresolvableNodes"].values())


async def test_f22_nothing_is_evicted_where_the_devices_are_too_small(cluster):
    high = {
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": {"name": "high"},
        "value": 1000,
    }
    a100 = {"model": "NVIDIA A100-SXM4-40GB", "memory_mib": 40000}
    # One slot each, so that kube-scheduler sees the shortage itself. Left alone it would evict
    # on x, where the victim's priority is lower.
    await cluster.create(
        high,
        {**high, "metadata": {"name": "middling"}, "value": 10},
        nodes.hami_nvidia_node("x", devices=1, slots=1, **a100),
        nodes.hami_nvidia_node("y", devices=1, slots=1),
        hami_pod("on-x", "x", ["GPU-x-0"], 40000),
        hami_pod("on-y", "y", ["GPU-y-0"], 80000, priorityClassName="middling"),
    )
    rank = pod("rank", {"nvidia.com/gpu": 1, "nvidia.com/gpumem": 70000}, priorityClassName="high")
    await cluster.extender.start()

    reply = await cluster.extender.verb("filter", {"Pod": rank, "NodeNames": ["x", "y"]})
    await cluster.create(rank)

    assert (list(reply["FailedAndUnresolvableNodes"]), list(reply["FailedNodes"])) == (["x"], ["y"])
    assert (await cluster.running("rank"))["spec"]["nodeName"] == "y"
    assert sorted(each["metadata"]["name"] for each in await cluster.pods()) == ["on-x", "rank"]
