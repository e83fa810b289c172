"""Many pods at once, and pods whose obstacle goes with no event that kube-scheduler would heed."""

import asyncio
from collections import Counter
from datetime import UTC, datetime

import pytest

from benchmarks.burst import burst
from extender.sandbox.manifests import eventually, node_path
from extender.sandbox.nodes import hami_nvidia_node
from extender.sandbox.pods import indexed_job, job_pods, pod

LOCK = "hami.io/mutex.lock"
ONE_GPU = {"nvidia.com/gpu": 1}
MOST_OF_A_GPU = {**ONE_GPU, "nvidia.com/gpumem": 60000}
KEEP_IN_RACK = {"xpu-extender.io/keep-within": "rack"}


@pytest.mark.parametrize("kill", [False, True], ids=["steady", "extender killed midway"])
async def test_a_burst_that_exactly_fills_the_devices_all_binds(unscheduled, kill):
    await unscheduled.extender.start()

    result = await burst(unscheduled, nodes=4, sharers=5, lock_seconds=0.05, kill=kill)

    assert (result.bound, result.findings) == (160, [])
    assert kill or result.refused_percent < 1


async def test_f13_a_plugin_that_keeps_its_lock_delays_only_its_own_nodes_pods(cluster):
    cluster.kubelets.behaviour.stuck_nodes.add("n0")
    job = indexed_job("job", 64, ONE_GPU)
    await cluster.create(*(hami_nvidia_node(f"n{at}") for at in range(8)), job, *job_pods(job))

    await eventually(lambda: len(cluster.kubelets.accepted) == 56, "the other nodes to fill")

    pods = await cluster.pods()
    placed = Counter(each["spec"].get("nodeName") for each in pods)
    assert placed == {"n0": 1, **{f"n{at}": 8 for at in range(1, 8)}, None: 7}
    # Our own words show that the bind was answered before kube-scheduler's timeout.
    for each in pods:
        if "nodeName" not in each["spec"]:
            await cluster.refusal(each["metadata"]["name"], "node n0 is locked by default/job-")

    cluster.kubelets.behaviour.stuck_nodes.clear()
    await eventually(lambda: len(cluster.kubelets.accepted) == 64, "the stuck node to fill")


async def test_f23_a_pod_runs_soon_after_the_slice_in_its_way_ends(cluster):
    await cluster.create(
        hami_nvidia_node("a", devices=1),
        pod("first", MOST_OF_A_GPU),
    )
    await cluster.running("first")
    await cluster.create(pod("p", MOST_OF_A_GPU))
    await cluster.refusal("p", "devices are in use")

    await cluster.finish("first")

    await cluster.running("p")


async def test_f23_a_pod_runs_soon_after_a_nodes_lock_is_released(cluster):
    lock = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ},default,owner"
    await cluster.create(pod("owner", ONE_GPU, schedulerName="another"))
    await cluster.create(hami_nvidia_node("a", annotations={LOCK: lock}), pod("p", ONE_GPU))
    await cluster.refusal("p", "locked by default/owner")

    await cluster.annotate(node_path("a"), {LOCK: None})

    await cluster.running("p")


async def test_f23_a_pod_runs_soon_after_a_jobs_hold_expires(unscheduled):
    cluster = unscheduled
    config = {"scheduling": {"holdSeconds": 8}}
    await asyncio.gather(cluster.extender.start(config=config), cluster.start_scheduler())
    job = indexed_job("job", 2, ONE_GPU, annotations=KEEP_IN_RACK)
    # The job's second pod never comes.
    await cluster.create(hami_nvidia_node("a", devices=2, rack="r"), job, job_pods(job)[0])
    await cluster.bound("job-0")

    await cluster.create(pod("p", ONE_GPU))

    await cluster.refusal("p", "held")
    await cluster.running("p")
