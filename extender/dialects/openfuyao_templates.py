"""openFuyao's hard mode: the cuts that each chip allows, from the plugin's ConfigMap."""

from typing import Annotated

import msgspec

from extender.dialects.feed import ConfigMap, Feed
from extender.dialects.sizing import WHOLE
from extender.documents import read_document
from extender.errors import BadInput
from extender.hardware.device import Hardware, Template
from extender.units import MIB

CONFIG_MAP = "vnpu.virtual-template.config"
KEY = "virtual-template-config.yaml"

_Units = Annotated[int, msgspec.Meta(ge=0, le=4096)]


class _Compute(msgspec.Struct, frozen=True, kw_only=True):
    cores: _Units = msgspec.field(default=0, name="aiCore")
    ai_cpus: _Units = msgspec.field(default=0, name="aiCPU")


class Cut(_Compute, frozen=True):
    name: Annotated[str, msgspec.Meta(pattern=r"^[-\w.]+\Z")]


class Chip(_Compute, frozen=True):
    name: str = msgspec.field(name="chipName")
    cuts: tuple[Cut, ...] = msgspec.field(default=(), name="templates")


class _Table(msgspec.Struct):
    vnpus: tuple[Chip, ...] = ()


def template_feed(namespace: str) -> Feed[ConfigMap, tuple[Chip, ...]]:
    def digest(config_map: ConfigMap) -> dict[str, tuple[Chip, ...]]:
        if (config_map.metadata.namespace, config_map.metadata.name) != (namespace, CONFIG_MAP):
            return {}
        try:
            return {KEY: msgspec.convert(read_document(config_map.data.get(KEY, "")), _Table).vnpus}
        except (BadInput, msgspec.ValidationError):
            return {}  # Each refused slice then names the ConfigMap.

    path = f"/api/v1/namespaces/{namespace}/configmaps"
    params = {"fieldSelector": f"metadata.name={CONFIG_MAP}"}
    return Feed("ConfigMap", ConfigMap, path, params, digest, lambda keys: None)


def templates(chip: Chip, memory_mib: int) -> tuple[Template, ...]:
    """The whole chip comes last. Cuts state no memory: it goes in proportion to their cores."""
    cuts = (
        Template(cut.name, memory_mib * cut.cores // chip.cores, cut.cores, cut.ai_cpus)
        for cut in chip.cuts
        if 0 < cut.cores <= chip.cores
    )
    return (*cuts, Template(WHOLE, memory_mib, chip.cores, chip.ai_cpus))


def choose(
    hardware: Hardware, percent: int | None, auto_bytes: int, most_cpus: bool
) -> Template | None:
    """The smallest cut with that share of the cores or, if none is stated, with that memory."""
    *cuts, whole = hardware.templates
    if percent == 100 or (percent is None and not auto_bytes):
        return whole
    if percent is None:
        enough = [cut for cut in cuts if cut.memory_mib * MIB >= auto_bytes] or [whole]
    else:
        enough = [cut for cut in cuts if cut.cores * 100 >= hardware.cores * percent]
    direction = -1 if most_cpus else 1
    return min(enough, key=lambda cut: (cut.cores, direction * cut.ai_cpus), default=None)
