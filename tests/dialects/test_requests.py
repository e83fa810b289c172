"""Pods to demands and holdings."""

from itertools import permutations

import msgspec
import pytest

from extender.dialects.contract import Choice, Holding, Want
from extender.errors import BadInput
from extender.hardware.device import Grant
from extender.objects.pod import Lifetime
from extender.sandbox import nodes
from extender.sandbox.pods import container, hami_pod, pod
from tests.dialects.reading import World, dialects, templates
from tests.offline import GPU, GPU_CORES, GPU_MEMORY, as_pod

NPU, ASCEND = "huawei.com/vnpu-number", "huawei.com/Ascend910B3"
SOFT_POLICY, MODE = "huawei.com/vnpu-soft-scheduler-policy", "huawei.com/vnpu-mode"


def demands(manifest, **settings):
    return dialects(**settings).demands(as_pod(manifest))


@pytest.mark.parametrize("amount", ["3k", "3000", "3e3", "3000000m"])
def test_f15_a_decimal_suffix_is_only_a_number(amount):
    (demand,) = demands(pod("p", {GPU: 1, GPU_MEMORY: amount}))

    assert demand.wants == (Want(0, Lifetime.APP, 1, memory=3000),)


@pytest.mark.parametrize(
    ("limits", "why"),
    [
        ({GPU: 1, GPU_MEMORY: "16Gi"}, "it counts MiB, not bytes, so write 16384 with no suffix"),
        ({GPU: 1, GPU_MEMORY: "512Mi"}, "write 512 with"),
        ({NPU: 1, "huawei.com/vnpu-memory.1Gi": "16Gi"}, "it counts GiB, not bytes, so write 16 "),
        ({GPU: 1, GPU_MEMORY: "9" * 20}, "above the limit"),
        ({GPU: 1, GPU_MEMORY: str(2**32)}, "above the limit"),
        ({GPU: str(2**64)}, "above the limit"),
        ({GPU: "500m"}, "a whole number"),
        ({GPU: "-1"}, "nvidia.com/gpu: '-1' is not a quantity"),
        ({GPU: 1, GPU_CORES: 101}, "above the limit of 100"),
        ({GPU_MEMORY: 1000}, "add `nvidia.com/gpu: 1`"),
        ({NPU: 1, "huawei.com/vnpu-memory.1Gi": 0}, "leave it out"),
        ({"huawei.com/npu-core": 2}, "huawei.com/npu-core is not supported"),
    ],
)
def test_f15_an_amount_that_cannot_be_meant_is_refused(limits, why):
    with pytest.raises(BadInput) as refusal:
        demands(pod("p", limits))

    assert why in str(refusal.value)


@pytest.mark.parametrize(
    ("resource", "key", "value"),
    [
        (GPU, "hami.io/gpu-scheduler-policy", "binpack,tightest"),
        (GPU, "hami.io/node-scheduler-policy", "Spread"),
        (GPU, "nvidia.com/numa-bind", "yes"),
        (GPU, "nvidia.com/vgpu-mode", "time"),
        (ASCEND, MODE, "soft"),
        (NPU, MODE, "hami-core"),
        (NPU, SOFT_POLICY, "Elastic"),
        (NPU, "huawei.com/vnpu-hard-aicpu-level", "medium"),
    ],
)
def test_an_unknown_option_is_refused_with_the_known_ones(resource, key, value):
    with pytest.raises(BadInput, match=f"{key} is .*; use one of: "):
        demands(pod("p", {resource: 1}, annotations={key: value}))


@pytest.mark.parametrize("limits", [{"cpu": 1}, {GPU: 0}, {"rdma/hca": 1, "hugepages-2Mi": "2Mi"}])
def test_a_pod_without_devices_asks_for_and_holds_nothing(limits):
    manifest = pod("p", limits, node="a", annotations={MODE: "nonsense"})

    assert demands(manifest) == ()
    assert World().holdings(manifest) == ()


def test_what_volcano_serves_itself_is_left_to_it():
    assert demands(pod("p", {"huawei.com/npu-core": 2}, schedulerName="volcano")) == ()


def test_pods_that_ask_alike_have_equal_demands():
    one, other = (demands(pod(name, {GPU: 1}, annotations={"note": name})) for name in "pq")

    assert hash(one) == hash(other) and one == other


def test_renamed_hami_resources_are_read():
    names = {"hami": {"resources": {"count": "example.com/vgpu", "memory": "example.com/mib"}}}

    (demand,) = demands(pod("p", {"example.com/vgpu": 2, "example.com/mib": 5}), **names)

    assert (demand.resource, demand.wants[0].memory) == ("example.com/vgpu", 5)


@pytest.mark.parametrize(
    "settings",
    [
        {"hami": {"memoryScale": 2}},
        {"volcano": {"memoryFactor": 0}},
        {"openfuyao": {"namespace": "/"}},
    ],
)
def test_a_wrong_setting_is_refused(settings):
    with pytest.raises(msgspec.ValidationError):
        dialects(**settings)


def test_f18_each_pod_reaches_its_own_kind_in_every_order():
    kinds = {"nvidia": GPU, "b3": ASCEND, "b41": "huawei.com/Ascend910B4-1", "plain": "cpu"}
    for order in permutations(kinds):
        world = World(
            nodes.hami_nvidia_node("nvidia"),
            nodes.hami_ascend_node("b3"),
            nodes.hami_ascend_node("b41", chip="Ascend910B4-1"),
        )
        for kind in order:
            manifest = pod(kind, {kinds[kind]: 1})
            if kind == "plain":
                assert world.passing(manifest) == ["nvidia", "b3", "b41"]
                assert world.written(manifest, "b3") == {}
            else:
                assert world.passing(manifest) == [kind]
                assert len(world.bind(manifest)) == 1


