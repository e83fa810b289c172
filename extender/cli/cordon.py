"""`xpu-extender cordon`, and what it shares with `uncordon`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from extender.cli.output import json_option, print_json, print_line, print_table
from extender.cli.source import default_kubeconfig

if TYPE_CHECKING:
    from extender.kube.cordon import Outcome

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def cordon_command(close: bool, summary: str) -> click.Command:
    @click.command(
        help=f"{summary}\n\nDEVICE is an id or an index, as `xpu-extender nodes NODE` lists them."
    )
    @click.argument("node")
    @click.argument("device")
    @click.option("--kubeconfig", type=_FILE, help="The default: KUBECONFIG, then ~/.kube/config.")
    @click.option("--config", type=_FILE, help="The service's settings.")
    @json_option
    def run(
        node: str, device: str, kubeconfig: Path | None, config: Path | None, as_json: bool
    ) -> None:
        import asyncio

        from extender.api.nodes import device_message
        from extender.kube.client import Api
        from extender.kube.cordon import set_cordon
        from extender.settings import load_settings
        from extender.v1.nodes_pb2 import GetNodeDevicesResponse

        async def change() -> "Outcome":
            settings = load_settings(config)
            async with await Api.connect(kubeconfig or default_kubeconfig()) as api:
                return await set_cordon(api, settings, node, device, close)

        outcome = asyncio.run(change())
        if as_json:
            devices = [device_message(outcome.device)] if outcome.device else []
            print_json(GetNodeDevicesResponse(devices=devices))
        else:
            _report(node, outcome, close)

    return run


def _report(node: str, outcome: "Outcome", close: bool) -> None:
    device = outcome.device
    state = f"{'now' if outcome.changed else 'already'} {'cordoned' if close else 'uncordoned'}"
    print_line(f"Device {outcome.name} of {node} is {state}.", bold=True)
    if device is None:
        print_line("The node no longer has it.")
        return
    if close and not outcome.steered:
        print_line(
            f"The {device.dialect} plugin cannot be told to avoid one device. Instead, {node} "
            f"takes no new pod that asks for {device.resource} while this device is on offer.",
            colour="yellow",
        )
    if not device.slices:
        print_line("No pod uses it.")
        return
    print_line("These pods keep running:" if close else "These pods are there:")
    rows = [
        (each.pod or "(a resource claim)", "yes" if each.certain else "perhaps: the kubelet chose")
        for each in device.slices
    ]
    print_table(("POD", "ON THIS DEVICE"), rows)


command = cordon_command(True, "Close one device to new pods, and list the pods that it has.")
