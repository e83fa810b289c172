"""The audit is what other tests rely on to see over-allocation, so it must see it."""

import msgspec
import pytest

from extender.objects.node import Node
from extender.objects.pod import Pod
from extender.sandbox import nodes
from extender.sandbox.audit import over_capacity
from extender.sandbox.pods import container, hami_pod, pod

GPU = nodes.hami_nvidia_node("a", memory_mib=16000, slots=2, form="csv7")


def audit(node, pods):
    return over_capacity([msgspec.convert(node, Node)], msgspec.convert(pods, list[Pod]))


def slices(*shares, **options):
    return [hami_pod(f"p{n}", "a", ["GPU-a-0"], *s, **options) for n, s in enumerate(shares)]


def annotated(key, *values):
    return [pod(f"p{n}", node="a", annotations={key: value}) for n, value in enumerate(values)]


@pytest.mark.parametrize(
    ("node", "pods", "finding"),
    [
        (GPU, slices((8000, 0), (8001, 0)), "GPU-a-0 has 16001 of 16000 memory_mib in use"),
        (GPU, slices((1, 60), (1, 50)), "GPU-a-0 has 110 of 100 cores in use"),
        (GPU, slices((1, 0), (1, 0), (1, 0)), "GPU-a-0 has 3 of 2 slots in use"),
        (
            nodes.openfuyao_node("a"),
            annotated("huawei.com/vnpu-ids-new", *["0,NPU-a-0,NPU,1024,10,3,:"] * 2),
            "NPU-a-0 has vid 3 in use 2 times",
        ),
        (
            nodes.openfuyao_node("a", mode="hard"),
            annotated(
                "huawei.com/vnpu-ids-new",
                "0,NPU-a-0,NPU,0,0,0,full:",
                "0,NPU-a-0,NPU,0,0,1,vir05_1c_16g:",
            ),
            "NPU-a-0 has 25 of 20 cores in use",
        ),
        (
            nodes.mindcluster_node("a"),
            annotated("huawei.com/Ascend910", "Ascend910-0,Ascend910-1", "Ascend910-1"),
            "Ascend910-1 is given to 2 pods",
        ),
        (
            nodes.stock_nvidia_node("a"),
            [pod(name, {"nvidia.com/gpu": 5}, node="a") for name in "pq"],
            "10 of 8 nvidia.com/gpu are in use",
        ),
    ],
)
def test_each_kind_of_excess_is_found(node, pods, finding):
    assert audit(node, pods) == [f"a: {finding}"]


def test_a_device_that_is_exactly_full_passes():
    assert audit(GPU, slices((8000, 50), (8000, 50))) == []


def test_finished_pods_hold_nothing():
    assert audit(GPU, slices((16000, 0), (16000, 0), phase="Succeeded")) == []


@pytest.mark.parametrize(("restart_policy", "findings"), [("", 0), ("Always", 1)])
def test_a_sidecar_adds_to_the_app_but_an_init_container_does_not(restart_policy, findings):
    both = pod(
        "p",
        node="a",
        annotations={"hami.io/vgpu-devices-allocated": "GPU-a-0,NVIDIA,9000,0:;" * 2},
        initContainers=[container("early", restartPolicy=restart_policy)],
    )

    assert len(audit(GPU, [both])) == findings
