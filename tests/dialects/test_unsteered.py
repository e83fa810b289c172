"""Plugins that choose for themselves: the stock ones, Volcano vGPU and DRA."""

import pytest

from extender.sandbox import nodes
from extender.sandbox.pods import pod
from extender.units import GIB
from tests.dialects.reading import World, claim, claiming, inventories, inventory, resource_slice
from tests.offline import GPU, GPU_CORES, GPU_MEMORY, LLAMA_8B

GKE, KARPENTER = "cloud.google.com/gke-", "karpenter.k8s.aws/instance-gpu-"
VGPU, VGPU_MEMORY = "volcano.sh/vgpu-number", "volcano.sh/vgpu-memory"
A10 = {f"{GPU}.product": "NVIDIA-A10", f"{GPU}.memory": "23028", f"{GPU}.count": "2"}
SHARED = {**A10, f"{GPU}.replicas": "4", f"{GPU}.sharing-strategy": "time-slicing"}


@pytest.mark.parametrize(
    ("labels", "resources", "devices", "slots", "usable_gib"),
    [
        ({}, {GPU: 4}, 4, 1, 0),
        (A10, {GPU: 2}, 2, 1, 22),
        (SHARED, {GPU: 8}, 2, 4, 22),
        (SHARED, {f"{GPU}.shared": 8, GPU: 0}, 2, 4, 22),
        (A10, {GPU: 8}, 2, 4, 22),
        ({f"{GPU}.product": "A100-MIG-1g.5gb", f"{GPU}.memory": "4864"}, {GPU: 7}, 7, 1, 5),
        ({}, {"nvidia.com/mig-3g.40gb": 2}, 2, 1, 38),
        ({f"{GKE}accelerator": "nvidia-tesla-a100"}, {GPU: 2}, 2, 1, 39),
        ({f"{GKE}accelerator": "nvidia-a100-80gb"}, {GPU: 2}, 2, 1, 79),
        (
            {f"{GKE}accelerator": "nvidia-l4", f"{GKE}max-shared-clients-per-gpu": "3"},
            {GPU: 6},
            *(2, 3, 22),
        ),
        (
            {f"{GKE}accelerator": "nvidia-tesla-a100", f"{GKE}gpu-partition-size": "1g.5gb"},
            {GPU: 7},
            *(7, 1, 5),
        ),
        ({"k8s.amazonaws.com/accelerator": "nvidia-tesla-t4"}, {GPU: 1}, 1, 1, 15),
        ({f"{KARPENTER}name": "a100", f"{KARPENTER}memory": "81920"}, {GPU: 8}, 8, 1, 79),
        ({"eks.amazonaws.com/instance-gpu-name": "h100"}, {GPU: 8}, 8, 1, 79),
        ({"amd.com/gpu.vram": "192G"}, {"amd.com/gpu": 8}, 8, 1, 192),
        ({"beta.amd.com/gpu.vram": "24G"}, {"amd.com/cpx_nps4": 64}, 64, 1, 24),
        ({"amd.com/gpu.vram.64G": "1", "amd.com/gpu.vram.16G": "1"}, {"amd.com/gpu": 2}, 2, 1, 16),
    ],
)
def test_labels_describe_stock_devices(labels, resources, devices, slots, usable_gib):
    node = nodes.node("a", labels=labels, resources=resources)
    found = inventory(node)

    (kind,) = {device.hardware for device in found.devices}
    assert (found.steered, found.counted) == (False, True)
    assert (len(found.devices), kind.slots) == (devices, slots)
    assert round(kind.usable_bytes / GIB) == usable_gib
    asking = [pod("p", {found.resource: devices * slots + extra}) for extra in (0, 1)]
    assert [World(node).passing(each) for each in asking] == [["a"], []]


def test_whole_gpus_and_mig_profiles_are_separate_inventories():
    labels = {**A10, "nvidia.com/mig-1g.10gb.memory": "9856"}

    found = inventories(
        nodes.node("a", labels=labels, resources={GPU: 2, "nvidia.com/mig-1g.10gb": 7})
    )

    assert [each.devices[0].hardware.memory_mib for each in found] == [23028, 9856]


def test_allocatable_below_capacity_means_unhealthy_devices():
    found = inventory(nodes.stock_nvidia_node("a", unhealthy=[0, 1, 2]))

    assert [device.healthy for device in found.devices] == [True] * 5 + [False] * 3


@pytest.mark.parametrize(("strategy", "label"), [("time-slicing", "fits"), ("mps", "memory")])
def test_mps_divides_memory_and_time_slicing_does_not(strategy, label):
    labels = {f"{GPU}.replicas": "4", f"{GPU}.sharing-strategy": strategy}
    world = World(nodes.stock_nvidia_node("a", labels=labels, resources={GPU: 32}))

    assert world.labels(pod("p", {GPU: 1}, training=LLAMA_8B)) == {"a": label}


@pytest.mark.parametrize(
    ("limits", "annotations", "why"),
    [
        ({GPU_MEMORY: 1000}, {}, "the stock NVIDIA plugin gives whole devices"),
        ({GPU_CORES: 50}, {}, "the stock NVIDIA plugin gives whole devices"),
        ({}, {"nvidia.com/nouse-gpuuuid": "x"}, "by UUID"),
        ({}, {"nvidia.com/numa-bind": "true"}, "numa-bind"),
    ],
)
def test_what_a_stock_plugin_cannot_promise_is_refused_by_name(limits, annotations, why):
    world = World(nodes.stock_nvidia_node("a"))

    assert why in world.why(pod("p", {GPU: 2, **limits}, annotations=annotations))
    assert world.written(pod("p", {GPU: 2, GPU_CORES: 100})) == {}


