"""Nodes to inventories: real annotations, damaged ones, and memory that is not what it says."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from extender.dialects.records import MAX_DEVICES, MAX_NUMBER
from extender.sandbox import nodes
from extender.sandbox.pods import pod
from extender.units import MIB
from tests.dialects.reading import World, inventories, inventory
from tests.offline import GPU

HAMI = "hami.io/node-nvidia-register"
FUYAO = "huawei.com/node-vnpu-register"
VOLCANO = "volcano.sh/node-vgpu-register"
STAMPS = ["Reported_2026.03.09 22:05:00", "Reported_2026-03-09 06:05:00", "Reported_9999.01.01"]


def annotated(**annotations):
    return nodes.node("a", annotations=annotations)


def test_every_recorded_node_reads_as_expected(shared_data):
    lines = (shared_data / "node-annotations.jsonl").read_text().splitlines()
    assert len(lines) >= 13
    for record in map(json.loads, lines):
        node = nodes.node(
            "a",
            labels=record["labels"],
            annotations=record["annotations"],
            resources=record["allocatable"],
        )
        found = inventory(node)
        read = [
            {
                "id": device.id,
                "memory_mib": device.hardware.memory_mib,
                "cores": device.hardware.cores,
                "slots": device.hardware.slots,
                "numa": device.numa,
                "healthy": device.healthy,
                "type": device.hardware.model,
            }
            for device in sorted(found.devices, key=lambda device: device.id)
        ]
        expected = sorted(record["expect"]["devices"], key=lambda device: device["id"] or "")
        assert bool(found.problem) == ("error" in record["expect"]), record["id"]
        for ours, theirs in zip(read, expected, strict=True):
            stated = {key: value for key, value in theirs.items() if value is not None}
            assert {key: ours[key] for key in stated} == stated, record["id"]


def test_f16_the_three_forms_give_the_same_devices():
    forms = [
        inventory(nodes.hami_nvidia_node("a", form=form, unhealthy=[2]))
        for form in ("csv7", "csv9", "json")
    ]

    for found in forms:
        assert [(each.index, each.id, each.numa, each.healthy) for each in found.devices] == [
            (index, f"GPU-a-{index}", index // 4, index != 2) for index in range(8)
        ]
        assert len({id(each.hardware) for each in found.devices}) == 1


def test_f16_absent_json_fields_are_zero_and_so_unhealthy():
    (device,) = inventory(annotated(**{HAMI: '[{"id":"x","count":2,"devmem":9}]'})).devices

    assert (device.index, device.numa, device.healthy) == (0, 0, False)


@pytest.mark.parametrize("form", ["csv7", "csv9", "json"])
def test_f16_a_value_cut_inside_a_record_is_never_half_read(form):
    whole = nodes.hami_nvidia_node("a", devices=2, form=form)["metadata"]["annotations"][HAMI]
    last = len(whole.removesuffix(":"))

    assert len(inventory(annotated(**{HAMI: whole[:last]})).devices) == 2
    for cut in (whole[:end] for end in range(1, last) if whole[end - 1] != ":"):
        found = inventory(annotated(**{HAMI: cut}))
        assert (found.problem, found.devices) == (f"cannot parse {HAMI}", ()), cut


def test_devices_follow_their_index_not_their_place():
    text = "late,1,9,100,T,1,true,3,hami-core:early,1,9,100,T,0,true,0,hami-core:"

    found = inventory(annotated(**{HAMI: text}))

    assert [(each.index, each.id) for each in found.devices] == [(0, "early"), (3, "late")]


@pytest.mark.parametrize(
    ("key", "text", "why"),
    [
        (HAMI, "x,1,9,100,T,0,true:x,1,9,100,T,0,true:", "one id"),
        (HAMI, "x,1,-9,100,T,0,true:", "out of range"),
        (HAMI, "x,1,99999999999999999999,100,T,0,true:", "out of range"),
        (HAMI, "x,1,9,100,T,0,yes:", "neither true nor false"),
        (HAMI, '[{"id":"x;y"}]', "not a device id"),
        (HAMI, "[" * 100_000, "got `array`"),
        (HAMI, "".join(f"d{n},1,9,100,T,0,true:" for n in range(257)), "more than 256"),
        (FUYAO, "0,x,20,9,T,true,0,soft,20:0,y,20,9,T,true,0,soft,20:", "one index"),
        (FUYAO, "0,x,20,9,T,true,0,firm,20:", "not a mode"),
        (FUYAO, "0,x,20,9,T,true,0,soft:", "8 fields"),
        (VOLCANO, "x,10,lots,T,true:", "not a number"),
    ],
    ids=lambda value: value[:30],
)
def test_damage_gives_a_stable_reason_and_the_detail_apart(key, text, why):
    found = inventory(annotated(**{key: text}))

    assert found.problem == f"cannot parse {key}"
    assert why in found.note


def test_damage_sidelines_one_vendor_only():
    node = nodes.hami_ascend_node("a", annotations={HAMI: "junk"}, resources={GPU: 80})

    assert [(each.dialect, len(each.devices)) for each in inventories(node)] == [
        ("hami-nvidia", 0),
        ("hami-ascend", 8),
    ]


FIELDS = st.sampled_from(["0", "1", "7", "-1", "x", "", "true", "hard", "soft", "²", "9" * 5000])
TEXTS = st.one_of(
    st.text(max_size=30),
    st.lists(st.lists(FIELDS, min_size=5, max_size=12).map(",".join), max_size=3).map(
        lambda records: "".join(f"{record}:" for record in records)
    ),
)
ANNOTATIONS = [HAMI, FUYAO, f"{FUYAO}-v2", VOLCANO, "huawei.com/node-vgpu-register"]
ANNOTATIONS += ["hami.io/node-register-Ascend910C", "hami.io/node-nvidia-score"]
LABELS = [f"{GPU}.{field}" for field in ("count", "memory", "replicas", "product")]
LABELS += ["amd.com/gpu.vram", "mind-cluster/npu-chip-memory"]


@given(
    st.dictionaries(st.sampled_from(ANNOTATIONS), TEXTS),
    st.dictionaries(st.sampled_from(LABELS), FIELDS),
    st.dictionaries(
        st.sampled_from([GPU, "amd.com/gpu", "huawei.com/Ascend910"]),
        st.sampled_from(["0", "1", "8", "1k", "9E", "x"]),
    ),
)
def test_whatever_a_node_says_the_answer_is_bounded(annotations, labels, resources):
    found = inventories(
        nodes.node("a", annotations=annotations, labels=labels, resources=resources)
    )

    assert len({each.resource for each in found}) == len(found)
    for each in found:
        assert len(each.devices) <= MAX_DEVICES
        for kind in {device.hardware for device in each.devices}:
            assert max(kind.memory_mib, kind.cores, kind.slots) <= MAX_NUMBER


def test_hami_wins_over_the_labels_of_feature_discovery():
    labels = nodes.stock_nvidia_node("a")["metadata"]["labels"]

    assert inventory(nodes.hami_nvidia_node("a", labels=labels)).dialect == "hami-nvidia"
    left_over = nodes.volcano_vgpu_node("a", labels=labels, resources={GPU: 0})
    assert inventory(left_over).dialect == "volcano-vgpu"


def test_f09_hami_slots_without_a_registration_are_not_stock_devices():
    marks = {"hami.io/node-handshake": "Requesting_2026-03-09 14:05:00"}

    assert HAMI in inventory(nodes.node("a", annotations=marks, resources={GPU: 80})).problem
    assert len(inventory(nodes.stock_nvidia_node("a", annotations=marks)).devices) == 8


def test_a_plugin_that_the_kubelet_has_lost_offers_nothing():
    found = inventory(nodes.hami_nvidia_node("a", resources={GPU: 0}))

    assert [device.healthy for device in found.devices] == [False] * 8


@pytest.mark.parametrize(
    ("build", "key", "resource"),
    [
        (nodes.openfuyao_node, "huawei.com/node-vnpu-handshake", "huawei.com/vnpu-number"),
        (nodes.hami_ascend_node, "hami.io/node-handshake-Ascend910B3", "huawei.com/Ascend910B3"),
        (
            lambda name, **options: nodes.hami_nvidia_node(name, form="csv9", **options),
            "hami.io/node-handshake",
            GPU,
        ),
    ],
)
def test_f14_only_a_change_of_stamp_counts_never_its_time(build, key, resource):
    world = World(*(build(name, annotations={key: STAMPS[0]}) for name in ("live", "dead")))

    for stamp in STAMPS[1:]:
        world.wait(70)
        world.put(build("live", annotations={key: stamp}))

    assert world.passing(pod("p", {resource: 1})) == ["live"]


def test_f14_a_handshake_that_no_plugin_answers_is_no_sign_of_death():
    stale = {"hami.io/node-handshake": "Requesting_2020-01-01 00:00:00"}

    assert inventory(nodes.hami_nvidia_node("a", annotations=stale)).heartbeat == ""
    assert inventory(nodes.volcano_vgpu_node("a")).heartbeat == ""


OVERSUBSCRIBED = nodes.hami_nvidia_node("a", model="NVIDIA X1", memory_mib=258787)
IN_TENS = nodes.volcano_vgpu_node("a", model="NVIDIA GeForce GTX 1080 Ti", memory_mib=1126)


def usable_mib(node, **settings):
    return inventory(node, **settings).devices[0].hardware.usable_bytes // MIB


def test_f17_configured_factors_give_the_physical_size():
    assert usable_mib(OVERSUBSCRIBED, hami={"memoryScaling": 1.8}) == 143771
    assert usable_mib(OVERSUBSCRIBED, hami={"memoryScalingByNode": {"a": 1.8}}) == 143771
    assert usable_mib(OVERSUBSCRIBED, hami={"memoryScalingByNode": {"b": 1.8}}) == 258787
    assert usable_mib(IN_TENS, volcano={"memoryFactor": 10}) == 11260


def test_f17_verdicts_follow_the_physical_size():
    def trainer(resource, spec):
        spec = {"framework": "torchtitan", "seqLen": 1024, **spec}
        return pod("p", {resource: 1}, training=spec, schedulerName="volcano")

    # About 200,000 MiB and about 8,000 MiB on each device.
    large = trainer(GPU, {"model": "llama-3.1-70b", "parallelism": {"dp": 6}})
    small = trainer("volcano.sh/vgpu-number", {"model": SMALL_MODEL})

    assert World(OVERSUBSCRIBED).labels(large) == {"a": "fits"}
    assert World(OVERSUBSCRIBED, hami={"memoryScaling": 1.8}).labels(large) == {"a": "memory"}
    assert World(IN_TENS).labels(small) == {"a": "memory"}
    assert World(IN_TENS, volcano={"memoryFactor": 10}).labels(small) == {"a": "fits"}


SMALL_MODEL = {"layers": 16, "hidden": 1024, "ffn": 4096, "heads": 16, "vocab": 32000}


def test_f17_without_a_factor_the_note_says_which_size_is_trusted():
    known = nodes.hami_nvidia_node("a", model="NVIDIA H20-3e", memory_mib=258787)

    assert usable_mib(known) <= 143771
    assert "for H20-3e is trusted, not the advertised 258,787 MiB" in inventory(known).note
    assert "the advertised 258,787 MiB is trusted" in inventory(OVERSUBSCRIBED).note
    assert "the advertised 1,126 MiB is trusted" in inventory(IN_TENS).note
    assert "dialects.volcano.memoryFactor" in inventory(IN_TENS).note
    assert inventory(nodes.hami_nvidia_node("a")).note == ""


def test_a_registration_that_hami_left_behind_gives_way_to_the_stock_plugin():
    world = World(nodes.hami_nvidia_node("a"))

    world.put(nodes.hami_nvidia_node("a", resources={GPU: 8}))

    assert "not slices" in world.why(pod("p", {GPU: 1, "nvidia.com/gpumem": 1000}))
    assert world.written(pod("p", {GPU: 8})) == {}
