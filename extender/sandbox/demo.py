"""Submits the demo's jobs, and finds out what became of each."""

import time
from dataclasses import dataclass

from extender.errors import Unavailable
from extender.sandbox import showcase
from extender.sandbox.manifests import eventually
from extender.sandbox.nodes import Manifest
from extender.sandbox.sandbox import Sandbox


@dataclass(frozen=True)
class Outcome:
    job: str
    devices_by_node: dict[str, list[str]]
    """Device ids, where the plugin takes them from us. Empty for a job that waits."""
    pods: int
    waits_because: str = ""


async def build_cluster(sandbox: Sandbox) -> int:
    """Give the number of nodes."""
    objects = showcase.cluster(int(time.time()))
    await sandbox.create(*objects)
    await sandbox.control_plane.start_controller_manager()
    await sandbox.start_scheduling()
    return sum(manifest["kind"] == "Node" for manifest in objects)


async def submit_jobs(sandbox: Sandbox) -> list[Outcome]:
    # One at a time, so that every run gives the same picture.
    try:
        return [await _submit(sandbox, job) for job in showcase.jobs()]
    except TimeoutError as error:
        log = sandbox.extender.process.log_tail()
        raise Unavailable(f"{error}. The extender's log ends:\n{log}") from error


async def _submit(sandbox: Sandbox, job: Manifest) -> Outcome:
    name, size = job["metadata"]["name"], job["spec"]["completions"]
    await sandbox.create(job)

    async def settled() -> Outcome | None:
        selector = f"batch.kubernetes.io/job-name={name}"
        pods = await sandbox.items("/api/v1/pods", labelSelector=selector)
        refusals = [
            condition["message"]
            for pod in pods
            for condition in pod["status"].get("conditions", ())
            if condition.get("reason") == "Unschedulable"
        ]
        if len(refusals) == size:
            return Outcome(name, {}, size, refusals[0])
        if sum(pod["status"]["phase"] == "Running" for pod in pods) < size:
            return None
        placed: dict[str, list[str]] = {}
        for pod in pods:
            devices = sandbox.kubelets.accepted.get(f"default/{pod['metadata']['name']}", [])
            placed.setdefault(pod["spec"]["nodeName"], []).extend(devices)
        return Outcome(name, placed, size)

    return await eventually(settled, f"the job {name} to start or be refused")
