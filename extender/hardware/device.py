"""The one device model. Dialects translate to and from it; one algorithm places.

Memory is counted in the plugin's own units, as advertised (MiB unless a factor is configured),
because that is what assignments are written in. `Hardware` converts to real bytes.
"""

from typing import dataclass_transform

import msgspec


# Subclasses inherit `frozen`, but the type checker must be told.
@dataclass_transform(frozen_default=True, field_specifiers=(msgspec.field,))
class Record(msgspec.Struct, frozen=True, gc=False):
    """Immutable, so a reader can never change the cache through what it was given."""


class Template(Record):
    """A fixed cut of a chip, made by its driver."""

    name: str
    memory_mib: int
    cores: int
    ai_cpus: int = 0


class Hardware(Record, cache_hash=True):
    """What devices of one type have in common. A request is worked out once for each."""

    kind: str  # GPU or NPU
    maker: str
    model: str  # as the plugin names it
    memory_mib: int  # as advertised; 0 when the plugin does not say
    usable_bytes: int  # physical, never oversubscribed; 0 when unknown
    cores: int = 100
    slots: int = 1  # how many containers may share it
    ai_cpus: int = 0
    mode: str = ""  # the plugin's word for how it slices
    unit_mib: int = 1  # real MiB in one advertised unit
    templates: tuple[Template, ...] = ()


class Device(Record):
    index: int
    id: str  # empty where the plugin does not say
    hardware: Hardware
    healthy: bool = True  # the plugin's word: it hands out healthy devices only
    numa: int = -1  # unknown
    ring: int = 0  # devices of one ring are linked directly
    cordoned: bool = False
    fault: str = ""  # what the node agent found wrong

    @property
    def open(self) -> bool:
        return self.healthy and not self.cordoned and not self.fault


class Grant(Record):
    """One container's part of one device."""

    device_id: str
    memory_mib: int
    cores: int
    vid: int = -1  # only where the plugin numbers its slices
    template: str = ""  # if the device has this template, its sizes count instead
    policy: str = ""  # grants with different policies never share a device
    exclusive: bool = False  # takes the whole device, whatever the sizes say


class Inventory(Record):
    """The devices that one plugin offers under one resource name on one node."""

    resource: str  # the resource that counts these devices, such as nvidia.com/gpu
    dialect: str
    devices: tuple[Device, ...] = ()  # by index
    steered: bool = False  # the plugin honours our choice of device
    counted: bool = False  # the kubelet hands out any free slot, so only their number matters
    problem: str = ""  # why none of them can be used; stable text, as schedulers group by it
    heartbeat: str = ""  # a value that a live plugin keeps changing; empty if there is none
    links: tuple[tuple[int, ...], ...] = ()  # [i][j] by position in `devices`; higher is better
    taken: tuple[Grant, ...] = ()  # use that is recorded somewhere other than on pods
    note: str = ""  # what an explanation should add, such as which memory size was trusted
