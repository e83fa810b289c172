"""Volcano's own scheduler and controllers beside a sandbox, and the objects that they serve."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from extender.sandbox.manifests import eventually
from extender.sandbox.nodes import Manifest
from extender.sandbox.pods import Limits, pod
from extender.sandbox.processes import Process
from extender.sandbox.sandbox import Sandbox

FOLDER_VARIABLE = "VOLCANO_BIN"
PROGRAMS = ("vc-scheduler", "vc-controller-manager")
POD_GROUPS = "/apis/scheduling.volcano.sh/v1beta1/namespaces/default/podgroups"
JOBS = "/apis/batch.volcano.sh/v1alpha1/namespaces/default/jobs"
_QUEUES = "/apis/scheduling.volcano.sh/v1beta1/queues"
_DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"

# Group, version, kind, plural, scope, and whether the status is written on its own.
_KINDS = (
    ("batch", "v1alpha1", "Job", "jobs", "Namespaced", True),
    ("bus", "v1alpha1", "Command", "commands", "Namespaced", False),
    ("scheduling", "v1beta1", "PodGroup", "podgroups", "Namespaced", False),
    ("scheduling", "v1beta1", "Queue", "queues", "Cluster", True),
    ("nodeinfo", "v1alpha1", "Numatopology", "numatopologies", "Cluster", False),
    ("topology", "v1alpha1", "HyperNode", "hypernodes", "Cluster", True),
)


async def define_kinds(sandbox: Sandbox) -> None:
    """Stand-ins for Volcano's CRDs that take any content."""

    async def served() -> list[Manifest] | None:
        found = await sandbox.items(_DEFINITIONS)
        return found if all(map(_is_established, found)) else None

    await sandbox.create(*(_definition(*kind) for kind in _KINDS))
    _: list[Manifest] = await eventually(served, "Volcano's kinds to be served")


def _is_established(definition: Manifest) -> bool:
    conditions = definition["status"]["conditions"] or ()
    return any((each["type"], each["status"]) == ("Established", "True") for each in conditions)


def _definition(
    group: str, version: str, kind: str, plural: str, scope: str, has_status: bool
) -> Manifest:
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    served = {
        "name": version,
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": anything},
        "subresources": {"status": {}} if has_status else {},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}.volcano.sh"},
        "spec": {
            "group": f"{group}.volcano.sh",
            "scope": scope,
            "names": {"kind": kind, "plural": plural},
            "versions": [served],
        },
    }


class Volcano:
    """`folder` holds the two programs. They open nothing but a health port, on loopback."""

    def __init__(self, sandbox: Sandbox, folder: Path) -> None:
        self._sandbox = sandbox
        self._folder = folder

    async def start_controllers(self) -> Process:
        return await self._start(
            "vc-controller-manager",
            "--controllers=+job-controller,+pg-controller,+queue-controller",
            "--kube-api-qps=2000",
            "--kube-api-burst=2000",
        )

    async def start_scheduler(
        self, extender: Manifest, *flags: str, later_plugins: Sequence[Manifest] = ()
    ) -> Process:
        """With Volcano's usual plugins and preemption. `extender` is that plugin's block."""
        first = [
            {"name": "priority"},
            {"name": "gang", "enablePreemptable": False},
            {"name": "conformance"},
        ]
        second = [{"name": "predicates"}, extender, *later_plugins]
        second += [{"name": name} for name in ("proportion", "nodeorder", "binpack")]
        configuration = {
            "actions": "enqueue, allocate, preempt, backfill",
            "tiers": [{"plugins": first}, {"plugins": second}],
        }
        # Volcano watches the whole folder, and reloads at every write to a log beside the file.
        path = self._sandbox.control_plane.folder / "volcano" / "scheduler.conf"
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(configuration))
        return await self._start(
            "vc-scheduler",
            f"--scheduler-conf={path}",
            "--disable-default-scheduler-config",
            "--cache-dumper=false",
            *flags,
        )

    async def ready(self) -> None:
        """Wait until both programs are at work: one makes the default queue, the other opens it."""

        async def opened() -> list[Manifest]:
            queues = await self._sandbox.items(_QUEUES, fieldSelector="metadata.name=default")
            return [queue for queue in queues if queue.get("status", {}).get("state") == "Open"]

        _: list[Manifest] = await eventually(opened, "Volcano's default queue to open")

    async def _start(self, program: str, *flags: str) -> Process:
        plane = self._sandbox.control_plane
        address = plane.ports.address()
        process = plane.process(
            program,
            [
                self._folder / program,
                f"--kubeconfig={plane.kubeconfig}",
                "--leader-elect=false",
                "--enable-healthz",
                f"--healthz-address={address}",
                *flags,
            ],
            f"http://{address}/healthz",
            DEBUG_SOCKET_DIR=str(plane.folder),
            # The deviceshare plugin ignores --kubeconfig, and would find the cluster we run in.
            KUBERNETES_SERVICE_HOST="",
        )
        await process.start()
        return process


def volcano_job(
    name: str, size: int, limits: Limits, priority_class: str = "", **pod_options: Any
) -> Manifest:
    """A gang whose pods will be `<name>-worker-0`, ..., with the defaults of Volcano's webhook."""
    template = pod(name, limits, **pod_options)
    del template["spec"]["schedulerName"]
    metadata = {key: template["metadata"][key] for key in ("labels", "annotations")}
    task = {"name": "worker", "replicas": size, "minAvailable": size}
    return {
        "apiVersion": "batch.volcano.sh/v1alpha1",
        "kind": "Job",
        "metadata": {"name": name, "namespace": template["metadata"]["namespace"]},
        "spec": {
            "schedulerName": "volcano",
            "queue": "default",
            "minAvailable": size,
            "maxRetry": 3,
            **({"priorityClassName": priority_class} if priority_class else {}),
            "tasks": [{**task, "template": {"metadata": metadata, "spec": template["spec"]}}],
        },
    }


def hypernode(name: str, tier: int, members: Mapping[str, Sequence[Manifest]]) -> Manifest:
    """`members` has the selectors for each type: `{"Node": [{"exactMatch": {"name": "a"}}]}`."""
    listed = [
        {"type": kind, "selector": selector}
        for kind, selectors in members.items()
        for selector in selectors
    ]
    return {
        "apiVersion": "topology.volcano.sh/v1alpha1",
        "kind": "HyperNode",
        "metadata": {"name": name},
        "spec": {"tier": tier, "members": listed},
    }
