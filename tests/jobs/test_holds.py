import random

import pytest

from extender.sandbox.nodes import hami_nvidia_node, stock_amd_node, stock_nvidia_node
from extender.sandbox.pods import pod
from extender.scheduling.request import SLICE_ANNOTATION as SLICE
from tests.jobs.gangs import A100, KEEP_WITHIN, job, mpi_job, pytorch_job, racks, run, why
from tests.offline import GPU, GPU_MEMORY, Offline, as_pod


def test_f19_of_two_gangs_one_gets_everything_and_the_other_holds_nothing():
    first, second = job("first", 8), job("second", 8)
    cluster = Offline(*racks(a=8), *first, *second)

    for winner, loser in zip(first, second, strict=True):
        run(cluster, [winner])
        assert cluster.passing(loser) == []
        assert len(cluster.cache.ledger) == 1

    assert {
        each.job for name in cluster.cache.names() for each in cluster.cache.view(name).pods
    } == {"default/first"}


def test_f19_holds_expire_if_the_rest_never_comes_and_waiting_pods_are_woken():
    lone = pod("lone", {GPU: 8})
    cluster = Offline(*racks(a=4), lone)
    run(cluster, job("partial", 4)[:1])
    assert set(cluster.labels(lone).values()) == {"busy", "held"}
    cluster.wait(59)
    assert cluster.woken() == []

    cluster.wait(1)

    assert cluster.woken() == ["lone"]
    assert len(cluster.passing(lone)) == 3


def test_holds_go_with_the_jobs_pods():
    pods = job("j", 2)
    cluster = Offline(*racks(a=2), *pods)
    cluster.passing(pods[0])

    for each in pods:
        cluster.delete(each)
    cluster.woken()

    assert len(cluster.cache.ledger) == 0


@pytest.mark.parametrize("seed", range(5))
def test_f20_ranks_share_racks_in_order_however_they_arrive(seed):
    chance, pods, nodes = random.Random(seed), job("j", 8), racks(a=4, b=4)
    chance.shuffle(pods)
    chance.shuffle(nodes)

    placed = run(Offline(*nodes, *pods), pods)

    by_rank = "".join(placed[f"j-{rank}"][0] for rank in range(8))
    assert by_rank in ("aaaabbbb", "bbbbaaaa")


def test_a_job_that_does_not_fit_is_told_how_close_it_came():
    pods = job("j", 8)
    cluster = Offline(*racks(a=4, b=2), pod("other", {GPU: 1}, node="a-0"))

    assert cluster.passing(pods[0]) == []
    assert why(cluster, pods[3], "b-0") == "job default/j needs 8 pods, and only 5 fit on H100"
    assert why(cluster, pods[3], "a-0") == "devices are in use"
    assert len(cluster.cache.ledger) == 0


def test_a_blocked_job_is_planned_again_only_after_a_relevant_change(monkeypatch):
    from extender.scheduling.jobs import holds

    drafts, draft = [], holds.draft
    monkeypatch.setattr(holds, "draft", lambda *args: drafts.append(1) or draft(*args))
    pods, other = job("j", 3), pod("other", {GPU: 1}, node="a-0")
    cluster = Offline(*racks(a=3), other, *pods)
    for each in pods:
        cluster.passing(each)
        cluster.put(pod(f"cpu-{each['metadata']['name']}", {"cpu": 1}, node="a-1"))
    assert (cluster.woken(), len(drafts)) == ([], 1)

    cluster.delete(other)

    assert (cluster.woken(), len(drafts)) == (["j-0", "j-1", "j-2"], 2)


def test_keep_within_is_a_hard_limit():
    cluster = Offline(*racks(a=3, b=3, c=4), stock_nvidia_node("unlabelled"))
    too_big = job("big", 5, annotations={KEEP_WITHIN: "Rack"})
    no_spec = job("plain", 4, annotations={KEEP_WITHIN: "rack"}, training=None)
    for each in no_spec:
        each["spec"]["containers"][0]["env"] = [{"name": "PET_NNODES", "value": "4"}]

    assert why(cluster, too_big[0], "a-0").endswith("5 pods in one rack, and only 4 fit on H100")
    assert set(run(cluster, no_spec).values()) == {f"c-{at}" for at in range(4)}


def test_keep_within_on_the_master_alone_binds_the_workers_before_and_after_it_is_bound():
    master, *workers = pytorch_job(2, {GPU: 8}, {GPU: 8}, annotations={KEEP_WITHIN: "rack"})
    cluster = Offline(*racks(a=2, b=2), master, *workers)
    assert cluster.passing(master) == []

    cluster.put(stock_nvidia_node("a-2", rack="a"))
    run(cluster, [master])
    cluster.cache.delete_node(*cluster.passing(workers[1]))

    assert why(cluster, workers[0], "b-0").endswith("3 pods in one rack, and only 2 fit on H100")


