import json

import pytest

from extender.sandbox.nodes import device_id, hami_nvidia_node, stock_nvidia_node
from extender.sandbox.pods import container, hami_pod, pod
from extender.scheduling.reasons import Reason
from tests.offline import GPU, GPU_MEMORY, LLAMA_8B, Offline, as_pod

SLICE = {GPU: 1, GPU_MEMORY: 20000}
PREFERS_ZONE = {
    "nodeAffinity": {
        "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": {}}]
    }
}


def holding(node, *indexes, memory_mib=81559):
    return hami_pod(f"on-{node}", node, [device_id(node, at) for at in indexes], memory_mib)


def test_devices_come_from_one_numa_node_where_possible():
    cluster = Offline(hami_nvidia_node("a", unhealthy=[0]), holding("a", 1))

    assert cluster.bind(pod("p", {GPU: 3})) == [4, 5, 6]


def test_numa_bind_refuses_a_set_that_would_straddle():
    cluster = Offline(hami_nvidia_node("a"), holding("a", 0, 1, 4, 5))
    bound = pod("p", {GPU: 3}, annotations={"nvidia.com/numa-bind": "true"})

    assert cluster.labels(bound) == {"a": "busy"}
    assert len(cluster.bind(pod("q", {GPU: 3}))) == 3


def test_the_best_linked_pair_is_chosen():
    ids = [device_id("a", at) for at in range(8)]
    scores = [
        {"uuid": a, "score": {b: 1200 if {a, b} == {ids[1], ids[3]} else 20 for b in ids if b != a}}
        for a in ids
    ]
    linked = hami_nvidia_node("a", annotations={"hami.io/node-nvidia-score": json.dumps(scores)})

    assert Offline(linked).bind(pod("p", {GPU: 2})) == [1, 3]


def test_selectors_choose_and_exclude_devices():
    cluster = Offline(hami_nvidia_node("a", devices=2), hami_nvidia_node("b", devices=2))
    only = pod("p", SLICE, annotations={"nvidia.com/use-gpuuuid": device_id("b", 1)})
    not_first = pod("q", SLICE, annotations={"nvidia.com/nouse-gpuuuid": device_id("a", 0)})

    assert cluster.passing(only) == ["b"]
    assert (cluster.bind(only), cluster.bind(not_first, "a")) == ([1], [1])


@pytest.mark.parametrize(("policy", "shares"), [("binpack", True), ("spread", False)])
def test_a_pod_may_ask_to_pack_or_spread(policy, shares):
    cluster = Offline(hami_nvidia_node("a"), hami_nvidia_node("b"), holding("b", 5, memory_mib=100))
    policies = {"hami.io/node-scheduler-policy": policy, "hami.io/gpu-scheduler-policy": policy}
    asking = pod("p", SLICE, annotations=policies)

    assert (cluster.pick(asking) == "b") == shares
    assert (cluster.bind(asking, "b") == [5]) == shares


def test_spreading_gives_way_when_it_would_crowd_out_the_next_container():
    def sized(*sizes):
        return [container(f"c{at}", {GPU: 1, GPU_MEMORY: size}) for at, size in enumerate(sizes)]

    small = hami_nvidia_node("a", devices=2, model="Test", memory_mib=10000)
    cluster = Offline(small, holding("a", 0, memory_mib=4000))
    spread = {"hami.io/gpu-scheduler-policy": "spread"}

    cluster.bind(pod("p", containers=sized(6000, 5000, 5000), annotations=spread))

    assert [each.used_memory_mib for each in cluster.cache.devices("a").values()] == [10000, 10000]


def test_a_burst_is_spread_by_what_was_just_recommended():
    cluster = Offline(*(hami_nvidia_node(name, devices=2, memory_mib=80000) for name in "abcd"))
    burst = [pod(f"p{at}", SLICE) for at in range(32)]

    picks = [cluster.pick(each) for each in burst]
    outcomes = [cluster.assume(each, at) for each, at in zip(burst[::-1], picks[::-1], strict=True)]

    assert [each for each in outcomes if isinstance(each, Reason)] == []


def test_a_long_queue_for_a_lock_sends_pods_elsewhere():
    cluster = Offline(hami_nvidia_node("a"), hami_nvidia_node("b"))

    picks = [cluster.pick(pod(f"p{at}", {GPU: 1, GPU_MEMORY: 100})) for at in range(30)]

    assert abs(picks.count("a") - picks.count("b")) <= 2


def test_a_node_whose_lock_is_stuck_comes_last():
    lock = {"hami.io/mutex.lock": "2027-01-01T00:00:00Z,default,on-a"}
    cluster = Offline(hami_nvidia_node("a", annotations=lock), hami_nvidia_node("b"))
    cluster.put(holding("a", 0, memory_mib=100))
    assert cluster.pick(pod("p", SLICE)) == "a"

    cluster.wait(10)

    assert cluster.pick(pod("p", SLICE)) == "b"


def test_a_tight_fit_passes_but_scores_below_a_safe_one():
    asking = pod("p", {GPU: 8}, training=LLAMA_8B)
    roomy = Offline(stock_nvidia_node("roomy"))
    need = roomy.scheduler.request(as_pod(asking)).check.training.demand(None).need_bytes
    roomy.put(stock_nvidia_node("tight", model="Test", memory_mib=need >> 20))

    scores = roomy.scores(asking, roomy.passing(asking))

    assert scores["roomy"] == 10
    assert 0 < scores["tight"] <= 5


def test_a_shortlist_keeps_the_best_unless_the_pod_has_preferences():
    nodes = [hami_nvidia_node(name) for name in "abcde"]
    cluster = Offline(*nodes, holding("d", 0, memory_mib=100), scheduling={"shortlist": 2})

    shortlist = cluster.passing(pod("p", SLICE))
    choosy = pod("q", SLICE, affinity=PREFERS_ZONE)

    assert (len(shortlist), "d" in shortlist) == (2, True)
    assert cluster.passing(choosy) == list("abcde")
    assert len(set(cluster.scores(choosy).values())) == 1
