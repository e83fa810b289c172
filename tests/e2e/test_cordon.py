import asyncio
import json
import sys

import pytest

from extender.errors import BadInput
from extender.kube.cordon import set_cordon
from extender.sandbox import nodes
from extender.sandbox.manifests import eventually, node_path
from extender.sandbox.pods import hami_pod, pod
from extender.settings import Settings
from tests.offline import GPU, GPU_MEMORY

CORDON = "xpu-extender.io/cordon"


async def run(sandbox, *arguments):
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "extender", *arguments, "--kubeconfig", sandbox.kubeconfig),
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    output, _ = await process.communicate()
    return process.returncode, output.decode()


async def annotations(sandbox):
    return (await sandbox.get(node_path("a")))["metadata"].get("annotations", {})


async def seen_cordoned(cluster):
    async def look():
        reply = await cluster.extender.call("GetNodeDevices", {"node": "a"})
        return any(device.get("cordoned") for device in reply.get("devices", []))

    await eventually(look)


async def test_a_cordon_outlives_a_restart_and_lifting_it_lets_the_pod_in(cluster):
    await cluster.create(
        nodes.hami_nvidia_node("a", devices=2),
        hami_pod("tenant", "a", ["GPU-a-1"], 1000),
        hami_pod("neighbour", "a", ["GPU-a-0"], 81000),
    )

    status, output = await run(cluster, "cordon", "a", "1")

    assert status == 0
    assert "GPU-a-1 of a is now cordoned" in output
    assert "default/tenant" in output and "neighbour" not in output
    await cluster.extender.process.restart()
    await seen_cordoned(cluster)
    await cluster.create(pod("p", {GPU: 1, GPU_MEMORY: 1000}))
    await cluster.refusal("p")

    status, output = await run(cluster, "uncordon", "a", "GPU-a-1", "--json")

    (device,) = json.loads(output)["devices"]
    assert (status, device["id"], device["cordoned"]) == (0, "GPU-a-1", False)
    await cluster.running("p")
    assert cluster.kubelets.accepted["default/p"] == ["GPU-a-1"]
    assert CORDON not in await annotations(cluster)


async def test_with_a_stock_plugin_the_node_is_closed_instead_and_the_command_says_so(cluster):
    await cluster.create(nodes.stock_nvidia_node("a"), pod("tenant", {GPU: 1}, node="a"))

    status, output = await run(cluster, "cordon", "a", "5")

    assert status == 0
    assert "takes no new pod that asks for nvidia.com/gpu" in output
    assert "default/tenant  perhaps" in output
    await seen_cordoned(cluster)
    await cluster.create(pod("p", {GPU: 1}))
    await cluster.refusal("p", "cordoned")


async def test_cordons_made_at_once_all_hold(sandbox):
    await sandbox.create(nodes.openfuyao_node("a"))

    outcomes = await asyncio.gather(
        *(set_cordon(sandbox.api, Settings(), "a", str(index), True) for index in (0, *range(8)))
    )

    closed = (await annotations(sandbox))[CORDON].split(",")
    assert sorted(closed) == [f"NPU-a-{index}" for index in range(8)]
    assert sum(outcome.changed for outcome in outcomes) == 8


async def test_uncordon_lifts_hamis_cordon_and_that_of_a_device_that_is_gone(sandbox):
    closed = {"hami.io/device-cordon": "GPU-a-0,GPU-a-1", CORDON: "GPU-removed"}
    await sandbox.create(nodes.hami_nvidia_node("a", annotations=closed))

    for device in ("0", "GPU-removed"):
        assert (await set_cordon(sandbox.api, Settings(), "a", device, False)).changed

    left = await annotations(sandbox)
    assert (left["hami.io/device-cordon"], CORDON in left) == ("GPU-a-1", False)


@pytest.mark.parametrize(
    ("node", "device", "why"),
    [
        ("b", "0", "no node b"),
        ("a/status", "0", "not a node's name"),
        ("a", "9", "no device '9'; it has 0 .GPU-a-0."),
        ("a", "", "no device"),
        ("a", "0", "name one of nvidia.com/gpu#0, amd.com/gpu#0"),
    ],
)
async def test_a_wrong_name_changes_nothing(sandbox, node, device, why):
    await sandbox.create(nodes.hami_nvidia_node("a", resources={"amd.com/gpu": 1}))

    with pytest.raises(BadInput, match=why):
        await set_cordon(sandbox.api, Settings(), node, device, True)

    assert CORDON not in await annotations(sandbox)
