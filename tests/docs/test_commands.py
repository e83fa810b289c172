"""The manual's commands, typed into a shell, against a real service and a fitting cluster."""

import asyncio
import json
import os
import re
import signal
import sys
from contextlib import suppress

import pytest

from extender.sandbox.manifests import eventually
from extender.sandbox.nodes import hami_nvidia_node, stock_nvidia_node
from extender.sandbox.pods import indexed_job, job_pods
from extender.sandbox.programs import fetch_program
from tests.docs import manual
from tests.docs.manual import PAGES, ROOT
from tests.fabric.profiles import communication, moved, operator
from tests.fabric.sysfs import roce_table, write_port

GPUS = {"nvidia.com/gpu": 8}
LLAMA = {"model": "llama-3.1-8b", "framework": "torchtitan", "seqLen": 8192}
# Builds and benchmarks are only checked to exist; tests/deploy installs and exposes the chart.
NOT_RUN = re.compile(r"^(make|docker|helm|VOLCANO_BIN=)|-m benchmarks|https://HOST|viewer")


def commands(page):
    """Each with the output that the page shows, if it shows any."""
    shown = [block.removeprefix("$ ").split("\n", 1) for block in manual.blocks(page, "console")]
    return [(line, None) for line in manual.shell_lines(page) if not NOT_RUN.search(line)] + shown


def job(name, nodes, **options):
    spec = LLAMA | {"parallelism": {"dp": 8 * len(nodes)}}
    members = job_pods(indexed_job(name, len(nodes), GPUS, training=spec, **options))
    for member, node in zip(members, nodes, strict=True):
        if node:
            member["spec"]["nodeName"], member["status"] = node, {"phase": "Running"}
    return members


def assumed_by(page):
    def pooled(name, pool, devices):
        return hami_nvidia_node(name, devices=devices, labels={"karpenter.sh/nodepool": pool})

    stock = [stock_nvidia_node(name) for name in "abcde"]
    team = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "team"}}
    return {
        "docs/bandwidth.md": [team, *stock, *job("llama", "ab", namespace="team")],
        "docs/dialects.md": [hami_nvidia_node("gpu-node-7")],
        "docs/explain.md": [
            *stock,
            hami_nvidia_node("sick", unhealthy=[0]),
            stock_nvidia_node("f"),
            *job("other", "ab"),
            *job("llama", [None] * 5),
        ],
        "docs/install.md": [stock_nvidia_node("a", labels={"nvidia.com/gpu.present": "true"})],
        "docs/page.md": [*stock, *job("llama-70b-pretrain", "ab")],
        "docs/pools.md": [
            pooled("a", "train", 2),
            pooled("b", "train", 4),
            pooled("c", "serve", 1),
        ],
    }.get(page, [hami_nvidia_node("a", rack="r1")])


@pytest.fixture
async def shell(cluster, tmp_path):
    """Runs a line in a folder of its own, where nothing leads to this machine's own cluster."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    write_port(tmp_path / "sys", "mlx5_0", roce_table("10.0.0.1"))
    for rank in range(16):
        profile = communication(operator(RDMA=moved(64, 3)), step="step13")
        (tmp_path / f"profiles/rank{rank}").mkdir(parents=True)
        (tmp_path / f"profiles/rank{rank}/communication.json").write_text(json.dumps(profile))
    (tmp_path / "torchrun").symlink_to("/bin/true")
    (tmp_path / "xpu-extender").write_text(f'#!/bin/sh\nexec "{sys.executable}" -m extender "$@"\n')
    (tmp_path / "xpu-extender").chmod(0o755)
    for name in ("kubectl", "grpcurl"):
        (tmp_path / name).symlink_to(await fetch_program(name))
    environment = {
        "PATH": f"{tmp_path}:{os.environ['PATH']}",
        "HOME": str(tmp_path),
        "KUBECONFIG": str(cluster.kubeconfig),
    }

    async def run(line):
        for old, new in {
            "127.0.0.1:8651": cluster.extender.addresses["api"],
            "127.0.0.1:8652": cluster.extender.grpc_address,
            "xpu-extender gid": "xpu-extender gid --sysfs sys",
            " curl ": " curl --fail ",
            " NODE ": " a ",
        }.items():
            line = f" {line.strip()}".replace(old, new)
        pipe = asyncio.subprocess.PIPE
        child = await asyncio.create_subprocess_exec(
            *("bash", "-o", "pipefail", "-c", line),
            cwd=tmp_path, env=environment, stdout=pipe, stderr=pipe, process_group=0,
        )  # fmt: skip
        if "WatchScene" in line:
            # A stream never ends. A first byte of 0 says that its first message is no error.
            flags = await child.stdout.read(1)
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            await child.communicate()
            return int(flags != b"\0"), ""
        output, errors = await child.communicate()
        return child.returncode, (output + errors).decode()

    return run


def matches(shown, output):
    """A line of `...` stands for any lines."""
    parts = (re.escape(part.strip("\n")) for part in re.split(r"(?m)^\.\.\.$", shown))
    output = "\n".join(line.rstrip() for line in output.splitlines())
    return re.fullmatch(".*".join(parts), output, re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)])
async def test_a_pages_commands_work_and_print_what_it_shows(cluster, shell, page):
    objects = assumed_by(page)
    nodes = await cluster.create(*(each for each in objects if each["kind"] != "Pod"))

    async def all_seen():
        seen = (await cluster.extender.call("ListNodes"))["nodes"]
        return len(seen) == sum(each["kind"] == "Node" for each in nodes)

    await eventually(all_seen, "the service to see the nodes")
    for each in (each for each in objects if each["kind"] == "Pod"):
        await cluster.create(each)
        name = "{namespace}/{name}".format(**each["metadata"])
        await (cluster.running(name) if "nodeName" in each["spec"] else cluster.refusal(name))

    for line, shown in commands(page):
        status, output = await shell(line)
        if shown is None:
            assert status == 0, f"{line}\n{output}"
            assert "warning: no job" not in output
        else:
            assert matches(shown, output), f"{line}\n{output}"


async def test_the_python_examples_run(cluster, shell, tmp_path):
    (test,) = manual.blocks("docs/sandbox.md", "python")
    exec(test, names := {})
    await names["test_a_slice_avoids_the_sick_device"](cluster)

    (client,) = manual.blocks("docs/api.md", "python")
    client = client.replace("127.0.0.1:8652", cluster.extender.grpc_address)
    (tmp_path / "client.py").write_text(client)
    assert await shell(f'"{sys.executable}" client.py') == (0, "a 0\n")
