import pytest

from extender.sandbox.nodes import (
    device_id,
    hami_nvidia_node,
    node,
    openfuyao_node,
    stock_nvidia_node,
)
from extender.sandbox.pods import container, hami_pod, pod
from extender.scheduling.reasons import BUSY
from tests.offline import GPU, GPU_CORES, GPU_MEMORY, LLAMA_8B, Offline, as_pod

UNSHARDED_70B = {"model": "llama-3.1-70b", "seqLen": 8192, "parallelism": {"dp": 8, "zero": 0}}


def small_node(name="a", memory_mib=16000, devices=1, **options):
    return hami_nvidia_node(name, devices=devices, model="Test", memory_mib=memory_mib, **options)


def share(memory_mib, **more):
    return {GPU: 1, GPU_MEMORY: memory_mib, **more}


def test_each_node_gets_its_own_reason():
    cluster = Offline(
        hami_nvidia_node("idle"),
        stock_nvidia_node("stock"),
        stock_nvidia_node("busy"),
        pod("other", {GPU: 1}, node="busy"),
        hami_nvidia_node("sick", unhealthy=[2]),
        hami_nvidia_node("four", devices=4),
        hami_nvidia_node("a10", model="NVIDIA A10", memory_mib=23028),
        hami_nvidia_node("no-cpu", cpu=2),
        openfuyao_node("npu"),
        node("plain"),
    )

    assert cluster.labels(pod("p", {GPU: 8, "cpu": 4}, training=LLAMA_8B)) == {
        "idle": "fits",
        "stock": "fits",
        "busy": "busy",
        "sick": "unhealthy",
        "four": "too_few_devices",
        "a10": "memory",
        "no-cpu": "host_busy",
        "npu": "no_devices",
        "plain": "no_devices",
    }


def test_a_few_offered_nodes_get_the_verdicts_that_a_sweep_gives():
    cluster = Offline(*(small_node(f"n{at}", 1000 * at) for at in range(1, 60)))
    cluster.put(small_node("n42", 42000, unhealthy=[0]))
    asking = pod("p", share(30000))
    swept = cluster.verdicts(asking)

    few = ["n40", "n2", "n42"]

    assert cluster.verdicts(asking, few) == {name: swept[name] for name in few}
    assert [cluster.labels(asking)[name] for name in few] == ["fits", "too_small", "unhealthy"]


def test_a_memory_refusal_gives_both_figures():
    (reason,) = (
        Offline(stock_nvidia_node("a"))
        .verdicts(pod("p", {GPU: 8}, training=UNSHARDED_70B))
        .values()
    )

    assert reason.never
    assert reason.text.startswith("needs 1")
    assert reason.text.endswith(" GiB per device, exceeding the 79 GiB usable on H100")


def test_a_job_is_judged_against_its_slice():
    sliced = pod("p", {GPU: 8, GPU_MEMORY: 20480}, training=LLAMA_8B)

    reason = Offline(hami_nvidia_node("a")).verdicts(sliced)["a"]

    assert reason.text.endswith("exceeding the 20 GiB usable on its slice of H100")


def test_an_auto_slice_is_sized_by_the_analysis():
    cluster = Offline(hami_nvidia_node("a"))
    auto = pod("p", {GPU: 8}, training=LLAMA_8B, annotations={"xpu-extender.io/slice": "auto"})

    (finding,) = cluster.assume(auto, "a").memory

    taken = cluster.cache.devices("a")[0].used_memory_mib << 20
    assert finding.verdict == "FITS"
    assert finding.need_bytes < taken < 1.5 * finding.need_bytes
    assert cluster.passing(pod("q", share(4000))) == ["a"]


@pytest.mark.parametrize(
    ("annotations", "scheduling", "label"),
    [
        ({}, {}, "memory"),
        ({"xpu-extender.io/memory-check": "Warn "}, {}, "fits"),
        ({"xpu-extender.io/memory-check": "off"}, {}, "bad_request"),
        ({}, {"memoryCheck": "observe"}, "fits"),
        ({}, {"memoryCheck": "observe", "enforceNamespaces": ["default"]}, "memory"),
    ],
)
def test_who_may_overrule_the_analysis(annotations, scheduling, label):
    cluster = Offline(stock_nvidia_node("a"), scheduling=scheduling)

    asking = pod("p", {GPU: 8}, training=UNSHARDED_70B, annotations=annotations)

    assert cluster.labels(asking) == {"a": label}


