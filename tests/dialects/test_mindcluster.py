import json

import msgspec
import pytest

from extender.sandbox import nodes
from extender.sandbox.pods import container, indexed_job, job_pods, pod
from tests.dialects.reading import World, dialects

CHIPS = "huawei.com/Ascend910"


def server(chip="910ProB", devices=8, unhealthy=(), settings=None, **report):
    return World(
        nodes.mindcluster_node("a", chip=chip, devices=devices, unhealthy=unhealthy),
        nodes.mindcluster_inventory("a", devices=devices, unhealthy=unhealthy, **report),
        mindcluster=settings or {},
    )


def test_the_binding_lists_the_chips_and_needs_no_lock():
    world = server(unhealthy=[0, 1])
    world.cache.wall = lambda: 1_700_000_000.0

    assumed = world.assume(pod("p", {CHIPS: 2}), "a")

    assert assumed.assignment.annotations == {
        CHIPS: "Ascend910-2,Ascend910-3",
        "predicate-time": "1700000000000000000",
    }
    assert assumed.lock_keys == set()
    assert [each.used_memory_mib for each in world.devices()] == [0, 0, 65536, 65536, 0, 0, 0, 0]


@pytest.mark.parametrize(
    ("chip", "devices", "allowed"),
    [
        ("910ProB", 8, [1, 2, 4, 8]),
        ("910B3", 8, [1, 2, 3, 4, 5, 6, 7, 8]),
        ("910B2C", 16, [1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16]),
        ("Ascend910", 16, [1, 2, 4, 6, 8, 10, 12, 14, 16]),
    ],
)
def test_each_layout_allows_its_own_counts(chip, devices, allowed):
    world = server(chip, devices)

    assert [count for count in range(1, 18) if not world.why(pod("p", {CHIPS: count}))] == allowed


def test_more_than_a_ring_of_eight_is_taken_as_chips_that_face_each_other():
    world = server("910B2C", 16, unhealthy=[0, 9])

    assert world.passing(pod("p", {CHIPS: 14})) == []
    assert world.bind(pod("p", {CHIPS: 10})) == [*range(2, 7), *range(10, 15)]


def test_a_pod_never_straddles_two_rings():
    assert server(unhealthy=[0, 7]).passing(pod("p", {CHIPS: 4})) == []


@pytest.mark.parametrize(
    ("count", "better", "worse"), [(1, 1, 3), (1, 3, 2), (1, 2, 4), (2, 2, 4), (2, 4, 3)]
)
def test_rings_are_chosen_in_mindclusters_order_of_free_chips(count, better, worse):
    unhealthy = [*range(worse, 4), *range(4 + better, 8)]

    assert min(server(unhealthy=unhealthy).bind(pod("p", {CHIPS: count}))) >= 4


def test_only_jobs_of_several_pods_avoid_chips_whose_network_is_down():
    world = server("910B3", network_unhealthy=range(6))
    member = job_pods(indexed_job("j", 2, {CHIPS: 2}))[0]
    marked = pod("m", {CHIPS: 3}, annotations={"distributed-job": "true"})

    assert world.passing(pod("alone", {CHIPS: 8})) == ["a"]
    assert world.passing(marked) == []
    assert world.bind(member) == [6, 7]


def test_the_plugins_record_of_what_it_gave_wins():
    world = server()
    swapped = {CHIPS: "Ascend910-0", "huawei.com/AscendReal": "Ascend910-5"}

    world.put(pod("p", {CHIPS: 1}, node="a", annotations=swapped))

    assert [each.index for each in world.devices() if each.in_use] == [5]
    assert world.bind(pod("copy", {CHIPS: 4}, annotations=swapped)) == [0, 1, 2, 3]


def test_one_container_of_a_pod_may_have_chips():
    containers = [container(name, {CHIPS: 1}) for name in "bc"]

    assert "one regular container" in server().why(pod("p", containers=containers))


