"""Against Volcano's own programs. With VOLCANO_RECORD=1, rewrites what test_replay.py replays."""

import gzip
import json
import os
from pathlib import Path
from types import SimpleNamespace

import aiohttp
import pytest
import yaml
from aiohttp import web

from extender.sandbox.manifests import eventually
from extender.sandbox.nodes import device_id, hami_nvidia_node, stock_nvidia_node, volcano_vgpu_node
from extender.sandbox.pods import pod
from extender.sandbox.sandbox import open_sandbox
from extender.sandbox.volcano import (
    FOLDER_VARIABLE,
    JOBS,
    POD_GROUPS,
    PROGRAMS,
    Volcano,
    define_kinds,
    hypernode,
    volcano_job,
)
from tests.jobs.gangs import A100
from tests.volcano.calls import KEEP_IN_RACK, PIPELINED, RECORDED, TOO_BIG, WHOLE, a10, h100

FOLDER = Path(os.environ.get(FOLDER_VARIABLE, "")).resolve()
PLUGIN = Path(__file__).parents[2] / "deploy" / "helm" / "files" / "volcano-plugin.yaml"
TOKEN = "a-token-for-the-tests"

pytestmark = pytest.mark.skipif(
    not all((FOLDER / program).is_file() for program in PROGRAMS),
    reason=f"set {FOLDER_VARIABLE} to a folder that holds {' and '.join(PROGRAMS)}",
)


@pytest.fixture(scope="module")
async def running():
    """Volcano calls the extender's token-guarded listener through a relay that keeps the calls."""
    calls = []

    async def relay(request):
        body, headers = await request.read(), {"Authorization": request.headers["Authorization"]}
        async with session.post(f"http://{door}{request.path}", data=body, headers=headers) as sent:
            reply = await sent.read()
        calls.append((request.match_info["verb"], body, reply))
        return web.Response(status=sent.status, body=reply)

    async with open_sandbox() as sandbox, aiohttp.ClientSession() as session:
        plane = sandbox.control_plane
        door, relayed = plane.ports.address(), plane.ports.address()
        app = web.Application()
        app.router.add_post("/volcano/{verb}", relay)
        runner = web.AppRunner(app, shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, *relayed.split(":")).start()
        await define_kinds(sandbox)
        (plane.folder / "token").write_text(TOKEN)
        await sandbox.extender.start(
            f"--volcano-listen={door}", f"--volcano-token-file={plane.folder / 'token'}"
        )
        plugin = yaml.safe_load(PLUGIN.read_text())
        plugin["arguments"]["extender.urlPrefix"] = f"http://volcano:{TOKEN}@{relayed}/volcano"
        plugin["arguments"]["extender.httpTimeout"] = "30s"
        slices = {"name": "deviceshare", "arguments": {"deviceshare.VGPUEnable": True}}
        volcano = Volcano(sandbox, FOLDER)
        await volcano.start_controllers()
        await volcano.start_scheduler(
            plugin, later_plugins=[slices, {"name": "network-topology-aware"}]
        )
        await volcano.ready()
        await sandbox.create(
            {
                "apiVersion": "scheduling.k8s.io/v1",
                "kind": "PriorityClass",
                "metadata": {"name": "high"},
                "value": 1000,
            }
        )
        yield SimpleNamespace(sandbox=sandbox, calls=calls)
        await runner.cleanup()


@pytest.fixture
async def cluster(running):
    sandbox = running.sandbox
    running.calls.clear()
    start = sandbox.extender.process.log.stat().st_size
    yield sandbox
    log = sandbox.extender.process.log.read_bytes()[start:].decode()
    findings = await sandbox.audit()
    hypernodes = "/apis/topology.volcano.sh/v1alpha1/hypernodes"
    for path in (JOBS, POD_GROUPS, "/api/v1/namespaces/default/pods", hypernodes, "/api/v1/nodes"):
        await sandbox.delete(path)
    assert findings == []
    assert "Traceback" not in log, log


@pytest.fixture
def record(running):
    def save(name, objects):
        if os.environ.get("VOLCANO_RECORD"):
            calls = [
                {"verb": verb, "request": body.decode(), "reply": json.loads(reply)}
                for verb, body, reply in running.calls
            ]
            text = json.dumps({"objects": objects, "calls": calls})
            (RECORDED / f"{name}.json.gz").write_bytes(gzip.compress(text.encode(), mtime=0))

    return save


async def add(cluster, *manifests):
    """Create them, and wait until the extender has the nodes."""
    stored = await cluster.create(*manifests)
    for manifest in manifests:
        if manifest["kind"] == "Node":
            await eventually(lambda node=manifest["metadata"]["name"]: devices(cluster, node))
    return stored