def test_nodes_without_labels_are_within_nothing():
    cluster = Offline(stock_nvidia_node("a"), stock_nvidia_node("b"))

    assert cluster.passing(job("j", 2, annotations={KEEP_WITHIN: "zone"})[0]) == []
    assert len(run(cluster, job("free", 2))) == 2


def test_a_job_never_mixes_models():
    a100s = [stock_nvidia_node(f"a100-{at}", rack="a", **A100) for at in range(3)]
    cluster = Offline(*racks(a=2), *a100s, stock_amd_node("amd", rack="a"))

    assert why(cluster, job("four", 4)[0], "a-0").endswith("only 3 fit on A100 80GB")
    assert set(run(cluster, job("three", 3)).values()) == {"a100-0", "a100-1", "a100-2"}


def test_a_job_on_the_host_network_keeps_to_nodes_with_a_fabric():
    rdma = [
        stock_nvidia_node(f"rdma-{at}", rack=str(at), resources={"rdma/ib": 1}) for at in (0, 1)
    ]
    cluster = Offline(*racks(a=2), *rdma)

    assert cluster.passing(job("three", 3, hostNetwork=True)[0]) == []
    assert set(run(cluster, job("two", 2, hostNetwork=True)).values()) == {"rdma-0", "rdma-1"}


def test_cpu_counts_towards_a_plan_and_is_held_too():
    cluster = Offline(*racks(a=2))
    assert cluster.passing(job("hungry", 4, {GPU: 1, "cpu": 100})[0]) == []

    cluster.passing(job("j", 2, {GPU: 1, "cpu": 100})[0])

    assert cluster.labels(pod("batch", {"cpu": 64})) == {"a-0": "held", "a-1": "held"}


def test_slices_are_planned_and_held():
    pods = job(
        "j", 4, {GPU: 1, GPU_MEMORY: 40000}, annotations={"xpu-extender.io/memory-check": "warn"}
    )
    cluster = Offline(hami_nvidia_node("a", devices=2))
    run(cluster, pods[:1])
    assert cluster.labels(pod("p", {GPU: 1, GPU_MEMORY: 2000})) == {"a": "held"}

    run(cluster, pods[1:])

    assert [each.used_memory_mib for each in cluster.cache.devices("a").values()] == [80000] * 2


def test_holds_give_way_to_a_job_of_higher_priority():
    low, high = job("low", 3), job("high", 3, priority=10)
    cluster = Offline(*racks(a=4), *low, *high)
    assert len(cluster.passing(low[0])) == 1
    cluster.wait(10)

    run(cluster, high[:1])

    assert cluster.passing(low[1]) == []
    assert len(run(cluster, high[1:])) == 2


@pytest.mark.parametrize("mishap", ["lost", "taken", "sick", "not offered"])
def test_a_job_is_planned_again_around_its_bound_ranks(mishap):
    pods = job("j", 4)
    cluster = Offline(*racks(hami_nvidia_node, a=5, b=8), *pods)
    bound = run(cluster, pods[:2])
    (planned,) = cluster.passing(pods[3])
    cluster.wait(10)
    names = cluster.cache.names()
    if mishap == "lost":
        cluster.cache.delete_node(planned)
    elif mishap == "taken":
        cluster.put(pod("foreign", {GPU: 1}, node=planned))
    elif mishap == "sick":
        cluster.put(hami_nvidia_node(planned, rack="a", unhealthy=[0]))
    else:
        names.remove(planned)

    rest = [node for each in pods[2:] for node in cluster.passing(each, names)]

    assert {*bound.values(), *rest} == {f"a-{at}" for at in range(5)} - {planned}


def test_after_a_restart_a_partly_bound_job_gets_its_holds_back_beside_its_ranks():
    pods = job("j", 4)
    for each, node in zip(pods, ["b-0", "b-1"], strict=False):
        each["spec"]["nodeName"] = node
    cluster = Offline(*racks(a=2, b=4), *pods)

    cluster.scheduler.holds.restore(cluster.scheduler.request(as_pod(pods[2])))

    assert cluster.passing(pod("rival", {GPU: 8})) == ["a-0", "a-1"]


def test_a_master_with_other_needs_is_planned_by_them():
    pods = pytorch_job(3, {GPU: 4, "cpu": 200}, {GPU: 4, "cpu": 30})
    nodes = [stock_nvidia_node("big", cpu=210, rack="a"), *racks(a=2)]

    placed = run(Offline(*nodes, *pods), pods)

    assert placed["master-0"] == "big"
    assert "big" not in [placed[f"worker-{at}"] for at in range(3)]


def test_a_master_that_fits_waits_if_its_workers_do_not():
    pods = pytorch_job(2, {GPU: 8}, {GPU: 8, "cpu": 200})
    cluster = Offline(*racks(a=4), stock_nvidia_node("big", cpu=210), *pods)

    assert why(cluster, pods[0], "a-0").endswith("needs 3 pods, and only 2 fit on H100")