def legacy_node(kind):
    word = f"v{kind.lower()}"
    return nodes.node(
        "a",
        annotations={f"huawei.com/node-{word}-register": "3,die,20,32768,T,true,0:"},
        resources={f"huawei.com/{word}-number": 20},
    )


SLICE = {NPU: 1, "huawei.com/vnpu-cores": 25, "huawei.com/vnpu-memory.1Gi": 8}
ROUND_TRIPS = {
    "hami whole": ([nodes.hami_nvidia_node("a")], {GPU: 2}, {}),
    "hami slice": ([nodes.hami_nvidia_node("a")], {GPU: 2, GPU_MEMORY: 900, GPU_CORES: 30}, {}),
    "hami mutex": (
        [nodes.hami_nvidia_node("a")],
        {GPU: 1, GPU_MEMORY: 900},
        {"hami.io/gpu-scheduler-policy": "mutex"},
    ),
    "ascend cut": ([nodes.hami_ascend_node("a")], {ASCEND: 1, f"{ASCEND}-memory": 9000}, {}),
    "ascend soft": (
        [nodes.hami_ascend_node("a", soft=True)],
        {ASCEND: 1, f"{ASCEND}-core": 100},
        {MODE: "hami-core"},
    ),
    "openfuyao soft": ([nodes.openfuyao_node("a")], SLICE, {SOFT_POLICY: "elastic"}),
    "openfuyao cut": ([templates(), nodes.openfuyao_node("a", mode="hard")], SLICE, {MODE: "hard"}),
    "openfuyao full": ([nodes.openfuyao_node("a", mode="hard")], {NPU: 2}, {MODE: "hard"}),
    "openfuyao legacy": ([legacy_node("NPU")], SLICE, {SOFT_POLICY: "elastic"}),
    "openfuyao gpu": ([legacy_node("GPU")], {"huawei.com/vgpu-number": 1}, {}),
    "mindcluster": ([nodes.mindcluster_node("a")], {"huawei.com/Ascend910": 4}, {}),
}


@pytest.mark.parametrize("case", ROUND_TRIPS)
def test_an_assignment_reads_back_as_the_grants_it_was_written_from(case):
    objects, limits, annotations = ROUND_TRIPS[case]
    world = World(*objects)
    known = world.cache.dialects
    (stock,) = known.inventories(world.cache.host("a").node)
    dialect, manifest = known[stock.dialect], pod("p", limits, annotations=annotations)
    (demand,) = known.demands(as_pod(manifest))
    (want,) = demand.wants
    share = dialect.share(demand, want, stock.devices[0].hardware)
    vid = 5 if dialect.numbers_slices else -1
    rest = (vid, share.template, share.policy, share.exclusive)
    devices = stock.devices[-want.count :]
    parts = tuple((each, Grant(each.id, share.memory_mib, share.cores, *rest)) for each in devices)

    written = dialect.assignment(as_pod(manifest), "a", demand, [Choice(want, parts)], 1.5e9)

    assert set(written.annotations) <= set(known.assignment_keys)
    sizes = (0, 0) if share.template else (share.memory_mib, share.cores)
    grants = tuple((Lifetime.APP, Grant(each.id, *sizes, *rest)) for each in devices)
    bound = {"annotations": annotations | written.annotations}
    assert world.holdings(pod("p", limits, node="a", **bound)) == (
        Holding(stock.resource, want.count, grants),
    )
    if case != "mindcluster":  # Its assignment names no node.
        elsewhere = world.holdings(pod("p", limits, node="b", **bound))
        assert elsewhere == (Holding(stock.resource, want.count),)


@pytest.mark.parametrize(
    "text",
    [
        ";;x,NVIDIA,5,0:;",  # v2.9
        ";x,NVIDIA,5,0:;",  # v2.8
        ",,0,0:;x,NVIDIA,5,0:;",  # v2.4
        ";x[1g.10gb-0],NVIDIA,5,0:;",  # MIG
    ],
)
def test_assignments_of_each_hami_version_are_read(text):
    manifest = pod(
        "p",
        node="a",
        annotations={"hami.io/vgpu-node": "a", "hami.io/vgpu-devices-allocated": text},
        initContainers=[container("fetch")],
        containers=[container("log"), container("main", {GPU: 1})],
    )

    assert World().holdings(manifest) == (Holding(GPU, 1, ((Lifetime.APP, Grant("x", 5, 0)),)),)


@pytest.mark.parametrize("text", ["x,NVIDIA,5:;", "x,NVIDIA,-5,0:;", "x,NVIDIA,5,", "x,N,1e99,0:"])
def test_a_damaged_assignment_is_a_problem_not_an_error(text):
    manifest = hami_pod("p", "a", ["x"], 5, annotations={"hami.io/vgpu-devices-allocated": text})

    (holding,) = World().holdings(manifest)

    assert (holding.count, holding.grants) == (1, ())
    assert holding.problem.startswith("cannot parse its assignment")


def test_a_bound_pod_is_counted_even_if_we_would_have_refused_it():
    manifest = pod("p", {GPU: 2, GPU_MEMORY: "16Gi"}, node="a")

    assert World().holdings(manifest) == (Holding(GPU, 2),)
