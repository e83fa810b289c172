import json

import pytest

from extender.sandbox import nodes
from extender.sandbox.pods import container, hami_pod, pod
from tests.dialects.reading import World, inventory
from tests.offline import GPU, GPU_CORES, GPU_MEMORY, LLAMA_8B

ALLOCATED, PERCENT = "hami.io/vgpu-devices-allocated", "nvidia.com/gpumem-percentage"
B3, C = "huawei.com/Ascend910B3", "huawei.com/Ascend910C"
SOFT = {"huawei.com/vnpu-mode": "hami-core"}
ONE_GPU = nodes.hami_nvidia_node("a", devices=1, memory_mib=80000)


def test_the_binding_carries_all_that_the_plugin_looks_for():
    world = World(ONE_GPU)
    world.cache.wall = lambda: 1_700_000_000.9

    assumed = world.assume(pod("p", {GPU: 1, GPU_MEMORY: 40960, GPU_CORES: 50}), "a")

    assert assumed.assignment.annotations == {
        ALLOCATED: "GPU-a-0,NVIDIA,40960,50:;",
        "hami.io/vgpu-devices-to-allocate": "GPU-a-0,NVIDIA,40960,50:;",
        "hami.io/vgpu-node": "a",
        "hami.io/vgpu-time": "1700000000",
        "hami.io/bind-time": "1700000000",
        "hami.io/bind-phase": "allocating",
    }
    assert assumed.assignment.labels == {"hami.io/vgpu-node": "a"}
    assert assumed.lock_keys == {"hami.io/mutex.lock"}


def test_a_node_name_too_long_for_a_label_is_left_out_of_it():
    name = "n" * 64

    assumed = World(nodes.hami_nvidia_node(name)).assume(pod("p", {GPU: 1}), name)

    assert assumed.assignment.labels == {}


@pytest.mark.parametrize(
    ("limits", "sizes"),
    [
        ({}, "80000,100"),
        ({PERCENT: 100}, "80000,100"),
        ({PERCENT: 33}, "26400,0"),
        ({PERCENT: 0}, "80000,0"),
        ({GPU_MEMORY: 0}, "80000,0"),
        ({GPU_MEMORY: 5, PERCENT: 50}, "5,0"),
        ({GPU_CORES: 30}, "80000,30"),
    ],
)
def test_unstated_sizes_get_the_defaults_of_the_webhook(limits, sizes):
    written = World(ONE_GPU).written(pod("p", {GPU: 1, **limits}))

    assert written[ALLOCATED] == f"GPU-a-0,NVIDIA,{sizes}:;"


def test_the_memory_factor_multiplies_the_request():
    world = World(ONE_GPU, hami={"memoryFactor": 10})

    assert ",3000,0:" in world.written(pod("p", {GPU: 1, GPU_MEMORY: 300}))[ALLOCATED]


@pytest.mark.parametrize(("scaling", "label"), [(1, "busy"), (5, "fits")])
def test_a_hundred_cores_are_exclusive_unless_cores_are_oversubscribed(scaling, label):
    register = {"hami.io/node-nvidia-register": "x,10,9000,500,T,0,true:"}
    world = World(nodes.hami_nvidia_node("a", annotations=register), hami={"coreScaling": scaling})
    limits = {GPU: 1, GPU_MEMORY: 10, GPU_CORES: 100}

    world.bind(pod("first", limits))

    assert world.labels(pod("second", limits)) == {"a": label}


@pytest.mark.parametrize(("slots", "lead"), [(True, ";;"), (False, ";")])
def test_init_containers_have_slots_from_v2_9(slots, lead):
    containers = [container("log"), container("main", {GPU: 1}), container("tail")]
    manifest = pod("p", initContainers=[container("fetch")], containers=containers)

    written = World(ONE_GPU, hami={"initContainerSlots": slots}).written(manifest)

    assert written[ALLOCATED] == f"{lead}GPU-a-0,NVIDIA,80000,100:;;"


def test_an_older_plugin_cannot_serve_an_init_container():
    manifest = pod("p", {GPU: 1}, initContainers=[container("warm", {GPU: 1})])

    assert "before v2.9" in World(ONE_GPU, hami={"initContainerSlots": False}).why(manifest)
    assert World(ONE_GPU).written(manifest)[ALLOCATED] == "GPU-a-0,NVIDIA,80000,100:;" * 2


