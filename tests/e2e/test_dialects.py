"""Each dialect through the real kube-scheduler, to a stand-in with the real plugin's rules."""

import json

import pytest

from extender.sandbox import nodes
from extender.sandbox.manifests import eventually
from extender.sandbox.pods import container, pod
from tests.dialects.reading import claim, claiming, resource_slice, templates
from tests.offline import GPU, GPU_CORES, GPU_MEMORY, LLAMA_8B

B3, NPU = "huawei.com/Ascend910B3", "huawei.com/vnpu-number"
MODE = "huawei.com/vnpu-mode"


def namespace(name):
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}


async def devices_of(cluster, manifest):
    """Run the pod. Gives the devices that its plugin handed over, and its annotations."""
    name = manifest["metadata"]["name"]
    await cluster.create(manifest)
    running = await cluster.running(name)
    return cluster.kubelets.accepted[f"default/{name}"], running["metadata"]["annotations"]


async def lookup(cluster, node):
    return (await cluster.extender.call("GetNodeDevices", {"node": node})).get("devices", [])


async def test_hami_nvidia_with_an_init_container_a_sidecar_and_two_slices(cluster):
    await cluster.create(nodes.hami_nvidia_node("a", devices=3, unhealthy=[0]))
    part = {GPU: 1, GPU_MEMORY: 50000, GPU_CORES: 40}
    early = [container("fetch", part), container("proxy", restartPolicy="Always")]
    main = [container("one", part), container("log"), container("two", part)]

    given, annotations = await devices_of(cluster, pod("p", initContainers=early, containers=main))

    assert sorted(given[1:]) == ["GPU-a-1", "GPU-a-2"]
    assert annotations["hami.io/bind-phase"] == "success"
    assert await cluster.locks() == {}

    async def labelled():
        return await cluster.items("/api/v1/pods", labelSelector="hami.io/vgpu-node=a")

    await eventually(labelled)


async def test_hami_nvidia_before_v2_9(cluster):
    await cluster.extender.start(config={"dialects": {"hami": {"initContainerSlots": False}}})
    cluster.kubelets.behaviour.hami_init_slots = False
    await cluster.create(nodes.hami_nvidia_node("a", devices=1, form="csv9"))

    given, _ = await devices_of(cluster, pod("p", {GPU: 1}, initContainers=[container("fetch")]))

    assert given == ["GPU-a-0"]


async def test_f18_each_vendors_pod_reaches_its_own_kind_and_all_are_in_the_metrics(cluster):
    b41, pair = "huawei.com/Ascend910B4-1", "huawei.com/Ascend910C"
    await cluster.create(
        nodes.hami_nvidia_node("nvidia", devices=1),
        nodes.hami_ascend_node("b3", devices=1),
        nodes.hami_ascend_node("b41", devices=1, chip="Ascend910B4-1", soft=True),
        nodes.hami_ascend_node("c", devices=4, chip="Ascend910C", unhealthy=[1]),
    )
    soft = pod("soft", {b41: 1, f"{b41}-core": 20}, annotations={MODE: "hami-core"})

    cut, annotations = await devices_of(cluster, pod("cut", {B3: 1, f"{B3}-memory": 9000}))

    assert (cut, json.loads(annotations[B3])[0]["temp"]) == (["NPU-b3-0"], "vir05_1c_16g")
    assert (await devices_of(cluster, soft))[0] == ["NPU-b41-0"]
    assert (await devices_of(cluster, pod("pair", {pair: 2})))[0] == ["NPU-c-2", "NPU-c-3"]
    assert (await devices_of(cluster, pod("gpu", {GPU: 1})))[0] == ["GPU-nvidia-0"]

    async def all_reported():
        text = str(await cluster.extender.metrics())
        return all(model in text for model in ("H100", "Ascend910B3", "Ascend910B4-1"))

    await eventually(all_reported)


async def test_openfuyao_hard_mode_follows_the_template_config_map(cluster):
    await cluster.create(nodes.openfuyao_node("a", devices=1, mode="hard"))
    quarter = {NPU: 1, "huawei.com/vnpu-cores": 25}
    await cluster.create(pod("early", quarter, annotations={MODE: "hard"}))
    await cluster.refusal("early", "vnpu.virtual-template.config")

    await cluster.create(namespace("xpu"), templates())

    await cluster.running("early")
    _, annotations = await devices_of(cluster, pod("late", quarter, annotations={MODE: "hard"}))
    assert annotations["huawei.com/vnpu-ids-new"] == "0,NPU-a-0,NPU,0,0,1,vir05_1c_16g:"


@pytest.mark.parametrize("kind", ["NPU", "GPU"])
async def test_openfuyaos_first_generation(cluster, kind):
    own = f"huawei.com/v{kind.lower()}"
    limits = {f"{own}-number": 1, f"{own}-memory.1Gi": 4}
    await cluster.create(nodes.openfuyao_node("a", devices=1, legacy=True, kind=kind))

    for vid in (0, 1):
        given, annotations = await devices_of(cluster, pod(f"p{vid}", limits))
        assert annotations[f"{own}-ids-new"] == f"0,{given[0]},{kind},4096,0,{vid}:"
    assert await cluster.locks() == {}


async def test_mindcluster_keeps_a_pod_inside_one_healthy_ring(cluster):
    chips = "huawei.com/Ascend910"
    await cluster.create(
        nodes.mindcluster_inventory("a", unhealthy=[2]),
        nodes.mindcluster_node("a", chip="910ProB", memory_gib=32, unhealthy=[2]),
    )

    given, _ = await devices_of(cluster, pod("four", {chips: 4}))
    await cluster.create(pod("three", {chips: 3}))

    assert given == [f"Ascend910-{index}" for index in range(4, 8)]
    await cluster.refusal("three", "HCCS rings")


async def test_a_dra_pod_is_allocated_by_kube_scheduler_where_its_memory_fits(cluster):
    device_class = {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "DeviceClass",
        "metadata": {"name": "gpu.nvidia.com"},
        "spec": {},
    }
    await cluster.create(
        *(nodes.node(name) for name in ("large", "small")),
        device_class,
        resource_slice("large", devices=1),
        resource_slice("small", "24Gi", "NVIDIA A10"),
        *(claim(name) for name in "cd"),
    )

    await cluster.create(pod("p", training=LLAMA_8B, **claiming("c")))
    assert await cluster.bound("p") == "large"
    await cluster.create(pod("q", training=LLAMA_8B, **claiming("d")))

    await cluster.refusal("q", "usable on A10")

    async def in_use():
        return [device.get("inUse") for device in await lookup(cluster, "large")] == [True]

    await eventually(in_use)
