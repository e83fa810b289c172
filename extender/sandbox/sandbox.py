"""A real local control plane with simulated nodes, for the demo, the tests and the benchmarks."""

import asyncio
import shutil
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress
from itertools import groupby
from pathlib import Path

from extender.kube.client import Api, ApiError
from extender.kube.watch import list_all
from extender.objects.node import Node
from extender.objects.pod import Pod
from extender.sandbox.audit import LOCKS, held_locks, over_capacity
from extender.sandbox.control_plane import ControlPlane, scheduler_configuration
from extender.sandbox.kubelets import Kubelets
from extender.sandbox.manifests import (
    WAIT_SECONDS,
    Manifests,
    collection_path,
    eventually,
    in_parallel,
    node_path,
    pod_path,
)
from extender.sandbox.nodes import Manifest
from extender.sandbox.processes import Process
from extender.sandbox.service import Service

# Removing these takes a controller, and their absence would break later users.
_KEPT_KINDS = ("Namespace", "CustomResourceDefinition")


@asynccontextmanager
async def open_sandbox(kubelets: bool = True) -> AsyncIterator["Sandbox"]:
    """etcd, kube-apiserver and the simulated kubelets, all gone at the end."""
    folder = Path(tempfile.mkdtemp(prefix="xpu-sandbox-"))
    try:
        with closing(ControlPlane(folder)) as control_plane:
            await control_plane.start()
            async with await Api.connect(control_plane.kubeconfig) as api:
                sandbox = Sandbox(control_plane, api)
                tasks = [asyncio.create_task(sandbox.kubelets.run())] if kubelets else []
                try:
                    yield sandbox
                finally:
                    for task in tasks:
                        task.cancel()
                    await asyncio.gather(*tasks, return_exceptions=True)
    finally:
        shutil.rmtree(folder)


