"""What the two schedulers' verbs share: decode, answer, and time it."""

import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import msgspec
from aiohttp import web

from extender.server.metrics import Metrics

T = TypeVar("T")


@contextmanager
def bad_call_if_unreadable(expected: str) -> Iterator[None]:
    try:
        yield
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise web.HTTPBadRequest(text=f"not {expected}: {error}") from error


def verb_route(
    metrics: Metrics,
    verb: str,
    kind: type[T],
    answer: Callable[[T], Awaitable[bytes]],
    answered: Callable[[], object] | None = None,
) -> web.RouteDef:
    """`verb` is the path. `answered` is called just before the reply is sent."""
    decoder, label = msgspec.json.Decoder(kind), verb.replace("/", "_")

    async def handle(request: web.Request) -> web.Response:
        started = time.perf_counter()
        with bad_call_if_unreadable(f"a {verb} call"):
            arguments = decoder.decode(await request.read())
        body = await answer(arguments)
        if answered:
            answered()
        metrics.observe_verb(label, time.perf_counter() - started)
        return web.Response(body=body, content_type="application/json")

    return web.post(f"/{verb}", handle)
