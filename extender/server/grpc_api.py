"""The API over gRPC, with health and reflection. Messages pass through here as bytes."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from typing import Any, TypeAlias

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from extender.api.errors import describe
from extender.api.methods import METHODS, SERVICE, Kind, Method
from extender.api.wire import Format
from extender.server.api import ApiServer
from extender.units import MIB

Context: TypeAlias = "grpc.aio.ServicerContext[bytes, bytes]"

# gRPC copies a request whole on the event loop, and filters wait for that. HTTP takes it in pieces.
MAX_REQUEST_BYTES = 8 * MIB

_CHECKED = ("", SERVICE.full_name)
_HEALTH_POLL_SECONDS = 1.0


async def grpc_server(
    api: ApiServer, interceptors: Sequence[grpc.aio.ServerInterceptor] = ()
) -> grpc.aio.Server:
    """The caller adds a port, starts it and stops it."""
    server = grpc.aio.server(
        interceptors=interceptors,
        # Without this a second service could take the same port, and half of the calls.
        options=[("grpc.max_receive_message_length", MAX_REQUEST_BYTES), ("grpc.so_reuseport", 0)],
    )
    handlers = {name: _handler(api, method) for name, method in METHODS.items()}
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler(SERVICE.full_name, handlers)]
    )
    health_pb2_grpc.add_HealthServicer_to_server(_Health(api), server)
    names = (SERVICE.full_name, health.SERVICE_NAME, reflection.SERVICE_NAME)
    reflection.enable_server_reflection(names, server)
    return server


def _handler(api: ApiServer, method: Method) -> "grpc.RpcMethodHandler[bytes, bytes]":
    async def unary(request: bytes, context: Context) -> bytes:
        async with _reported(context):
            return (await api.call(method, [request], Format())).content

    async def stream(request: bytes, context: Context) -> None:
        replies = api.stream(method, [request], Format())
        async with _reported(context), contextlib.aclosing(replies):
            async for body in replies:
                await context.write(body.content)

    if method.kind is Kind.STREAM:
        return grpc.unary_stream_rpc_method_handler(stream)
    return grpc.unary_unary_rpc_method_handler(unary)


@contextlib.asynccontextmanager
async def _reported(context: Context) -> AsyncIterator[None]:
    try:
        yield
    except Exception as error:
        code, message = describe(error)
        # The message travels in a header, and clients drop those past 8 KiB.
        await context.abort(
            grpc.StatusCode[code.upper()], message.encode()[:2000].decode(errors="ignore")
        )


class _Health:
    """SERVING once the cache has loaded."""

    def __init__(self, api: ApiServer) -> None:
        self._api = api

    async def Check(self, request: Any, context: Context) -> Any:
        reply = self._status(request.service)
        if reply.status == reply.SERVICE_UNKNOWN:
            await context.abort(grpc.StatusCode.NOT_FOUND, "no such service")
        return reply

    async def List(self, request: Any, context: Context) -> Any:
        return health_pb2.HealthListResponse(
            statuses={name: self._status(name) for name in _CHECKED}
        )

    async def Watch(self, request: Any, context: Context) -> None:
        sent = None
        while True:
            if (reply := self._status(request.service)) != sent:
                await context.write(sent := reply)
            await asyncio.sleep(_HEALTH_POLL_SECONDS)

    def _status(self, service: str) -> Any:
        if service not in _CHECKED:
            return health_pb2.HealthCheckResponse(status="SERVICE_UNKNOWN")
        status = "SERVING" if self._api.ready() else "NOT_SERVING"
        return health_pb2.HealthCheckResponse(status=status)
