"""Scenes of a cluster, and how they change."""

import json

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from extender.api import scene as api
from extender.cli.main import main
from extender.sandbox import nodes, pods
from extender.v1 import scene_pb2 as pb
from tests.offline import GPU, LLAMA_8B

PIPELINED = {**LLAMA_8B, "parallelism": {"pp": 2}}
JOB = "default/train"


def stock(name, rack="r1", **options):
    return nodes.stock_nvidia_node(name, rack=rack, **options)


def job_on(node_names, spec=PIPELINED, name="train"):
    members = pods.job_pods(pods.indexed_job(name, len(node_names), {GPU: 8}, training=spec))
    for member, node in zip(members, node_names, strict=True):
        member["spec"]["nodeName"], member["status"]["phase"] = node, "Running"
    return members


def test_f18_every_kind_of_accelerator_appears_and_other_nodes_do_not(live):
    live.put(
        nodes.hami_nvidia_node("nvidia"),
        nodes.hami_ascend_node("b3", chip="Ascend910B3"),
        nodes.hami_ascend_node("b4", chip="Ascend910B4-1"),
        nodes.node("plain"),
    )

    assert {
        node.name: (node.kind, node.model, len(node.devices)) for node in live.scene().nodes
    } == {
        "nvidia": ("GPU", "H100", 8),
        "b3": ("NPU", "Ascend 910B3", 8),
        "b4": ("NPU", "Ascend 910B4-1", 8),
    }


def test_an_empty_cluster_has_an_empty_scene(live):
    scene = live.scene()

    assert (scene.counts, list(scene.racks), list(scene.warnings)) == (pb.SceneCounts(), [], [])


def test_racks_come_from_labels_in_natural_order_with_unlabelled_nodes_last(live):
    live.put(stock("a", None), stock("b", "r10"), stock("n10", "r2"), stock("n9", "r2"))

    scene = live.scene()

    assert [rack.name for rack in scene.racks] == ["r2", "r10", ""]
    assert [node.name for node in scene.nodes] == ["n9", "n10", "b", "a"]
    assert scene.counts.racks == 2


def test_pods_and_sickness_move_nothing(live):
    live.put(nodes.hami_nvidia_node("a"), stock("b"))
    before = live.scene()

    live.put(nodes.hami_nvidia_node("a", unhealthy=[3]), *job_on(["b"], LLAMA_8B))
    after = live.scene()

    def frames(scene):
        return [(device.id, device.frame) for node in scene.nodes for device in node.devices]

    assert (frames(after), after.racks) == (frames(before), before.racks)
    assert (after.counts.devices_in_use, after.counts.devices_unwell) == (8, 1)
    assert after.nodes[1].devices[3].health == pb.SCENE_HEALTH_UNHEALTHY


def test_a_shared_device_shows_each_slice(live):
    device = [nodes.device_id("a", 6)]
    live.put(
        nodes.hami_nvidia_node("a"),
        pods.hami_pod("one", "a", device, 10240, 25),
        pods.hami_pod("two", "a", device, 20480),
    )

    drawn, described = live.scene().nodes[0].devices[6], live.describe("device", "a/6")

    assert (drawn.used_gib, len(drawn.jobs), drawn.HasField("rank")) == (30, 2, False)
    assert [(holder.pod, holder.share) for holder in described.holders] == [
        ("default/one", "10 GiB, 25 of 100 cores"),
        ("default/two", "20 GiB"),
    ]
    assert live.describe("node", "a").holders[1].share == "GPU 6: 20 GiB"
    assert live.metrics("device", "a/6") == {
        "Health": "healthy",
        "Memory": "30 GiB of 79 GiB",
        "NUMA node": "1",
        "Slices": "2 of 10",
        "ID": "GPU-a-6",
    }


def test_a_node_whose_annotation_is_damaged_is_shown_with_the_cause(live):
    damaged = nodes.hami_nvidia_node("a")
    damaged["metadata"]["annotations"]["hami.io/node-nvidia-register"] = '[{"id":'
    live.put(damaged)

    assert live.scene().nodes[0].problems == ["plugin unreadable"]
    assert live.cache.view("a").problems[0].text in live.describe("node", "a").warnings


def test_a_jobs_ranks_follow_its_pods_not_its_nodes(live):
    fabric = {"rdma/roce_shared": 1}
    live.put(stock("a", "r1", resources=fabric), stock("b", "r2", resources=fabric))
    live.put(*job_on(["b", "a"]))

    scene = live.scene(job=JOB)

    assert [[(each.rank, each.stage) for each in node.devices] for node in scene.nodes] == [
        [(rank, 1) for rank in range(8, 16)],
        [(rank, 0) for rank in range(8)],
    ]
    assert [(link.id, link.transport) for link in scene.column_links] == [("pp:rack:r1:r2", "roce")]
    assert scene.jobs[0].layout == "llama-3.1-8b, pp 2, dp 8"
    assert "is a guess" in live.describe("device", "a/0").warnings[0]
    assert live.links() == []


def test_a_partly_bound_job_says_what_is_missing(live):
    spec = {**LLAMA_8B, "parallelism": {"dp": 32}}
    live.put(stock("a", None), stock("b", None), *job_on(["a", "b", "c", "d"], spec)[:2])

    scene = live.scene(job=JOB)

    assert [link.id for link in scene.row_links] == ["fsdp:node:a:b"]
    assert [warning[:24] for warning in scene.warnings[-2:]] == [
        "16 of its 32 ranks are o",
        "not all of its nodes hav",
    ]


