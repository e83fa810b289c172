"""Ranks that have succeeded need no room."""

import pytest

from extender.sandbox.pods import pod
from extender.workloads.membership import membership
from tests.jobs.gangs import KEEP_WITHIN, job, racks, run, why
from tests.offline import GPU, Offline, as_pod

RIVAL = pod("rival", {GPU: 8})


def succeed(cluster, pods):
    members = [membership(as_pod(each)) for each in pods]
    cluster.scheduler.holds.finish(members[0].key, members)


@pytest.mark.parametrize("annotations", [{}, {KEEP_WITHIN: "rack"}])
@pytest.mark.parametrize("retried", [1, 2])
def test_retried_pods_are_woken_and_need_room_for_themselves_only(annotations, retried):
    pods = job("j", 6, annotations=annotations)
    cluster = Offline(*racks(a=2, b=1), *pods[:retried])
    assert cluster.passing(pods[0]) == []

    succeed(cluster, pods[retried:])

    assert cluster.woken() == ["j-0"]
    assert len(set(run(cluster, pods[:retried]).values())) == retried
    cluster.woken()
    assert cluster.scheduler.holds.known(membership(as_pod(pods[0]))) is None


def test_room_held_for_finished_ranks_is_given_up():
    pods = job("j", 3)
    cluster = Offline(*racks(a=3), pods[0])
    run(cluster, pods[:1])
    assert cluster.passing(RIVAL) == []

    succeed(cluster, pods[1:])
    cluster.woken()

    assert len(cluster.passing(RIVAL)) == 2


def test_a_finished_rank_that_comes_again_makes_the_job_a_gang_again():
    pods = job("j", 3)
    cluster = Offline(*racks(a=2), pods[0])
    cluster.passing(pods[0])
    succeed(cluster, pods[1:])

    assert why(cluster, pods[1], "a-0").endswith("needs 3 pods, and only 2 fit on H100")


def test_we_look_only_once_a_jobs_pods_stop_coming_and_some_are_missing():
    pods, looks = job("j", 4), []
    cluster = Offline(*racks(a=2))
    cluster.scheduler.holds.on_missing.append(lambda _: looks.append(cluster.now - start))
    start = cluster.now

    for arrivals in [pods[:1], pods[1:2], *[[]] * 70, pods[2:], *[[]] * 70]:
        cluster.put(*arrivals)
        for each in arrivals:
            cluster.passing(each)
        cluster.woken()
        cluster.wait(1)

    assert looks == [2, 62]
