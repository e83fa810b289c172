import tracemalloc

import pytest

from extender.cluster.shelves import SILENCE_SECONDS
from extender.sandbox.nodes import device_id, hami_nvidia_node, openfuyao_node, stock_nvidia_node
from extender.sandbox.pods import hami_pod, pod
from tests.offline import GPU, GPU_MEMORY, Offline

REGISTER = "hami.io/node-nvidia-register"
NPU_SLICE = {
    "huawei.com/vnpu-number": 1,
    "huawei.com/vnpu-cores": 30,
    "huawei.com/vnpu-memory.1Gi": 8,
}


def test_a_lookup_gives_each_device_with_its_use():
    cluster = Offline(openfuyao_node("a", devices=2, unhealthy=[1]))
    cluster.bind(pod("p", NPU_SLICE))

    first, second = cluster.cache.devices("a").values()

    assert (first.used_cores, first.used_memory_mib, first.used_vids) == (30, 8192, 0b1)
    assert (first.in_use, first.healthy, first.kind, first.node) == (True, True, "NPU", "a")
    assert (second.index, second.in_use, second.healthy) == (1, False, False)


def test_a_miss_is_empty_and_creates_nothing():
    cluster = Offline(hami_nvidia_node("a"))

    assert cluster.cache.devices("z") == {}
    assert cluster.labels(pod("p", {GPU: 1}), ["z"]) == {"z": "unknown_node"}
    assert (cluster.cache.names(), list(cluster.cache.hosts.row_of)) == (["a"], ["a"])


def test_a_reader_cannot_change_the_cache():
    cluster = Offline(hami_nvidia_node("a", rack="r"))
    before = cluster.cache.view("a")

    cluster.cache.view("a").labels.clear()
    cluster.cache.devices("a").clear()
    with pytest.raises(AttributeError):
        cluster.cache.devices("a")[0].healthy = False

    assert cluster.cache.view("a") == before


def test_a_freed_vid_is_given_out_again():
    cluster = Offline(openfuyao_node("a", devices=1))
    pods = [pod(name, NPU_SLICE) for name in "pqr"]
    for each in pods:
        cluster.bind(each)
    cluster.delete(pods[1])
    assert cluster.cache.devices("a")[0].used_vids == 0b101

    cluster.bind(pod("s", NPU_SLICE))

    assert cluster.cache.devices("a")[0].used_vids == 0b111


@pytest.mark.parametrize("phase", ["Succeeded", "Failed"])
def test_f05_a_finished_pod_frees_its_node_and_a_terminating_one_does_not(phase):
    leaving = pod("leaving", {GPU: 8}, node="b")
    leaving["metadata"]["deletionTimestamp"] = "2027-01-01T00:00:00Z"
    cluster = Offline(stock_nvidia_node("a"), stock_nvidia_node("b"), leaving)
    cluster.put(pod("done", {GPU: 8}, node="a"), pod("done", {GPU: 8}, node="a", phase=phase))

    assert cluster.labels(pod("p", {GPU: 8})) == {"a": "fits", "b": "busy"}


def test_f09_the_device_list_changes_while_the_count_does_not():
    held = [device_id("a", 0), device_id("a", 1)]
    healthy = hami_nvidia_node("a")
    cluster = Offline(healthy, hami_pod("old", "a", held, 81559))

    def register(value):
        changed = hami_nvidia_node("a")
        changed["metadata"]["annotations"][REGISTER] = value
        cluster.put(changed)
        return cluster.labels(pod("six", {GPU: 6}))["a"]

    original = healthy["metadata"]["annotations"][REGISTER]
    sick = hami_nvidia_node("a", unhealthy=[5])["metadata"]["annotations"][REGISTER]
    assert [register(sick), register(original)] == ["busy", "fits"]

    register(original.replace(held[0], "GPU-new"))
    assert cluster.labels(pod("seven", {GPU: 7})) == {"a": "fits"}
    assert cluster.cache.view("a").pods[0].lost_devices == (held[0],)

    del healthy["metadata"]["annotations"][REGISTER]
    cluster.put(healthy)
    assert cluster.passing(pod("one", {GPU: 1})) == []
    assert cluster.cache.view("a").pods[0].lost_devices == tuple(held)


