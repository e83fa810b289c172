"""The API over HTTP, in the Connect protocol (https://connectrpc.com/docs/protocol/)."""

import asyncio
import contextlib
import struct
from pathlib import Path

import msgspec
from aiohttp import web

from extender.api.errors import Unsupported, describe
from extender.api.methods import METHODS, SERVICE, Kind, Method
from extender.api.wire import Format
from extender.errors import BadInput
from extender.server.api import ApiServer
from extender.server.http_bodies import accepts_gzip, pieces, respond
from extender.server.http_page import PAGE_FOLDER, serve_file
from extender.units import MIB

# Large requests are held in memory whole, so only so many are taken in at once.
MAX_UPLOADS = 4
CALL_SECONDS = 300.0

_STATUS = {
    "invalid_argument": 400,
    "not_found": 404,
    "resource_exhausted": 429,
    "internal": 500,
    "unimplemented": 501,
    "unavailable": 503,
    "deadline_exceeded": 504,
}
_UNARY_TYPES = ("application/json", "application/proto")
_STREAM_TYPES = ("application/connect+json", "application/connect+proto")

# Each message of a stream comes after its flags and its length.
_ENVELOPE = struct.Struct(">BI")
_COMPRESSED, _END = 1, 2

_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; object-src 'none'; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
}


def api_app(api: ApiServer, page_folder: Path = PAGE_FOLDER) -> web.Application:
    uploads = asyncio.Semaphore(MAX_UPLOADS)

    async def call(request: web.Request) -> web.StreamResponse:
        method = METHODS.get(request.match_info["method"])
        if method is None:
            return _error("unimplemented", f"no such method; there are {', '.join(METHODS)}", 404)
        types = _STREAM_TYPES if method.kind is Kind.STREAM else _UNARY_TYPES
        if request.content_type not in types:
            response = _error("invalid_argument", f"send Content-Type: {' or '.join(types)}", 415)
            response.headers["Accept-Post"] = ", ".join(types)
            return response
        if method.kind is Kind.STREAM:
            return await _stream(api, method, request)
        return await _unary(api, method, request, uploads)

    async def secure(_: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(_SECURITY_HEADERS)

    async def page(request: web.Request) -> web.Response:
        return await serve_file(page_folder, request)

    # A caller that hangs up, as the page does on each key press, gives up its place in the queue.
    app = web.Application(handler_args={"auto_decompress": False, "handler_cancellation": True})
    app.router.add_post(f"/{SERVICE.full_name}/{{method}}", call)
    app.router.add_get("/{name:(?!extender\\.v1\\.).*}", page)
    app.on_response_prepare.append(secure)
    return app


async def _unary(
    api: ApiServer, method: Method, request: web.Request, uploads: asyncio.Semaphore
) -> web.Response:
    form = Format(request.content_type.endswith("json"), accepts_gzip(request))
    size = request.content_length
    try:
        method.check_size(size or 0)
        small = size is not None and size <= MIB
        async with (
            asyncio.timeout(_timeout_seconds(request) or CALL_SECONDS),
            contextlib.nullcontext() if small else uploads,
        ):
            body = await api.call(method, await _read(method, request), form)
    except Exception as error:
        return _error(*_describe(error))
    return respond(body, {"Content-Type": request.content_type, "Cache-Control": "no-store"})


async def _stream(api: ApiServer, method: Method, request: web.Request) -> web.StreamResponse:
    """Always status 200: the last envelope says how the stream ended."""
    gzip = accepts_gzip(request, "Connect-Accept-Encoding")
    form = Format(request.content_type.endswith("json"), gzip)
    response = web.StreamResponse(
        headers={"Content-Type": request.content_type, "Cache-Control": "no-store"}
    )
    if gzip:
        response.headers["Connect-Content-Encoding"] = "gzip"
    await response.prepare(request)
    try:
        async with asyncio.timeout(_timeout_seconds(request)):
            message = _only_message(b"".join(await _read(method, request)))
            async with contextlib.aclosing(api.stream(method, [message], form)) as bodies:
                async for body in bodies:
                    await _send(response, _COMPRESSED * body.gzipped, body.content)
    except Exception as error:
        ending = {"error": dict(zip(("code", "message"), _describe(error), strict=True))}
        with contextlib.suppress(ConnectionError):
            await _send(response, _END, msgspec.json.encode(ending))
    return response


async def _read(method: Method, request: web.Request) -> list[bytes]:
    if request.headers.get("Content-Encoding", "identity").lower() != "identity":
        raise Unsupported("send the request uncompressed: the only encoding taken is identity")
    chunks, size = [], 0
    async for chunk in request.content.iter_any():
        size += len(chunk)
        method.check_size(size)
        chunks.append(chunk)
    return chunks


def _only_message(content: bytes) -> bytes:
    header, message = content[: _ENVELOPE.size], content[_ENVELOPE.size :]
    if header != _ENVELOPE.pack(0, len(message)):
        raise BadInput("send one message, after a zero byte and its length in four bytes")
    return message


async def _send(response: web.StreamResponse, flags: int, content: bytes) -> None:
    await response.write(_ENVELOPE.pack(flags, len(content)))
    async for piece in pieces(content):
        await response.write(piece)


def _timeout_seconds(request: web.Request) -> float | None:
    text = request.headers.get("Connect-Timeout-Ms")
    if text is None:
        return None
    if not (text.isdecimal() and len(text) <= 10 and int(text)):
        raise BadInput("Connect-Timeout-Ms must be a positive number of at most 10 digits")
    return int(text) / 1000


def _describe(error: Exception) -> tuple[str, str]:
    if isinstance(error, TimeoutError):
        return "deadline_exceeded", "the call did not finish in time"
    return describe(error)


def _error(code: str, message: str, status: int | None = None) -> web.Response:
    return web.json_response({"code": code, "message": message}, status=status or _STATUS[code])
