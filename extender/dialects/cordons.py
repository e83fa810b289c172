"""Devices that an operator has closed to new pods. The record is a node annotation."""

from collections.abc import Mapping

from msgspec.structs import replace

from extender.dialects.records import listed
from extender.hardware.device import Inventory

CORDON = "xpu-extender.io/cordon"
HAMI_CORDON = "hami.io/device-cordon"


def cordon_name(resource: str, index: int, device_id: str) -> str:
    """Stock plugins give no ids, so there the resource and the index stand in."""
    return device_id or f"{resource}#{index}"


def cordoned(annotations: Mapping[str, str]) -> set[str]:
    return {name for key in (CORDON, HAMI_CORDON) for name in listed(annotations.get(key, ""))}


def with_cordons(inventory: Inventory, closed: set[str]) -> Inventory:
    devices = tuple(
        replace(device, cordoned=True)
        if cordon_name(inventory.resource, device.index, device.id) in closed
        else device
        for device in inventory.devices
    )
    return replace(inventory, devices=devices)


def changes(annotations: Mapping[str, str], name: str, close: bool) -> dict[str, str | None]:
    """The annotations to merge into the node; None removes one. Opening lifts HAMi's cordon too."""
    patch: dict[str, str | None] = {}
    for key in (CORDON,) if close else (CORDON, HAMI_CORDON):
        names = listed(annotations.get(key, ""))
        if (name in names) != close:
            kept = [*names, name] if close else [each for each in names if each != name]
            patch[key] = ",".join(kept) or None
    return patch
