import asyncio
import contextlib
import json
import re
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

import aiohttp
from aiohttp.test_utils import unused_port
from prometheus_client.parser import text_string_to_metric_families

from extender.sandbox import nodes, pods
from extender.sandbox.programs import fetch_program
from extender.server.metrics_app import Status


async def scrape(served):
    response = await served.probes.get("/metrics")
    assert response.status == 200
    return await response.text()


async def samples(served):
    families = text_string_to_metric_families(await scrape(served))
    return [sample for family in families for sample in family.samples]


@contextlib.asynccontextmanager
async def prometheus(target, folder):
    job = {"job_name": "ours", "scrape_interval": "2s", "static_configs": [{"targets": [target]}]}
    (folder / "config.yaml").write_text(json.dumps({"scrape_configs": [job]}))
    address = f"127.0.0.1:{unused_port()}"
    argv = [await fetch_program("prometheus"), "--config.file=config.yaml"]
    argv += [f"--web.listen-address={address}"]

    async def query(text):
        url = f"http://{address}/api/v1/query"
        async with asyncio.timeout(120):
            while True:
                assert process.poll() is None
                with contextlib.suppress(aiohttp.ClientError):
                    async with aiohttp.request("GET", url, params={"query": text}) as response:
                        if result := (await response.json())["data"]["result"]:
                            return result
                await asyncio.sleep(0.1)

    with subprocess.Popen(argv, cwd=folder) as process:
        try:
            yield query
        finally:
            process.kill()


def values(found, name, *labels, **where):
    return {
        ",".join(sample.labels[label] for label in labels): sample.value
        for sample in found
        if sample.name == f"xpu_extender_{name}" and where.items() <= sample.labels.items()
    }


async def test_f18_every_kind_of_device_is_counted_under_its_own_model(served):
    served.put(
        nodes.hami_nvidia_node("gpu", devices=4, memory_mib=1000, unhealthy=[3]),
        nodes.hami_ascend_node("b3", chip="Ascend910B3"),
        nodes.hami_ascend_node("b4", chip="Ascend910B4-1"),
        pods.hami_pod("p", "gpu", ["GPU-gpu-0"], 300, cores=25),
    )

    found = await samples(served)

    assert values(found, "devices", "kind", "model", state="free") == {
        f"GPU,{nodes.H100}": 2,
        "NPU,Ascend910B3": 8,
        "NPU,Ascend910B4-1": 8,
    }
    assert values(found, "devices", "state", node="gpu") == {"free": 2, "in_use": 1, "closed": 1}
    assert [
        values(found, name, node="gpu")[""]
        for name in (
            "device_memory_bytes",
            "device_memory_used_bytes",
            "device_cores",
            "device_cores_used",
        )
    ] == [4000 * 2**20, 300 * 2**20, 400, 25]


async def test_verbs_and_calls_are_counted(served):
    metrics = served.api.metrics
    for seconds in (0.001, 0.002, 60):
        metrics.observe_verb("filter", seconds)
        metrics.count_verdicts({"fits": 2, "busy": 5})
    metrics.count_bind("bound")
    metrics.count_memory("EXCEEDS", enforced=False)
    await served.call("ListNodes")
    await served.post("ListNodes", json={"unknown": 1})

    found = await samples(served)

    buckets = values(found, "verb_duration_seconds_bucket", "le", verb="filter")
    assert [buckets[le] for le in ("0.0005", "0.001", "0.0025", "30.0", "+Inf")] == [0, 1, 2, 2, 3]
    assert values(found, "verb_duration_seconds_sum") == {"": 60.003}
    assert values(found, "verdicts_total", "reason") == {"fits": 6, "busy": 15}
    assert values(found, "binds_total", "outcome") == {
        "bound": 1,
        "refused": 0,
        "locked": 0,
        "failed": 0,
    }
    assert values(found, "memory_checks_total", "verdict", "enforced") == {"EXCEEDS,false": 1}
    assert values(found, "api_duration_seconds_count", "code", method="ListNodes") == {
        "ok": 1,
        "invalid_argument": 1,
    }