def test_hamis_amd_plugin_is_refused_by_name():
    world = World(nodes.stock_amd_node("a", annotations={"hami.io/node-amd-register": "[]"}))

    assert "HAMi's AMD plugin" in world.why(pod("p", {"amd.com/gpu": 1}))


def test_volcanos_slices_are_counted_and_fitted_but_never_written():
    assigned = {"volcano.sh/vgpu-node": "a", "volcano.sh/vgpu-ids-new": "GPU-a-0,NVIDIA,900,20:"}
    world = World(
        nodes.volcano_vgpu_node("a", devices=1, memory_mib=1000),
        pod("there", {VGPU_MEMORY: 900}, node="a", annotations=assigned),
    )

    def asking(memory, scheduler="volcano"):
        return pod("p", {VGPU: 1, VGPU_MEMORY: memory}, schedulerName=scheduler)

    assert [(each.used_memory_mib, each.used_cores) for each in world.devices()] == [(900, 20)]
    assert [world.labels(asking(memory))["a"] for memory in (100, 101)] == ["fits", "busy"]
    assert "set schedulerName to volcano" in world.why(asking(100, "xpu-scheduler"))


def dra_world(*objects):
    small = resource_slice("small", "24Gi", "NVIDIA A10")
    return World(nodes.node("a"), nodes.node("small"), resource_slice("a"), small, *objects)


def allocated(manifest, **result):
    result = {"driver": "gpu.nvidia.com", "pool": "a", "device": "gpu-1", **result}
    return {**manifest, "status": {"allocation": {"devices": {"results": [result]}}}}


@pytest.mark.parametrize("objects", [[claim("c")], [claim("c", "our-own-class")], []])
def test_the_memory_verdict_applies_to_a_claim(objects):
    trainer = pod("p", training=LLAMA_8B, **claiming("c"))

    assert dra_world(*objects).labels(trainer) == {"a": "fits", "small": "memory"}


def test_a_claim_for_something_else_is_not_ours():
    world = dra_world(claim("c", "compute-domain-default-channel.nvidia.com"))
    world.put(nodes.hami_nvidia_node("hami"))

    assert world.passing(pod("p", **claiming("c"))) == ["a", "small", "hami"]
    assert world.passing(pod("p", {GPU: 8}, training=LLAMA_8B, **claiming("c"))) == ["hami"]


def test_a_claim_made_from_a_template_is_found_through_the_pods_status():
    manifest = pod("p", resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "t"}])
    manifest["status"]["resourceClaimStatuses"] = [{"name": "gpu", "resourceClaimName": "p-x"}]

    assert "class" in dra_world(claim("p-x", "mig.nvidia.com")).why(manifest)


def test_use_follows_the_claims():
    world = dra_world(
        allocated(claim("c")), allocated(claim("d"), device="gpu-0", adminAccess=True)
    )
    assert [(each.id, each.in_use) for each in world.devices()] == [
        ("GPU-a-0", False),
        ("GPU-a-1", True),
    ]

    world.put(claim("c"))

    assert not any(each.in_use for each in world.devices())


def test_a_pod_may_share_a_claim_that_fills_its_node():
    world = World(
        nodes.node("a"), resource_slice("a", devices=1), allocated(claim("c"), device="gpu-0")
    )

    assert world.written(pod("p", **claiming("c"))) == {}


def test_only_a_pools_newest_complete_generation_counts():
    world = dra_world(resource_slice("a", devices=3, generation=2))
    assert len(world.devices()) == 3

    world.put(resource_slice("a", devices=4, generation=3, resourceSliceCount=2))
    assert world.devices() == ()


def test_a_tainted_device_is_unhealthy():
    tainted = resource_slice("a")
    tainted["spec"]["devices"][0]["taints"] = [{"key": "xid", "effect": "NoSchedule"}]

    assert [each.healthy for each in dra_world(tainted).devices()] == [False, True]


@pytest.mark.parametrize(
    ("labels", "refused"),
    [
        (SHARED, False),
        ({**SHARED, f"{GPU}.sharing-strategy": "mps"}, True),
        ({**A10, f"{GKE}gpu-sharing-strategy": "time-sharing"}, True),
    ],
)
def test_some_plugins_fail_a_container_that_asks_for_two_shares(labels, refused):
    world = World(nodes.node("a", labels=labels, resources={GPU: 8}))

    assert ("one share" in world.why(pod("p", {GPU: 2}))) == refused
    assert world.why(pod("p", {GPU: 1})) == ""


def test_ranks_need_a_gpu_each_however_many_replicas_there_are():
    world = World(
        nodes.stock_nvidia_node("a", devices=2, resources={GPU: 16}),
        nodes.stock_nvidia_node("b", devices=8, resources={GPU: 16}),
    )

    assert world.labels(pod("p", {GPU: 8}, training=LLAMA_8B)) == {
        "a": "too_few_devices",
        "b": "fits",
    }
    assert world.passing(pod("no-spec", {GPU: 8})) == ["a", "b"]


def test_a_claim_with_alternatives_may_go_where_only_a_later_one_is_served():
    either = claim("c")
    classes = [{"deviceClassName": f"{kind}.nvidia.com"} for kind in ("mig", "gpu")]
    either["spec"]["devices"]["requests"] = [{"name": "gpu", "firstAvailable": classes}]
    world = World(nodes.node("a"), resource_slice("a"), either)

    assert world.why(pod("p", **claiming("c"))) == ""


def test_a_claim_with_no_requests_is_sent_with_a_null():
    empty = claim("c")
    empty["spec"]["devices"]["requests"] = None

    assert World(nodes.node("a"), empty).why(pod("p", **claiming("c"))) == ""
