"""The accelerators we know, and how to recognise them in a plugin's or a cloud's words."""

import difflib
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from extender.errors import BadInput
from extender.units import GIB, MIB


@dataclass(frozen=True, slots=True)
class Accelerator:
    name: str
    display_name: str
    maker: Literal["NVIDIA", "AMD", "Huawei"]
    kind: Literal["GPU", "NPU"]
    usable_bytes: int
    """The total that PyTorch reports. The context and communication buffers come out of it."""
    flops: float
    """Dense bf16 operations a second; fp16 on cards without bf16."""
    intra_node_bytes_per_s: float
    """Per device, one direction."""
    inter_node_bytes_per_s: float
    """Per device, one direction, on the usual server."""
    devices_per_node: int


# name, display name, the words that name it, usable GiB, TFLOPS, GB/s inside and between nodes.
# The first row whose words are all there and whose size agrees wins, so variants come first.
_Row = tuple[str, str, str, float, float, float, float]
_NVIDIA: tuple[_Row, ...] = (
    ("gb300", "GB300", "gb300", 276.5, 2500, 900, 100),
    ("gb200", "GB200", "gb200", 184.0, 2500, 900, 50),
    ("b300", "B300", "b300", 267.7, 2250, 900, 100),
    ("b200", "B200", "b200", 178.36, 2250, 900, 50),
    ("gh200-96gb", "GH200", "gh200", 94.5, 989, 25, 25),
    ("gh200-144gb", "GH200 144GB", "gh200", 142.5, 989, 25, 25),
    ("h200", "H200", "h200", 139.81, 989, 450, 50),
    ("h100-nvl", "H100 NVL", "h100 nvl", 93.1, 835, 64, 25),
    ("h100-pcie", "H100 PCIe", "h100 pcie", 79.18, 756, 64, 25),
    ("h100-80gb", "H100", "h100", 79.18, 989, 450, 50),
    ("h100-96gb", "H100 96GB", "h100", 95.0, 800, 450, 50),
    ("h800-nvl", "H800 NVL", "h800 nvl", 93.1, 835, 64, 25),
    ("h800", "H800", "h800", 79.18, 989, 200, 50),
    ("h20-141gb", "H20-3e", "h20 3e", 139.81, 148, 450, 25),
    ("h20", "H20", "h20", 95.0, 148, 450, 25),
    ("a100-pcie-40gb", "A100 PCIe 40GB", "a100 pcie", 39.4, 312, 32, 12.5),
    ("a100-pcie-80gb", "A100 PCIe 80GB", "a100 pcie", 79.14, 312, 32, 12.5),
    ("a100-40gb", "A100 40GB", "a100", 39.4, 312, 300, 25),
    ("a100-80gb", "A100 80GB", "a100", 79.14, 312, 300, 25),
    ("a800-40gb", "A800 40GB", "a800", 39.4, 312, 200, 25),
    ("a800-80gb", "A800 80GB", "a800", 79.14, 312, 200, 25),
    ("rtx-pro-6000", "RTX PRO 6000", "rtx pro 6000", 95.0, 468, 64, 25),
    ("rtx-6000-ada", "RTX 6000 Ada", "rtx 6000 ada", 47.4, 364, 32, 3),
    ("rtx-a6000", "RTX A6000", "a6000", 47.4, 155, 32, 3),
    ("l40s", "L40S", "l40s", 44.4, 362, 32, 6),
    ("l40", "L40", "l40", 44.4, 181, 32, 6),
    ("l20", "L20", "l20", 44.4, 119, 32, 6),
    ("a40", "A40", "a40", 44.4, 150, 32, 6),
    ("rtx-5090", "RTX 5090", "rtx 5090", 31.4, 210, 64, 3),
    ("v100-16gb", "V100 16GB", "v100", 15.77, 125, 150, 6),
    ("v100-32gb", "V100 32GB", "v100", 31.74, 125, 150, 6),
    ("v100s", "V100S", "v100s", 31.74, 130, 16, 6),
    ("a30", "A30", "a30", 23.5, 165, 32, 6),
    ("a10", "A10", "a10", 22.0, 125, 32, 3),
    ("a10g", "A10G", "a10g", 22.0, 70, 32, 3),
    ("l4", "L4", "l4", 22.0, 121, 32, 3),
    ("rtx-a5000", "RTX A5000", "a5000", 23.6, 111, 32, 3),
    ("rtx-4090", "RTX 4090", "rtx 4090", 23.6, 165, 32, 3),
    ("rtx-3090", "RTX 3090", "rtx 3090", 23.6, 71, 32, 3),
    ("t4", "T4", "t4", 14.6, 65, 16, 3),
)
_AMD: tuple[_Row, ...] = (
    ("mi355x", "MI355X", "mi355x", 287.9, 2500, 537, 50),
    ("mi325x", "MI325X", "mi325x", 255.9, 1300, 448, 50),
    ("mi300x", "MI300X", "mi300x", 191.7, 1300, 448, 50),
    ("mi250x", "MI250X", "mi250x", 63.9, 191, 200, 12.5),  # each of two dies is a device
    ("mi210", "MI210", "mi210", 63.9, 181, 32, 12.5),
)
_ASCEND: tuple[_Row, ...] = (
    ("ascend-910c", "Ascend 910C", "910c", 61.2, 400, 392, 25),  # each of two dies is a device
    ("ascend-910b1", "Ascend 910B1", "910b1", 60.96, 400, 196, 25),
    ("ascend-910b2", "Ascend 910B2", "910b2", 60.96, 376, 196, 25),
    ("ascend-910b2c", "Ascend 910B2C", "910b2c", 60.96, 376, 196, 25),
    ("ascend-910b3", "Ascend 910B3", "910b3", 60.96, 313, 196, 25),
    ("ascend-910b4-1", "Ascend 910B4-1", "910b4 1", 60.96, 280, 196, 25),
    ("ascend-910b4", "Ascend 910B4", "910b4", 29.5, 280, 196, 25),
    ("ascend-910b", "Ascend 910B", "910b", 60.96, 313, 196, 25),
    ("ascend-910a", "Ascend 910A", "910a", 32.0, 256, 90, 12.5),
    ("ascend-310p-24gb", "Ascend 310P", "310p", 21.0, 70, 16, 3),
    ("ascend-310p-48gb", "Ascend 310P 48GB", "310p", 43.2, 70, 16, 3),
)
_DEVICES_PER_NODE = {"gb200": 4, "gb300": 4, "gh200": 1, "910c": 16, "910b2c": 16}


