"""The agent and `bandwidth --record`, against the real API server and scheduler."""

import asyncio
import json
import sys
from base64 import b64encode
from contextlib import asynccontextmanager
from functools import partial

import pytest

from extender.agent.nvml import NvmlProbe
from extender.agent.observer import Observer, carried_over
from extender.agent.pod_resources import read_holders
from extender.agent.publisher import Publisher
from extender.fabric.reports import BANDWIDTH_KEY, DEVICES_KEY, Observation
from extender.kube.client import ApiError
from extender.sandbox.manifests import eventually, node_path
from extender.sandbox.nodes import hami_ascend_node, node, stock_nvidia_node
from extender.sandbox.pods import indexed_job, job_pods, pod
from tests.agent.hardware import Gpu, Nvml, kubelet, npu_info
from tests.fabric.profiles import communication, moved, nccl_log, operator
from tests.fabric.sysfs import roce_table, write_port

GPUS = {"nvidia.com/gpu": 8}
PROGRAM = (sys.executable, "-m", "extender")


async def annotation(sandbox, name, key):
    stored = (await sandbox.get(node_path(name)))["metadata"].get("annotations", {})
    return json.loads(stored.get(key, "null"))


async def shown(cluster, name, text):
    """Wait until the scene says this of the node."""

    async def look():
        target = {"target": {"kind": "node", "id": name}}
        return text in json.dumps(await cluster.extender.call("DescribeTarget", target))

    await eventually(look, f"the scene to show {text!r} on {name}")


async def test_the_agent_writes_on_a_change_and_on_its_heartbeat_only(sandbox):
    await sandbox.create(node("a", annotations={"other": "kept"}))
    clock = [1000]
    calm, changed = Observation(), Observation(problems=("something",))
    publisher = Publisher(sandbox.api, "a", 300, lambda: clock[0])

    async def wrote(publisher, at, observed):
        before = (await sandbox.get(node_path("a")))["metadata"]["resourceVersion"]
        clock[0] = at
        await publisher.publish(observed)
        return (await sandbox.get(node_path("a")))["metadata"]["resourceVersion"] != before

    steps = [(1000, calm), (1299, calm), (1300, calm), (1301, changed), (1302, changed)]
    assert [await wrote(publisher, *step) for step in steps] == [True, False, True, True, False]
    restarted = Publisher(sandbox.api, "a", 300, lambda: clock[0])
    await restarted.resume()
    assert not await wrote(restarted, 1400, changed)
    assert (await sandbox.get(node_path("a")))["metadata"]["annotations"]["other"] == "kept"
    with pytest.raises(ApiError, match="404"):
        await Publisher(sandbox.api, "misspelt", 300).run(None, 1)


async def test_a_fatal_xid_outlasts_the_agent_until_its_report_is_removed(sandbox, tmp_path):
    await sandbox.create(node("a"))
    gpu = Gpu(0, xids=[79])

    def watch(stored):
        earlier = carried_over(stored, "one boot")
        probes = {"NVML": NvmlProbe(Nvml(gpu), tmp_path, earlier.devices)}
        return Observer(probes, list, dict, earlier)

    async def reported(valid_seconds):
        report = await annotation(sandbox, "a", DEVICES_KEY)
        return report and report["validSeconds"] == valid_seconds and report["observed"]["devices"]

    await Publisher(sandbox.api, "a", 100).publish(await watch(Observation()).observe())
    restarted = asyncio.create_task(Publisher(sandbox.api, "a", 200).run(watch, 0.05))
    try:
        (device,) = await eventually(partial(reported, 600))
        assert device["fault"] == "XID 79"
        await sandbox.annotate(node_path("a"), {DEVICES_KEY: None})
        (device,) = await eventually(partial(reported, 600))
        assert "fault" not in device
    finally:
        restarted.cancel()


@asynccontextmanager
async def agent(cluster, name, folder, socket):
    """The real command, on a sysfs tree and an npu-smi that prints `folder/info`."""
    write_port(folder, "mlx5_0", roce_table("10.0.0.1"))
    (folder / "info").write_text(npu_info(dict.fromkeys(range(8), "OK")))
    npu_smi = folder / "npu-smi"
    npu_smi.write_text('#!/bin/sh\n[ "$*" = info ] && cat "$(dirname "$0")/info"\n')
    npu_smi.chmod(0o755)
    where = ["--sysfs", folder, "--npu-smi", npu_smi, "--pod-resources", socket]
    options = ["--node", name, "--kubeconfig", cluster.kubeconfig, "--interval", "0.2"]
    process = await asyncio.create_subprocess_exec(*PROGRAM, "agent", *options, *where)
    try:
        yield
    finally:
        process.terminate()
        await process.wait()
    assert process.returncode == 0


async def test_the_next_job_avoids_a_dead_port_and_a_failed_device(cluster, tmp_path, socket):
    nodes = [hami_ascend_node(name) for name in ("dead-port", "bad-chip", "well-1", "well-2")]
    (resource,) = (name for name in nodes[0]["status"]["capacity"] if name.endswith("910B3"))
    await cluster.create(*nodes[:2])
    port, chip = tmp_path / "port", tmp_path / "chip"
    with kubelet(socket, {}):
        async with (
            agent(cluster, "dead-port", port, socket),
            agent(cluster, "bad-chip", chip, socket),
        ):
            for name in ("dead-port", "bad-chip"):
                report = await eventually(partial(annotation, cluster, name, DEVICES_KEY))
                assert "problem" not in json.dumps(report)
            write_port(port, "mlx5_0", roce_table("10.0.0.1"), up=False)
            (chip / "next").write_text(npu_info(dict.fromkeys(range(8), "OK") | {5: "Alarm"}))
            (chip / "next").replace(chip / "info")
            await shown(cluster, "dead-port", "mlx5_0:1: not active")
            await shown(cluster, "bad-chip", "npu-smi says Alarm")

    job = indexed_job("train", 2, {resource: 8}, hostNetwork=True)
    await cluster.create(*job_pods(*await cluster.create(job)))
    await cluster.refusal("train-0", "no usable RDMA port")
    await cluster.create(*nodes[2:])

    assert {await cluster.bound(f"train-{rank}") for rank in (0, 1)} == {"well-1", "well-2"}


