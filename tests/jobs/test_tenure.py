"""A job that does not get on cannot keep the cluster from others."""

import json

from extender.sandbox.pods import pod
from extender.workloads.membership import Role, membership
from tests.jobs.gangs import job, mpi_job, racks, run
from tests.offline import GPU, Offline, as_pod

RIVAL = pod("rival", {GPU: 8})


def test_a_job_that_trickles_in_loses_its_holds_and_is_still_placed_by_its_plan():
    pods = job("slow", 8)
    cluster = Offline(*racks(a=4, b=4))
    placed, room_for_others = {}, []

    for each in pods[:6]:
        placed |= run(cluster, [each])
        room_for_others.append(len(cluster.passing(RIVAL)))
        cluster.wait(40)
        cluster.woken()

    assert room_for_others == [0, 0, 5, 4, 3, 2]
    assert len({placed[f"slow-{rank}"][0] for rank in range(4)}) == 1


def test_a_job_that_binds_a_pod_a_second_keeps_its_holds_to_the_end():
    pods = job("steady", 16)
    cluster = Offline(*racks(a=16), scheduling={"holdSeconds": 3})

    for each in pods:
        run(cluster, [each])
        cluster.wait(1)
        assert cluster.passing(RIVAL) == []


def test_binds_that_keep_failing_keep_the_place_but_buy_no_time():
    pods = job("doomed", 2)
    cluster = Offline(*racks(a=2), *pods)
    room_for_others = []

    for _ in range(5):
        (node,) = cluster.passing(pods[0])
        cluster.assume(pods[0], node)
        cluster.cache.forget(pods[0]["metadata"]["uid"])
        room_for_others.append(len(cluster.passing(RIVAL)))
        cluster.wait(25)

    assert room_for_others == [0, 0, 0, 2, 2]


def test_a_job_may_hold_again_after_its_rest():
    pods = job("late", 3)
    cluster = Offline(*racks(a=3), *pods)
    cluster.passing(pods[0])
    cluster.wait(60 + 4 * 60)

    cluster.passing(pods[0])

    assert cluster.passing(RIVAL) == []


def test_a_job_whose_old_pods_are_still_terminating_keeps_the_holds_for_its_new_ones():
    old, new = job("j", 2), job("j", 2)
    for each, node in zip(old, ["a-0", "a-1"], strict=True):
        each["spec"]["nodeName"] = node
        each["metadata"] |= {"uid": node, "deletionTimestamp": "2026-01-01T00:00:00Z"}
    cluster = Offline(*racks(a=4), *old, *new)
    cluster.passing(new[0])

    cluster.woken()

    assert cluster.passing(RIVAL) == []


def test_places_held_for_a_launcher_outlast_its_bind_and_expire_if_no_worker_comes():
    launcher, worker, _ = mpi_job(2)
    role = Role("worker", 2, template=json.dumps(worker).encode())
    cluster = Offline(*racks(a=2), launcher)
    asking = as_pod(launcher)
    cluster.scheduler.filter(asking, ["a-0", "a-1"], membership(asking).among((role,)))
    cluster.bind(launcher, "a-0")

    cluster.woken()

    assert cluster.passing(RIVAL) == []
    cluster.wait(60)
    assert cluster.passing(RIVAL) == ["a-0", "a-1"]


def abandon(cluster, name, seconds):
    """One pod of a job of four waits, and is deleted. Gives whether room was held meanwhile."""
    first = as_pod(job(name, 4)[0])
    cluster.cache.put_pod(first)
    cluster.scheduler.filter(first, cluster.cache.names())
    held = cluster.passing(RIVAL) == []
    cluster.wait(seconds)
    cluster.cache.delete_pod(first.metadata.uid)
    cluster.woken()
    return held


def test_a_series_of_jobs_that_never_arrive_holds_room_for_a_small_part_of_the_time():
    cluster = Offline(*racks(a=4))

    held = [abandon(cluster, f"j{number}", 50) for number in range(40)]

    assert held[:2] == [True, True]
    assert 0 < sum(held[10:]) <= 30 / 4 + 1


def wasteful_cluster():
    cluster = Offline(*racks(a=4))
    assert all(abandon(cluster, f"never-{number}", 55) for number in range(2))
    return cluster


def test_after_wasted_holds_a_job_holds_once_all_its_pods_exist():
    cluster, pods = wasteful_cluster(), job("real", 4)
    run(cluster, pods[:1])
    assert len(cluster.passing(RIVAL)) == 3

    for each in pods[1:]:
        cluster.cache.put_pod(as_pod(each))
    cluster.woken()

    assert cluster.passing(RIVAL) == []


def test_wasted_holds_cost_other_namespaces_nothing():
    cluster, first = wasteful_cluster(), job("real", 4)[0]
    first["metadata"]["namespace"] = "other"

    run(cluster, [first])

    assert cluster.passing(RIVAL) == []


def test_jobs_that_arrive_slowly_but_whole_waste_nothing():
    cluster = Offline(*racks(a=8))
    for number in range(4):
        first, second = job(f"j{number}", 2)
        run(cluster, [first])
        assert len(cluster.passing(RIVAL)) == 6 - 2 * number
        cluster.wait(55)
        cluster.woken()
        run(cluster, [second])
        cluster.woken()