def _entry(
    maker: Literal["NVIDIA", "AMD", "Huawei"], row: _Row
) -> tuple[frozenset[str], Accelerator]:
    name, display_name, words, usable_gib, tflops, inside, between = row
    return frozenset(words.split()), Accelerator(
        name=name,
        display_name=display_name,
        maker=maker,
        kind="NPU" if maker == "Huawei" else "GPU",
        usable_bytes=int(usable_gib * GIB),
        flops=tflops * 1e12,
        intra_node_bytes_per_s=inside * 1e9,
        inter_node_bytes_per_s=between * 1e9,
        devices_per_node=_DEVICES_PER_NODE.get(words, 8),
    )


_ENTRIES = (
    *(_entry("NVIDIA", row) for row in _NVIDIA),
    *(_entry("AMD", row) for row in _AMD),
    *(_entry("Huawei", row) for row in _ASCEND),
)
ACCELERATORS = {each.name: each for _, each in _ENTRIES}

# A MIG instance or a vGPU profile (A100-4C, A10-8Q) carries its parent's name, not its size.
_PARTITION = re.compile(r"\bmig\b|\b\d+g\.\d+gb\b|[a-z]\d+[a-z]*-\d{1,2}[abcq]\b|\bvir\d")
# Cards sold with their memory doubled. Oversubscribing twice would advertise 49,128 MiB.
_REFITTED = {("rtx-4090", 49140)}
_STATED_SIZE = re.compile(r"\b(\d{2,3}) ?gi?b?\b")


def accelerator(name: str) -> Accelerator:
    """The accelerator that a user names: `h100-80gb`, or as loosely as `H100`."""
    key = re.sub(r"[\s_]+", "-", name.strip().lower())[:80]
    if found := ACCELERATORS.get(key):
        return found
    candidates = _candidates(key)
    if usual := _usual(candidates):
        return usual
    nearest = [each.name for each in candidates] or difflib.get_close_matches(key, ACCELERATORS)
    hint = f"did you mean {' or '.join(nearest)}?" if nearest else f"use {', '.join(ACCELERATORS)}"
    raise BadInput(f"unknown accelerator {name[:80]!r}; {hint}")


@lru_cache(maxsize=1024)
def recognise(model_text: str, memory_mib: int = 0) -> Accelerator | None:
    """The model behind a plugin's or a label's text. `memory_mib` (0: unknown) picks the variant.

    Memory above every variant's is taken for oversubscription, and the largest variant is given.
    """
    candidates = _candidates(model_text)
    if not candidates:
        return None
    if not memory_mib:
        # GKE names the larger variant's size and leaves the first bare: nvidia-tesla-a100.
        return candidates[0] if "nvidia-tesla-" in model_text else _usual(candidates)
    if (candidates[0].name, memory_mib) in _REFITTED:
        return None
    advertised = memory_mib * MIB
    matching = [each for each in candidates if _same_size(each, advertised)]
    if matching:
        return min(matching, key=lambda each: abs(each.usable_bytes - advertised))
    smaller = [each for each in candidates if each.usable_bytes < advertised]
    return max(smaller, key=lambda each: each.usable_bytes, default=candidates[0])


def usable_bytes(model_text: str, memory_mib: int = 0) -> int:
    """What a job can use: no more than the model has, nor than is advertised. 0 when unknown."""
    known = recognise(model_text, memory_mib)
    sizes = (memory_mib * MIB, known.usable_bytes if known else 0)
    return min((size for size in sizes if size > 0), default=0)


def _usual(candidates: list[Accelerator]) -> Accelerator | None:
    """The one that a name means when no size comes with it."""
    if len(candidates) == 1 or ACCELERATORS["h100-80gb"] in candidates:
        return candidates[0]
    return None


def _same_size(known: Accelerator, nameplate_bytes: float) -> bool:
    return 0.97 < nameplate_bytes / known.usable_bytes < 1.12


def _candidates(model_text: str) -> list[Accelerator]:
    text = model_text[:200].lower().replace("_", "-")
    if _PARTITION.search(text):
        return []
    text = text.replace("310p3", "310p")
    words = set(re.findall(r"[a-z0-9]+", re.sub(r"(ascend|rtx)", r"\1 ", text)))
    named = [(needed, each) for needed, each in _ENTRIES if needed <= words]
    most = max((len(needed) for needed, _ in named), default=0)
    found = [each for needed, each in named if len(needed) == most]
    stated = _STATED_SIZE.search(text)
    if stated and "gh200" not in words:  # GH200 480GB states the host's memory
        return [each for each in found if _same_size(each, int(stated[1]) * GIB)]
    return found