async def devices(cluster, node):
    return (await cluster.extender.call("GetNodeDevices", {"node": node})).get("devices")


async def nodes_of(cluster, job, size):
    return [await cluster.bound(f"{job}-worker-{rank}") for rank in range(size)]


async def warning(cluster, name, reason):
    async def look():
        events = await cluster.items("/api/v1/events", fieldSelector=f"involvedObject.name={name}")
        return next((event for event in events if event["reason"] == reason), None)

    return await eventually(look, f"the event {reason} on {name}")


async def condition(cluster, name, containing):
    async def look():
        pods = [each for each in await cluster.pods() if each["metadata"]["name"] == name]
        said = [c.get("message", "") for p in pods for c in p["status"].get("conditions", ())]
        return next((text for text in said if containing in text), None)

    return await eventually(look, f"{name} to be refused with {containing!r}")


async def test_a_job_lands_on_nodes_that_fit_with_each_stage_in_one_rack(cluster, record):
    racks = [
        hypernode(rack, 1, {"Node": [{"regexMatch": {"pattern": f"-{rack}$"}}]}) for rack in "abc"
    ]
    large = [h100(f"n{at}-{rack}") for at, rack in enumerate("abcbaabcba")]
    objects = await add(cluster, *racks, *large, a10("small-0-c"), a10("small-1-c"))
    objects += await cluster.create(volcano_job("llama", 8, WHOLE, training=PIPELINED))

    placed = "".join(node[-1] for node in await nodes_of(cluster, "llama", 8))

    record("placed", objects)
    assert placed in ("aaaabbbb", "bbbbaaaa")


async def test_an_oversized_job_stays_out_of_the_queue_until_a_larger_node_comes(cluster, record):
    objects = await add(cluster, a10("small-0"), a10("small-1"))
    objects += await cluster.create(volcano_job("big", 2, WHOLE, training=TOO_BIG))

    why = await warning(cluster, "big", "NeverFits")
    advice = await warning(cluster, "big", "WhatWouldFit")

    record("oversized", objects)
    assert "2 node(s): needs" in why["message"] and "A10" in why["message"]
    assert why["involvedObject"]["uid"] == objects[-1]["metadata"]["uid"]
    assert "A10" in advice["message"]
    assert not [each for each in await cluster.pods() if each["metadata"]["name"].startswith("big")]
    await add(cluster, h100("large-0"), h100("large-1"))
    assert sorted(await nodes_of(cluster, "big", 2)) == ["large-0", "large-1"]


async def test_two_gangs_that_want_the_same_nodes_run_one_after_the_other(cluster):
    # With the small nodes the queue has room for both, so it is our nodes that they compete for.
    large = [h100(f"large-{at}", rack="r") for at in range(6)]
    await add(cluster, *large, *(a10(f"small-{at}") for at in range(4)))
    jobs = ("red", "blue")
    await cluster.create(*(volcano_job(job, 4, WHOLE, training=TOO_BIG) for job in jobs))

    async def started():
        bound = [each for each in await cluster.pods() if "nodeName" in each["spec"]]
        return {each["metadata"]["labels"]["volcano.sh/job-name"] for each in bound}

    (first,) = await eventually(started, "a gang to start")
    (second,) = set(jobs) - {first}
    await nodes_of(cluster, first, 4)
    await condition(cluster, f"{second}-worker-2", "usable on A10")
    assert await started() == {first}
    for rank in range(4):
        await cluster.finish(f"{first}-worker-{rank}")
    assert all(node.startswith("large") for node in await nodes_of(cluster, second, 4))


async def test_f22_preemption_evicts_nothing_on_a_node_that_we_refuse(cluster, record):
    objects = await add(cluster, h100("large"), *(a10(f"small-{at}") for at in range(3)))
    await cluster.create(volcano_job("spare", 3, WHOLE, nodeSelector={"size": "small"}))
    await cluster.create(volcano_job("victim", 1, WHOLE, nodeSelector={"size": "large"}))
    names = ["victim-worker-0", *(f"spare-worker-{at}" for at in range(3))]
    victim, *spared = [await cluster.running(name) for name in names]
    # Left to itself, Volcano would start with the small nodes.
    small = {"matchExpressions": [{"key": "size", "operator": "In", "values": ["small"]}]}
    wish = {
        "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": small}]
    }
    urgent = volcano_job(
        "urgent", 1, WHOLE, "high", training=TOO_BIG, affinity={"nodeAffinity": wish}
    )
    # A full queue admits no job, so leave it devices that are of no use to this one.
    objects += await add(cluster, a10("idle"))
    objects += [victim, *spared, *await cluster.create(urgent)]

    assert await cluster.bound("urgent-worker-0") == "large"

    record("preempted", objects)
    alive = {
        each["metadata"]["uid"]
        for each in await cluster.pods()
        if "deletionTimestamp" not in each["metadata"]
    }
    assert victim["metadata"]["uid"] not in alive
    assert {each["metadata"]["uid"] for each in spared} <= alive


