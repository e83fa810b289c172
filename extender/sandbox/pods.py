"""Pods and jobs as plain dictionaries."""

import json
from collections.abc import Mapping, Sequence
from typing import Any
from uuid import NAMESPACE_URL, uuid5

from extender.sandbox.nodes import Manifest

SCHEDULER_NAME = "xpu-scheduler"
Limits = Mapping[str, int | str]


def container(name: str, limits: Limits | None = None, **fields: Any) -> Manifest:
    quantities = {resource: str(amount) for resource, amount in (limits or {}).items()}
    return {
        "name": name,
        "image": "trainer",
        "resources": {"limits": quantities, "requests": dict(quantities)},
        **fields,
    }


def pod(
    name: str,
    limits: Limits | None = None,
    *,
    namespace: str = "default",
    training: str | Mapping[str, Any] | None = None,
    annotations: Mapping[str, str] | None = None,
    labels: Mapping[str, str] | None = None,
    node: str | None = None,
    phase: str | None = None,
    **spec: Any,
) -> Manifest:
    """A pod with one container. Further keywords go into its spec: `priorityClassName="high"`.

    The uid and the phase are for use without an API server, which replaces both.
    """
    annotations = dict(annotations or {})
    if training is not None:
        text = training if isinstance(training, str) else json.dumps(training)
        annotations["xpu-extender.io/training"] = text
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "namespace": namespace,
            "uid": _uid("pod", namespace, name),
            "labels": dict(labels or {}),
            "annotations": annotations,
        },
        "spec": {
            "schedulerName": SCHEDULER_NAME,
            "restartPolicy": "Never",
            "containers": [container("main", limits)],
            **({"nodeName": node} if node else {}),
            **spec,
        },
        "status": {"phase": phase or ("Running" if node else "Pending")},
    }


def hami_pod(
    name: str,
    node: str,
    device_ids: Sequence[str],
    memory_mib: int,
    cores: int = 0,
    *,
    annotations: Mapping[str, str] | None = None,
    **pod_options: Any,
) -> Manifest:
    """A pod that already runs on HAMi NVIDIA devices, as HAMi's own scheduler leaves it."""
    records = "".join(f"{device},NVIDIA,{memory_mib},{cores}:" for device in device_ids)
    limits = {
        "nvidia.com/gpu": len(device_ids),
        "nvidia.com/gpumem": memory_mib,
        "nvidia.com/gpucores": cores,
    }
    assignment = {
        "hami.io/vgpu-node": node,
        "hami.io/vgpu-devices-allocated": f"{records};",
        "hami.io/vgpu-devices-to-allocate": ";",
        "hami.io/bind-phase": "success",
    }
    return pod(
        name, limits, node=node, annotations={**assignment, **(annotations or {})}, **pod_options
    )


def indexed_job(name: str, size: int, limits: Limits, **pod_options: Any) -> Manifest:
    """A Job whose pods kube-controller-manager will create. `job_pods` does without it."""
    template = pod(name, limits, **pod_options)
    metadata = template["metadata"]
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {
            "name": name,
            "namespace": metadata["namespace"],
            "uid": _uid("job", metadata["namespace"], name),
        },
        "spec": {
            "completionMode": "Indexed",
            "completions": size,
            "parallelism": size,
            "template": {
                "metadata": {key: metadata[key] for key in ("labels", "annotations")},
                "spec": template["spec"],
            },
        },
    }


def job_pods(job: Manifest) -> list[Manifest]:
    """The pods `<job>-0`, `<job>-1`, ... of an Indexed Job, marked as its controller marks them."""
    name, namespace, uid = (job["metadata"][key] for key in ("name", "namespace", "uid"))
    template = job["spec"]["template"]
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": uid, "controller": True}
    members = []
    for index in range(job["spec"]["completions"]):
        rank = {"batch.kubernetes.io/job-completion-index": str(index)}
        member = pod(
            f"{name}-{index}",
            namespace=namespace,
            annotations={**template["metadata"].get("annotations", {}), **rank},
            labels={
                **template["metadata"].get("labels", {}),
                "batch.kubernetes.io/job-name": name,
                "batch.kubernetes.io/controller-uid": uid,
                **rank,
            },
            **template["spec"],
        )
        member["metadata"]["ownerReferences"] = [owner]
        members.append(member)
    return members


def _uid(*parts: str) -> str:
    return str(uuid5(NAMESPACE_URL, "/".join(parts)))