@pytest.mark.parametrize(
    ("spec", "warning"),
    [("model: [", "its spec cannot be used: "), (None, None)],
)
def test_a_job_without_a_usable_spec_is_drawn_without_ranks(live, spec, warning):
    live.put(stock("a"), *job_on(["a"], spec))

    scene = live.scene(job=JOB)

    assert [device.HasField("rank") for device in scene.nodes[0].devices] == [False] * 8
    assert scene.jobs[0] == pb.SceneJob(key=1, name=JOB, devices=8)
    assert [each[: len(warning)] for each in scene.warnings] == [warning] * bool(warning)


def test_a_job_keeps_its_other_links_when_one_of_its_nodes_cannot_be_read(live):
    damaged = nodes.hami_nvidia_node("a", rack="r1")
    damaged["metadata"]["annotations"]["hami.io/node-nvidia-register"] = '[{"id":'
    live.put(
        damaged,
        stock("b"),
        stock("c", "r2"),
        *job_on(["a", "b", "c"], LLAMA_8B | {"parallelism": {}}),
    )

    assert [link.id for link in live.scene(job=JOB).row_links] == ["fsdp:rack:r1:r2"]


def test_every_device_of_a_node_with_two_resources_has_an_id_of_its_own(live):
    live.put(stock("a", devices=2, resources={"nvidia.com/mig-1g.10gb": 3}))

    ids = [device.id for device in live.scene().nodes[0].devices]

    assert len(ids) == len(set(ids)) == 5
    assert live.describe("device", ids[0]).subtitle != live.describe("device", ids[-1]).subtitle


def test_a_job_that_is_gone_is_named(live):
    assert live.scene(job="a/b").warnings == ["no job named a/b holds a device"]


def test_the_stream_sends_only_what_changed(live):
    live.put(stock("a"), stock("b"), stock("c"), *job_on(["a", "b"]))
    stream = api.watch_scene(pb.WatchSceneRequest(job=JOB), live.replica)
    visitor = pods.pod("visitor", {GPU: 1}, node="c")

    def news():
        assert live.replica
        return next(stream)

    first, idle = news(), news()
    live.put(visitor)
    arrived = news()
    live.delete(visitor)
    left = news()
    live.put(stock("d"))

    assert (first.whole, len(first.scene.nodes), idle) == (True, 3, None)
    assert [node.name for node in arrived.scene.nodes] == ["c"]
    assert [job.name for job in arrived.scene.jobs] == ["default/visitor"]
    assert (arrived.whole, arrived.same_links, len(arrived.scene.bus_links)) == (False, True, 0)
    assert left.removed_jobs == [arrived.scene.jobs[0].key]
    assert news().whole


def applied(scene, reply):
    """What a client of the stream does."""
    if reply.whole:
        return reply.scene
    changed = {node.name: node for node in reply.scene.nodes}
    jobs = {job.key: job for job in (*scene.jobs, *reply.scene.jobs)}
    lists = ("row_links", "column_links", "bus_links", "traffic")
    return pb.Scene(
        **{name: getattr(reply.scene, name) for name in ("bounds", "counts", "warnings")},
        **{name: getattr(scene if reply.same_links else reply.scene, name) for name in lists},
        level_of_detail=scene.level_of_detail,
        racks=scene.racks,
        nodes=[changed.get(node.name, node) for node in scene.nodes],
        jobs=[job for key, job in jobs.items() if key not in reply.removed_jobs],
    )


def comparable(scene):
    """Keys depend on the order in which jobs arrived, so they are numbered again by name."""
    scene = pb.Scene.FromString(scene.SerializeToString())
    scene.jobs.sort(key=lambda job: job.name)
    keys = {job.key: at for at, job in enumerate(scene.jobs)}
    for job in scene.jobs:
        job.key = keys[job.key]
    for device in (device for node in scene.nodes for device in node.devices):
        device.jobs[:] = [keys[key] for key in device.jobs]
    return scene


NAMES = ["a", "b", "c", "d"]
MEMBERS = [*job_on(NAMES), *job_on(["d"], LLAMA_8B, "other")]


@settings(max_examples=40)
@given(
    every=st.integers(1, 3),
    steps=st.lists(
        st.tuples(st.just("node"), st.sampled_from(NAMES), st.sampled_from(["r1", "r2", None, ""]))
        | st.tuples(st.just("pod"), st.sampled_from(MEMBERS), st.booleans()),
        min_size=4,
        max_size=16,
    ),
)
def test_the_changes_add_up_to_a_scene_built_from_nothing(make_live, every, steps):
    live = make_live(*map(stock, NAMES))
    stream = api.watch_scene(pb.WatchSceneRequest(job=JOB), live.replica)
    scene = next(stream).scene
    for step, (kind, subject, value) in enumerate(steps):
        if kind == "pod":
            live.put(subject) if value else live.delete(subject)
        elif value == "":
            live.cache.delete_node(subject)
        else:
            live.put(stock(subject, value))
        live.scene()  # as another reader would
        if step % every:
            continue
        scene = applied(scene, reply) if (reply := next(stream)) else scene

        fresh = make_live()
        fresh.cache = live.cache
        assert comparable(scene) == comparable(fresh.scene(job=JOB, brief=True))


def test_the_command_reads_a_dump(tmp_path):
    items = [stock("a"), stock("b", "r2"), *job_on(["a", "b"])]
    dump = tmp_path / "dump.json"
    dump.write_text(json.dumps({"kind": "List", "items": items}))

    result = CliRunner().invoke(main, ["scene", "--cluster", str(dump), "--job", JOB])

    rows = [line.split() for line in result.stdout.splitlines()]
    assert rows[:3] == [
        ["RACK", "NODES", "DEVICES", "USED", "UNWELL"],
        ["r1", "1", "8", "8", "0"],
        ["r2", "1", "8", "8", "0"],
    ]
    assert {JOB, "fsdp", "pp"} <= {row[0] for row in rows if row}
