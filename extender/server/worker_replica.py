"""Keeps a Replica in a worker process, sending it only what changed since the last call."""

import asyncio
import gc
import itertools
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Any, Concatenate, ParamSpec, TypeVar

import msgspec

from extender.api.replica import Replica
from extender.cluster.views import NodeView, WaitingView
from extender.errors import Unavailable
from extender.scheduling.scheduler import Scheduler
from extender.server.worker import Worker
from extender.settings import Settings

P = ParamSpec("P")
T = TypeVar("T")

# A filter needs a few turns of the loop, and may wait for one slice at each.
SLICE_SECONDS = 0.0001
BATCH_NODES = 250

_encode = msgspec.json.Encoder().encode


class ReplicaLost(Exception):
    """The process is not the one that was fed."""


class ReplicaFeed:
    def __init__(self, scheduler: Scheduler, settings: Settings) -> None:
        self.worker = Worker("replica")
        self._scheduler = scheduler
        self._settings = settings
        self._generation: int | None = None
        # A name leaves only once it has arrived, so the next call carries on for a cancelled one.
        self._unsent: set[str] = set()
        self._sent_waiting: list[WaitingView] | None = None
        self._turn = asyncio.Lock()

    async def read(
        self, function: Callable[Concatenate[Replica, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """`function(replica, ...)` there. Each node is whole, and no older than this call."""
        async with self._turn:
            for _ in range(2):
                try:
                    await self._catch_up()
                    return await self.worker.run(_apply, function, args, kwargs)
                except ReplicaLost:
                    self._generation = None
        raise Unavailable("the replica's process keeps ending; the service's log has the cause")

    async def _catch_up(self) -> None:
        cache = self._scheduler.cache
        if self._generation is None:
            await self.worker.run(_reset, self._settings)
            self._unsent, self._sent_waiting = set(cache.names()), None
        else:
            self._unsent.update(cache.changed_since(self._generation))
        self._generation = cache.generation
        while names := list(itertools.islice(self._unsent, BATCH_NODES)):
            views = ((name, cache.view(name)) for name in names)
            await self.worker.run(_update, [each async for each in _in_slices(views)])
            self._unsent.difference_update(names)
        waiting = self._scheduler.waiting()
        if waiting != self._sent_waiting:
            self._sent_waiting = None
            await self.worker.run(_set_waiting, [each async for each in _in_slices(waiting)])
            self._sent_waiting = waiting


async def _in_slices(items: Iterable[object]) -> AsyncIterator[bytes]:
    pause_at = time.perf_counter() + SLICE_SECONDS
    for item in items:
        yield _encode(item)
        if time.perf_counter() > pause_at:
            await asyncio.sleep(0)
            pause_at = time.perf_counter() + SLICE_SECONDS


# The rest runs in the worker.

_replica: Replica | None = None
_decode_change = msgspec.json.Decoder(tuple[str, NodeView | None]).decode
_decode_waiting = msgspec.json.Decoder(WaitingView).decode


def _reset(settings: Settings) -> None:
    global _replica
    _replica = Replica(settings)
    # Replies are built from many short-lived containers; looking for cycles among them is wasted.
    gc.set_threshold(50_000)


def _fed() -> Replica:
    if _replica is None:
        raise ReplicaLost
    return _replica


def _update(changes: list[bytes]) -> None:
    _fed().update((name, view and _shared(view)) for name, view in map(_decode_change, changes))


def _set_waiting(waiting: list[bytes]) -> None:
    _fed().set_waiting(tuple(map(_decode_waiting, waiting)))


def _apply(function: Callable[..., T], args: tuple[Any, ...], kwargs: dict[str, Any]) -> T:
    return function(_fed(), *args, **kwargs)


def _shared(view: NodeView) -> NodeView:
    """Keep one copy of the texts that thousands of devices and pods repeat."""
    texts = itertools.chain(
        itertools.product(view.devices, ("node", "resource", "dialect", "kind", "maker", "model")),
        itertools.product(view.pods, ("job", "spec")),
    )
    for record, field in texts:
        msgspec.structs.force_setattr(record, field, sys.intern(getattr(record, field)))
    view.labels.update({key: sys.intern(value) for key, value in view.labels.items()})
    return view
