from pathlib import Path

import msgspec
import pytest

from extender.cluster.load import load_cache
from extender.documents import read_document
from extender.sandbox import nodes
from extender.scheduling.pools import Finding, check_pool, job_warnings
from extender.scheduling.pools_member import Accelerators, Member, read_member
from extender.scheduling.pools_settings import DeclaredPool, PoolSettings
from extender.settings import Settings

EFA = "vpc.amazonaws.com/efa"


def members(**columns):
    """members(vcpus=[96, 128]) gives n1 with 96 and n2 with 128."""
    rows = zip(*columns.values(), strict=True)
    return [
        Member(name=f"n{number}", **dict(zip(columns, row, strict=True)))
        for number, row in enumerate(rows, 1)
    ]


def found(columns, **declared):
    findings = check_pool("p", members(**columns), DeclaredPool(**declared))
    assert all(each.pool == "p" for each in findings)
    assert all(value in each.message for each in findings for value in each.values)
    return [(each.check, each.severity, *each.values) for each in findings]


def of(maker, *counts):
    return [Accelerators(count, maker) for count in counts]


def test_v1a_vcpu_counts_differ():
    assert found({"vcpus": [96, 128]}) == [("vcpu-count", "error", "96", "128")]
    assert found({"vcpus": [96, 96], "cores": [48, 96]}) == []


def test_v1b_without_multithreading_cores_are_compared_instead():
    assert found({"vcpus": [96, 96], "cores": [48, 96]}, multithreading=False) == [
        ("core-count", "error", "48", "96")
    ]
    assert found({"vcpus": [48, 96], "cores": [48, 48]}, multithreading=False) == []


def test_v2a_gpu_counts_differ():
    assert found({"gpus": of("NVIDIA", 8, 4)}) == [("gpu-count", "error", "4", "8")]
    assert found({"gpus": of("NVIDIA", 8, 8)}) == []


def test_v2a_other_models_and_sizes_only_warn_under_checks_of_their_own():
    columns = {
        "gpus": of("NVIDIA", 8, 8),
        "model": ["a100-40gb", "h100-80gb"],
        "device_memory_mib": [40960, 81559],
    }

    assert found(columns) == [
        ("device-model", "warning", "a100-40gb", "h100-80gb"),
        ("device-memory", "warning", "40960", "81559"),
    ]


def test_v2b_counts_of_other_accelerators_differ():
    assert found({"others": of("AWS", 16, 12)}) == [("accelerator-count", "error", "12", "16")]
    assert found({"others": of("AWS", 16, 16)}) == []


def test_v2c_gpu_makers_differ():
    assert found({"gpus": of("NVIDIA", 8) + of("AMD", 8)}) == [
        ("gpu-maker", "error", "AMD", "NVIDIA")
    ]


def test_v2d_makers_of_other_accelerators_differ():
    assert found({"others": of("AWS", 8) + of("Huawei", 8)}) == [
        ("accelerator-maker", "error", "AWS", "Huawei")
    ]


def test_no_accelerator_counts_as_zero_with_no_maker():
    assert found({"gpus": [Accelerators(8, "NVIDIA"), Accelerators()]}) == [
        ("gpu-count", "error", "0", "8"),
        ("gpu-maker", "error", "NVIDIA", "none"),
    ]


def test_v3a_members_that_lack_a_needed_fabric_are_named_in_order():
    pool = members(fabric=[False, True, True, False])[::-1]

    assert check_pool("p", pool, DeclaredPool(fabric=True)) == [
        Finding(
            "fabric-missing",
            "error",
            "a fast fabric is needed, but is missing on n1,n4",
            ("n1", "n4"),
            "p",
        )
    ]
    assert found({"fabric": [False, False]}, fabric=True) == [
        ("fabric-missing", "error", "n1", "n2")
    ]
    assert found({"fabric": [True, True]}, fabric=True) == []


def test_v3b_a_fabric_left_unused_in_one_zone_warns():
    assert found({"fabric": [False, True], "zone": "aa"}, fabric=False) == [
        ("fabric-unused", "warning", "n2")
    ]
    assert found({"fabric": [False, True], "zone": "ab"}, fabric=False) == []
    assert found({"fabric": [False, False], "zone": "aa"}, fabric=False) == []


