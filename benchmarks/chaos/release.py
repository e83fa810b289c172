"""The chart, installed by Helm on the sandbox, with local processes in place of its containers.

Each process gets the arguments, files and service account that the cluster's copy of its
Deployment names. Only addresses and mount paths are changed.
"""

import asyncio
import json
import re
import sys
from base64 import b64decode
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.chaos.forwarder import Forwarder
from extender.kube.watch import Watch
from extender.objects.meta import Object
from extender.sandbox.manifests import WAIT_SECONDS
from extender.sandbox.nodes import Manifest
from extender.sandbox.processes import LOOPBACK, Process
from extender.sandbox.programs import fetch_program
from extender.sandbox.sandbox import Sandbox

CHART = Path(__file__).parents[2] / "deploy" / "helm"
NAME = "xpu-extender"
NAMESPACE = "xpu-system"
CORE = f"/api/v1/namespaces/{NAMESPACE}"
APPS = f"/apis/apps/v1/namespaces/{NAMESPACE}"


async def run_program(name: str | Path, *arguments: str | Path, stdin: str = "") -> str:
    """A name is fetched from conda-forge; a path is run as it is."""
    program = name if isinstance(name, Path) else await fetch_program(name)
    pipe = asyncio.subprocess.PIPE
    child = await asyncio.create_subprocess_exec(
        program, *arguments, stdin=pipe, stdout=pipe, stderr=pipe
    )
    output, errors = await child.communicate(stdin.encode())
    if child.returncode:
        raise RuntimeError(f"{name} failed:\n{output.decode()}{errors.decode()}")
    return output.decode()


@dataclass
class Replica:
    pod: str
    process: Process
    addresses: dict[str, str]
    """By listener."""
    root: Path
    """Stands for `/` in its mount paths."""


