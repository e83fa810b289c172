"""From advertised memory to the physical memory that a verdict may rely on."""

from collections.abc import Iterable
from functools import lru_cache

from extender.dialects.records import MAX_TEXT
from extender.hardware import catalogue
from extender.hardware.device import Device, Hardware, Template
from extender.units import MIB, gib

WHOLE = "full"  # the template that stands for a whole device, in openFuyao's word


@lru_cache(maxsize=4096)
def hardware(
    maker: str,
    model: str,
    memory_mib: int,
    *,
    cores: int = 100,
    slots: int = 1,
    ai_cpus: int = 0,
    mode: str = "",
    unit_mib: int = 1,
    scaling: float = 1.0,
    templates: tuple[Template, ...] = (),
) -> Hardware:
    """One shared object for each type of device."""
    model = model[:MAX_TEXT]
    return Hardware(
        kind="NPU" if maker == "Huawei" else "GPU",
        maker=maker,
        model=model,
        memory_mib=memory_mib,
        usable_bytes=catalogue.usable_bytes(model, round(memory_mib * unit_mib / scaling)),
        cores=cores,
        slots=slots,
        ai_cpus=ai_cpus,
        mode=mode[:MAX_TEXT],
        unit_mib=unit_mib,
        templates=templates,
    )


def cap_bytes(memory_mib: int, device: Hardware) -> int:
    """What a slice of this many advertised units holds its container to; 0 for all of them."""
    return memory_mib * device.unit_mib * MIB if memory_mib < device.memory_mib else 0


def trust_note(devices: Iterable[Device], setting: str) -> str:
    """Which size verdicts use, where `setting` is not configured and the size is in doubt."""
    kinds = dict.fromkeys(device.hardware for device in devices)
    return "; ".join(dict.fromkeys(note for kind in kinds if (note := _doubt(kind, setting))))


def _doubt(device: Hardware, setting: str) -> str:
    known = catalogue.recognise(device.model, device.memory_mib)
    advertised = f"the advertised {device.memory_mib:,} MiB"
    remedy = f"(if the plugin scales memory, set {setting})"
    if known is None:
        return f"{device.model} is not in the catalogue, so {advertised} is trusted {remedy}"
    listed = f"the catalogue's {gib(known.usable_bytes)} for {known.display_name}"
    ratio = device.memory_mib * MIB / known.usable_bytes
    if ratio > 1.15:
        return f"{listed} is trusted, not {advertised} {remedy}"
    if ratio < 0.85:
        return f"{advertised} is trusted, not {listed} {remedy}"
    return ""
