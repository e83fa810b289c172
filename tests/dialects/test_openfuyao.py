import pytest

from extender.sandbox import nodes
from extender.sandbox.pods import container, pod
from tests.dialects.reading import World, inventory, templates
from tests.offline import LLAMA_8B

NPU, CORES, GIB = (f"huawei.com/vnpu-{name}" for name in ("number", "cores", "memory.1Gi"))
ASSIGNED, REGISTER = "huawei.com/vnpu-ids-new", "huawei.com/node-vnpu-register"
POLICY = "huawei.com/vnpu-soft-scheduler-policy"
HARD = {"huawei.com/vnpu-mode": "hard"}
HIGH = {**HARD, "huawei.com/vnpu-hard-aicpu-level": "high"}
SOFT_CHIP = nodes.openfuyao_node("a", devices=1)
HARD_CHIP = nodes.openfuyao_node("a", devices=1, mode="hard")
LEGACY = nodes.node("a", annotations={REGISTER: "4,die,20,32768,310P,true,0:"})


@pytest.mark.parametrize(
    ("key", "text", "dialect"),
    [
        (REGISTER, "4,die,20,65536,T,true,1:", "openfuyao-vnpu-legacy"),
        (REGISTER, "4,die,20,65536,T,true,1,soft,24:", "openfuyao-vnpu"),
        (REGISTER, "4,die,20,65536,T,true,1,soft,24,0:", "openfuyao-vnpu"),
        (f"{REGISTER}-v2", "4,0,die,20,65536,T,true,1,soft,24,false,HBM:", "openfuyao-vnpu"),
        ("huawei.com/node-vgpu-register", "4,die,20,65536,T,true,1:", "openfuyao-vgpu"),
    ],
)
def test_every_registration_form(key, text, dialect):
    found = inventory(nodes.node("a", annotations={key: text}))

    (device,) = found.devices
    kind = device.hardware
    assert (found.dialect, device.index, device.id, device.numa) == (dialect, 4, "die", 1)
    assert (kind.slots, kind.memory_mib, kind.cores, kind.model) == (20, 65536, 100, "T")


def test_the_binding_has_a_slot_for_each_container_that_names_the_resource():
    world = World(SOFT_CHIP)
    world.cache.wall = lambda: 1_700_000_000.0
    containers = [
        container("idle", {NPU: 0}),
        container("one", {NPU: 1, CORES: 25, GIB: 16}),
        container("log"),
        container("two", {NPU: 1, CORES: 10, GIB: 8}),
    ]

    assumed = world.assume(pod("p", initContainers=[container("i")], containers=containers), "a")

    records = ";0,NPU-a-0,NPU,16384,25,0,:;0,NPU-a-0,NPU,8192,10,1,:"
    assert assumed.assignment.annotations == {
        ASSIGNED: records,
        "huawei.com/vnpu-devices-to-allocate": records,
        "huawei.com/vnpu-node": "a",
        "huawei.com/bind-phase": "allocating",
        "huawei.com/bind-time": "1700000000000000000",
    }
    assert assumed.lock_keys == {"vnpu/mutex.lock"}
    assert world.devices()[0].used_vids == 0b11


@pytest.mark.parametrize(
    ("limits", "annotations", "sizes"),
    [
        ({}, {}, "65536,100"),
        ({GIB: 4}, {}, "4096,100"),
        ({GIB: 4, CORES: 0}, {POLICY: "best-effort"}, "4096,0"),
    ],
)
def test_soft_defaults(limits, annotations, sizes):
    written = World(SOFT_CHIP).written(pod("p", {NPU: 1, **limits}, annotations=annotations))

    assert written[ASSIGNED] == f"0,NPU-a-0,NPU,{sizes},0,:"


def test_an_auto_slice_takes_cores_in_proportion():
    spec = {**LLAMA_8B, "seqLen": 512, "parallelism": {"dp": 64}}
    world = World(SOFT_CHIP)

    world.bind(pod("p", {NPU: 1}, training=spec, annotations={"xpu-extender.io/slice": "auto"}))

    (device,) = world.devices()
    assert 0 < device.used_memory_mib < 32768
    assert 0 <= device.used_cores - 100 * device.used_memory_mib / 65536 < 1