@asynccontextmanager
async def installed(sandbox: Sandbox, values: Manifest | None = None) -> AsyncIterator["Release"]:
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    metadata = {"name": NAMESPACE, "labels": labels}
    await sandbox.create({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
    release = Release(sandbox)
    release.notes = await release.helm("install", CHART, values=values or {})
    service = await sandbox.get(f"{CORE}/services/{NAME}")
    selector = ",".join(map("=".join, service["spec"]["selector"].items()))
    params = {"labelSelector": selector}
    watch = Watch(sandbox.api, f"{CORE}/pods", Object, release.endpoints, params=params)
    async with AsyncExitStack() as stack:
        stack.callback(asyncio.create_task(watch.run()).cancel)
        await stack.enter_async_context(release.service)
        await stack.enter_async_context(release.network)
        yield release


class Endpoints(dict[str, str]):
    """The names of the pods that the Service selects, by uid."""

    def put(self, pod: Object) -> None:
        self[pod.metadata.uid] = pod.metadata.name

    def delete(self, pod: Object) -> None:
        self.pop(pod.metadata.uid, None)

    def relisted(self, uids: set[str]) -> None:
        for uid in self.keys() - uids:
            del self[uid]


class Release:
    scheduler: Process

    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self.notes = ""
        self.replicas: dict[str, Replica] = {}
        self.endpoints = Endpoints()
        self._plane = plane = sandbox.control_plane
        self.service = Forwarder(
            plane.ports.address(),
            lambda: [self.replicas[pod].addresses["scheduler"] for pod in self.endpoints.values()],
        )
        # Between the extenders and the API server.
        self.network = Forwarder(
            plane.ports.address(), lambda: [plane.server_url.removeprefix("https://")]
        )

    async def helm(self, verb: str, *arguments: str | Path, values: Manifest | None = None) -> str:
        flags = [f"--kubeconfig={self.sandbox.kubeconfig}", f"--namespace={NAMESPACE}"]
        flags += [] if values is None else ["--values=-"]
        return await run_program("helm", verb, NAME, *arguments, *flags, stdin=json.dumps(values))

    async def start(self) -> None:
        """As many extenders as the chart asks for, and one kube-scheduler."""
        count = (await self.sandbox.get(f"{APPS}/deployments/{NAME}"))["spec"]["replicas"]
        self.scheduler, *_ = await asyncio.gather(
            self.start_scheduler(), *(self.start_extender(f"extender-{n}") for n in range(count))
        )
        await self.leader()

    async def leader(self, other_than: Replica | None = None) -> Replica:
        """Wait until the Service selects exactly one replica."""
        async with asyncio.timeout(WAIT_SECONDS):
            while True:
                selected = [self.replicas[pod] for pod in self.endpoints.values()]
                if len(selected) == 1 and selected[0] is not other_than:
                    return selected[0]
                # Often, since the wait is part of what is timed.
                await asyncio.sleep(0.01)

    async def start_extender(self, pod: str) -> Replica:
        arguments, root, token = await self._prepare(NAME, pod)
        addresses = {}
        for position, argument in enumerate(arguments):
            if match := re.fullmatch(r"(--(\w+)-listen=).*", argument):
                addresses[match[2]] = self._plane.ports.address()
                arguments[position] = match[1] + addresses[match[2]]
        kubeconfig = self._plane.write_kubeconfig(pod, token, f"https://{self.network.address}")
        argv = [sys.executable, "-P", "-m", "extender", *arguments, f"--kubeconfig={kubeconfig}"]
        process = self._plane.process(pod, argv, f"http://{addresses['metrics']}/readyz")
        replica = self.replicas[pod] = Replica(pod, process, addresses, root)
        await process.start()
        return replica

    async def start_scheduler(self, pod: str = "scheduler") -> Process:
        arguments, root, token = await self._prepare(f"{NAME}-scheduler", pod)
        kubeconfig = self._plane.write_kubeconfig(pod, token)
        config = root / "etc/xpu-extender/config/config.yaml"
        config.write_text(
            _rerooted(config.read_text(), root)
            .replace(f"{NAME}.{NAMESPACE}.svc:8650", self.service.address)
            .replace("clientConnection:\n", f"clientConnection:\n  kubeconfig: {kubeconfig}\n")
        )
        address = self._plane.ports.address()
        argv = [await fetch_program("kube-scheduler"), *arguments, f"--bind-address={LOOPBACK}"]
        argv.append(f"--secure-port={address.partition(':')[2]}")
        process = self._plane.process(pod, argv, f"https://{address}/healthz")
        await process.start()
        return process

    async def create_pod(self, deployment: str, pod: str) -> Manifest:
        """The pod that the Deployment's controller would create."""
        template = (await self.sandbox.get(f"{APPS}/deployments/{deployment}"))["spec"]["template"]
        template["metadata"] |= {"name": pod, "namespace": NAMESPACE}
        return await self.sandbox.post(f"{CORE}/pods", template)

    async def _prepare(self, deployment: str, pod: str) -> tuple[list[str], Path, str]:
        """Do a kubelet's work. Gives the container's arguments, its root folder and its token."""
        spec = (await self.create_pod(deployment, pod))["spec"]
        [container] = spec["containers"]
        root = self._plane.folder / pod
        volumes = {volume["name"]: volume for volume in spec["volumes"]}
        for mount in container["volumeMounts"]:
            folder = root / mount["mountPath"].lstrip("/")
            folder.mkdir(parents=True)
            for name, content in (await self._files(volumes[mount["name"]])).items():
                (folder / name).write_bytes(content)
        arguments = [
            _rerooted(argument, root).replace("$(POD_NAME)", pod) for argument in container["args"]
        ]
        token = await self.sandbox.service_account_token(NAMESPACE, spec["serviceAccountName"])
        return arguments, root, token

    async def _files(self, volume: Manifest) -> dict[str, bytes]:
        if "secret" in volume:
            secret = await self.sandbox.get(f"{CORE}/secrets/{volume['secret']['secretName']}")
            return {name: b64decode(value) for name, value in secret["data"].items()}
        if "configMap" in volume:
            config = await self.sandbox.get(f"{CORE}/configmaps/{volume['configMap']['name']}")
            return {name: value.encode() for name, value in config["data"].items()}
        return {}


def _rerooted(text: str, root: Path) -> str:
    return text.replace("/etc/xpu-extender", f"{root}/etc/xpu-extender")
