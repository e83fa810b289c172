"""Close one device to new pods, or open it again. The record is on the node, not in the service."""

import asyncio
import random
import re
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from extender.cluster.cache import Cache
from extender.cluster.views import DeviceView
from extender.dialects.cordons import changes, cordon_name, cordoned
from extender.errors import BadInput, Unavailable
from extender.hardware.device import Inventory
from extender.kube.client import Api, ApiError
from extender.kube.sync import read_cluster
from extender.objects.node import Node
from extender.settings import Settings

ATTEMPTS = 20
_NODE_NAME = re.compile(r"[a-z0-9][-a-z0-9.]{0,252}")


@dataclass(frozen=True, slots=True)
class Outcome:
    name: str
    """As the node's annotation has it."""
    changed: bool
    device: DeviceView | None
    """With the slices of every pod that may be on it. None if the node no longer has it."""
    steered: bool
    """Whether its plugin lets us avoid one device."""


async def set_cordon(api: Api, settings: Settings, node: str, device: str, close: bool) -> Outcome:
    """`device` is an id, an index, or `resource#index`."""
    if not _NODE_NAME.fullmatch(node):
        raise BadInput(f"{node!r:.80} is not a node's name")
    before = await read_cluster(api, settings, node)
    devices = _devices(before, node)
    host = before.host(node)
    assert host is not None
    if not close and device in cordoned(host.node.metadata.annotations):
        name = device  # It may have been taken out since.
    else:
        name = _identify(device, node, devices)
    changed = await _write(api, node, name, close)
    # Read again, so that a pod bound in the meantime is listed too.
    devices = _devices(await read_cluster(api, settings, node), node)
    if name not in devices:
        return Outcome(name, changed, None, True)
    view, inventory = devices[name]
    unplaced = {
        each.pod: each
        for other, _ in devices.values()
        for each in other.slices
        if other.resource == view.resource and not each.certain
    }
    slices = (*(each for each in view.slices if each.certain), *unplaced.values())
    return Outcome(name, changed, replace(view, slices=slices), inventory.steered)


def _devices(cache: Cache, node: str) -> dict[str, tuple[DeviceView, Inventory]]:
    """By cordon name, which uses the plugin's id: one from the node agent may come and go."""
    host, view = cache.host(node), cache.view(node)
    if host is None or view is None:
        raise BadInput(f"the cluster has no node {node}")
    views = {(each.resource, each.index): each for each in view.devices}
    return {
        cordon_name(inventory.resource, device.index, device.id): (seen, inventory)
        for inventory in cache.dialects.inventories(host.node)
        for device in inventory.devices
        if (seen := views.get((inventory.resource, device.index)))
    }


def _identify(text: str, node: str, devices: dict[str, tuple[DeviceView, Inventory]]) -> str:
    wanted = text.strip().lower()
    views = {name: view for name, (view, _) in devices.items()}
    matches = [
        name
        for name, view in views.items()
        if wanted and wanted in (view.id.lower(), str(view.index), _position(view).lower())
    ]
    if len(matches) > 1:
        choices = _choices([_position(views[name]) for name in matches])
        raise BadInput(f"several devices of {node} match {text}; name one of {choices}")
    if not matches:
        known = _choices([f"{view.index} ({view.id or view.resource})" for view in views.values()])
        raise BadInput(f"{node} has no device {text!r:.80}; it has {known or 'none'}")
    return matches[0]


def _position(view: DeviceView) -> str:
    return cordon_name(view.resource, view.index, "")


def _choices(names: Sequence[str]) -> str:
    return ", ".join(names[:16]) + ", ..." * (len(names) > 16)


async def _write(api: Api, node: str, name: str, close: bool) -> bool:
    path = f"/api/v1/nodes/{node}"
    for attempt in range(ATTEMPTS):
        metadata = msgspec.json.decode(await api.get(path), type=Node).metadata
        annotations = changes(metadata.annotations, name, close)
        if not annotations:
            return False
        # All cordons share one value, so the version keeps us from undoing someone else's.
        patch = {"annotations": annotations, "resourceVersion": metadata.resource_version}
        try:
            await api.patch(path, msgspec.json.encode({"metadata": patch}))
        except ApiError as error:
            if error.status != 409:
                raise
            await asyncio.sleep(random.uniform(0, 0.02 * (attempt + 1)))
        else:
            return True
    raise Unavailable(f"node {node} changed under each of {ATTEMPTS} attempts; try again")