class Sandbox(Manifests):
    """A pod is named "namespace/name", or just "name" in the default namespace."""

    def __init__(self, control_plane: ControlPlane, api: Api) -> None:
        super().__init__(api)
        self.control_plane = control_plane
        self.kubeconfig = control_plane.kubeconfig
        self.kubelets = Kubelets(api)
        self.extender = Service(control_plane)
        self.scheduler: Process | None = None
        self._scheduler_is_shipped = False
        self._created: list[str] = []

    async def start_scheduling(self) -> None:
        """Have the extender and kube-scheduler running, both as shipped."""
        starts = []
        if not self._extender_is_shipped:
            starts.append(self.extender.start())
        if not (self._scheduler_is_shipped and self.scheduler and self.scheduler.running):
            starts.append(self.start_scheduler())
        await asyncio.gather(*starts)

    async def start_scheduler(self, edit: Callable[[Manifest], object] | None = None) -> None:
        """Start kube-scheduler afresh. `edit` may change the shipped configuration in place."""
        if self.scheduler is not None:
            self.scheduler.kill()
        configuration = scheduler_configuration(self.extender.scheduler_url)
        if edit is not None:
            edit(configuration)
        self._scheduler_is_shipped = edit is None
        self.scheduler = await self.control_plane.start_scheduler(configuration)

    async def service_account_kubeconfig(self, namespace: str, name: str) -> Path:
        token = await self.service_account_token(namespace, name)
        return self.control_plane.write_kubeconfig(f"{namespace}.{name}", token)

    async def service_account_token(self, namespace: str, name: str) -> str:
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token"
        return str((await self.post(path, {"spec": {}}))["status"]["token"])

    async def create(self, *manifests: Manifest) -> list[Manifest]:
        """Objects of any kind, as stored. Each run of one kind is finished before the next."""
        stored: list[Manifest] = []
        for _, run in groupby(manifests, lambda manifest: manifest["kind"]):
            stored += await in_parallel(self._create, run)
        return stored

    async def pod(self, name: str) -> Manifest:
        return await self.get(pod_path(name))

    async def pods(self) -> list[Manifest]:
        return await self.items("/api/v1/pods")

    async def finish(self, name: str, phase: str = "Succeeded") -> None:
        await self.patch(f"{pod_path(name)}/status", {"status": {"phase": phase}})

    async def events(self, name: str) -> list[Manifest]:
        uid = (await self.pod(name))["metadata"]["uid"]
        return await self.items("/api/v1/events", fieldSelector=f"involvedObject.uid={uid}")

    async def bound(self, name: str, timeout_seconds: float = WAIT_SECONDS) -> str:
        """Wait until the pod has a node, and give the node's name."""
        pod = await self._wait(name, "be bound", lambda p: "nodeName" in p["spec"], timeout_seconds)
        return str(pod["spec"]["nodeName"])

    async def running(self, name: str, timeout_seconds: float = WAIT_SECONDS) -> Manifest:
        """Wait until the pod's plugin has accepted it and it runs, and give the pod."""
        pod = await self._wait(
            name, "run", lambda p: p["status"]["phase"] != "Pending", timeout_seconds
        )
        if pod["status"]["phase"] != "Running":
            raise AssertionError(f"{name} did not start: {pod['status']}")
        return pod

    async def refusal(
        self, name: str, containing: str = "", timeout_seconds: float = WAIT_SECONDS
    ) -> str:
        """Wait for a FailedScheduling event of the pod with this text, and give its message."""
        messages: list[str] = []

        async def look() -> str | None:
            events = await self.events(name)
            messages[:] = [e["message"] for e in events if e["reason"] == "FailedScheduling"]
            return next((text for text in reversed(messages) if containing in text), None)

        return await eventually(
            look, lambda: f"{name} to be refused with {containing!r}: {messages}", timeout_seconds
        )

    async def audit(self) -> list[str]:
        """Every device over capacity, and every pod that a plugin rejected. Empty is good."""
        pods = await list_all(self.api, "/api/v1/pods", Pod)
        findings = over_capacity(await list_all(self.api, "/api/v1/nodes", Node), pods)
        return findings + [f"{pod}: {why}" for pod, why in self.kubelets.rejected.items()]

    async def locks(self) -> dict[str, str]:
        """The device plugins' locks that are held now, by node."""
        return held_locks(await list_all(self.api, "/api/v1/nodes", Node))

    async def break_locks(self) -> None:
        """Remove the locks that a killed scheduler left."""
        for name in await self.locks():
            await self.annotate(node_path(name), dict.fromkeys(LOCKS))

    async def reset(self) -> None:
        """Empty the cluster, and end every process but those that run as shipped."""
        plane = self.control_plane
        plane.kill_all_but(
            plane.etcd,
            plane.apiserver,
            self.extender.process if self._extender_is_shipped else None,
            self.scheduler if self._scheduler_is_shipped else None,
        )
        for process in (plane.etcd, plane.apiserver):
            if not process.running:
                await process.start()
        self.kubelets.reset()
        created, self._created = self._created, []
        await in_parallel(self._remove, created)
        await in_parallel(self._remove_pod, await self.pods())
        await self.delete("/api/v1/nodes")

    @property
    def _extender_is_shipped(self) -> bool:
        process = self.extender.process
        return process.running and process.argv == self.extender.argv()

    async def _create(self, manifest: Manifest) -> Manifest:
        kind, metadata = manifest["kind"], manifest["metadata"]
        if kind == "Pod" and "nodeName" in manifest["spec"]:
            phase = manifest.get("status", {}).get("phase", "Running")
            self.kubelets.preplaced[f"{metadata['namespace']}/{metadata['name']}"] = phase
        collection = collection_path(manifest)

        async def store() -> Manifest | None:
            try:
                return await self.post(collection, manifest)
            except ApiError as error:
                # Admission learns of a new class through a watch, a moment after it is stored.
                if "no PriorityClass with name" in error.message:
                    return None
                if error.status != 409 or kind not in _KEPT_KINDS:
                    raise
                return await self.get(f"{collection}/{metadata['name']}")

        stored: Manifest = await eventually(store, "the API server to know the PriorityClass")
        if kind not in (*_KEPT_KINDS, "Pod", "Node"):
            self._created.append(f"{collection}/{stored['metadata']['name']}")
        return stored

    async def _remove_pod(self, pod: Manifest) -> None:
        metadata = pod["metadata"]
        path = pod_path(f"{metadata['namespace']}/{metadata['name']}")
        if metadata.get("finalizers"):
            with suppress(ApiError):
                await self.patch(path, {"metadata": {"finalizers": None}})
        await self._remove(path)

    async def _remove(self, path: str) -> None:
        try:
            await self.delete(path)
        except ApiError as error:
            if error.status != 404:
                raise

    async def _wait(
        self, name: str, goal: str, reached: Callable[[Manifest], bool], timeout_seconds: float
    ) -> Manifest:
        latest: Manifest = {}

        async def look() -> Manifest | None:
            try:
                latest.update(await self.pod(name))
            except ApiError as error:
                if error.status != 404:
                    raise
                return None
            return latest if reached(latest) else None

        return await eventually(
            look,
            lambda: f"{name} to {goal}: {latest.get('status', 'no such pod')}",
            timeout_seconds,
        )
