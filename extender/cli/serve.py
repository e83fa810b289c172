"""`xpu-extender serve`."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from extender.server.options import Address, Options

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


def _listen(name: str, port: int | None, serves: str) -> Callable[[Any], Any]:
    return click.option(
        f"--{name}-listen",
        type=Address.parse,
        metavar="HOST:PORT",
        default=port and f"127.0.0.1:{port}",
        help=serves,
    )


@click.command(context_settings={"show_default": True})
@click.option("--kubeconfig", type=_FILE, help="Without it, the pod's service account is used.")
@click.option("--config", type=_FILE, help="Settings, as YAML.")
@click.option(
    "--shortlist",
    type=click.IntRange(min=0),
    metavar="N",
    help="Pass only the best N nodes, which speeds kube-scheduler up. 0 passes all that fit.",
)
@_listen("scheduler", 8650, "The schedulers' verbs. Off loopback it needs --scheduler-tls.")
@_listen("api", 8651, "The page and the HTTP API. Off loopback it needs --api-tls.")
@_listen("grpc", 8652, "The gRPC API. Off loopback it needs --api-tls.")
@_listen("metrics", 8653, "/metrics, /healthz and /readyz, open to all.")
@_listen("volcano", None, "Volcano's verbs alone. Off loopback it needs --volcano-token-file.")
@click.option(
    "--scheduler-tls",
    type=_FOLDER,
    help="Holds tls.crt, tls.key, and the ca.crt that must have signed the scheduler's own.",
)
@click.option(
    "--api-tls",
    type=_FOLDER,
    help="Holds tls.crt and tls.key. With it, API callers must also send a Kubernetes token.",
)
@click.option("--volcano-token-file", type=_FILE, help="The password in Volcano's URL for us.")
@click.option(
    "--lease",
    metavar="NAMESPACE/NAME",
    help="Elect one leader through this Lease. Without it, run only one replica.",
)
@click.option(
    "--lease-seconds",
    type=click.IntRange(min=2),
    default=10,
    help="How long standbys wait for a silent leader.",
)
@click.option("--pod-name", help="Our own pod, in the Lease's namespace, to label while leading.")
@click.option(
    "--max-cache-age-seconds",
    type=click.IntRange(min=30),
    default=60,
    help="Stop answering after this long with no word from the API server.",
)
@click.option("--log-level", type=click.Choice(["debug", "info", "warning"]), default="info")
def command(config: Path | None, shortlist: int | None, log_level: str, **flags: Any) -> None:
    """Answer kube-scheduler and Volcano, and serve the API, the page and metrics."""
    import uvloop
    from msgspec.structs import replace

    from extender.server.service import serve
    from extender.settings import load_settings

    options = Options(**flags)
    settings = load_settings(config)
    if shortlist is not None:
        settings = replace(settings, scheduling=replace(settings.scheduling, shortlist=shortlist))
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("extender").setLevel(log_level.upper())
    uvloop.run(serve(options, settings))
