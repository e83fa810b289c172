"""Sending large bodies without holding the event loop."""

import asyncio
import re
from collections.abc import AsyncIterator, Mapping

from aiohttp import web

from extender.api.wire import Body

# TLS encrypts all that it is given at once; this much takes about 0.1 ms.
PIECE_BYTES = 128 * 1024

_GZIP = re.compile(r"(^|,)\s*gzip\s*(,|$|;\s*q=(1|0\.\d*[1-9]))", re.IGNORECASE)


def accepts_gzip(request: web.Request, header: str = "Accept-Encoding") -> bool:
    return bool(_GZIP.search(request.headers.get(header, "")))


def respond(body: Body, headers: Mapping[str, str]) -> web.Response:
    content = body.content
    headers = {**headers, "Vary": "Accept-Encoding"}
    if body.gzipped:
        headers["Content-Encoding"] = "gzip"
    if len(content) <= PIECE_BYTES:
        return web.Response(body=content, headers=headers)
    headers["Content-Length"] = str(len(content))
    return web.Response(body=pieces(content), headers=headers)


async def pieces(content: bytes) -> AsyncIterator[bytes]:
    for start in range(0, len(content), PIECE_BYTES):
        yield content[start : start + PIECE_BYTES]
        await asyncio.sleep(0)
