"""`xpu-extender serve` as a child process, and calls to it."""

import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import aiohttp

from extender.sandbox.control_plane import ControlPlane
from extender.sandbox.nodes import Manifest

_LISTENERS = ("scheduler", "api", "grpc", "metrics")


class Service:
    """Its addresses stay the same from one start to the next."""

    def __init__(self, control_plane: ControlPlane, name: str = "extender") -> None:
        self._control_plane = control_plane
        self.addresses = {listener: control_plane.ports.address() for listener in _LISTENERS}
        self.scheduler_url = f"http://{self.addresses['scheduler']}"
        self.api_url = f"http://{self.addresses['api']}"
        self.grpc_address = self.addresses["grpc"]
        self.metrics_url = f"http://{self.addresses['metrics']}"
        self.process = control_plane.process(name, [], f"{self.metrics_url}/readyz")

    def argv(
        self,
        config: Mapping[str, Any] | None = None,
        flags: Sequence[str] = (),
        kubeconfig: Path | None = None,
    ) -> list[str]:
        # -P: run the package that is installed, whatever the working directory holds.
        argv = [sys.executable, "-P", "-m", "extender", "serve"]
        argv += ["--kubeconfig", str(kubeconfig or self._control_plane.kubeconfig)]
        for listener, address in self.addresses.items():
            argv += [f"--{listener}-listen", address]
        if config is not None:
            path = self.process.log.with_suffix(".yaml")
            path.write_text(json.dumps(config))
            argv += ["--config", str(path)]
        return [*argv, *flags]

    async def start(
        self,
        *flags: str,
        config: Mapping[str, Any] | None = None,
        kubeconfig: Path | None = None,
        wait: bool = True,
    ) -> None:
        """Start afresh, in place of a run that may still be going. `config` is the settings."""
        self.process.argv = self.argv(config, flags, kubeconfig)
        self.process.spawn()
        if wait:
            await self.process.wait_ready()

    async def verb(self, verb: str, body: Manifest) -> Any:
        """Call as a scheduler would: `verb("filter", {"Pod": pod, "NodeNames": ["a"]})`."""
        return json.loads(await _fetch("POST", f"{self.scheduler_url}/{verb}", body))

    async def call(self, method: str, request: Manifest | None = None) -> Any:
        """Call the API in its JSON mapping: `call("GetNodeDevices", {"node": "a"})`."""
        url = f"{self.api_url}/extender.v1.ExtenderService/{method}"
        return json.loads(await _fetch("POST", url, request or {}))

    async def metrics(self) -> str:
        return await _fetch("GET", f"{self.metrics_url}/metrics")


async def _fetch(method: str, url: str, body: Manifest | None = None) -> str:
    async with aiohttp.request(method, url, json=body) as response:
        text = await response.text()
        if not response.ok:
            raise aiohttp.ClientResponseError(
                response.request_info, (), status=response.status, message=text
            )
        return text