async def test_slices_that_deviceshare_assigns_show_in_our_cache(cluster):
    await add(cluster, volcano_vgpu_node("shared", devices=2))
    limits = {"volcano.sh/vgpu-number": 1, "volcano.sh/vgpu-memory": 50000}
    await cluster.create(volcano_job("sliced", 2, limits | {"volcano.sh/vgpu-cores": 30}))
    pods = [await cluster.running(f"sliced-worker-{at}") for at in range(2)]

    async def used():
        found = await devices(cluster, "shared")
        uses = {each["id"]: (each["usedMemoryMib"], each["usedCores"]) for each in found}
        return uses == {device_id("shared", at): (50000, 30) for at in range(2)}

    await eventually(used, "both slices to show")
    assigned = {each["metadata"]["annotations"]["volcano.sh/vgpu-ids-new"] for each in pods}
    assert {text.partition(",")[0] for text in assigned} == {"GPU-shared-0", "GPU-shared-1"}


async def test_a_pod_waits_rather_than_bind_to_a_plugin_that_would_fail_it(cluster):
    await add(cluster, hami_nvidia_node("hami"))
    await cluster.create(pod("lone", {"nvidia.com/gpu": 1}, schedulerName="volcano"))

    await condition(cluster, "lone", "Volcano does not assign hami-nvidia devices")

    async def listed():
        return "default/lone" in json.dumps(await cluster.extender.call("ListPending"))

    await eventually(listed, "the pod to be listed as waiting")
    explained = await cluster.extender.call("Explain", {"pod": "default/lone"})
    assert explained["summary"].startswith("waits: Volcano does not assign")


async def test_keep_within_finds_the_rack_in_which_preemption_works(cluster):
    await add(
        cluster,
        *(h100(f"{rack}{at}", rack=rack) for rack in "ab" for at in range(2)),
        a10("idle"),
    )
    await cluster.create(
        volcano_job("safe", 1, WHOLE, "high", nodeSelector={"kubernetes.io/hostname": "a0"}),
        volcano_job("victim", 2, WHOLE, nodeSelector={"xpu-extender.io/rack": "b"}),
    )
    for name in ("safe-worker-0", "victim-worker-0", "victim-worker-1"):
        await cluster.running(name)
    await cluster.create(
        volcano_job("tight", 2, WHOLE, "high", training=TOO_BIG, annotations=KEEP_IN_RACK)
    )

    assert sorted(await nodes_of(cluster, "tight", 2)) == ["b0", "b1"]


async def test_a_job_waits_rather_than_mix_models(cluster):
    older = [stock_nvidia_node(f"older-{at}", **A100) for at in range(3)]
    await add(cluster, h100("newer-0"), h100("newer-1"), *older[:2])
    await cluster.create(volcano_job("alike", 3, WHOLE, training=TOO_BIG))

    await condition(cluster, "alike-worker-0", "needs 3 pods, and only 2 fit")
    await add(cluster, older[2])

    assert sorted(await nodes_of(cluster, "alike", 3)) == ["older-0", "older-1", "older-2"]


async def test_f02_the_dry_runs_of_a_hard_topology_leave_nothing_behind(cluster):
    racks = [
        hypernode(rack, 1, {"Node": [{"regexMatch": {"pattern": f"^{rack}"}}]}) for rack in "abc"
    ]
    await add(cluster, *racks, *map(h100, ("a0", "a1", "b0", "b1", "b2", "c0")), a10("c1"))
    job = volcano_job("hard", 3, WHOLE, training=TOO_BIG)
    job["spec"]["networkTopology"] = {"mode": "hard", "highestTierAllowed": 1}
    await cluster.create(job)
    assert sorted(await nodes_of(cluster, "hard", 3)) == ["b0", "b1", "b2"]

    await cluster.create(volcano_job("rest", 3, WHOLE, training=TOO_BIG))

    assert sorted(await nodes_of(cluster, "rest", 3)) == ["a0", "a1", "c0"]


async def test_a_pod_admitted_against_the_estimate_gets_a_warning(cluster):
    await add(cluster, a10("small"))
    warn_only = {"xpu-extender.io/memory-check": "warn"}
    await cluster.create(volcano_job("bold", 1, WHOLE, training=TOO_BIG, annotations=warn_only))

    assert "A10" in (await warning(cluster, "bold-worker-0", "MemoryExceeded"))["message"]