def test_f10_pods_may_load_before_their_nodes():
    manifests = [hami_nvidia_node("a"), hami_pod("p", "a", [device_id("a", 3)], 5000)]

    pods_first = Offline(*reversed(manifests)).cache.view("a")

    assert pods_first == Offline(*manifests).cache.view("a")
    assert pods_first.devices[3].used_memory_mib == 5000


def test_f14_a_plugin_that_stops_reporting_is_dropped_whatever_its_clock_says():
    def reporting(name, stamp):
        return openfuyao_node(name, annotations={"huawei.com/node-vnpu-handshake": stamp})

    cluster = Offline(
        reporting("live", "Reported_1999.01.01 00:00:00"),
        reporting("dead", "Reported_2999.01.01 00:00:00"),
    )
    for beat in range(1, 5):
        assert cluster.passing(pod("p", NPU_SLICE)) == ["live", "dead"]
        cluster.put(reporting("live", f"Reported_1999.01.01 00:0{beat}:00"))
        cluster.wait(SILENCE_SECONDS / 4)
    assert cluster.labels(pod("p", NPU_SLICE)) == {"live": "fits", "dead": "silent"}

    cluster.put(reporting("dead", "Reported_2999.01.01 00:05:00"))

    assert cluster.passing(pod("p", NPU_SLICE)) == ["live", "dead"]


def test_f16_only_the_damaged_node_is_refused():
    cut = hami_nvidia_node(
        "cut", annotations={REGISTER: "GPU-1,10,40960,100,A100,0,true:GPU-2,10,4"}
    )
    cluster = Offline(
        cut, *(hami_nvidia_node(form, form=form) for form in ("csv7", "csv9", "json"))
    )

    labels = cluster.labels(pod("p", {GPU: 1}))

    assert labels == {"cut": "unreadable", "csv7": "fits", "csv9": "fits", "json": "fits"}
    assert [problem.cause for problem in cluster.cache.view("cut").problems] == ["unreadable"]


def test_a_damaged_assignment_sidelines_its_node_until_the_pod_goes():
    damaged = {"hami.io/vgpu-devices-allocated": "GPU-a-0,NVIDIA,lots"}
    owner = hami_pod("owner", "a", [device_id("a", 0)], 100, annotations=damaged)
    cluster = Offline(hami_nvidia_node("a"), hami_nvidia_node("b"), owner)
    assert cluster.labels(pod("p", {GPU: 1})) == {"a": "unreadable", "b": "fits"}

    cluster.delete(owner)

    assert cluster.passing(pod("p", {GPU: 1})) == ["a", "b"]


def test_an_assignment_on_an_unbound_pod_counts_for_nothing():
    unbound = hami_pod("unbound", "a", [device_id("a", 0)], 81559)
    del unbound["spec"]["nodeName"]

    assert Offline(hami_nvidia_node("a"), unbound).passing(pod("p", {GPU: 8})) == ["a"]


def test_an_assumed_pod_outlasts_relists_and_stale_events():
    first = pod("first", {GPU: 1, GPU_MEMORY: 60000})
    second = pod("second", {GPU: 1, GPU_MEMORY: 60000})
    cluster = Offline(hami_nvidia_node("a", devices=1), first)
    cluster.assume(first, "a")

    cluster.cache.keep_only_pods(set())
    cluster.put(first)
    cluster.wait(3600)
    assert cluster.labels(second) == {"a": "busy"}

    cluster.cache.forget(first["metadata"]["uid"])
    assert cluster.labels(second) == {"a": "fits"}


