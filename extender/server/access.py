"""Who may call a listener: checks on browsers, on Kubernetes tokens and on Volcano's token."""

import hashlib
import hmac
import ipaddress
import time
from base64 import b64decode
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from enum import Enum
from pathlib import Path
from typing import Any

import grpc
import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from extender.errors import BadInput
from extender.kube.client import Api, CallFailed

# What a caller of the exposed API must be allowed, cluster-wide. No such object exists.
PERMISSION = {"verb": "get", "group": "xpu-extender.io", "resource": "reports"}
REMEMBER_SECONDS = 30.0
MAX_REMEMBERED = 1024
# Strangers' tokens must not use up our share of the API server.
MAX_REVIEWS_AT_ONCE = 16
MIN_TOKEN_CHARACTERS = 16
# With Basic, a browser asks its user for the token, as the password.
_CHALLENGE = {"WWW-Authenticate": 'Basic realm="xpu-extender"'}


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@web.middleware
async def refuse_other_sites(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Stop a page from elsewhere calling us through its visitor's browser."""
    headers = request.headers
    origin = headers.get("Origin")
    foreign = (origin is not None and origin.partition("://")[2] != request.host) or (
        headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")
        and (request.method, headers.get("Sec-Fetch-Dest")) != ("GET", "document")
    )
    if foreign:
        raise web.HTTPForbidden(text="calls from other web sites are refused")
    return await handler(request)


@web.middleware
async def refuse_other_hosts(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Stop a site that has pointed its own name at loopback, and so passes as our origin."""
    host = request.host
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    if name != "127.0.0.1" and not is_loopback(name):
        raise web.HTTPForbidden(text="address this listener as localhost or 127.0.0.1")
    return await handler(request)


def presented_token(authorization: str) -> str:
    """The bearer token, or Basic authentication's password. Empty if there is neither."""
    scheme, _, value = authorization.partition(" ")
    if scheme.lower() == "basic":
        try:
            return b64decode(value).decode("ascii").partition(":")[2].strip()
        except ValueError:
            return ""
    return value.strip() if scheme.lower() == "bearer" and value.isascii() else ""


def require_shared_token(file: Path) -> Middleware:
    """For Volcano, which can send nothing but the credentials in its URL."""
    try:
        token = file.read_text(encoding="utf-8-sig").strip()
    except (OSError, ValueError) as error:
        raise BadInput(f"cannot read the token in {file}: {error}") from error
    if len(token) < MIN_TOKEN_CHARACTERS or not token.isascii():
        raise BadInput(f"{file} must hold at least {MIN_TOKEN_CHARACTERS} ASCII characters")

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        presented = presented_token(request.headers.get("Authorization", ""))
        if not hmac.compare_digest(presented, token):
            raise web.HTTPUnauthorized(text="put the token in the URL: http://volcano:TOKEN@host")
        return await handler(request)

    return check


class Denial(Enum):
    UNKNOWN = (401, grpc.StatusCode.UNAUTHENTICATED, "send a valid Kubernetes token")
    FORBIDDEN = (403, grpc.StatusCode.PERMISSION_DENIED, "you may not get reports.xpu-extender.io")
    UNCHECKED = (503, grpc.StatusCode.UNAVAILABLE, "your token cannot be checked just now")

    def __init__(self, http_status: int, grpc_code: grpc.StatusCode, text: str) -> None:
        self.http_status = http_status
        self.grpc_code = grpc_code
        self.text = text


class Reviewer:
    """Asks the API server whose a token is, and whether they may use the API."""

    def __init__(self, api: Api, clock: Callable[[], float] = time.monotonic) -> None:
        self._api = api
        self._clock = clock
        self._remembered: OrderedDict[bytes, tuple[float, Denial | None]] = OrderedDict()
        self._under_way = 0

    async def denial(self, authorization: str) -> Denial | None:
        token = presented_token(authorization)
        if not token:
            return Denial.UNKNOWN
        key = hashlib.sha256(token.encode()).digest()
        if (known := self._remembered.get(key)) and self._clock() < known[0]:
            return known[1]
        if self._under_way >= MAX_REVIEWS_AT_ONCE:
            return Denial.UNCHECKED
        self._under_way += 1
        try:
            denial = await self._review(token)
        except CallFailed:
            return Denial.UNCHECKED
        finally:
            self._under_way -= 1
        self._remembered[key] = (self._clock() + REMEMBER_SECONDS, denial)
        if len(self._remembered) > MAX_REMEMBERED:
            self._remembered.popitem(last=False)
        return denial

    async def _review(self, token: str) -> Denial | None:
        identity = await self._ask("authentication.k8s.io/v1/tokenreviews", {"token": token})
        if not identity.get("authenticated"):
            return Denial.UNKNOWN
        user = identity["user"]
        question = {
            "user": user["username"],
            **{key: user[key] for key in ("uid", "groups", "extra") if key in user},
            "resourceAttributes": PERMISSION,
        }
        answer = await self._ask("authorization.k8s.io/v1/subjectaccessreviews", question)
        return None if answer.get("allowed") else Denial.FORBIDDEN

    async def _ask(self, resource: str, spec: dict[str, Any]) -> dict[str, Any]:
        reply = await self._api.post(f"/apis/{resource}", msgspec.json.encode({"spec": spec}))
        status: dict[str, Any] = msgspec.json.decode(reply)["status"]
        return status


def require_kubernetes_token(reviewer: Reviewer) -> Middleware:
    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        denial = await reviewer.denial(request.headers.get("Authorization", ""))
        if denial is None:
            return await handler(request)
        return web.json_response(
            {"code": denial.grpc_code.name.lower(), "message": denial.text},
            status=denial.http_status,
            headers=_CHALLENGE if denial is Denial.UNKNOWN else None,
        )

    return check


class RequireKubernetesToken(grpc.aio.ServerInterceptor):
    """The same check for gRPC. Only the health service is open."""

    def __init__(self, reviewer: Reviewer) -> None:
        self._reviewer = reviewer

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        if handler_call_details.method.startswith("/grpc.health.v1.Health/"):
            return await continuation(handler_call_details)
        metadata = dict(handler_call_details.invocation_metadata)
        denial = await self._reviewer.denial(str(metadata.get("authorization", "")))
        if denial is None:
            return await continuation(handler_call_details)

        async def refuse(_: object, context: grpc.aio.ServicerContext[Any, Any]) -> None:
            await context.abort(denial.grpc_code, denial.text)

        # A streaming handler refuses without reading the request.
        return grpc.stream_stream_rpc_method_handler(refuse)
