"""Opening ports, each behind the checks that its address calls for."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import grpc
from aiohttp import web
from aiohttp.typedefs import Middleware

from extender.errors import BadInput
from extender.server import access
from extender.server.options import Address, Options
from extender.server.tls import Certificates

log = logging.getLogger(__name__)

# Longer than the 90 s for which Go keeps an idle connection, so the scheduler always closes first.
KEEPALIVE_SECONDS = 120
# A gang's binds arrive together, each on a connection of its own.
BACKLOG = 1024


@dataclass(frozen=True, slots=True)
class Door:
    """An address, and what a caller must get past there."""

    name: str
    address: Address
    certificates: Certificates | None = None
    checks: Sequence[Middleware] = ()


@dataclass(frozen=True, slots=True)
class Doors:
    scheduler: Door
    api: Door
    grpc: Door
    metrics: Door
    volcano: Door | None


def plan_doors(options: Options) -> Doors:
    """Raises BadInput for any listener that would be open to strangers."""
    mutual = Certificates(options.scheduler_tls, mutual=True) if options.scheduler_tls else None
    serving = Certificates(options.api_tls, mutual=False) if options.api_tls else None
    volcano = None
    if options.volcano_listen:
        file = options.volcano_token_file
        checks = [access.require_shared_token(file)] if file else []
        volcano = _door("volcano", options.volcano_listen, "--volcano-token-file", None, checks)
    return Doors(
        scheduler=_door("scheduler", options.scheduler_listen, "--scheduler-tls", mutual),
        api=_door("api", options.api_listen, "--api-tls", serving),
        grpc=_door("grpc", options.grpc_listen, "--api-tls", serving),
        metrics=Door("metrics", options.metrics_listen),
        volcano=volcano,
    )


def _door(
    name: str,
    address: Address,
    flag: str,
    certificates: Certificates | None,
    checks: Sequence[Middleware] = (),
) -> Door:
    if certificates or checks:
        return Door(name, address, certificates, checks)
    if not access.is_loopback(address.host):
        raise BadInput(
            f"--{name}-listen {address} is not on loopback, so anyone could call it: "
            f"add {flag}, or listen on 127.0.0.1:{address.port}"
        )
    return Door(name, address, None, [access.refuse_other_hosts])


class HttpListener:
    """Serves one application at one door, inside `async with`."""

    def __init__(self, door: Door, app: web.Application, *checks: Middleware) -> None:
        app.middlewares[:0] = [access.refuse_other_sites, *door.checks, *checks]
        self._door = door
        self._runner = web.AppRunner(
            app, access_log=None, keepalive_timeout=KEEPALIVE_SECONDS, shutdown_timeout=0.5
        )

    async def __aenter__(self) -> "HttpListener":
        door = self._door
        await self._runner.setup()
        site = web.TCPSite(
            self._runner,
            door.address.host or None,
            door.address.port,
            ssl_context=door.certificates.context() if door.certificates else None,
            backlog=BACKLOG,
        )
        try:
            await site.start()
        except OSError as error:
            await self._runner.cleanup()
            raise BadInput(f"--{door.name}-listen {door.address}: {error.strerror}") from error
        _announce(door, self._runner.addresses[0][1])
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runner.cleanup()

    def drop_connections(self) -> None:
        """A kept-alive connection would stay with this replica after the Service has moved on."""
        if self._runner.server:
            for connection in self._runner.server.connections:
                connection.force_close()

    async def stop_accepting(self) -> None:
        for site in self._runner.sites:
            await site.stop()


async def start_grpc(door: Door, server: grpc.aio.Server) -> None:
    target = str(door.address._replace(host=door.address.host or "::"))
    try:
        if door.certificates:
            port = server.add_secure_port(target, door.certificates.grpc_credentials())
        else:
            port = server.add_insecure_port(target)
    except RuntimeError as error:
        raise BadInput(f"--grpc-listen {door.address}: the address cannot be used") from error
    await server.start()
    _announce(door, port)


def _announce(door: Door, port: int) -> None:
    security = " with TLS" if door.certificates else ""
    log.info("%s listening on %s%s", door.name, door.address._replace(port=port), security)
