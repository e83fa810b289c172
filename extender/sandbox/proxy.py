"""A way to the API server on which calls can be delayed, failed or lost."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import aiohttp
from aiohttp import web

Intercept = Callable[[web.BaseRequest], Awaitable[web.StreamResponse | None]]


@asynccontextmanager
async def open_proxy(address: str, server_url: str, certificate: Path) -> AsyncIterator["Proxy"]:
    """Plain HTTP on `address`. Callers still need a token of their own."""
    connector = aiohttp.TCPConnector(limit=0, ssl=ssl.create_default_context(cafile=certificate))
    timeout = aiohttp.ClientTimeout(total=None)
    async with aiohttp.ClientSession(server_url, connector=connector, timeout=timeout) as session:
        proxy = Proxy(f"http://{address}", session)
        server = web.Server(proxy.handle, handler_cancellation=True)
        runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await runner.setup()
        host, _, port = address.rpartition(":")
        await web.TCPSite(runner, host, int(port)).start()
        try:
            yield proxy
        finally:
            await runner.cleanup()


def failure(status: int, message: str) -> web.Response:
    """An error as the API server words it."""
    return web.json_response({"kind": "Status", "code": status, "message": message}, status=status)


def hang_up(request: web.BaseRequest) -> web.Response:
    """End the connection with no reply."""
    if request.transport is not None:
        request.transport.abort()
    return web.Response()


class Proxy:
    def __init__(self, url: str, session: aiohttp.ClientSession) -> None:
        self.url = url
        self.intercept: Intercept | None = None
        """Sees each call first. It may answer in the server's place; None lets the call through."""
        self._session = session
        self._watches: list[web.BaseRequest] = []
        self._expired: set[str] = set()

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        answer = await self.intercept(request) if self.intercept else None
        if answer is not None:
            return answer
        if "watch" not in request.query:
            async with self._send(request, await request.read()) as upstream:
                body = await upstream.read()
                return web.Response(body=body, status=upstream.status)
        if request.path in self._expired:
            self._expired.remove(request.path)
            return failure(410, "too old resource version")
        return await self._relay_watch(request)

    async def deliver(self, request: web.BaseRequest) -> None:
        """Let the API server act on a call, and drop what it answers."""
        async with self._send(request, await request.read()) as upstream:
            await upstream.read()

    async def force_relist(self) -> None:
        """Expire every watch, and wait until each has been opened again after a new list."""
        paths = {watch.path for watch in self._watches}
        self._expired |= paths
        for watch in self._watches:
            hang_up(watch)
        while self._expired or not paths <= {watch.path for watch in self._watches}:
            await asyncio.sleep(0.01)

    async def _relay_watch(self, request: web.BaseRequest) -> web.StreamResponse:
        async with self._send(request, b"") as upstream:
            response = web.StreamResponse(status=upstream.status)
            self._watches.append(request)
            try:
                with suppress(aiohttp.ClientError, ConnectionError):
                    await response.prepare(request)
                    async for chunk in upstream.content.iter_any():
                        await response.write(chunk)
            finally:
                self._watches.remove(request)
            return response

    def _send(
        self, request: web.BaseRequest, body: bytes
    ) -> "aiohttp.client._RequestContextManager":
        names = ("Accept", "Accept-Encoding", "Authorization", "Content-Type")
        headers = {name: request.headers[name] for name in names if name in request.headers}
        return self._session.request(request.method, request.rel_url, headers=headers, data=body)
