import json

import pytest

from extender.errors import BadInput
from extender.hardware.catalogue import ACCELERATORS, accelerator, recognise, usable_bytes
from extender.units import GIB, MIB


@pytest.mark.parametrize(
    ("text", "memory_mib", "name"),
    [
        ("NVIDIA-NVIDIA H100 80GB HBM3", 81559, "h100-80gb"),
        ("NVIDIA-H100-80GB-HBM3-SHARED", 0, "h100-80gb"),
        ("NVIDIA H100", 97871, "h100-96gb"),
        ("NVIDIA H100 NVL", 95830, "h100-nvl"),
        ("nvidia-h100-mega-80gb", 0, "h100-80gb"),
        ("nvidia-tesla-a100", 0, "a100-40gb"),
        ("a100", 81920, "a100-80gb"),
        ("NVIDIA-NVIDIA A100-SXM4-40GB", 81920, "a100-40gb"),
        ("NVIDIA A100 80GB PCIe", 81920, "a100-pcie-80gb"),
        ("NVIDIA-A10G", 23028, "a10g"),
        ("Tesla V100-SXM2-32GB", 32768, "v100-32gb"),
        ("NVIDIA-NVIDIA H20-3e", 258787, "h20-141gb"),
        ("NVIDIA H20", 97871, "h20"),
        ("NVIDIA GH200 480GB", 97871, "gh200-96gb"),
        ("NVIDIA GeForce RTX 4090", 49128, "rtx-4090"),
        ("AMD_Instinct_MI300X_OAM", 0, "mi300x"),
        ("NPU-ASCEND-910B3", 65536, "ascend-910b3"),
        ("Ascend910B4", 32768, "ascend-910b4"),
        ("Ascend910B4-1", 65536, "ascend-910b4-1"),
        ("Ascend310P", 21527, "ascend-310p-24gb"),
    ],
)
def test_a_plugins_or_a_clouds_name_is_recognised(text, memory_mib, name):
    assert recognise(text, memory_mib).name == name


@pytest.mark.parametrize(
    ("text", "memory_mib"),
    [
        ("NVIDIA-A100-SXM4-40GB-MIG-1g.5gb", 4864),
        ("GRID A100-4C", 4096),
        ("NVIDIA-NVIDIA GeForce RTX 2080 Ti", 22528),
        ("NVIDIA GeForce RTX 4090", 49140),
        ("NVIDIA A100-SXM-64GB", 65536),
        ("NVIDIA RTX A1000", 8188),
        ("A100", 0),
        ("", 0),
    ],
)
def test_partitions_and_unknown_variants_are_taken_as_advertised(text, memory_mib):
    assert recognise(text, memory_mib) is None
    assert usable_bytes(text, memory_mib) == memory_mib * MIB


def test_f17_usable_memory_is_neither_oversubscribed_nor_more_than_advertised():
    assert usable_bytes("NVIDIA-NVIDIA H20-3e", 258787) == pytest.approx(139.81 * GIB)
    assert usable_bytes("NVIDIA H100 80GB HBM3", 40000) == 40000 * MIB


def test_real_registrations_keep_most_of_their_memory(shared_data):
    for line in (shared_data / "node-annotations.jsonl").read_text().splitlines():
        record = json.loads(line)
        for device in record["expect"].get("devices", []):
            share = usable_bytes(device["type"] or "", device["memory_mib"]) / device["memory_mib"]
            assert (0.5 if "oversubscribed" in record["id"] else 0.9) < share / MIB <= 1


def test_every_entry_is_found_by_its_name_and_by_its_display_name():
    for name, each in ACCELERATORS.items():
        assert accelerator(name.upper()) == each
        assert recognise(each.display_name, each.usable_bytes // MIB) == each


def test_a_loose_name_is_accepted_unless_it_is_ambiguous():
    assert accelerator("H100").name == "h100-80gb"
    with pytest.raises(BadInput, match="did you mean a100-40gb or a100-80gb"):
        accelerator("a100")
    with pytest.raises(BadInput, match="did you mean h100-80gb"):
        accelerator("h1000-80gb")