async def test_a_stock_node_gains_holders_and_health_until_its_agent_falls_silent(
    cluster, tmp_path, socket
):
    await cluster.create(stock_nvidia_node("a"), pod("old", {"nvidia.com/gpu": 1}, node="a"))
    gpus = [Gpu(index) for index in range(8)]
    gpus[2].xids.append(79)
    probes = {"NVML": NvmlProbe(Nvml(*gpus), tmp_path)}
    with kubelet(socket, {"default/old": ["GPU-6"]}):
        observed = await Observer(probes, list, partial(read_holders, socket)).observe()
    await Publisher(cluster.api, "a", 300).publish(observed)
    await shown(cluster, "a", "XID 79")

    devices = (await cluster.extender.call("GetNodeDevices", {"node": "a"}))["devices"]
    assert [each["id"] for each in devices if each.get("inUse")] == ["GPU-6"]
    # The kubelet could hand any pod the failed GPU, which its plugin still offers.
    await cluster.create(pod("new", {"nvidia.com/gpu": 1}))
    await cluster.refusal("new")
    await Publisher(cluster.api, "a", heartbeat_seconds=1).publish(observed)

    assert await cluster.bound("new") == "a"
    await shown(cluster, "a", "silent since")


async def record(sandbox, folder, *options):
    command = [*PROGRAM, "bandwidth", folder, "--record", "--kubeconfig", sandbox.kubeconfig]
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(*command, *options, stdout=pipe, stderr=pipe)
    output, errors = await process.communicate()
    return process.returncode, (output + errors).decode()


def write_profile(folder, speeds, transport="RDMA"):
    for rank, gb_per_s in speeds.items():
        own = communication(operator(**{transport: moved(64, 64 / gb_per_s)}))
        (folder / f"rank{rank}").mkdir(parents=True)
        (folder / f"rank{rank}/communication.json").write_text(json.dumps(own))
    return folder


async def finished_job(sandbox, *nodes):
    members = job_pods(*await sandbox.create(indexed_job("measured", len(nodes), GPUS)))
    for member, name in zip(members, nodes, strict=True):
        member["spec"]["nodeName"] = name
        member["status"] = {"phase": "Running"}
    await sandbox.create(*members)
    for member in members:
        await sandbox.running(member["metadata"]["name"])
        await sandbox.finish(member["metadata"]["name"])


async def test_a_recorded_slow_node_is_used_last(cluster, tmp_path):
    await cluster.create(*map(stock_nvidia_node, "abc"))
    await finished_job(cluster, "c", "a", "b")
    write_profile(tmp_path, dict.fromkeys(range(24), 24) | {11: 12})

    status, output = await record(cluster, tmp_path, "--job", "default/measured", "--json")

    assert status == 0, output
    verdicts = {each["node"]: each["slow"] for each in json.loads(output)["nodes"]}
    assert verdicts == {"a": True, "b": False, "c": False}
    await shown(cluster, "a", "slow RDMA: 12.0 GB/s")
    order = []
    for name in ("first", "second", "third"):
        await cluster.create(pod(name, GPUS))
        order.append(await cluster.bound(name))
    assert order[2] == "a"
    await cluster.create(pod("fourth", GPUS))
    await cluster.refusal("fourth")
    explained = await cluster.extender.call("Explain", {"pod": "default/fourth"})
    assert "slow RDMA: 12.0 GB/s" in json.dumps(explained)


async def test_the_service_analyses_an_upload(cluster):
    file = {"name": "run.log", "content": b64encode(nccl_log().encode()).decode()}
    reply = await cluster.extender.call("AnalyzeBandwidth", {"files": [file]})
    assert reply["runs"][0]["busGbPerS"] == 187.5


async def test_record_traces_hosts_and_keeps_evidence_on_other_transports(sandbox, tmp_path):
    await sandbox.create(*map(stock_nvidia_node, ("a.example", "b", "c")))
    await finished_job(sandbox, "b", "c")
    logs = tmp_path / "logs"
    logs.mkdir()
    for host, speed in (("a", 50), ("measured-0", 100), ("measured-1", 100)):
        (logs / f"{host}.log").write_text(nccl_log([host], speed))
    profile = write_profile(tmp_path / "profile", {0: 19, 2: 19}, "HCCS")

    status, output = await record(sandbox, logs)
    assert (status, await annotation(sandbox, "a.example", BANDWIDTH_KEY)) == (2, None)
    assert "cannot tell which node 'measured-0' is" in output
    status, output = await record(
        sandbox, profile, "--nodes", "a.example,b", "--ranks-per-node", "1"
    )
    assert (status, "the job has 2 ranks" in output) == (2, True)
    await record(sandbox, logs, "--job", "default/measured")
    await record(sandbox, profile, "--nodes", "a.example,b", "--ranks-per-node", "2")

    stored = (await annotation(sandbox, "a.example", BANDWIDTH_KEY))["measurements"]
    assert {e["transport"]: e["slow"] for e in stored} == {
        "NCCL within the node": True,
        "HCCS": False,
    }