def test_a_plugin_outside_volcano_mode_is_counted_not_steered():
    world = server(unhealthy=[3], settings={"volcanoType": False})

    assert world.written(pod("p", {CHIPS: 5})) == {}
    assert [bool(world.passing(pod("q", {CHIPS: count}))) for count in (2, 3)] == [True, False]


def test_the_config_map_says_which_chips_are_unhealthy():
    world = World(nodes.mindcluster_node("a", unhealthy=[2]))
    report = nodes.mindcluster_inventory("a", unhealthy=[2])
    assert "no mindx-dl-deviceinfo-* ConfigMap says which" in world.why(pod("p", {CHIPS: 1}))

    world.put(report)
    assert [each.index for each in world.devices() if not each.healthy] == [2]

    world.put({**report, "data": {"DeviceInfoCfg": report["data"]["DeviceInfoCfg"][:50]}})
    assert "cannot parse" in world.why(pod("p", {CHIPS: 1}))


def test_a_report_that_changes_only_its_time_rereads_no_node():
    (feed,) = (each for each in dialects().watches if "kube-system" in each.path)
    report = nodes.mindcluster_inventory("a")
    report["metadata"]["uid"] = "u"
    later = report["data"]["DeviceInfoCfg"].replace('"UpdateTime": ', '"UpdateTime": 1')

    assert feed.put(msgspec.convert(report, feed.type)) == ["a"]
    assert feed.put(msgspec.convert({**report, "data": {"DeviceInfoCfg": later}}, feed.type)) == ()
    assert (feed.drop("u"), feed.drop("u"), feed.uids()) == (["a"], (), [])


def test_310p_is_hamis_on_one_node_and_mindclusters_on_the_next():
    resource = "huawei.com/Ascend310P"
    world = World(
        nodes.hami_ascend_node("hami", chip="Ascend310P"),
        nodes.node("mind", resources={resource: 1}),
    )

    assert world.passing(pod("p", {resource: 1, f"{resource}-memory": 3000})) == ["hami"]
    assert world.written(pod("p", {resource: 1}), "mind")[resource] == "Ascend310P-0"
    assert len(world.bind(pod("q", {resource: 1}), "hami")) == 1


def test_no_chip_is_given_out_while_a_swap_is_half_recorded():
    def running(name, assigned, given=""):
        annotations = {CHIPS: f"Ascend910-{assigned}", "huawei.com/AscendReal": given}
        return pod(name, {CHIPS: 1}, node="a", annotations=annotations)

    world = server("910B3", devices=3)
    world.put(running("first", 0, given="Ascend910-1"), running("second", 1))
    assert "two pods" in world.why(pod("p", {CHIPS: 1}))

    world.put(running("second", 1, given="Ascend910-0"))

    assert world.bind(pod("p", {CHIPS: 1})) == [2]


def test_a_machine_with_part_of_a_board_offers_only_the_chips_that_it_has():
    chips = json.dumps({f"Ascend910-{index}": {"IP": ""} for index in (2, 3, 4, 5)})
    world = World(
        nodes.mindcluster_node("a", devices=4, annotations={"baseDeviceInfos": chips}),
        pod("running", {CHIPS: 2}, node="a", annotations={CHIPS: "Ascend910-4,Ascend910-5"}),
    )

    assert world.written(pod("p", {CHIPS: 2}))[CHIPS] == "Ascend910-2,Ascend910-3"
    assert world.passing(pod("another", {CHIPS: 1})) == []


def test_on_a3_a_job_of_several_pods_takes_whole_pairs():
    member = job_pods(indexed_job("j", 2, {CHIPS: 1}))[0]

    assert "whole pairs" in server("Ascend910", 16).why(member)


@pytest.mark.parametrize(
    ("chip", "annotations", "count"),
    [("Ascend950DT", {}, 3), ("", {"serverType": "A3"}, 6)],
)
def test_newer_servers_of_eight_chips_are_not_taken_for_the_first(chip, annotations, count):
    world = World(nodes.mindcluster_node("a", chip=chip, annotations=annotations))

    assert world.why(pod("p", {CHIPS: count})) == ""
