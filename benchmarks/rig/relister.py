"""A proxy in a process of its own that makes the extender list again, over and over."""

import asyncio
import sys
from pathlib import Path

import aiohttp
from aiohttp import web

from extender.sandbox.control_plane import ControlPlane
from extender.sandbox.proxy import open_proxy


class Relister:
    def __init__(self, plane: ControlPlane) -> None:
        address = plane.ports.address()
        self._url = f"http://{address}"
        self.kubeconfig = plane.write_kubeconfig("relister", plane.token, self._url)
        argv = [sys.executable, "-m", __name__, address, plane.server_url, str(plane.certificate)]
        self.process = plane.process("relister", argv, f"{self._url}/readyz")

    async def relist(self) -> None:
        """Return when the extender has listed everything again."""
        async with aiohttp.request("POST", f"{self._url}/relist", raise_for_status=True):
            pass


async def _serve(address: str, server_url: str, certificate: str) -> None:
    async with open_proxy(address, server_url, Path(certificate)) as proxy:

        async def relist_on_request(request: web.BaseRequest) -> web.Response | None:
            if request.path != "/relist":
                return None
            await proxy.force_relist()
            return web.Response()

        proxy.intercept = relist_on_request
        await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(_serve(*sys.argv[1:]))