async def test_trouble_on_nodes_is_counted(served):
    locked_at = (datetime.now(UTC) - timedelta(hours=1)).strftime("%Y-%m-%dT%H:%M:%SZ")
    served.put(
        nodes.hami_nvidia_node("damaged", annotations={"hami.io/node-nvidia-register": "[{"}),
        nodes.hami_nvidia_node("locked", annotations={"hami.io/mutex.lock": f"{locked_at},ns,p"}),
        nodes.hami_nvidia_node("garbled", annotations={"hami.io/mutex.lock": "yesterday"}),
        nodes.hami_nvidia_node("shrunk", devices=1),
        pods.hami_pod("p", "shrunk", ["GPU-shrunk-7"], 300),
    )

    found = await samples(served)

    assert values(found, "unreadable_nodes") == values(found, "lost_devices") == {"": 1}
    assert values(found, "sidelined_nodes", "cause") == {"unreadable": 1}
    ages = values(found, "node_lock_age_seconds", "node")
    assert list(ages) == ["locked"]
    assert 3600 <= ages["locked"] < 7200


async def test_f25_series_do_not_grow_with_churn_and_go_with_their_node(served):
    async def series():
        return {(each.name, *sorted(each.labels.items())) for each in await samples(served)}

    served.put(nodes.hami_nvidia_node("a"), nodes.hami_nvidia_node("b"))
    before = await series()
    for wave in range(3):
        jobs = [pods.hami_pod(f"p{wave}-{n}", "a", [f"GPU-a-{n % 8}"], n + 1) for n in range(40)]
        served.put(*jobs)
        assert await series() == before
        for job in jobs:
            served.cache.delete_pod(job["metadata"]["uid"])
    served.cache.delete_node("b")

    assert await series() == {each for each in before if ("node", "b") not in each} != before


async def test_a_real_prometheus_reads_a_model_name_full_of_quotes_as_one_label(served, tmp_path):
    model = 'A"} 1\nup{x="\\'
    manifest = nodes.hami_nvidia_node("a", devices=1)
    annotations = manifest["metadata"]["annotations"]
    (device,) = json.loads(annotations["hami.io/node-nvidia-register"])
    annotations["hami.io/node-nvidia-register"] = json.dumps([{**device, "type": model}])
    served.put(manifest)
    served.api.metrics.observe_verb("filter", 0.001)
    await scrape(served)

    async with prometheus(f"127.0.0.1:{served.probes.port}", tmp_path) as query:
        (cores,) = await query("xpu_extender_device_cores")
        (calls,) = await query("xpu_extender_verb_duration_seconds_count")

    assert (cores["metric"]["model"], cores["value"][1], calls["value"][1]) == (model, "100", "1")


async def test_before_the_cache_has_loaded_only_the_service_itself_is_described(served):
    served.put(nodes.hami_nvidia_node("a"))
    served.loaded = False
    served.status = Status(not_ready="loading", leader=False, watch_age_seconds={"pods": 4.5})

    found = await samples(served)
    ready, live = [await served.probes.get(path) for path in ("/readyz", "/healthz")]

    assert (ready.status, await ready.text(), live.status) == (503, "loading\n", 200)
    assert [values(found, name) for name in ("ready", "leader", "cache_loaded")] == [{"": 0}] * 3
    assert values(found, "cache_age_seconds", "resource") == {"pods": 4.5}
    assert values(found, "process_resident_memory_bytes", "process")["service"] > 2**20
    assert values(found, "devices") == values(found, "nodes") == {}
    assert all(sample.name.startswith("xpu_extender_") for sample in found)


async def test_the_manual_lists_every_metric(served):
    families = re.findall(r"^# TYPE xpu_extender_(\w+)", await scrape(served), re.MULTILINE)
    manual = (Path(__file__).parents[2] / "docs" / "metrics.md").read_text()

    assert set(re.findall(r"^\| `(\w+)` \|", manual, re.MULTILINE)) == set(families)