@pytest.mark.parametrize(
    ("annotations", "passing"),
    [
        ({"nvidia.com/use-gputype": "a10, h100 80gb"}, ["hami", "stock"]),
        ({"nvidia.com/use-gputype": "L4"}, ["small"]),
        ({"nvidia.com/nouse-gputype": "H100,"}, ["small"]),
        ({"nvidia.com/use-gputype": " "}, ["hami", "small", "stock"]),
        ({"nvidia.com/vgpu-mode": "mps"}, ["stock"]),
        ({"nvidia.com/use-gpuuuid": "GPU-small-3"}, ["small"]),
    ],
)
def test_selectors(annotations, passing):
    world = World(
        nodes.hami_nvidia_node("hami"),
        nodes.hami_nvidia_node("small", model="NVIDIA L4", memory_mib=23034),
        nodes.stock_nvidia_node("stock"),
    )

    assert world.passing(pod("p", {GPU: 1}, annotations=annotations)) == passing


def test_what_hami_cannot_serve_is_refused_by_name():
    mig = {"hami.io/node-nvidia-register": "x,7,81920,100,A100,0,true,0,mig:"}
    privileged = container("main", {GPU: 1}, securityContext={"privileged": True})

    assert "dynamic MIG" in World(nodes.node("a", annotations=mig)).why(pod("p", {GPU: 1}))
    assert "privileged" in World(ONE_GPU).why(pod("p", containers=[privileged]))


@pytest.mark.parametrize(
    ("scores", "links"),
    [
        ('[{"uuid":"GPU-a-1","score":{"GPU-a-0":1200,"gone":5}}]', ((0, 0), (1200, 0))),
        ('[{"uuid":"GPU-a-1","sco', ()),
    ],
)
def test_link_scores_are_advice(scores, links):
    node = nodes.hami_nvidia_node("a", devices=2, annotations={"hami.io/node-nvidia-score": scores})

    assert (inventory(node).links, inventory(node).problem) == (links, "")


def test_both_cordon_annotations_close_devices():
    closed = {"hami.io/device-cordon": "GPU-a-0, GPU-a-1", "xpu-extender.io/cordon": "GPU-a-3"}
    world = World(nodes.hami_nvidia_node("a", devices=4, annotations=closed))

    assert world.bind(pod("p", {GPU: 1})) == [2]
    assert world.passing(pod("q", {GPU: 1})) == []


@pytest.mark.parametrize(
    ("chip", "asked", "runtime"),
    [
        ("Ascend910B3", 1, {"temp": "vir05_1c_16g", "memory": 16384}),
        ("Ascend910B3", 16385, {"temp": "vir10_3c_32g", "memory": 32768}),
        ("Ascend910B3", 32769, {"memory": 65536}),
        ("Ascend910B3", 0, {"memory": 65536}),
        ("Ascend310P", 24576, {"memory": 21527}),
    ],
)
def test_ascend_memory_is_rounded_up_to_a_template(chip, asked, runtime):
    resource = f"huawei.com/{chip}"
    world = World(nodes.hami_ascend_node("a", devices=1, chip=chip))

    written = world.written(pod("p", {resource: 1, f"{resource}-memory": asked}))

    assert json.loads(written[resource]) == [{"UUID": "NPU-a-0", **runtime}]
    record = f"NPU-a-0,{chip},{runtime['memory']},0:;"
    assert written[f"hami.io/{chip}-devices-to-allocate"] == record


def test_ascend_soft_slices_are_exact_and_kept_off_cut_chips():
    world = World(nodes.hami_ascend_node("a", devices=1, soft=True))
    limits = {B3: 1, f"{B3}-memory": 16384, f"{B3}-core": 30}

    written = world.written(pod("p", limits, annotations=SOFT))

    assert json.loads(written[B3]) == [{"UUID": "NPU-a-0", "memory": 16384, "core": 30}]
    assert world.labels(pod("q", limits, annotations=SOFT)) == {"a": "fits"}
    assert world.labels(pod("r", {B3: 1, f"{B3}-memory": 1})) == {"a": "busy"}


@pytest.mark.parametrize(
    ("manifest", "why"),
    [
        (pod("p", {B3: 1}, annotations=SOFT), "does not offer"),
        (pod("p", {B3: 1, f"{B3}-core": 5}), "needs the annotation"),
        (pod("p", {B3: 2, f"{B3}-memory": 5}), "of one chip"),
        (pod("p", {B3: 1, f"{B3}-memory": 65537}), "exceeding"),
        (
            pod(
                "p", containers=[container(f"c{n}", {B3: 1, f"{B3}-memory": n}) for n in (1, 20000)]
            ),
            "the same slice",
        ),
    ],
)
def test_what_the_ascend_plugin_would_get_wrong_is_refused(manifest, why):
    assert why in World(nodes.hami_ascend_node("a")).why(manifest)


