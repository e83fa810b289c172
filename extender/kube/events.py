"""Warning events on pods and nodes, written in the background and never in a verb's way."""

import asyncio
import logging
import time
from collections import OrderedDict
from collections.abc import Callable
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec

from extender.kube.client import Api, CallFailed

log = logging.getLogger(__name__)

# The API server keeps an event for an hour, so a lasting warning is never out of sight.
REPEAT_SECONDS = 1800.0
WRITES_PER_SECOND = 20.0
MAX_QUEUED = 1000
MAX_REMEMBERED = 4096
MAX_MESSAGE_CHARACTERS = 1024


class ObjectRef(NamedTuple):
    """What an event is about. A node has no namespace."""

    kind: str
    namespace: str
    name: str
    uid: str
    api_version: str = "v1"


class _Warning(NamedTuple):
    about: ObjectRef
    reason: str
    message: str


class Events:
    """Writes each distinct warning once, at a bounded rate, while `run` runs."""

    def __init__(self, api: Api, clock: Callable[[], float] = time.monotonic) -> None:
        self.dropped = 0
        self._api = api
        self._clock = clock
        self._queue: asyncio.Queue[_Warning] = asyncio.Queue(MAX_QUEUED)
        self._said_at: OrderedDict[int, float] = OrderedDict()

    def warn(self, about: ObjectRef, reason: str, message: str) -> None:
        """Queue a warning, unless it was given lately or the queue is full."""
        warning = _Warning(about, reason, message[:MAX_MESSAGE_CHARACTERS])
        key, now = hash(warning), self._clock()
        if key in self._said_at and now - self._said_at[key] < REPEAT_SECONDS:
            return
        if self._queue.full():
            self.dropped += 1
            return
        self._queue.put_nowait(warning)
        self._said_at[key] = now
        self._said_at.move_to_end(key)
        if len(self._said_at) > MAX_REMEMBERED:
            self._said_at.popitem(last=False)

    async def run(self) -> None:
        while True:
            warning = await self._queue.get()
            namespace = warning.about.namespace or "default"
            try:
                await self._api.post(f"/api/v1/namespaces/{namespace}/events", _encode(warning))
            except CallFailed as error:
                self.dropped += 1
                self._said_at.pop(hash(warning), None)
                log.warning("cannot write an event for %s: %s", warning.about.name, error)
            await asyncio.sleep(1 / WRITES_PER_SECOND)


def _encode(warning: _Warning) -> bytes:
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    about = warning.about._asdict()
    return msgspec.json.encode(
        {
            "metadata": {"generateName": "xpu-extender-"},
            "involvedObject": {"apiVersion": about.pop("api_version"), **about},
            "type": "Warning",
            "reason": warning.reason,
            "message": warning.message,
            "source": {"component": "xpu-extender"},
            "reportingComponent": "xpu-extender",
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
    )