def test_capacity_is_enforced_even_when_observing():
    cluster = Offline(small_node(), scheduling={"memoryCheck": "observe"})

    assert cluster.labels(pod("p", share(16001))) == {"a": "too_small"}


def test_a_spec_read_from_the_command_line_refuses_only_where_the_operator_says():
    flags = (
        "pretrain_gpt.py --num-layers 80 --hidden-size 8192 --num-attention-heads 64 --bf16 "
        "--seq-length 8192 --micro-batch-size 1 --global-batch-size 8 --vocab-size 128256"
    )
    command = ["torchrun", "--nnodes", "1", "--nproc_per_node", "8", *flags.split()]
    asking = pod("p", containers=[container("main", {GPU: 8}, command=command)])

    by_default = Offline(stock_nvidia_node("a"))
    opted_in = Offline(stock_nvidia_node("a"), scheduling={"inferNamespaces": ["default"]})

    assert [finding.verdict for finding in by_default.assume(asking, "a").memory] == ["EXCEEDS"]
    assert opted_in.labels(asking) == {"a": "memory"}


def test_a_bad_spec_is_refused_by_its_field():
    asking = pod("p", {GPU: 8}, training={**LLAMA_8B, "microbach": 1})

    reason = Offline(stock_nvidia_node("a")).verdicts(asking)["a"]

    assert reason.never
    assert "microbach" in reason.text
    assert "microBatch" in reason.text


def test_a_pod_with_no_devices_passes_untouched():
    cluster = Offline(node("a", cpu=1), hami_nvidia_node("b", unhealthy=range(8)))

    assert cluster.passing(pod("p", {"cpu": 2}), ["a", "b", "unseen"]) == ["a", "b", "unseen"]
    assert cluster.assume(pod("p", {"cpu": 2}), "b").assignment.annotations == {}


def test_f01_of_two_pods_that_pass_only_one_is_bound():
    cluster = Offline(small_node(memory_mib=20000))
    first, second = pod("first", share(15000)), pod("second", share(15000))
    assert cluster.passing(first) == cluster.passing(second) == ["a"]

    outcomes = cluster.assume(second, "a"), cluster.assume(first, "a")

    assert outcomes[0].pod.spec.node_name == "a"
    assert outcomes[1] == BUSY
    assert cluster.cache.devices("a")[0].used_memory_mib == 15000


@pytest.mark.parametrize("ending", ["deleted", "silence"])
def test_f03_repeated_filters_leave_one_claim_that_goes_with_the_pod_or_in_time(ending):
    asking = pod("p", share(9000))
    cluster = Offline(small_node(), asking)
    for _ in range(5):
        assert cluster.passing(asking) == ["a"]
        cluster.scheduler.adviser.follow_up()
    assert len(cluster.cache.ledger) == 1

    cluster.delete(asking) if ending == "deleted" else cluster.wait(5)

    assert len(cluster.cache.ledger) == 0


def test_f04_init_containers_take_turns_and_sidecars_add_up():
    inits = [container(f"init-{at}", share(10000)) for at in range(3)]
    sidecar = [container("sidecar", share(9000), restartPolicy="Always")]
    cluster = Offline(small_node("one"), small_node("two", devices=2))

    with_sidecar = pod("q", share(8000), initContainers=sidecar)
    assert cluster.labels(with_sidecar) == {"one": "too_few_devices", "two": "fits"}
    assert cluster.bind(pod("p", share(8000), initContainers=inits), "one") == [0]
    assert cluster.cache.devices("one")[0].used_memory_mib == 10000


@pytest.mark.parametrize(
    ("amount", "label"),
    [("3k", "fits"), ("3000", "fits"), ("16Gi", "bad_request"), ("1" + "0" * 19, "bad_request")],
)
def test_f15_a_suffix_on_a_mib_resource(amount, label):
    assert Offline(small_node(memory_mib=4000)).labels(pod("p", share(amount))) == {"a": label}


