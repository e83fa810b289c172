import pytest

from extender.sandbox.pods import pod
from tests.jobs.gangs import KEEP_WITHIN, job, racks, run
from tests.offline import GPU, Offline, as_pod


def occupants(*nodes, **spec):
    return [pod(f"low-{node}", {GPU: 8}, node=node, **spec) for node in nodes]


def offered(cluster, asking, low):
    victims = {each["spec"]["nodeName"]: [each["metadata"]["uid"]] for each in low}
    return cluster.scheduler.preempt(as_pod(asking), victims)


@pytest.mark.parametrize(("size", "evictions"), [(2, 1), (3, 2), (4, 0)])
def test_victims_are_offered_only_if_the_whole_job_would_then_fit_and_no_more(size, evictions):
    low, pods = occupants("a-0", "a-1", "a-2"), job("j", size, priority=10)
    cluster = Offline(*racks(a=4), *low, *pods)

    nodes = [node for each in pods for node in offered(cluster, each, low[:2])]

    assert len(nodes) == len(set(nodes)) == evictions
    assert len(cluster.cache.ledger) == (evictions > 0)


def test_nodes_that_are_cleared_first_are_held_until_the_last_is():
    low, pods = occupants("a-0", "a-1"), job("j", 3, priority=10)
    cluster = Offline(*racks(a=3), *low, *pods)
    planned = {node: each for each in pods for node in offered(cluster, each, low)}

    cluster.delete(low[0])

    assert [cluster.passing(each) for each in pods] == [[], [], []]
    assert cluster.woken() == []
    assert cluster.passing(pod("replacement", {GPU: 8})) == []
    assert offered(cluster, planned["a-0"], low[1:]) == []
    cluster.delete(low[1])
    placed = run(cluster, pods)
    assert {node: placed[each["metadata"]["name"]] for node, each in planned.items()} == {
        "a-0": "a-0",
        "a-1": "a-1",
    }


def test_nobody_is_evicted_for_room_that_terminating_pods_are_about_to_give():
    low, pods = occupants("a-0", "a-1", "a-2"), job("j", 2, priority=10)
    for each in low[1:]:
        each["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    cluster = Offline(*racks(a=3), *low, *pods)

    assert [offered(cluster, each, low[:1]) for each in pods] == [[], []]


@pytest.mark.parametrize("annotations", [{}, {KEEP_WITHIN: "rack"}])
def test_the_victims_are_those_of_lowest_priority_and_near_each_other(annotations):
    low = occupants("a-0", "a-1", priority=5) + occupants("b-0", "c-0", "c-1", priority=1)
    pods = job("j", 2, priority=10, annotations=annotations)
    cluster = Offline(*racks(a=2, b=1, c=2), *low, *pods)

    assert sorted(node for each in pods for node in offered(cluster, each, low)) == ["c-0", "c-1"]
