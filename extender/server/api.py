"""Runs each API call where it belongs. gRPC and HTTP only hand over bytes and take bytes back."""

import asyncio
import contextlib
import itertools
import logging
import time
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Concatenate, ParamSpec, TypeVar

from google.protobuf.message import Message

from extender.api import wire
from extender.api.errors import TooLarge, describe
from extender.api.methods import Kind, Method
from extender.api.replica import Replica
from extender.api.wire import Body, Format
from extender.errors import BadInput, Unavailable
from extender.scheduling.scheduler import Scheduler
from extender.server.metrics import Metrics
from extender.server.worker import Worker
from extender.server.worker_replica import ReplicaFeed
from extender.settings import Settings

log = logging.getLogger(__name__)

P = ParamSpec("P")
T = TypeVar("T")

# JSON is read and written in Python. Up to this size it takes a fraction of a filter's time.
ON_LOOP_BYTES = 2048
STREAM_SECONDS = 0.5
HEARTBEAT_SECONDS = 5.0
MAX_STREAMS = 64


class ApiServer:
    """Two processes, so that a layout search or an upload never holds up a scrape or a page."""

    def __init__(
        self,
        scheduler: Scheduler,
        settings: Settings,
        metrics: Metrics,
        ready: Callable[[], bool],
        staleness: Callable[[], str | None] = lambda: None,
    ) -> None:
        """`ready` says whether the cache has loaded: a half-loaded cluster is never shown.

        `staleness` says why it is out of date, if it is. That ends streams, which claim to be live.
        """
        self._staleness = staleness
        self.scheduler = scheduler
        self.settings = settings
        self.metrics = metrics
        self.ready = ready
        self._feed = ReplicaFeed(scheduler, settings)
        self.jobs = Worker("job", idle_seconds=300)
        self.reader = self._feed.worker
        self._open_streams: set[int] = set()
        self._stream_ids = itertools.count()

    async def __aenter__(self) -> "ApiServer":
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.gather(self.jobs.close(), self.reader.close())

    async def run(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self.jobs.run(function, *args, **kwargs)

    async def read(
        self, function: Callable[Concatenate[Replica, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        self._require_cache()
        return await self._feed.read(function, *args, **kwargs)

    async def call(self, method: Method, chunks: Sequence[bytes], form: Format) -> Body:
        with self._observed(method):
            method.check_size(sum(map(len, chunks)))
            if method.kind is Kind.JOB:
                return await self.run(_answer_job, method, list(chunks), form)
            if method.kind is Kind.READ:
                return await self.read(_answer_read, method, chunks, form)
            return await self._call_live(method, chunks, form)

    async def stream(
        self, method: Method, chunks: Sequence[bytes], form: Format
    ) -> AsyncGenerator[Body]:
        """A slow client is sent fewer, larger changes: nothing queues up for it."""
        stream = next(self._stream_ids)
        try:
            with self._observed(method):
                method.check_size(sum(map(len, chunks)))
                if len(self._open_streams) >= MAX_STREAMS:
                    raise TooLarge(f"{MAX_STREAMS} streams are open already; close one")
                self._open_streams.add(stream)
                await self.read(_open_stream, stream, method, chunks, form)
                body = await self._next_change(stream)
            sent_at = time.monotonic()
            while True:
                if body is None and time.monotonic() - sent_at >= HEARTBEAT_SECONDS:
                    body = wire.encode(method.response_type(), form)
                if body is not None:
                    yield body
                    sent_at = time.monotonic()
                await asyncio.sleep(STREAM_SECONDS)
                with _faults_logged(method):
                    body = await self._next_change(stream)
        finally:
            self._open_streams.discard(stream)

    async def _next_change(self, stream: int) -> Body | None:
        if problem := self._staleness():
            raise Unavailable(problem)
        return await self.read(_advance, stream, frozenset(self._open_streams))

    async def _call_live(self, method: Method, chunks: Sequence[bytes], form: Format) -> Body:
        self._require_cache()
        if form.json and sum(map(len, chunks)) > ON_LOOP_BYTES:
            chunks = [await self.run(_binary_request, method, chunks, form)]
            request = wire.decode(method.request_type, chunks, Format())
        else:
            request = wire.decode(method.request_type, chunks, form)
        reply: Message = await method.handler(request, self)
        if form == Format() or reply.ByteSize() <= ON_LOOP_BYTES:
            return wire.encode(reply, form._replace(accepts_gzip=False))
        return await self.reader.run(_format_reply, method, reply.SerializeToString(), form)

    def _require_cache(self) -> None:
        if not self.ready():
            raise Unavailable("the cluster has not been loaded yet; try again shortly")

    @contextlib.contextmanager
    def _observed(self, method: Method) -> Iterator[None]:
        started, code = time.perf_counter(), "canceled"
        try:
            with _faults_logged(method):
                yield
            code = "ok"
        except Exception as error:
            code, _ = describe(error)
            raise
        finally:
            self.metrics.observe_call(method.name, code, time.perf_counter() - started)


@contextlib.contextmanager
def _faults_logged(method: Method) -> Iterator[None]:
    try:
        yield
    except (BadInput, Unavailable):
        raise
    except Exception:
        log.exception("%s failed", method.name)
        raise


# The rest runs in a worker.


def _answer_job(method: Method, chunks: list[bytes], form: Format) -> Body:
    # An upload is large, so each copy of it is let go of once the next exists.
    chunks[:] = [b"".join(chunks)]
    return wire.encode(method.handler(wire.decode(method.request_type, [chunks.pop()], form)), form)


def _answer_read(replica: Replica, method: Method, chunks: Sequence[bytes], form: Format) -> Body:
    request = wire.decode(method.request_type, chunks, form)
    return wire.encode(method.handler(request, replica), form)


def _binary_request(method: Method, chunks: Sequence[bytes], form: Format) -> bytes:
    return wire.decode(method.request_type, chunks, form).SerializeToString()


def _format_reply(method: Method, content: bytes, form: Format) -> Body:
    return wire.encode(method.response_type.FromString(content), form)


@dataclass(slots=True)
class _Stream:
    replies: Iterator[Message | None]
    form: Format
    generation: int = -1


class _Streams(dict[int, _Stream]):
    """Each open stream's generator, by its number."""


def _open_stream(
    replica: Replica, stream: int, method: Method, chunks: Sequence[bytes], form: Format
) -> None:
    request = wire.decode(method.request_type, chunks, form)
    replica.kept(_Streams)[stream] = _Stream(method.handler(request, replica), form)


def _advance(replica: Replica, stream: int, still_open: frozenset[int]) -> Body | None:
    streams = replica.kept(_Streams)
    # A stream that is numbered higher may have opened since the caller looked.
    for ended in streams.keys() - still_open:
        if ended < max(still_open):
            del streams[ended]
    state = streams.get(stream)
    if state is None:
        raise Unavailable("the replica's process was restarted; open the stream again")
    if state.generation == replica.generation:
        return None
    state.generation = replica.generation
    reply = next(state.replies)
    return None if reply is None else wire.encode(reply, state.form)