def test_an_undeclared_fabric_is_reported_only_when_mixed():
    assert found({"fabric": [False, True]}) == [("fabric-mixed", "warning", "n1")]
    assert found({"fabric": [True, True]}) == []


def test_v4a_the_fewest_network_cards_apply():
    (finding,) = check_pool("p", members(network_cards=[32, 8]), DeclaredPool())

    assert (finding.severity, finding.values) == ("warning", ("8", "32"))
    assert "the minimum, 8 on n2, applies" in finding.message
    assert found({"network_cards": [8, 8]}) == []


def test_v4b_a_placement_group_with_several_instance_types_names_its_queue():
    two_types = {"instance_type": ["p5", "p5e"], "network_cards": [32, 32]}
    declared = DeclaredPool(placement_group=True, queue="research")

    (finding,) = check_pool("p", members(**two_types), declared)

    assert (finding.severity, finding.values) == ("warning", ("p5", "p5e"))
    assert "queue research" in finding.message
    assert found(two_types) == []
    assert found({"instance_type": ["p5", "p5"]}, placement_group=True) == []


@pytest.mark.parametrize("strategy", ["capacity-optimized", "price-capacity-optimized"])
def test_v5a_on_demand_takes_only_the_lowest_price(strategy):
    refused = [("on-demand-strategy", "error", strategy, "lowest-price")]

    assert found({}, capacity_type="on-demand", strategy=strategy) == refused
    assert found({"capacity_type": ["on-demand"]}, strategy=strategy) == refused
    assert found({}, capacity_type="spot", strategy=strategy) == []


@pytest.mark.parametrize("strategy", ["lowest-price", None])
def test_v5a_is_silent_for_the_lowest_price_or_no_strategy(strategy):
    assert found({}, capacity_type="on-demand", strategy=strategy) == []


def test_v5b_a_capacity_block_takes_no_strategy():
    assert found({}, capacity_type="capacity-block", strategy="lowest-price") == [
        ("capacity-block-strategy", "error", "lowest-price")
    ]
    assert found({}, capacity_type="capacity-block") == []


@pytest.mark.parametrize("sizes", [(65536, 81920), (20480, 24577)])
def test_v6_only_the_smallest_memory_is_usable(sizes):
    assert found({"memory_mib": [*sizes, None]}) == [("host-memory", "warning", *map(str, sizes))]
    assert found({"memory_mib": sizes}, memory_scheduling=False) == []


@pytest.mark.parametrize(
    "sizes",
    [
        (512000, 524288),
        (1024, 3072),
        (20000, 24050),
        pytest.param((8192, 12288), id="exactly 4096 MiB"),
        pytest.param((50000, 60000), id="exactly 20%"),
        (65536,),
        (None,),
        (65536, None),
    ],
)
def test_v6_is_silent_unless_both_thresholds_are_passed(sizes):
    assert found({"memory_mib": sizes}) == []


def test_unknown_values_are_no_mismatch():
    columns = {
        "vcpus": [96, None],
        "gpus": [Accelerators(8, "NVIDIA"), None],
        "others": [Accelerators(1, "AWS"), Accelerators(1)],
        "network_cards": [8, None],
        "instance_type": ["p5", ""],
        "model": ["h100-80gb", ""],
    }

    assert found(columns, placement_group=True) == []


def test_checks_are_independent_and_each_lists_every_value_once():
    columns = {
        "memory_mib": [65536, 81920, 65536],
        "vcpus": [128, 64, 96],
        "network_cards": [1, 2, 2],
    }

    assert found(columns) == [
        ("vcpu-count", "error", "64", "96", "128"),
        ("network-cards", "warning", "1", "2"),
        ("host-memory", "warning", "65536", "81920"),
    ]


def test_a_message_about_thousands_of_nodes_fits_an_event():
    (finding,) = check_pool("p", members(fabric=[False] * 5000), DeclaredPool(fabric=True))

    assert finding.message.endswith("and 4980 more")
    assert len(finding.values) == 5000


