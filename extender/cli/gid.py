"""`xpu-extender gid` and `gid run`."""

import json
import os
import shlex
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from extender.cli.gid_options import port_options
from extender.cli.output import print_table
from extender.fabric.gid import GidPolicy, rank
from extender.fabric.gid_attempts import Attempts
from extender.fabric.gid_retry import MAX_RETRIES, retry_budget
from extender.fabric.gid_run import run_with_retries
from extender.fabric.gid_variables import Choice, Selector, installed_nccl, parse_version
from extender.fabric.ports import Port, read_ports

_nccl_option = click.option(
    "--nccl-version",
    metavar="VERSION",
    help="The default: that of the installed wheel, then NCCL_VERSION, then a current one.",
)


@click.group(invoke_without_command=True)
@port_options
@_nccl_option
@click.option("--export", is_flag=True, help="Print the variables to set, for a shell's eval.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead.")
def command(
    sysfs: Path,
    rdma_devices: str,
    policy: GidPolicy,
    nccl_version: str | None,
    export: bool,
    as_json: bool,
) -> None:
    """Rank each RDMA port's GIDs. Run it inside the pod, where indexes differ from the host's.

    Exit status 1: no port is usable.
    """
    context = click.get_current_context()
    if context.invoked_subcommand:
        # Options given before `run` hold for it too.
        given = {
            name: value
            for name, value in context.params.items()
            if context.get_parameter_source(name) is ParameterSource.COMMANDLINE
        }
        context.default_map = {"run": {name: _as_typed(value) for name, value in given.items()}}
        return
    selector = _selector(policy, nccl_version)
    ports = read_ports(sysfs, rdma_devices)
    choices = selector.choose(ports)
    exports = selector.exports(choices)
    described = [_describe(port, choices, policy) for port in ports]
    if as_json:
        reply = {"ports": described, "variables": exports.variables, "notes": exports.notes}
        click.echo(json.dumps(reply, indent=2))
    elif export:
        for name, value in exports.variables.items():
            click.echo(f"export {name}={shlex.quote(value)}")
    elif ports:
        _print_ranking(described)
    for note in exports.notes:
        _say(note)
    if not choices:
        _give_up(sysfs, ports, selector)


@command.command(context_settings={"allow_interspersed_args": False})
@port_options
@_nccl_option
@click.option(
    "--max-retries",
    type=click.IntRange(0, MAX_RETRIES),
    help="The default: MC_AUTO_GID_MAX_RETRIES, then 2.",
)
@click.argument("argv", metavar="-- COMMAND...", nargs=-1, required=True, type=click.UNPROCESSED)
def run(
    sysfs: Path,
    rdma_devices: str,
    policy: GidPolicy,
    nccl_version: str | None,
    max_retries: int | None,
    argv: tuple[str, ...],
) -> None:
    """Start a command with the selection, and retry with another GID if that one is refused.

    The exit status is the command's.
    """
    selector = _selector(policy, nccl_version)
    budget = retry_budget(os.environ) if max_retries is None else max_retries
    look = partial(read_ports, sysfs, rdma_devices)
    attempts = Attempts(look, selector, budget)
    if not attempts.choices:
        _give_up(sysfs, look(), selector)
    sys.exit(run_with_retries(argv, os.environ, attempts, _say))


def _as_typed(value: object) -> object:
    return [str(each) for each in value] if isinstance(value, tuple) else str(value)


def _selector(policy: GidPolicy, nccl_version: str | None) -> Selector:
    version = parse_version(nccl_version) if nccl_version else installed_nccl(os.environ)
    return Selector(policy, os.environ, version)


def _say(text: str) -> None:
    click.echo(f"gid: {text}", err=True)


def _give_up(sysfs: Path, ports: Sequence[Port], selector: Selector) -> None:
    if not ports:
        why = f"none is listed under {sysfs / 'class/infiniband'}, or the adapter list admits none"
    elif not any(port.active for port in ports):
        why = "none is active"
    elif selector.pinned_index is not None:
        why = f"the pinned index {selector.pinned_index} is empty; indexes differ inside a pod"
    else:
        why = "none has a GID; a pod needs the host's network, or an interface on the fabric"
    _say(f"no usable RDMA port: {why}")
    sys.exit(1)


def _describe(port: Port, choices: Sequence[Choice], policy: GidPolicy) -> dict[str, Any]:
    chosen = next((each.candidate for each in choices if each.port is port), None)
    ranking = rank(port.table, policy)
    if chosen and chosen not in ranking:
        ranking.append(chosen)  # pinned to an entry that the ranking drops
    return {
        "name": port.name,
        "state": port.state,
        "active": port.active,
        "linkLayer": port.link_layer,
        "rateGbps": port.rate_gbps,
        "numa": port.numa,
        "ranking": [
            {
                "index": each.entry.index,
                "address": str(each.entry.address),
                "type": each.entry.type.value,
                "networkDevice": each.entry.network_device,
                "class": each.gid_class.label,
                "chosen": each == chosen,
            }
            for each in ranking
        ],
    }


def _print_ranking(ports: Sequence[dict[str, Any]]) -> None:
    rows = []
    for port in ports:
        lead = [port["name"], port["state"], f"{port['rateGbps']:g}"]
        for entry in port["ranking"]:
            *cells, chosen = entry.values()
            rows.append([*lead, *cells, "yes" if chosen else ""])
        if not port["ranking"]:
            rows.append([*lead, "", "no GID", "", "", "", ""])
    headers = ["PORT", "STATE", "Gb/s", "INDEX", "ADDRESS", "TYPE", "DEVICE", "CLASS", "CHOSEN"]
    print_table(headers, rows, right=["Gb/s", "INDEX"])
