"""The device plugins' annotations, read a second time.

The stand-in plugins and the audit judge what the extender writes, so they share no code with its
dialects: a misreading there must not be repeated here.
"""

import json
import re
from collections.abc import Mapping
from typing import NamedTuple

_HAMI_REGISTER = re.compile(r"hami\.io/node-(?:nvidia-register|register-Ascend.+)")
_FUYAO_REGISTER = re.compile(r"huawei\.com/node-v[ng]pu-register")


class Chip(NamedTuple):
    position: int
    memory_mib: int
    cores: int
    slots: int
    healthy: bool
    hard_mode: bool = False


Slots = list[list[list[str]]]
"""For each container, for each of its devices, the fields of one record."""


def split_records(text: str) -> list[list[str]]:
    return [record.split(",") for record in text.split(":") if "," in record]


def split_slots(text: str) -> Slots:
    # HAMi 2.4 marks a container without devices by a record without an id.
    return [[fields for fields in split_records(slot) if fields[0]] for slot in text.split(";")]


def join_slots(slots: Slots) -> str:
    return ";".join("".join(",".join(fields) + ":" for fields in slot) for slot in slots)


def registered_chips(annotations: Mapping[str, str]) -> dict[str, Chip]:
    """A node's shareable devices by id. A damaged registration holds none."""
    chips: dict[str, Chip] = {}
    for key, value in annotations.items():
        try:
            if _HAMI_REGISTER.fullmatch(key):
                chips |= _hami_json(value) if value.startswith("[") else _hami_list(value)
            elif _FUYAO_REGISTER.fullmatch(key):
                chips |= _fuyao(value)
            elif key == "volcano.sh/node-vgpu-register":
                chips |= _volcano(value)
        except (ValueError, LookupError):
            continue
    return chips


def _hami_json(value: str) -> dict[str, Chip]:
    return {
        device["id"]: Chip(
            device.get("index", 0),
            device["devmem"],
            device["devcore"],
            device["count"],
            device.get("health", False),
        )
        for device in json.loads(value)
    }


def _hami_list(value: str) -> dict[str, Chip]:
    return {
        f[0]: Chip(position, int(f[2]), int(f[3]), int(f[1]), f[6] == "true")
        for position, f in enumerate(split_records(value))
    }


def _fuyao(value: str) -> dict[str, Chip]:
    chips = {}
    for f in split_records(value):
        hard = f[7:8] == ["hard"]
        cores = int(f[8]) if hard else 100
        chips[f[1]] = Chip(int(f[0]), int(f[3]), cores, int(f[2]), f[5] == "true", hard)
    return chips


def _volcano(value: str) -> dict[str, Chip]:
    return {
        f[0]: Chip(position, int(f[2]), 100, int(f[1]), f[4] == "true")
        for position, f in enumerate(split_records(value))
    }
