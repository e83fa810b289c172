import json
import re
import shutil
import sys
from datetime import UTC, datetime
from pathlib import Path

import aiohttp
import pytest

from benchmarks.chaos.release import NAME, run_program
from extender.sandbox.manifests import eventually
from extender.sandbox.nodes import hami_nvidia_node
from extender.sandbox.pods import hami_pod, pod
from extender.sandbox.programs import fetch_program
from tests.deploy.rendering import EVERYTHING, render


@pytest.fixture
def promtool():
    """conda-forge's Prometheus comes without it, so .ci/run takes Debian's."""
    found = shutil.which("promtool") or shutil.which("promtool", path=Path(sys.executable).parent)
    return Path(found) if found else pytest.skip("promtool is not installed")


async def test_the_alerts_fire_when_they_should(promtool):
    cases = Path(__file__).with_name("alerts_test.yaml")

    assert "SUCCESS" in await run_program(promtool, "test", "rules", cases)


async def test_prometheus_scrapes_us_and_every_panel_and_alert_finds_its_metrics(
    promtool, cluster, tmp_path
):
    lock = {"hami.io/mutex.lock": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ},default,starting"}
    spec = {"model": "llama-3.1-8b", "framework": "torchtitan", "seqLen": 2048, "microBatch": 1}
    await cluster.create(
        hami_nvidia_node("gpu"),
        hami_pod("starting", "locked", ["GPU-locked-0"], 1000, phase="Pending"),
        hami_nvidia_node("locked", annotations=lock),
        pod("trainer", {"nvidia.com/gpu": 8}, training=spec | {"parallelism": {"dp": 8}}),
    )
    await cluster.running("trainer")
    await run_program(promtool, "check", "metrics", stdin=await cluster.extender.metrics())

    plane = cluster.control_plane
    address = plane.ports.address()
    target = {"targets": [cluster.extender.addresses["metrics"]], "labels": {"namespace": "xpu"}}
    job = {"job_name": NAME, "scrape_interval": "500ms", "static_configs": [target]}
    (tmp_path / "prometheus.yaml").write_text(json.dumps({"scrape_configs": [job]}))
    argv = [
        await fetch_program("prometheus"),
        f"--config.file={tmp_path / 'prometheus.yaml'}",
        f"--storage.tsdb.path={tmp_path}",
        f"--web.listen-address={address}",
    ]
    await plane.process("prometheus", argv, f"http://{address}/-/ready").start()

    async def finds(query):
        query = query.replace("$namespace", "xpu").replace("$__rate_interval", "1m")
        url = f"http://{address}/api/v1/query"
        async with aiohttp.request("GET", url, params={"query": query}) as reply:
            return (await reply.json())["data"]["result"]

    objects = await render(EVERYTHING)
    dashboard = json.loads(objects["ConfigMap", f"{NAME}-dashboard"]["data"]["xpu-extender.json"])
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    [group] = objects["PrometheusRule", NAME]["spec"]["groups"]
    names = set(re.findall(r"xpu_extender_\w+", json.dumps([dashboard, group])))
    assert len(queries) > 10
    for query in [*queries, *names]:
        await eventually(lambda query=query: finds(query), f"an answer to {query}")
    for rule in group["rules"]:
        assert await finds(rule["expr"]) == [] or rule["alert"] == "XpuExtenderSlowFilter"
