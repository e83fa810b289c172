"""Volcano's verbs over HTTP with no API server, and a stand-in for its allocate action."""

import json
from contextlib import asynccontextmanager
from pathlib import Path

import msgspec
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from extender.dialects.hypernodes import HyperNode
from extender.kube.client import ApiError
from extender.kube.owners import Owners
from extender.kube.volcano_jobs import VolcanoJobs
from extender.sandbox.nodes import stock_nvidia_node
from extender.sandbox.pods import pod
from extender.scheduling.volcano.placer import Placer
from extender.server.metrics import Metrics
from extender.server.notices import Notices
from extender.server.volcano import VolcanoVerbs
from tests.offline import GPU, Offline

RECORDED = Path(__file__).with_name("recorded")
ALLOCATED, RUNNING, RELEASING = 2, 32, 64
BUSY, NEVER = 2, 3

WHOLE = {GPU: 8}
KEEP_IN_RACK = {"xpu-extender.io/keep-within": "rack"}
# Too big for an A10, and no trouble for an H100.
TOO_BIG = {"model": "llama-3.1-8b", "framework": "torchtitan", "seqLen": 8192}
PIPELINED = {
    "model": "llama-3.1-8b",
    "framework": "megatron",
    "seqLen": 8192,
    "parallelism": {"pp": 2, "zero": 1},
}


def h100(name, **options):
    return stock_nvidia_node(name, labels={"size": "large"}, **options)


def a10(name, **options):
    return stock_nvidia_node(
        name, model="NVIDIA A10", memory_mib=23028, labels={"size": "small"}, **options
    )


def pods_of(job):
    """As Volcano's controller would make them."""
    name, pods = job["metadata"]["name"], []
    for task in job["spec"]["tasks"]:
        template = task["template"]
        for index in range(task["replicas"]):
            labels = {"job-name": name, "task-spec": task["name"], "task-index": str(index)}
            pods.append(
                pod(
                    f"{name}-{task['name']}-{index}",
                    labels={f"volcano.sh/{key}": value for key, value in labels.items()},
                    annotations=template["metadata"]["annotations"],
                    schedulerName="volcano",
                    **template["spec"],
                )
            )
    return pods


def task_info(manifest, status=1, **fields):
    uid = manifest["metadata"]["uid"]
    return {"UID": uid, "TaskRole": "worker", "Status": status, "Pod": manifest, **fields}


class Called(Offline):
    """Also stands in for the API server, the event writer and the worker process."""

    def __init__(self, *manifests, **config):
        self.jobs, self.events, self.objection, self.tasks = {}, [], None, {}
        super().__init__(*manifests, **config)
        self.metrics = Metrics()
        self.verbs = VolcanoVerbs(
            Placer(self.scheduler),
            Owners(self).member,
            VolcanoJobs(self),
            Notices(self, self.metrics, self),
            self.metrics,
            lambda: self.objection,
        )

    def put(self, *manifests):
        for manifest in manifests:
            if manifest["kind"] == "Job":
                self.jobs[manifest["metadata"]["name"]] = manifest
            elif manifest["kind"] == "HyperNode":
                self.cache.dialects.hypernodes.feed.put(msgspec.convert(manifest, HyperNode))
                self.cache.reread(self.cache.names())
            else:
                super().put(manifest)

    async def get(self, path, **_):
        if (job := self.jobs.get(path.rpartition("/")[2])) is None:
            raise ApiError(404, "no such job")
        return json.dumps(job).encode()

    def warn(self, about, reason, message):
        self.events.append((about.kind, about.name, reason, message))

    async def run(self, work, *arguments):
        return work(*arguments)

    async def read(self, *_):
        return []

    async def call(self, verb, body):
        data = body if isinstance(body, str) else json.dumps(body)
        response = await self.client.post(f"/volcano/{verb}", data=data)
        assert response.status == 200, await response.text()
        return await response.json()

    def node_info(self, name, **fields):
        tasks = {task["UID"]: task for task in self.tasks.get(name, ())}
        return {"Name": name, "Tasks": tasks, **fields}

    async def predicate(self, manifest, node):
        return await self.call(
            "predicate", {"task": task_info(manifest), "node": self.node_info(node)}
        )

    async def codes(self, manifest, names=None):
        """0 for a node that passes."""
        return {
            name: (await self.predicate(manifest, name)).get("code", 0)
            for name in names or self.cache.names()
        }

    async def prioritize(self, manifest, names):
        call = {"task": task_info(manifest), "nodes": [*map(self.node_info, names)]}
        return (await self.call("prioritize", call))["nodeScore"]

    def submit(self, job):
        pods = pods_of(job)
        self.put(job, *pods)
        return pods

    def place(self, manifest, node, status=ALLOCATED):
        self.tasks.setdefault(node, []).append(task_info(manifest, status))

    async def trial(self, pods, without=(), sample=None):
        """One cycle's try at a gang, thrown away afterwards. Gives the nodes of the pods placed.

        Volcano's own predicates refuse the nodes `without`. `sample` cuts the list that passed.
        """
        self.wait(1)
        placed = []
        for manifest in pods:
            names = [name for name in self.cache.names() if name not in without]
            passed = [
                name for name, code in (await self.codes(manifest, names)).items() if not code
            ]
            passed = sample(passed) if sample else passed
            if not passed:
                break
            scores = await self.prioritize(manifest, passed) if passed[1:] else {}
            placed.append(max(passed, key=lambda name: scores.get(name, 0)))
            self.place(manifest, placed[-1])
        self.tasks.clear()
        return placed

    def confirm(self, manifest, node):
        self.put({**manifest, "spec": {**manifest["spec"], "nodeName": node}})


@asynccontextmanager
async def called(*manifests, **config):
    world = Called(*manifests, **config)
    app = web.Application()
    app.add_routes(world.verbs.routes())
    async with TestClient(TestServer(app)) as world.client:
        yield world
