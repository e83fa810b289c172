"""The node lock, by which a device plugin learns which pod it is serving.

We take it before the bind and the plugin removes it once the pod has its devices, so binds on
one node take turns. Every write names the node's version: two writers cannot both succeed.
"""

import asyncio
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple
from urllib.parse import quote
from weakref import WeakValueDictionary

import msgspec

from extender.cluster.cache import Cache
from extender.cluster.shelves import JAM_SECONDS
from extender.kube.client import Api, ApiError
from extender.kube.pods import get_pod, settled_pod
from extender.objects.meta import Meta, Object
from extender.objects.pod import Pod

# Repeats the value of a lock that we took, so that our successor can tell it from another
# scheduler's.
OURS_ANNOTATION = "xpu-extender.io/lock"
# The plugins and their own schedulers agree on this.
EXPIRY_SECONDS = 300.0
# Leaves time for the Binding inside kube-scheduler's 30 s.
QUEUE_SECONDS = 22.0
# If the watch says nothing for this long, ask.
_REREAD_SECONDS = 1.0

_object = msgspec.json.Decoder(Object)


class Locked(Exception):
    """The lock did not come free in time."""


class Lock(NamedTuple):
    taken_at: float
    namespace: str
    name: str
    """Empty in the old form, which is a bare timestamp."""

    @classmethod
    def read(cls, value: str) -> "Lock":
        stamp, namespace, name = [*value.split(","), "", ""][:3]
        try:
            return cls(datetime.fromisoformat(stamp).timestamp(), namespace, name)
        except ValueError:
            return cls(0.0, namespace, name)  # No plugin can use it: as good as expired.

    @property
    def holder(self) -> str:
        return f"{self.namespace}/{self.name}" if self.name else "an unnamed holder"


@dataclass
class _Queue:
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    binding: str = ""
    """The pod for which this process holds the lock and has yet to finish the Binding."""


class NodeLocks:
    def __init__(self, api: Api, cache: Cache) -> None:
        self._api = api
        self._cache = cache
        self._queues: WeakValueDictionary[str, _Queue] = WeakValueDictionary()
        cache.on_node.append(self._node_changed)

    @asynccontextmanager
    async def taken(self, node: str, keys: Collection[str], pod: Pod) -> AsyncIterator[None]:
        """Wait for the pod's turn and take the lock. It stays afterwards, for the plugin."""
        queue = self._queues.setdefault(node, _Queue())
        try:
            async with asyncio.timeout(QUEUE_SECONDS), queue.turn:
                await self._take(node, keys, pod, queue)
                queue.binding = pod.key
        except TimeoutError:
            raise Locked(f"too many pods are queued for the lock of node {node}") from None
        try:
            yield
        finally:
            if queue.binding == pod.key:
                queue.binding = ""

    async def release(self, node: str, pod: Pod) -> None:
        """Remove the locks that name a pod which is known not to be bound. Safe to repeat."""
        while True:
            meta = await self._read(node)
            mine = [key for key, lock in self._locks(meta).items() if lock.holder == pod.key]
            tenants = self._cache.tenants_on(node)
            # A lock names no uid. A new pod of that name, or a new bind, may be using it by now.
            if not mine or any(each.key == pod.key for each in tenants.values()):
                return
            if await self._write(meta, dict.fromkeys(mine)):
                return

    async def sweep(self, node: str) -> None:
        """Remove a lock that nobody is left to remove."""
        queue = self._queues.setdefault(node, _Queue())
        host = self._cache.host(node)
        if host is not None and not queue.turn.locked():
            async with queue.turn:
                meta = host.node.metadata
                for key, lock in self._locks(meta).items():
                    if await self._abandoned(meta, key, lock, queue):
                        await self._write(meta, {key: None})

    async def _take(self, node: str, keys: Collection[str], pod: Pod, queue: _Queue) -> None:
        meta = self._cached(node, queue) or await self._read(node)
        while True:
            blocking = None
            for key, lock in self._locks(meta).items():
                if key in keys and lock.holder != pod.key:
                    blocking = blocking if await self._abandoned(meta, key, lock, queue) else lock
            if blocking is None:
                now = datetime.fromtimestamp(self._cache.wall(), UTC)
                value = f"{now:%Y-%m-%dT%H:%M:%SZ},{pod.metadata.namespace},{pod.metadata.name}"
                if await self._write(meta, dict.fromkeys([*keys, OURS_ANNOTATION], value)):
                    return
                meta = await self._read(node)
            elif self._jammed(meta):
                raise Locked(f"node {node} is locked by {blocking.holder}")
            else:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_REREAD_SECONDS):
                        await queue.changed.wait()
                fresh = self._cached(node, queue) if queue.changed.is_set() else None
                meta = fresh or await self._read(node)

    async def _abandoned(self, meta: Meta, key: str, lock: Lock, queue: _Queue) -> bool:
        if self._cache.wall() - lock.taken_at > EXPIRY_SECONDS:
            return True
        if not lock.name or lock.holder == queue.binding:
            return False
        if not self._jammed(meta) and any(
            tenant.key == lock.holder and uid not in self._cache.assumed
            for uid, tenant in self._cache.tenants_on(meta.name).items()
        ):
            return False
        # If the lock is ours and we are not binding its pod, whoever took it has stopped.
        ours = meta.annotations.get(OURS_ANNOTATION) == meta.annotations[key]
        pod = await (settled_pod if ours else get_pod)(self._api, lock.namespace, lock.name)
        if pod is None:
            return True
        if not pod.spec.node_name:
            return ours
        return pod.spec.node_name != meta.name or pod.status.phase not in ("", "Pending")

    def _jammed(self, meta: Meta) -> bool:
        host = self._cache.host(meta.name)
        if host is None or not host.locks or not host.locks.items() <= meta.annotations.items():
            return False
        return self._cache.clock() - host.locked_at >= JAM_SECONDS

    def _locks(self, meta: Meta) -> dict[str, Lock]:
        keys = self._cache.dialects.lock_keys
        return {key: Lock.read(meta.annotations[key]) for key in keys if meta.annotations.get(key)}

    def _cached(self, node: str, queue: _Queue) -> Meta | None:
        queue.changed.clear()
        host = self._cache.host(node)
        return host.node.metadata if host else None

    def _node_changed(self, node: str) -> None:
        if queue := self._queues.get(node):
            queue.changed.set()

    async def _read(self, node: str) -> Meta:
        return _object.decode(await self._api.get(_path(node))).metadata

    async def _write(self, meta: Meta, annotations: Mapping[str, str | None]) -> bool:
        """False if the node has changed since it was read."""
        patch = {"metadata": {"resourceVersion": meta.resource_version, "annotations": annotations}}
        try:
            await self._api.patch(_path(meta.name), msgspec.json.encode(patch))
        except ApiError as error:
            if error.status == 409:
                return False
            raise
        return True


def _path(node: str) -> str:
    return f"/api/v1/nodes/{quote(node, safe='')}"