def test_f21_a_reply_says_when_the_node_that_fits_was_not_offered():
    cluster = Offline(small_node("a"), small_node("b"), hami_nvidia_node("big"))

    verdicts = cluster.verdicts(pod("p", share(70000)), ["a", "b"])

    assert list(verdicts) == ["a", "b"]
    assert verdicts["a"].text.endswith("(big would fit, but was not offered)")


def test_f22_eviction_is_offered_only_where_it_helps():
    on_x = hami_pod("on-x", "x", [device_id("x", 0)], 40000)
    on_y = [hami_pod(name, "y", [device_id("y", 0)], 30000) for name in ("first", "second")]
    cluster = Offline(small_node("x", 40000), small_node("y", 80000), on_x, *on_y)
    asking = pod("p", share(70000))

    def preempt(**victims):
        uids = {name: [each["metadata"]["uid"] for each in pods] for name, pods in victims.items()}
        return cluster.scheduler.preempt(as_pod(asking), uids)

    assert preempt(x=[on_x], y=on_y) == ["y"]
    assert preempt(x=[], y=on_y[:1]) == []
    assert {name: why.never for name, why in cluster.verdicts(asking).items()} == {
        "x": True,
        "y": False,
    }


def test_f23_a_refused_pod_is_woken_once_when_room_returns():
    first, second = pod("first", share(9000)), pod("second", share(9000))
    cluster = Offline(small_node(), first, second)
    cluster.assume(first, "a")
    assert cluster.passing(second) == []
    cluster.put(node("irrelevant"))
    assert cluster.woken() == []

    cluster.cache.forget(first["metadata"]["uid"])

    assert [cluster.woken(), cluster.woken()] == [["second"], []]


def test_a_waiting_pod_is_listed_with_its_reasons_until_it_goes():
    asking = pod("p", {GPU: 8})
    cluster = Offline(hami_nvidia_node("a", devices=4), hami_nvidia_node("b", devices=4), asking)
    cluster.passing(asking)
    cluster.passing(pod("never-seen", {GPU: 8}))
    cluster.wait(10)

    (waiting,) = cluster.scheduler.waiting()
    cluster.delete(asking)

    assert (waiting.pod.key, waiting.pod.devices, waiting.reasons[0][1]) == ("default/p", 8, 2)
    assert cluster.scheduler.waiting() == []


def test_a_pod_that_kube_scheduler_turned_away_itself_is_listed_too():
    asking = pod("p", {GPU: 8})
    said = "0/2 nodes are available: 2 Insufficient nvidia.com/gpu."
    asking["status"]["conditions"] = [{"type": "PodScheduled", "message": said}]

    assert [each.reasons for each in Offline(asking).scheduler.waiting()] == [((said, 0),)]


def test_an_exclusive_pod_neither_joins_nor_is_joined():
    cluster = Offline(small_node(devices=2))
    cluster.bind(pod("guest", share(1000)))
    cluster.bind(pod("alone", share(1000, **{GPU_CORES: 100})))

    assert cluster.labels(pod("p", share(1000, **{GPU_CORES: 100}))) == {"a": "busy"}
    assert cluster.labels(pod("q", {GPU: 2, GPU_MEMORY: 1000})) == {"a": "busy"}


def test_slots_run_out_before_memory():
    cluster = Offline(small_node(slots=2))
    cluster.bind(pod("first", share(10)))
    cluster.bind(pod("second", share(10)))

    assert cluster.labels(pod("third", share(10))) == {"a": "busy"}


def test_slices_of_one_chip_must_agree_on_their_policy():
    def asking(name, policy):
        limits = {
            "huawei.com/vnpu-number": 1,
            "huawei.com/vnpu-cores": 10,
            "huawei.com/vnpu-memory.1Gi": 4,
        }
        return pod(name, limits, annotations={"huawei.com/vnpu-soft-scheduler-policy": policy})

    cluster = Offline(openfuyao_node("a", devices=1))
    cluster.bind(asking("first", "elastic"))

    assert cluster.labels(asking("same", "elastic")) == {"a": "fits"}
    assert cluster.labels(asking("other", "fixed-share")) == {"a": "busy"}
