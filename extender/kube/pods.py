"""Reading and writing one pod."""

import time
from collections.abc import Mapping
from urllib.parse import quote

import msgspec

from extender.kube.client import Api, ApiError
from extender.objects.pod import Pod

# Changing it makes kube-scheduler try the pod again, and voids any Binding still on its way.
RETRY_ANNOTATION = "xpu-extender.io/retry"

_pod = msgspec.json.Decoder(Pod)


def _path(namespace: str, name: str) -> str:
    return f"/api/v1/namespaces/{quote(namespace, safe='')}/pods/{quote(name, safe='')}"


async def get_pod(api: Api, namespace: str, name: str) -> Pod | None:
    try:
        return _pod.decode(await api.get(_path(namespace, name)))
    except ApiError as error:
        if error.status == 404:
            return None
        raise


async def patch_pod(api: Api, pod: Pod, **changes: Mapping[str, str]) -> Pod:
    """Merge labels or annotations in. The uid keeps us off a new pod of the same name."""
    meta = pod.metadata
    body = msgspec.json.encode({"metadata": {"uid": meta.uid, **changes}})
    return _pod.decode(await api.patch(_path(meta.namespace, meta.name), body))


async def touch_pod(api: Api, pod: Pod) -> Pod:
    return await patch_pod(api, pod, annotations={RETRY_ANNOTATION: str(time.time_ns())})


async def settled_pod(api: Api, namespace: str, name: str) -> Pod | None:
    """The pod, once no Binding of ours can still land on it.

    Reading it unbound proves nothing, as a Binding may be on its way. Ours name the pod's
    version, so a write to the pod decides the race one way or the other.
    """
    pod = await get_pod(api, namespace, name)
    return pod if pod is None or pod.spec.node_name else await touch_pod(api, pod)


async def bind_pod(api: Api, pod: Pod, node: str, annotations: Mapping[str, str]) -> None:
    """Store the node and the assignment in one write, if the pod is still at this version."""
    meta = pod.metadata
    binding = {
        "apiVersion": "v1",
        "kind": "Binding",
        "metadata": {
            "name": meta.name,
            "uid": meta.uid,
            "resourceVersion": meta.resource_version,
            "annotations": annotations,
        },
        "target": {"kind": "Node", "name": node},
    }
    await api.post(_path(meta.namespace, meta.name) + "/binding", msgspec.json.encode(binding))
