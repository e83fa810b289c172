"""Jobs through the real API server, kube-scheduler and service."""

import asyncio
import sys
from pathlib import Path

from extender.sandbox import nodes
from extender.sandbox.manifests import eventually
from extender.sandbox.pods import container, pod

EIGHT = {"nvidia.com/gpu": 8}
SPEC = Path(__file__).parents[2] / "examples/jobs/llama-70b.yaml"


async def test_the_service_plans_against_its_own_cluster(cluster):
    await cluster.create(nodes.hami_nvidia_node("large"))
    await cluster.create(pod("first", {"nvidia.com/gpu": 2}))
    await cluster.running("first")

    reply = await cluster.extender.call("Plan", {"text": SPEC.read_text()})

    assert (reply["verdict"], reply["device"]) == ("EXCEEDS", "H100")
    assert [(each["devices"], each["freeDevices"]) for each in reply["deviceTypes"]] == [(8, 6)]
    assert reply["suggestions"]


async def test_megatrons_flags_alone_give_a_warning_and_no_refusal(cluster):
    flags = (
        "--num-layers 80 --hidden-size 8192 --num-attention-heads 64 --vocab-size 32000 "
        "--seq-length 4096 --micro-batch-size 1 --bf16"
    )
    trainer = container("main", EIGHT, command=["sh", "-c", f"torchrun pretrain_gpt.py {flags}"])
    await cluster.create(nodes.hami_nvidia_node("large"))
    await cluster.create(pod("inferred", containers=[trainer]))

    async def warned():
        return any("exceeding" in each["message"] for each in await cluster.events("inferred"))

    assert await cluster.bound("inferred") == "large"
    await eventually(warned, "a warning event")


async def test_the_command_reads_a_live_cluster(unscheduled):
    await unscheduled.create(nodes.stock_nvidia_node("stock"))
    options = ("plan", SPEC, "--kubeconfig", unscheduled.control_plane.kubeconfig)

    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "extender", *options, stdout=asyncio.subprocess.PIPE
    )
    output, _ = await process.communicate()

    assert process.returncode == 1
    assert b"the job needs 64 devices, but the cluster has 8 H100" in output
