"""Keeps the cache equal to the API server."""

import asyncio
from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

from extender.cluster.cache import Cache
from extender.dialects.feed import Feed
from extender.dialects.registry import Dialects
from extender.kube.client import Api, ApiError, Params
from extender.kube.watch import Sink, Watch, list_all
from extender.objects.meta import Object
from extender.objects.node import Node
from extender.objects.pod import Pod
from extender.settings import Settings

# A pod that finishes leaves this selection, which the watch reports as a delete.
_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"
# Rereading a node takes tens of microseconds, and a reply must not wait for thousands.
_REREAD_AT_ONCE = 8


class _Source(NamedTuple):
    path: str
    type: type[Any]
    params: Params | None
    sink: Sink[Any]
    optional: bool = False


class Sync:
    def __init__(self, api: Api, cache: Cache) -> None:
        self._rereads = _Rereads(cache)
        self.watches: list[Watch[Any]] = [
            Watch(
                api,
                source.path,
                source.type,
                source.sink,
                params=source.params,
                optional=source.optional,
            )
            for source in _sources(cache, self._rereads)
        ]

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._rereads.run())
            for watch in self.watches:
                group.create_task(watch.run())


async def read_cluster(api: Api, settings: Settings, node: str = "") -> Cache:
    """The cluster as it is now, read once; or only the named node and its pods."""
    cache = Cache(Dialects(settings.dialects))
    sources = _sources(cache, _Rereads(cache), node)
    lists = await asyncio.gather(*(_list(api, source) for source in sources))
    for source, objects in zip(sources, lists, strict=True):
        for obj in objects:
            source.sink.put(obj)
    cache.settle()
    return cache


async def _list(api: Api, source: _Source) -> list[Any]:
    try:
        return await list_all(api, source.path, source.type, source.params)
    except ApiError as error:
        if source.optional and error.status == 404:
            return []
        raise


def _sources(cache: Cache, rereads: "_Rereads", node: str = "") -> list[_Source]:
    """Nodes come last, since what they offer depends on the dialects' other sources."""
    pods = f"{_UNFINISHED},spec.nodeName={node}" if node else _UNFINISHED
    nodes = {"fieldSelector": f"metadata.name={node}"} if node else None
    return [
        *(
            _Source(feed.path, feed.type, dict(feed.params), _Extras(feed, rereads), True)
            for feed in cache.dialects.watches
        ),
        _Source("/api/v1/pods", Pod, {"fieldSelector": pods}, _Pods(cache)),
        _Source("/api/v1/nodes", Node, nodes, _Nodes(cache)),
    ]


class _Settling:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._loaded = False

    def _settle(self, listed: bool = False) -> None:
        # Recount now rather than in the next filter call; but in the first list, once per node.
        self._loaded |= listed
        if self._loaded:
            self._cache.settle()


class _Nodes(_Settling):
    def put(self, node: Node) -> None:
        self._cache.put_node(node)
        self._settle()

    def delete(self, node: Node) -> None:
        self._cache.delete_node(node.metadata.name)

    def relisted(self, uids: set[str]) -> None:
        self._cache.keep_only_nodes(uids)
        self._settle(listed=True)


class _Pods(_Settling):
    def put(self, pod: Pod) -> None:
        self._cache.put_pod(pod)
        self._settle()

    def delete(self, pod: Pod) -> None:
        self._cache.delete_pod(pod.metadata.uid)
        self._settle()

    def relisted(self, uids: set[str]) -> None:
        self._cache.keep_only_pods(uids)
        self._settle(listed=True)


class _Extras:
    """A dialect's source other than nodes and pods."""

    def __init__(self, feed: Feed[Any, Any], rereads: "_Rereads") -> None:
        self._feed = feed
        self._rereads = rereads

    def put(self, obj: Object) -> None:
        self._rereads.ask(self._feed.put(obj))

    def delete(self, obj: Object) -> None:
        self._rereads.ask(self._feed.drop(obj.metadata.uid))

    def relisted(self, uids: set[str]) -> None:
        for uid in set(self._feed.uids()) - uids:
            self._rereads.ask(self._feed.drop(uid))


class _Rereads:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._queue: deque[str] = deque()
        self._queued = asyncio.Event()

    def ask(self, names: Iterable[str] | None) -> None:
        """Read the named nodes again now; given None, all of them, a few at a time."""
        if names is not None:
            self._cache.reread(names)
        else:
            self._queue = deque(self._cache.names())
            self._queued.set()

    async def run(self) -> None:
        while await self._queued.wait():
            self._queued.clear()
            while self._queue:
                count = min(_REREAD_AT_ONCE, len(self._queue))
                self._cache.reread([self._queue.popleft() for _ in range(count)])
                self._cache.settle()
                await asyncio.sleep(0)