def test_forgetting_a_pod_that_the_watch_has_confirmed_frees_nothing():
    first = pod("first", {GPU: 8})
    cluster = Offline(hami_nvidia_node("a"))
    cluster.bind(first)

    cluster.cache.forget(first["metadata"]["uid"])

    assert cluster.labels(pod("second", {GPU: 1})) == {"a": "busy"}


def test_changes_are_listed_since_a_generation():
    cluster = Offline(*(hami_nvidia_node(name) for name in "abc"))
    generation = cluster.cache.generation

    cluster.put(pod("p", {"cpu": 1}, node="a"))
    cluster.cache.delete_node("c")

    assert sorted(cluster.cache.changed_since(generation)) == ["a", "c"]
    assert cluster.cache.changed_since(cluster.cache.generation) == []


def test_a_pod_deleted_unseen_during_its_bind_does_not_stay_pending():
    first = pod("first", {GPU: 1})
    cluster = Offline(hami_nvidia_node("a"), first)
    cluster.assume(first, "a")

    cluster.cache.keep_only_pods(set())
    cluster.cache.forget(first["metadata"]["uid"])

    assert cluster.cache.pending == {}


def test_a_node_recreated_unseen_inherits_nothing():
    cluster = Offline(hami_nvidia_node("a", slots=1))
    recreated = stock_nvidia_node("a")
    recreated["metadata"]["uid"] = "new"

    cluster.put(recreated)

    assert cluster.labels(pod("p", {GPU: 1})) == {"a": "fits"}


def test_damaged_assignments_share_one_reason_and_the_node_names_the_pod():
    cluster = Offline(hami_nvidia_node("a"), hami_nvidia_node("b"))
    for name in "ab":
        damaged = {"hami.io/vgpu-devices-allocated": f"GPU-0,NVIDIA,{name},0:;"}
        cluster.put(hami_pod(f"on-{name}", name, ["GPU-0"], 100, annotations=damaged))

    assert len(set(cluster.verdicts(pod("p", {GPU: 1})).values())) == 1
    assert cluster.cache.view("a").notes == (
        "default/on-a: cannot parse its assignment: 'a' is not a number",
    )


def test_a_lock_or_a_handshake_costs_no_recount():
    cluster = Offline(hami_nvidia_node("a", form="csv9"))
    cluster.cache.settle()
    recounted = []
    cluster.cache._shelves.recount = lambda host, *_: recounted.append(host)
    passing = {"hami.io/mutex.lock": "now", "hami.io/node-handshake": "Reported later"}

    cluster.put(hami_nvidia_node("a", form="csv9", annotations=passing))
    cluster.cache.settle()

    assert recounted == []
    assert cluster.cache.view("a").locks == {"hami.io/mutex.lock": "now"}


def test_the_work_on_a_node_does_not_grow_with_its_replicas():
    cluster = Offline(stock_nvidia_node("a", devices=1, resources={GPU: 200_000}))
    cluster.put(pod("p", {GPU: 1}, node="a"))

    tracemalloc.start()
    cluster.cache.settle()
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert peak_bytes < 2**20
    assert cluster.cache.devices("a")[0].used_slots == 1


def test_many_names_find_the_same_rows_as_each_alone_while_nodes_come_and_go():
    nodes = [stock_nvidia_node(f"n{number}") for number in range(200)]
    cluster = Offline()
    hosts, names = cluster.cache.hosts, ["", *(f"n{number}" for number in range(300, -1, -1))]

    def found():
        rows = hosts.rows(names).tolist()
        assert rows == [hosts.rows([name])[0] for name in names]
        return sum(map(bool, rows))

    assert found() == 0
    cluster.put(*nodes)
    assert found() == 200
    for node in nodes[::4]:
        cluster.cache.delete_node(node["metadata"]["name"])
    assert found() == 150
    cluster.put(stock_nvidia_node("n300"))
    assert found() == 151