@pytest.mark.parametrize(
    ("manifest", "why"),
    [
        (pod("p", {NPU: 1, CORES: 0}), "best-effort"),
        (pod("p", {NPU: 2, CORES: 50}), "given whole"),
        (pod("p", {NPU: 1}, annotations=HARD), "soft mode"),
        (pod("p", {NPU: 1, "huawei.com/vnpu-type.910B3": 1}), "device type"),
        (pod("p", {NPU: 1}, annotations={"huawei.com/vnpu-use-npu-type": "x"}), "device type"),
        (pod("p", initContainers=[container("i", {NPU: 1})]), "init container"),
        (
            pod("p", containers=[container("c", {NPU: 1}, securityContext={"privileged": True})]),
            "privileged",
        ),
    ],
)
def test_what_the_plugin_cannot_serve_is_refused(manifest, why):
    assert why in World(nodes.openfuyao_node("a")).why(manifest)


def test_selectors_name_the_type_and_the_die():
    annotations = {
        "huawei.com/vnpu-use-npu-dieID": "NPU-a-5",
        "huawei.com/vnpu-use-npu-type": "NPU-ASCEND-910B3",
    }
    limits = {NPU: 1, "huawei.com/vnpu-type.NPU-ASCEND-910B3": 1}

    assert World(nodes.openfuyao_node("a")).bind(pod("p", limits, annotations=annotations)) == [5]


@pytest.mark.parametrize(
    ("percent", "annotations", "template", "used"),
    [
        (25, HARD, "vir05_1c_16g", (5, 16384)),
        (26, HARD, "vir10_3c_32g", (10, 32768)),
        (26, HIGH, "vir10_4c_32g", (10, 32768)),
        (100, HARD, "full", (20, 65536)),
    ],
)
def test_hard_mode_takes_the_smallest_template(percent, annotations, template, used):
    world = World(templates(), HARD_CHIP)

    written = world.written(pod("p", {NPU: 1, CORES: percent}, annotations=annotations))

    assert written[ASSIGNED] == f"0,NPU-a-0,NPU,0,0,0,{template}:"
    assert [(each.used_cores, each.used_memory_mib) for each in world.devices()] == [used]


def test_hard_mode_runs_out_of_ai_cpus_before_cores():
    world = World(templates(), HARD_CHIP)
    half = {NPU: 1, CORES: 50}

    world.bind(pod("p", half, annotations=HIGH))

    assert world.labels(pod("q", half, annotations=HIGH)) == {"a": "busy"}
    assert world.labels(pod("q", half, annotations=HARD)) == {"a": "fits"}
    assert "no template" in world.why(pod("q", {NPU: 1, CORES: 51}, annotations=HARD))


@pytest.mark.parametrize("table", ["", "vnpus: [", "vnpus: [{chipName: 910B3, aiCore: many}]"])
def test_without_readable_templates_only_whole_chips_are_served(table):
    world = World(HARD_CHIP, templates(table))
    quarter = pod("p", {NPU: 1, CORES: 25}, annotations=HARD)

    assert "vnpu.virtual-template.config" in world.why(quarter)
    assert world.why(pod("q", {NPU: 1}, annotations=HARD)) == ""
    world.put(templates())
    assert world.why(quarter) == ""


def test_a_slice_whose_template_was_withdrawn_still_holds_its_chip():
    world = World(templates(), HARD_CHIP)
    world.bind(pod("p", {NPU: 1, CORES: 50}, annotations=HARD))

    only = "[{name: most, aiCore: 15, aiCPU: 1}]"
    world.put(templates(f"vnpus: [{{chipName: 910B3, aiCore: 20, aiCPU: 7, templates: {only}}}]"))

    assert world.labels(pod("q", {NPU: 1, CORES: 75}, annotations=HARD)) == {"a": "busy"}


def test_the_first_generation_gets_six_fields_and_its_own_lock():
    assumed = World(LEGACY).assume(pod("p", {NPU: 1, GIB: 2}), "a")

    assert assumed.assignment.annotations[ASSIGNED] == "4,die,NPU,2048,0,0:"
    assert assumed.lock_keys == {"vxpu"}


def test_the_first_generation_serves_one_container():
    containers = [container(name, {NPU: 1, GIB: 1}) for name in "bc"]

    assert "one container" in World(LEGACY).why(pod("p", containers=containers))