def test_a_master_tied_to_one_node_does_not_confine_its_workers():
    pods = pytorch_job(2, {GPU: 8}, {GPU: 8}, nodeSelector={"head": "yes"})
    cluster = Offline(*racks(a=2), stock_nvidia_node("head", labels={"head": "yes"}), *pods)

    assert cluster.passing(pods[0], ["head"]) == ["head"]
    assert set(run(cluster, pods[1:]).values()) == {"a-0", "a-1"}


@pytest.mark.parametrize("nodes", [2, 3])
def test_a_launcher_waits_until_its_workers_fit(nodes):
    launcher, *workers = mpi_job(3)
    cluster = Offline(*racks(a=nodes), launcher, *workers)

    assert len(cluster.passing(launcher)) == (3 if nodes == 3 else 0)


def test_a_call_about_a_nominated_node_neither_makes_nor_drops_a_plan():
    pods = job("j", 2)
    cluster = Offline(*racks(a=2, b=3))
    pods[0]["status"]["nominatedNodeName"] = "b-0"
    assert (cluster.passing(pods[0], ["b-0"]), len(cluster.cache.ledger)) == ([], 0)
    (planned,) = cluster.passing(pods[1])
    claim = cluster.cache.ledger.get(cluster.scheduler.request(as_pod(pods[1])).member.key)

    assert cluster.passing(pods[0], ["b-0"]) == []
    assert sorted(cluster.cache.hosts.name[claim.hosts]) == ["a-0", "a-1"]
    assert cluster.passing(pods[1]) == [planned]


def test_pods_that_each_preempted_for_a_node_are_planned_onto_them():
    pods = job("j", 2)
    for each, node in zip(pods, ["a-1", "a-0"], strict=True):
        each["status"]["nominatedNodeName"] = node
    cluster = Offline(*racks(a=2), *pods)

    assert [cluster.passing(pods[0], ["a-1"]) for _ in range(2)] == [[], ["a-1"]]
    assert cluster.passing(pods[1], ["a-0"]) == ["a-0"]


def test_pods_that_repel_each_other_get_a_node_each():
    rule = {
        "topologyKey": "kubernetes.io/hostname",
        "labelSelector": {"matchLabels": {"batch.kubernetes.io/job-name": "j"}},
    }
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [rule]}}

    placed = run(Offline(*racks(a=3)), job("j", 3, {GPU: 4}, affinity=apart))

    assert len(set(placed.values())) == 3


def test_pods_tied_to_nodes_by_their_volumes_all_find_them():
    pods = job("j", 3)
    for rank, each in enumerate(pods):
        each["spec"]["volumes"] = [{"persistentVolumeClaim": {"claimName": f"scratch-{rank}"}}]
    cluster = Offline(*racks(a=4), *pods)
    offers = dict(zip(["a-3", "a-0", "a-2"], pods, strict=True))
    for node, each in offers.items():
        cluster.passing(each, [node])

    assert [cluster.passing(each, [node]) for node, each in offers.items()] == [[n] for n in offers]


def test_a_job_that_says_nothing_of_itself_is_not_a_gang():
    sweep = job("sweep", 100, training=None)

    assert Offline(*racks(a=2)).passing(sweep[0]) == ["a-0", "a-1"]


def test_stages_that_compete_for_the_same_nodes_are_not_counted_twice():
    spec = {"model": "llama-3.1-70b", "seqLen": 8192, "parallelism": {"tp": 8, "pp": 4, "dp": 3}}
    pods = job("j", 12, training={**spec, "recompute": "full"}, annotations={SLICE: "auto"})

    assert why(Offline(*racks(hami_nvidia_node, a=5)), pods[0], "a-0").endswith("5 fit on H100")


def test_workers_with_no_spec_of_their_own_get_the_places_that_their_master_held():
    master, *workers = pytorch_job(2, {GPU: 8}, {GPU: 8})
    for each in workers:
        each["metadata"]["annotations"] = {}

    placed = run(Offline(*racks(a=2, b=3), master, *workers), [master, *workers])

    assert sorted(placed.values()) == ["b-0", "b-1", "b-2"]


def test_a_job_refused_for_nodes_that_we_had_not_seen_is_woken_once_we_do():
    pods = job("j", 2)
    cluster = Offline(*pods)
    assert cluster.passing(pods[0], ["a-0", "a-1"]) == []

    cluster.put(*racks(a=2))

    assert cluster.woken() == ["j-0"]


def test_a_pod_that_waits_minutes_for_its_volumes_keeps_its_place():
    pods = job("j", 2)
    cluster = Offline(*racks(a=2), *pods, scheduling={"holdSeconds": 600})
    (taken,) = cluster.passing(pods[0])
    (other,) = {"a-0", "a-1"} - {taken}

    cluster.wait(120)

    assert cluster.passing(pods[1], [other]) == [other]
