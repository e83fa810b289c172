"""Calls to the API server, as raw bytes in and out.

A failed write is one of three things, and callers must tell them apart:

- `ApiError`: the server answered. Under 500 it refused; from 500 on it may have stored the write.
- `NotSent`: nothing left this process, so nothing was stored.
- `NoAnswer`: the call timed out or its connection broke. It may have been stored.

Each has `definite`, true when the write is known not to have happened.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, Self

import aiohttp
import msgspec

from extender.errors import Unavailable
from extender.kube.credentials import REREAD_AFTER_REFUSAL_SECONDS, Credentials

Params = Mapping[str, str | int]
Guard = Callable[[], str | None]

TIMEOUT_SECONDS = 10.0
# Further calls queue. Each new connection costs the event loop a TLS handshake.
MAX_CONNECTIONS = 64
_JSON = "application/json"
_MERGE_PATCH = "application/merge-patch+json"


class CallFailed(Unavailable):
    """A call to the API server did not succeed."""

    definite = False


class ApiError(CallFailed):
    """The API server answered with an error status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"the API server answered {status}: {message}")
        self.status = status
        self.message = message
        self.definite = status < 500


class NotSent(CallFailed):
    """No connection could be made, or the guard forbade the call."""

    definite = True


class NoAnswer(CallFailed):
    """The call may have arrived, but no whole answer came back."""


class _Status(msgspec.Struct):
    message: str


class _GuardedConnector(aiohttp.TCPConnector):
    """Asks the guard once the connection is in hand, since a call may have queued for long."""

    def __init__(self, guard: Guard | None, **options: Any) -> None:
        super().__init__(**options)
        self._guard = guard

    async def connect(self, *args: Any, **options: Any) -> aiohttp.connector.Connection:
        connection = await super().connect(*args, **options)
        if self._guard is not None and (objection := self._guard()):
            connection.release()
            raise NotSent(objection)
        return connection


class Api:
    """One pool of connections to the API server. Close it, or use it with `async with`."""

    def __init__(self, credentials: Credentials, guard: Guard | None = None) -> None:
        self._credentials = credentials
        self._calls_under_way = 0
        self._calls = self._session(guard, MAX_CONNECTIONS)
        # A watch holds its connection for minutes and must never queue behind binds.
        self._streams = self._session(guard, limit=0)

    @classmethod
    async def connect(cls, kubeconfig: Path | str | None = None) -> Self:
        """Use a kubeconfig or, with none, the pod's service account. Nothing is called yet."""
        return cls(await Credentials.load(kubeconfig))

    def separate(self, guard: Guard | None = None) -> "Api":
        """The same identity on connections of its own, whose calls `guard` may forbid."""
        return Api(self._credentials, guard)

    async def idle_within(self, seconds: float) -> bool:
        """Whether every call under way ended in this time."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self._calls_under_way:
                    await asyncio.sleep(0.005)
        return not self._calls_under_way

    async def close(self) -> None:
        await self._calls.close()
        await self._streams.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def get(
        self, path: str, params: Params | None = None, *, timeout_seconds: float = TIMEOUT_SECONDS
    ) -> bytes:
        return await self._call("GET", path, params, None, _JSON, timeout_seconds)

    async def post(
        self, path: str, body: bytes, *, timeout_seconds: float = TIMEOUT_SECONDS
    ) -> bytes:
        return await self._call("POST", path, None, body, _JSON, timeout_seconds)

    async def put(
        self, path: str, body: bytes, *, timeout_seconds: float = TIMEOUT_SECONDS
    ) -> bytes:
        return await self._call("PUT", path, None, body, _JSON, timeout_seconds)

    async def patch(
        self, path: str, body: bytes, *, timeout_seconds: float = TIMEOUT_SECONDS
    ) -> bytes:
        """Apply a JSON merge patch. A `metadata.resourceVersion` in it is a precondition."""
        return await self._call("PATCH", path, None, body, _MERGE_PATCH, timeout_seconds)

    async def delete(
        self, path: str, params: Params | None = None, *, timeout_seconds: float = TIMEOUT_SECONDS
    ) -> bytes:
        return await self._call("DELETE", path, params, None, _JSON, timeout_seconds)

    @asynccontextmanager
    async def stream(
        self, path: str, params: Params, *, timeout_seconds: float
    ) -> AsyncIterator[aiohttp.StreamReader]:
        """A GET whose body is read as it comes. The timeout covers the whole of it."""
        request = self._request(self._streams, "GET", path, params, None, _JSON, timeout_seconds)
        async with request as response:
            yield response.content

    def _session(self, guard: Guard | None, limit: int) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=_GuardedConnector(
                guard, limit=limit, ssl=self._credentials.tls, keepalive_timeout=60
            ),
            cookie_jar=aiohttp.DummyCookieJar(),
            # Inflating a compressed list would run on the event loop.
            headers={"Accept": _JSON, "Accept-Encoding": "identity", "User-Agent": "xpu-extender"},
            proxy=self._credentials.proxy,
        )

    async def _call(
        self,
        method: str,
        path: str,
        params: Params | None,
        body: bytes | None,
        content_type: str,
        timeout_seconds: float,
    ) -> bytes:
        self._calls_under_way += 1
        try:
            async with self._request(
                self._calls, method, path, params, body, content_type, timeout_seconds
            ) as response:
                return await response.read()
        finally:
            self._calls_under_way -= 1

    @asynccontextmanager
    async def _request(
        self,
        session: aiohttp.ClientSession,
        method: str,
        path: str,
        params: Params | None,
        body: bytes | None,
        content_type: str,
        timeout_seconds: float,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        credentials = self._credentials

        async def send(authorization: str | None) -> aiohttp.ClientResponse:
            headers = {"Content-Type": content_type}
            if authorization:
                headers["Authorization"] = authorization
            return await session.request(
                method,
                credentials.server + path,
                params=params,
                data=body,
                headers=headers,
                timeout=aiohttp.ClientTimeout(total=timeout_seconds),
                server_hostname=credentials.server_name,
                allow_redirects=False,
            )

        try:
            used = await credentials.authorization()
            response = await send(used)
            if response.status == 401:
                # A 401 stored nothing, so even a write is safe to repeat with a newer token.
                await response.read()
                newest = await credentials.authorization(REREAD_AFTER_REFUSAL_SECONDS)
                if newest != used:
                    response = await send(newest)
            async with response:
                if response.status >= 300:
                    raise ApiError(response.status, _message(await response.read()))
                yield response
        except aiohttp.ClientConnectorError as error:
            raise NotSent(f"cannot reach the API server: {error}") from error
        except TimeoutError as error:
            raise NoAnswer(f"the API server did not answer {method} {path} in time") from error
        except (aiohttp.ClientError, ConnectionError) as error:
            raise NoAnswer(f"lost the API server during {method} {path}: {error}") from error


def _message(body: bytes) -> str:
    try:
        return msgspec.json.decode(body, type=_Status).message
    except msgspec.DecodeError:
        return body[:200].decode(errors="replace").strip()
