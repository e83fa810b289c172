"""What the kubelets and device plugins of every simulated node do, in one process."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

from extender.kube.client import Api, ApiError, CallFailed
from extender.kube.watch import Watch, list_all
from extender.objects.meta import Object
from extender.objects.pod import Pod
from extender.objects.quantity import amount
from extender.sandbox.manifests import Manifests, in_parallel, node_path, pod_path
from extender.sandbox.nodes import Manifest, handshake
from extender.sandbox.plugins import Call, Rejected, plugin_for

log = logging.getLogger(__name__)

T = TypeVar("T")

HANDSHAKE_SECONDS = 30
_RETRY_SECONDS = 0.2


@dataclass
class Behaviour:
    """How the nodes act. Change it at any time."""

    lock_seconds: float = 0.0
    """How long a plugin takes over a pod, and so keeps the node's lock."""
    stuck_nodes: set[str] = field(default_factory=set)
    """Their plugins never finish, until the node is taken out of this set."""
    silent_nodes: set[str] = field(default_factory=set)
    """Their plugins write no handshakes."""
    keep_terminating: bool = False
    """A deleted pod stays for ever with its deletion timestamp."""
    hami_init_slots: bool = True
    """Init containers have slots in HAMi's assignment, as they do from version 2.9."""


class _Patient(Manifests):
    """Waits out an API server that is restarting."""

    async def get(self, path: str, **params: str) -> Manifest:
        get = super().get
        return await _until_answered(lambda: get(path, **params))

    async def patch(self, path: str, changes: Manifest) -> Manifest:
        patch = super().patch
        return await _until_answered(lambda: patch(path, changes))

    async def delete(self, path: str, grace_seconds: int = 0) -> None:
        delete = super().delete
        await _until_answered(lambda: delete(path, grace_seconds))


async def _until_answered(call: Callable[[], Awaitable[T]]) -> T:
    while True:
        try:
            return await call()
        except CallFailed as error:
            if isinstance(error, ApiError) and error.status in (400, 404, 409, 422):
                raise
            await asyncio.sleep(_RETRY_SECONDS)


class Kubelets:
    """While `run` runs, bound pods get their devices and start, and deleted pods go."""

    def __init__(self, api: Api) -> None:
        self.behaviour = Behaviour()
        self.accepted: dict[str, list[str]] = {}
        """By "namespace/pod", the ids of the devices that a stand-in plugin handed over."""
        self.rejected: dict[str, str] = {}
        """By "namespace/pod", why a stand-in plugin failed the pod."""
        self.preplaced: dict[str, str] = {}
        """Pods that were created already on a node, and the phase to give each with no check."""
        self._client = _Patient(api)
        self._seen: set[tuple[str, bool]] = set()
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._tasks: set[asyncio.Task[None]] = set()

    async def run(self) -> None:
        bound = {"fieldSelector": "spec.nodeName!="}
        watch = Watch(self._client.api, "/api/v1/pods", Pod, self, params=bound)
        try:
            await asyncio.gather(watch.run(), self._keep_reporting())
        finally:
            self.reset()

    def reset(self) -> None:
        for task in self._tasks:
            task.cancel()
        self.behaviour = Behaviour()
        self.accepted, self.rejected, self.preplaced = {}, {}, {}

    async def report(self) -> None:
        """Renew every handshake now, as the plugins do twice a minute."""

        async def renew(node: Object) -> None:
            meta = node.metadata
            renewed: dict[str, str | None] = {
                key: handshake()
                for key, value in meta.annotations.items()
                if "handshake" in key and value.startswith("Reported")
            }
            if renewed and meta.name not in self.behaviour.silent_nodes:
                with suppress(ApiError):
                    await self._client.annotate(node_path(meta.name), renewed)

        await in_parallel(renew, await list_all(self._client.api, "/api/v1/nodes", Object))

    def put(self, pod: Pod, /) -> None:
        deleted = pod.metadata.deletion_timestamp is not None
        if (pod.metadata.uid, deleted) in self._seen:
            return
        self._seen.add((pod.metadata.uid, deleted))
        if deleted and not self.behaviour.keep_terminating:
            self._begin(self._client.delete(pod_path(pod.key)))
        elif not deleted and pod.status.phase == "Pending":
            self._begin(self._admit(pod))

    def delete(self, pod: Pod, /) -> None:
        self._seen -= {(pod.metadata.uid, False), (pod.metadata.uid, True)}

    def relisted(self, uids: set[str], /) -> None:
        self._seen = {entry for entry in self._seen if entry[0] in uids}

    def _begin(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._finish)

    def _finish(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        error = None if task.cancelled() else task.exception()
        # The API server refuses only when the pod or its node has gone meanwhile.
        if error is not None and not isinstance(error, ApiError):
            log.error("a simulated kubelet failed", exc_info=error)

    async def _keep_reporting(self) -> None:
        while True:
            await asyncio.sleep(HANDSHAKE_SECONDS)
            with suppress(CallFailed):
                await self.report()

    async def _admit(self, pod: Pod) -> None:
        status = {"phase": self.preplaced.get(pod.key, "Running")}
        if pod.key not in self.preplaced:
            # A kubelet admits one pod at a time.
            async with self._turns[pod.spec.node_name]:
                try:
                    await self._allocate(pod)
                except Rejected as error:
                    if not self._wanted(pod):
                        return
                    self.rejected[pod.key] = str(error)
                    status = {
                        "phase": "Failed",
                        "reason": "UnexpectedAdmissionError",
                        "message": str(error),
                    }
        changes = {"metadata": {"uid": pod.metadata.uid}, "status": status}
        await self._client.patch(f"{pod_path(pod.key)}/status", changes)

    async def _allocate(self, pod: Pod) -> None:
        path = node_path(pod.spec.node_name)
        first_slot = 0 if self.behaviour.hami_init_slots else -len(pod.spec.init_containers)
        node: Manifest | None = None
        devices: list[str] = []
        for slot, (_, container) in enumerate(pod.spec.in_start_order(), first_slot):
            for resource, count in container.resources.limits.items():
                if "/" not in resource or not amount(count):
                    continue
                node = node or await self._client.get(path)
                if (plugin := plugin_for(resource, node)) is None:
                    continue
                # The lock is read after the wait, so a scheduler that takes it early is caught.
                if await self._take_time(pod) or devices:
                    node = await self._client.get(path)
                if not self._wanted(pod):
                    return
                call = Call(self._client, node, resource, amount(count), pod.key, slot)
                devices += await plugin(call)
        if devices:
            self.accepted[pod.key] = devices

    async def _take_time(self, pod: Pod) -> bool:
        stuck = False
        while pod.spec.node_name in self.behaviour.stuck_nodes:
            stuck = True
            await asyncio.sleep(_RETRY_SECONDS)
        await asyncio.sleep(self.behaviour.lock_seconds)
        return stuck or self.behaviour.lock_seconds > 0

    def _wanted(self, pod: Pod) -> bool:
        uid = pod.metadata.uid
        return (uid, False) in self._seen and (uid, True) not in self._seen