def test_910c_chips_go_in_whole_pairs():
    world = World(nodes.hami_ascend_node("a", chip="Ascend910C", unhealthy=[0, 3]))

    assert "in pairs" in world.why(pod("p", {C: 1}))
    assert world.passing(pod("p", {C: 6})) == []
    assert world.bind(pod("p", {C: 4})) == [4, 5, 6, 7]


def test_ascend_chips_come_from_one_network_group_where_possible():
    assert World(nodes.hami_ascend_node("a", unhealthy=[1])).bind(pod("p", {B3: 4})) == [4, 5, 6, 7]


def test_an_auto_slice_on_ascend_is_the_template_that_holds_it():
    spec = {**LLAMA_8B, "seqLen": 512, "parallelism": {"dp": 64}}
    manifest = pod("p", {B3: 1}, training=spec, annotations={"xpu-extender.io/slice": "auto"})

    (runtime,) = json.loads(World(nodes.hami_ascend_node("a")).written(manifest)[B3])

    assert runtime["temp"] in ("vir05_1c_16g", "vir10_3c_32g")


def test_a_chip_can_be_added_in_the_settings():
    register = '[{"id":"x","count":2,"devmem":900,"devcore":8,"type":"Ascend9","health":true}]'
    node = nodes.node("a", annotations={"hami.io/node-register-Ascend9": register})
    world = World(node, hami={"ascendChips": {"Ascend9": {"templates": {"half": 450}}}})

    written = world.written(pod("p", {"huawei.com/Ascend9": 1, "huawei.com/Ascend9-memory": 1}))

    assert json.loads(written["huawei.com/Ascend9"])[0]["temp"] == "half"


def test_soft_slices_of_910c_keep_to_pairs_however_full_each_chip_is():
    world = World(nodes.hami_ascend_node("a", chip="Ascend910C", devices=6, soft=True))
    for index in (0, 2, 4):
        record = f"{nodes.device_id('a', index, 'NPU')},Ascend910C,30000,0:;"
        held = {**SOFT, "hami.io/vgpu-node": "a", "hami.io/Ascend910C-devices-allocated": record}
        world.put(pod(f"on-{index}", {C: 1}, node="a", annotations=held))

    chips = world.bind(pod("p", {C: 4, f"{C}-memory": 1000}, annotations=SOFT))

    assert (len(chips), len({chip // 2 for chip in chips})) == (4, 2)


def test_a_910c_chip_whose_twin_is_not_registered_is_no_pair():
    manifest = nodes.hami_ascend_node("a", chip="Ascend910C", devices=4)
    annotations, key = manifest["metadata"]["annotations"], "hami.io/node-register-Ascend910C"
    annotations[key] = json.dumps(json.loads(annotations[key])[1:3])

    assert World(manifest).passing(pod("p", {C: 2})) == []


def test_the_ascend_memory_factor_multiplies_the_request():
    world = World(nodes.hami_ascend_node("a"), hami={"ascendMemoryFactor": 1024})

    assert "vir10_3c_32g" in world.written(pod("p", {B3: 1, f"{B3}-memory": 20}))[B3]


@pytest.mark.parametrize(
    "weights",
    ["slot=1", "slot=0,core=0,memory=0", "slot=-1,core=1,memory=1", "slot=1,slot=1,core=1"],
)
def test_scoring_weights_that_hami_rejects_are_refused(weights):
    asking = pod("p", {GPU: 1}, annotations={"hami.io/device-scoring-weights": weights})

    assert "device-scoring-weights" in World(ONE_GPU).why(asking)


@pytest.mark.parametrize("key", ["nvidia.com/nouse-gpuuuid", "nvidia.com/nouse-gputype"])
def test_a_selector_of_thousands_of_entries_is_refused(key):
    entries = ",".join(f"x{number}" for number in range(30_000))

    assert "at most" in World(ONE_GPU).why(pod("p", {GPU: 1}, annotations={key: entries}))


@pytest.mark.parametrize(
    ("weights", "emptier"), [("slot=0,core=1,memory=0", 0), ("slot=1, core=1, memory=5", 1)]
)
def test_scoring_weights_decide_which_device_is_the_emptier(weights, emptier):
    world = World(
        nodes.hami_nvidia_node("a", devices=2),
        hami_pod("large", "a", [nodes.device_id("a", 0)], 60000, cores=10),
        hami_pod("busy", "a", [nodes.device_id("a", 1)], 1000, cores=80),
    )
    annotations = {"hami.io/device-scoring-weights": weights}

    assert world.bind(pod("p", {GPU: 1, GPU_MEMORY: 1000}, annotations=annotations)) == [emptier]
