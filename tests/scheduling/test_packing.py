import pytest

from extender.sandbox.nodes import device_id, hami_nvidia_node, node, stock_nvidia_node
from extender.sandbox.pods import hami_pod, pod
from extender.scheduling.packing_mix import WINDOW_PODS
from extender.scheduling.score import FULL_QUEUE
from tests.offline import GPU, GPU_MEMORY, Offline, as_pod


def gpus(name, devices=1, model="Test", **options):
    """A MiB is a percent of a device."""
    return hami_nvidia_node(name, devices=devices, model=model, memory_mib=100, **options)


def holding(name, percent, index=0):
    return hami_pod(f"on-{name}-{index}", name, [device_id(name, index)], percent)


def part(percent):
    return {GPU: 1, GPU_MEMORY: percent}


def teach(cluster, limits, pods=60, **options):
    """Pods that ask and then go away."""
    for _ in range(pods):
        cluster.wait(10)
        asking = pod(f"lesson-{cluster.now}", limits, **options)
        assert cluster.passing(asking)
        cluster.scheduler.adviser.withdraw(asking["metadata"]["uid"])


@pytest.mark.parametrize("percent", [10, 20, 25, 33, 50])
def test_from_the_start_slices_fill_one_device_after_another_on_one_node(percent):
    cluster = Offline(*(gpus(name, 8) for name in "abc"))
    sharers = 100 // percent

    for at in range(4 * sharers):
        cluster.bind(pod(f"p{at}", {**part(percent), "cpu": 2, "memory": "4Gi"}))

    used = [[each.used_memory_mib for each in cluster.cache.view(n).devices] for n in "abc"]
    assert sorted(map(sorted, used)) == [[0] * 8, [0] * 8, [0] * 4 + [sharers * percent] * 4]


@pytest.mark.parametrize("build", [hami_nvidia_node, stock_nvidia_node])
def test_from_the_start_whole_nodes_are_kept_whole(build):
    cluster = Offline(*(build(name) for name in "abcd"))

    for at, count in enumerate([1, 2, 1, 4, 2, 1, 1, 4]):
        cluster.bind(pod(f"p{at}", {GPU: count, "cpu": 8 * count}))

    assert len(cluster.passing(pod("large", {GPU: 8}))) == 2


@pytest.mark.parametrize(("usual", "best"), [(40, "60-free"), (30, "50-free")])
def test_a_slice_leaves_a_gap_that_the_usual_pods_fill(usual, best):
    cluster = Offline(
        gpus("50-free"), holding("50-free", 50), gpus("60-free"), holding("60-free", 40)
    )
    teach(cluster, part(usual))

    assert cluster.pick(pod("p", part(20))) == best


def test_the_same_goes_for_the_devices_of_one_node():
    cluster = Offline(gpus("a", 2), holding("a", 50, 0), holding("a", 40, 1))
    teach(cluster, part(40))

    assert cluster.bind(pod("p", part(20))) == [1]


def test_a_retried_pod_counts_once():
    cluster = Offline(gpus("a", 2), holding("a", 50, 0), holding("a", 40, 1))
    teach(cluster, part(40))
    for _ in range(500):
        cluster.passing(pod("retried", part(30)))
    cluster.scheduler.adviser.withdraw(pod("retried")["metadata"]["uid"])

    assert cluster.bind(pod("p", part(20))) == [1]


def test_an_old_mix_is_forgotten():
    cluster = Offline(gpus("a", 2), holding("a", 50, 0), holding("a", 40, 1))
    teach(cluster, part(30), pods=2 * WINDOW_PODS)
    teach(cluster, part(40), pods=WINDOW_PODS)

    assert cluster.bind(pod("p", part(20))) == [1]


@pytest.mark.parametrize(
    ("option", "resource", "unit"), [("cpu", "cpu", ""), ("host_memory_gib", "memory", "Gi")]
)
@pytest.mark.parametrize("build", [hami_nvidia_node, stock_nvidia_node])
def test_a_hungry_pod_goes_where_it_strands_no_device(build, option, resource, unit):
    cluster = Offline(build("lean", devices=4, **{option: 40}), build("rich", **{option: 128}))
    teach(cluster, {GPU: 1, resource: f"10{unit}"})

    assert cluster.pick(pod("usual", {GPU: 1, resource: f"10{unit}"})) == "lean"
    cluster.wait(10)
    assert cluster.pick(pod("hungry", {GPU: 1, resource: f"30{unit}"})) == "rich"


def test_a_pod_with_no_devices_is_steered_only_away_from_stranding_them():
    plain = [node("small", cpu=32), node("large", cpu=256)]
    cluster = Offline(gpus("lean", 4, cpu=40), gpus("rich", 4, cpu=128), *plain)
    teach(cluster, {GPU: 1, "cpu": 10})
    asking = pod("p", {"cpu": 30})

    assert cluster.passing(asking) == ["lean", "rich", "small", "large"]
    assert cluster.scores(asking) == {"lean": 0, "rich": 10, "small": 10, "large": 10}


@pytest.mark.parametrize(("wanted", "other"), [("Red", "Blue"), ("Blue", "Red")])
def test_a_model_that_some_pods_insist_on_is_left_to_them(wanted, other):
    cluster = Offline(gpus("Red", 4, "Red"), gpus("Blue", 4, "Blue"))
    teach(cluster, {GPU: 1}, annotations={"nvidia.com/use-gputype": wanted})

    assert cluster.pick(pod("p", {GPU: 1})) == other


def test_nodes_that_can_slice_are_left_to_slices():
    cluster = Offline(hami_nvidia_node("slicing"), stock_nvidia_node("stock"))
    teach(cluster, part(20000))

    assert cluster.pick(pod("p", {GPU: 1})) == "stock"


def test_what_was_learnt_outlives_the_arrival_of_a_new_model():
    cluster = Offline(gpus("a", 2), holding("a", 50, 0), holding("a", 40, 1))
    teach(cluster, part(40))

    cluster.put(gpus("new", model="Other"))

    assert cluster.bind(pod("p", part(20))) == [1]


def test_a_pod_is_put_off_only_while_every_node_with_room_has_a_full_queue():
    cluster = Offline(gpus("a", 8), gpus("b", 8))

    def put_off(limits, *names):
        filtered = cluster.scheduler.filter(as_pod(pod("p", limits)), list(names))
        return cluster.scheduler.put_off(filtered)

    queued = [cluster.assume(pod(f"q{at}", part(1)), "a") for at in range(FULL_QUEUE)]

    assert put_off(part(1), "a")
    assert not put_off(part(1), "a", "b")
    assert not put_off({"cpu": 1}, "a")
    cluster.cache.put_pod(queued[0].pod)
    assert not put_off(part(1), "a")
