"""The options by which `gid` and `agent` are told where the ports are, and how to rank GIDs."""

import functools
from collections.abc import Callable
from dataclasses import replace
from ipaddress import ip_network
from pathlib import Path
from typing import Any

import click

from extender.fabric.gid import GidPolicy, Network


def _network(text: str) -> Network:
    return ip_network(text.strip(), strict=False)


_OPTIONS = (
    click.option(
        "--sysfs",
        metavar="DIR",
        type=click.Path(exists=True, file_okay=False, path_type=Path),
        default="/sys",
        help="The folder that stands for /sys.",
    ),
    click.option(
        "--rdma-devices",
        metavar="LIST",
        envvar="NCCL_IB_HCA",
        default="",
        help="Only these adapters, written as for NCCL_IB_HCA, which is the default.",
    ),
    click.option(
        "--fabric-subnet",
        metavar="CIDR",
        type=_network,
        envvar="NCCL_IB_ADDR_RANGE",
        help="Addresses in it come first. The default: NCCL_IB_ADDR_RANGE.",
    ),
    click.option(
        "--private-range",
        metavar="CIDR",
        type=_network,
        multiple=True,
        help="Ranks below routable addresses. Replaces 10/8, 172.16/12 and 100.64/10; repeatable.",
    ),
    click.option(
        "--overlay",
        metavar="PREFIX",
        multiple=True,
        help="More names of overlay network devices, such as cilium; repeatable.",
    ),
)


def port_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options, and passes on `sysfs`, `rdma_devices` and `policy`."""

    @functools.wraps(command)
    def with_policy(
        fabric_subnet: Network | None,
        private_range: tuple[Network, ...],
        overlay: tuple[str, ...],
        **options: Any,
    ) -> None:
        usual = GidPolicy()
        policy = replace(
            usual,
            overlay_prefixes=usual.overlay_prefixes + overlay,
            private_ranges=private_range or usual.private_ranges,
            fabric_subnet=fabric_subnet,
        )
        command(policy=policy, **options)

    decorated: Callable[..., None] = with_policy
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated
