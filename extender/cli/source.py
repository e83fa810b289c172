"""Where a reporting command gets its answer: a running service, a dump, or the cluster itself.

All three end in the same handlers, so they answer alike.
"""

import functools
import os
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from extender.errors import BadInput

if TYPE_CHECKING:
    from google.protobuf.message import Message

    from extender.cluster.cache import Cache
    from extender.settings import Settings

R = TypeVar("R", bound="Message")

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_OPTIONS = (
    click.option(
        "--cluster",
        metavar="DUMP",
        type=click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path),
        help="Read the output of `kubectl get nodes,pods -A -o json`; - is standard input.",
    ),
    click.option(
        "--kubeconfig",
        type=_FILE,
        help="Read this cluster. The default: KUBECONFIG, then ~/.kube/config.",
    ),
    click.option(
        "--config", type=_FILE, help="The service's settings, when reading a cluster or a dump."
    ),
    click.option(
        "--server", metavar="URL", help="Ask a running service, such as http://127.0.0.1:8651."
    ),
    click.option("--token-file", type=_FILE, help="A bearer token for --server."),
    click.option("--ca-file", type=_FILE, help="The authority that signed --server's certificate."),
)


@dataclass(frozen=True, slots=True)
class Source:
    cluster: Path | None = None
    kubeconfig: Path | None = None
    config: Path | None = None
    server: str | None = None
    token_file: Path | None = None
    ca_file: Path | None = None

    def __post_init__(self) -> None:
        if sum(each is not None for each in (self.cluster, self.kubeconfig, self.server)) > 1:
            raise BadInput("give only one of --cluster, --kubeconfig and --server")
        if self.server is None and (self.token_file or self.ca_file):
            raise BadInput("--token-file and --ca-file go with --server")
        if self.server is not None and self.config:
            raise BadInput("a running service has its own settings: leave out --config")

    @property
    def given(self) -> bool:
        """Whether an option named a cluster."""
        return any(each is not None for each in (self.cluster, self.kubeconfig, self.server))

    def call(self, name: str, request: "Message", response_type: type[R]) -> R:
        if self.server is not None:
            from extender.cli.source_server import call_server

            content = call_server(self.server, name, request, self.token_file, self.ca_file)
            return response_type.FromString(content)

        import asyncio

        reply = asyncio.run(self._call_here(name, request))
        assert isinstance(reply, response_type)
        return reply

    async def _call_here(self, name: str, request: "Message") -> "Message":
        import gc

        from extender.api.local import LocalApi
        from extender.api.methods import METHODS
        from extender.settings import load_settings

        settings = load_settings(self.config)
        # Loading makes millions of containers and no garbage; collecting would double its time.
        gc.disable()
        try:
            cache = await self._load(settings)
            return await LocalApi(cache, settings).call(METHODS[name], request)
        finally:
            gc.enable()

    async def _load(self, settings: "Settings") -> "Cache":
        if self.cluster is not None:
            from extender.cli.source_dump import read_dump
            from extender.cluster.load import load_cache

            return load_cache(read_dump(self.cluster), settings.dialects)

        from extender.kube.client import Api
        from extender.kube.sync import read_cluster

        kubeconfig = self.kubeconfig or default_kubeconfig("--kubeconfig, --cluster or --server")
        async with await Api.connect(kubeconfig) as api:
            return await read_cluster(api, settings)


def default_kubeconfig(options: str = "--kubeconfig") -> str | None:
    """Where kubectl would look. None stands for the pod's own service account."""
    if paths := os.environ.get("KUBECONFIG"):
        return paths
    if (usual := Path.home() / ".kube" / "config").exists():
        return str(usual)
    if "KUBERNETES_SERVICE_HOST" in os.environ:
        return None
    raise BadInput(f"no cluster to read: give {options}, or set KUBECONFIG")


def source_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options, and pass them to the command as one argument, `source`."""

    @functools.wraps(command)
    def with_source(**options: Any) -> None:
        source = Source(**{each.name: options.pop(each.name) for each in fields(Source)})
        command(source=source, **options)

    decorated: Callable[..., None] = with_source
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated
