import msgspec
import pytest

from extender.hardware.topology import LEVELS, Location, TopologySettings, short_name

locate = TopologySettings().locate
ZONE = "topology.kubernetes.io/zone"
RACK = "xpu-extender.io/rack"
BLOCK = "xpu-extender.io/block"


@pytest.mark.parametrize(
    ("domain", "rack", "block"),
    [
        (
            "network.topology.nvidia.com/accelerator",
            "network.topology.nvidia.com/leaf",
            "network.topology.nvidia.com/spine",
        ),
        (
            "accelerator.topograph.run/domain",
            "fabric.topograph.run/tier-0",
            "fabric.topograph.run/tier-1",
        ),
        (
            "nvidia.com/gpu.clique",
            "cloud.google.com/gce-topology-subblock",
            "cloud.google.com/gce-topology-block",
        ),
        (
            "topology.k8s.aws/ultraserver-id",
            "topology.k8s.aws/network-node-layer-3",
            "topology.k8s.aws/network-node-layer-2",
        ),
        ("nvidia.com/gpu.clique", RACK, BLOCK),
    ],
)
def test_each_family_of_labels_gives_every_level(domain, rack, block):
    location = locate({domain: "d", rack: "r", block: "b", ZONE: "z"})

    assert location == Location(domain="z/d", rack="z/b/r", block="z/b", zone="z")
    assert list(map(short_name, location)) == ["d", "r", "b", "z"]


def test_levels_are_nearest_first():
    assert LEVELS == ("domain", "rack", "block", "zone")


def test_a_node_with_no_labels_is_near_nothing():
    assert locate({}) == Location()
    assert locate({}).shared_level(locate({})) is None
    assert locate({RACK: ""}).shared_level(locate({RACK: ""})) is None


@pytest.mark.parametrize(
    ("other", "level"),
    [
        ({RACK: "1", BLOCK: "a", ZONE: "east"}, "rack"),
        ({RACK: "2", BLOCK: "a", ZONE: "east"}, "block"),
        ({RACK: "1", BLOCK: "b", ZONE: "east"}, "zone"),
        ({RACK: "1", BLOCK: "a", ZONE: "west"}, None),
    ],
)
def test_equal_rack_names_under_different_parents_are_different_racks(other, level):
    assert locate({RACK: "1", BLOCK: "a", ZONE: "east"}).shared_level(locate(other)) == level


def test_a_domain_may_span_racks():
    first, second = (locate({"nvidia.com/gpu.clique": "u.1", RACK: rack}) for rack in "12")

    assert first.shared_level(second) == "domain"


def test_our_own_label_counts_where_no_other_gives_the_level():
    assert locate({RACK: "ours", "fabric.topograph.run/tier-0": "leaf"}).rack == "leaf"


def test_configured_keys_replace_one_level_only():
    settings = msgspec.convert({"rack": ["example.com/row"]}, TopologySettings)

    location = settings.locate({"example.com/row": "7", RACK: "ignored", BLOCK: "b"})

    assert location == Location(rack="b/7", block="b")