def test_a_job_is_only_ever_warned():
    chosen = members(
        vcpus=[96, 128],
        fabric=[True, True],
        network_cards=[7, 8],
        capacity_type=["spot", "on-demand"],
        placement_group="gh",
    )

    assert [(each.check, each.severity) for each in job_warnings("j", chosen, False)] == [
        (check, "warning")
        for check in (
            "vcpu-count",
            "fabric-unused",
            "network-cards",
            "spot-mixed",
            "placement-groups",
        )
    ]


def test_a_job_on_one_node_or_on_equal_nodes_has_no_warnings():
    assert job_warnings("j", members(fabric=[True]), uses_fabric=False) == []
    assert job_warnings("j", members(fabric=[True] * 2, capacity_type=["spot"] * 2), True) == []


def member_of(manifest):
    view = load_cache([manifest], Settings().dialects).view(manifest["metadata"]["name"])
    return read_member(view, PoolSettings())


def test_a_member_is_read_from_capacity_labels_and_devices():
    manifest = nodes.stock_nvidia_node(
        "a",
        cpu=192,
        host_memory_gib=2048,
        unhealthy=[3],
        resources={EFA: 32},
        labels={
            "feature.node.kubernetes.io/cpu-hardware_multithreading": "true",
            "topology.kubernetes.io/zone": "z",
            "node.kubernetes.io/instance-type": "p5.48xlarge",
            "eks.amazonaws.com/capacityType": "ON_DEMAND",
        },
    )
    manifest["status"]["allocatable"]["cpu"] = "191450m"

    member = member_of(manifest)

    assert member == Member(
        name="a",
        vcpus=192,
        cores=96,
        memory_mib=2048 * 1024,
        gpus=Accelerators(8, "NVIDIA"),
        model="h100-80gb",
        device_memory_mib=member.device_memory_mib,
        fabric=True,
        network_cards=32,
        zone="z",
        instance_type="p5.48xlarge",
        capacity_type="on-demand",
    )
    assert 80000 < member.device_memory_mib <= nodes.H100_MIB


def test_one_model_under_two_plugins_is_no_mismatch():
    pool = [member_of(nodes.hami_nvidia_node("a")), member_of(nodes.stock_nvidia_node("b"))]

    assert check_pool("p", pool, DeclaredPool()) == []


def test_accelerators_that_no_dialect_reads_are_counted():
    labels = {
        "karpenter.k8s.aws/instance-gpu-count": "4",
        "karpenter.k8s.aws/instance-gpu-manufacturer": "nvidia",
    }

    member = member_of(nodes.node("a", labels=labels, resources={"aws.amazon.com/neuron": 16}))

    assert (member.gpus, member.others) == (Accelerators(4, "NVIDIA"), Accelerators(16, "AWS"))


def test_a_damaged_registration_is_unknown_rather_than_eighty_gpus():
    damaged = nodes.hami_nvidia_node("a", annotations={"hami.io/node-nvidia-register": "[{"})

    assert member_of(damaged).gpus is None


def test_a_shared_rdma_quantity_is_a_fabric_but_no_card_count():
    member = member_of(nodes.node("a", resources={"rdma/shared": 1000}))

    assert (member.fabric, member.network_cards) == (True, None)


def test_what_counts_as_having_and_asking_for_a_fabric():
    settings = PoolSettings()

    assert settings.has_fabric({"feature.node.kubernetes.io/custom-rdma.capable": "true"}, {})
    assert settings.has_fabric({}, {}, reported="degraded")
    assert not settings.has_fabric({}, {EFA: 32}, reported="down")
    assert not settings.has_fabric({}, {EFA: 0, "cpu": 1})
    assert settings.asks_for_fabric({"rdma/ib": 1})
    assert not settings.asks_for_fabric({"nvidia.com/gpu": 8, EFA: 0})
    assert PoolSettings(fabric_resources=("example.com/*",)).asks_for_fabric({"example.com/nic": 1})


def test_the_manuals_settings_load_and_show_the_defaults():
    manual = (Path(__file__).parents[2] / "docs" / "pools.md").read_text()
    example = read_document(manual.split("```yaml")[1].split("```")[0])

    settings = msgspec.convert(example, Settings).pools

    assert settings == PoolSettings(declared={"train": settings.declared["train"]})
