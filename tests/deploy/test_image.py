"""The Dockerfile's steps, run without a container engine. They download every dependency."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import aiohttp
import pytest

ROOT = Path(__file__).parents[2]


def instructions(keyword):
    lines = (ROOT / "Dockerfile").read_text().splitlines()
    return [line.partition(" ")[2] for line in lines if line.startswith(f"{keyword} ")]


def copy_context(destination):
    """What .dockerignore lets through: it denies all, allows some paths, then denies within."""
    rules = [line for line in (ROOT / ".dockerignore").read_text().split("\n") if line[:1] != "#"]
    allowed = [rule[1:] for rule in rules if rule.startswith("!")]
    denied = [rule.removeprefix("**/") for rule in rules[1:] if rule and not rule.startswith("!")]

    def ignore(folder, names):
        return [name for name in names if any(map(Path(folder, name).match, denied))]

    destination.mkdir()
    for name in allowed:
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, destination / name, symlinks=True, ignore=ignore)
        else:
            shutil.copy(ROOT / name, destination)


@pytest.mark.skipif("TEST_IMAGE" not in os.environ, reason="slow: set TEST_IMAGE=1")
@pytest.mark.timeout(900)
async def test_the_images_steps_give_a_service_that_serves_its_page(unscheduled, tmp_path):
    source, prefix = tmp_path / "src", tmp_path / "opt"
    copy_context(source)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for step in instructions("RUN"):
        step = step.replace("/opt/xpu-extender", str(prefix)).replace(" /src", f" {source}")
        subprocess.run(step, shell=True, check=True, env=environment)
    shutil.rmtree(source)

    service = unscheduled.extender
    [entry_point] = json.loads(*instructions("ENTRYPOINT"))
    argv = service.argv()
    service.process.argv = [str(prefix / "bin" / entry_point), *argv[argv.index("serve") :]]
    await service.process.start()

    async with aiohttp.request("GET", service.api_url) as page:
        assert "<script" in await page.text()
    assert "xpu_extender_ready 1" in await service.metrics()
    assert instructions("USER") == ["65532:65532"]
