"""Scenes of imagined clusters: the named scenarios and the workbench."""

import json
from collections import Counter
from itertools import combinations, pairwise
from pathlib import Path

import pytest
from click.testing import CliRunner

from extender.cli.main import main
from extender.errors import BadInput
from extender.scene import links as wiring
from extender.scene.imagined import SCENARIOS, scenario
from extender.training.memory import analyse
from extender.training.ranks import Ranks
from extender.training.spec import read_spec
from extender.training.traffic import Pattern, traffic
from extender.units import GIB
from extender.v1 import scene_pb2 as pb

EXAMPLES = Path(__file__).parents[2] / "examples"
TRINITY, OLMO, LLAMA = "trinity-pretraining", "olmo-long-context", "llama-pretraining"


def bench(parallelism, model="llama-3.1-8b", device="h100-80gb", **cluster):
    spec = json.dumps({"model": model, "seqLen": 4096, "parallelism": parallelism})
    return pb.Workbench(spec=spec, device=device, **cluster)


def devices(scene):
    return [device for node in scene.nodes for device in node.devices]


def holds(outer, inner):
    return (
        outer.x <= inner.x <= inner.x + inner.width <= outer.x + outer.width
        and outer.y <= inner.y <= inner.y + inner.height <= outer.y + outer.height
    )


def overlap(a, b):
    return (
        a.x < b.x + b.width
        and b.x < a.x + a.width
        and a.y < b.y + b.height
        and b.y < a.y + a.height
    )


def test_s1_nodes_are_grouped_into_racks(live):
    scene = live.scene(scenario=TRINITY)

    assert Counter(node.rack for node in scene.nodes) == {f"rack-{n}": 8 for n in range(32)}
    assert [rack.name for rack in scene.racks] == [f"rack-{n}" for n in range(32)]


def test_s2_there_is_one_node_for_each_configured_and_its_devices(live):
    published = live.scene(scenario=TRINITY).counts
    small = live.scene(workbench=bench({"ep": 8}, "trinity-large", devices=96))

    assert (published.racks, published.nodes, published.devices) == (32, 256, 2048)
    assert (len(small.nodes), small.counts.nodes, small.counts.devices) == (12, 12, 96)


def test_s3_the_zoom_goes_past_100(live):
    zoom = live.scene(scenario=TRINITY).level_of_detail

    assert zoom.max_zoom > 100
    assert 0 < zoom.nodes_from < zoom.devices_from < zoom.details_from < zoom.max_zoom


def test_s4_a_gpu_has_its_memory_expert_lane_and_fsdp_rank(live):
    stage = analyse(read_spec(scenario(TRINITY).spec)).stages[0]
    device = devices(live.scene(scenario=TRINITY))[128 + 29]

    metrics = live.metrics("gpu", device.id, scenario=TRINITY)
    terms = live.describe("gpu", device.id, scenario=TRINITY).memory_terms

    assert device.used_gib == pytest.approx(stage.device_bytes / GIB)
    assert (metrics["Rank"], metrics["Stage"]) == ("157 of 2048", "0 of 1")
    assert (metrics["Expert lane"], metrics["FSDP rank"]) == ("5 of 8", "29 of 128")
    assert {term.name: term.bytes for term in terms} == stage.terms


def test_s5_experts_have_links(live):
    assert {link.traffic for link in live.links(scenario=TRINITY)} == {"ep", "fsdp", "dp"}


def test_s6_context_parallelism_has_links(live):
    assert {link.traffic for link in live.links(scenario=OLMO)} == {"cp", "fsdp", "dp"}


def test_s7_traffic_between_racks_joins_their_centres(live):
    scene = live.scene(scenario=LLAMA)
    rack_at = {(rack.centre.x, rack.centre.y): rack.name[-1] for rack in scene.racks}
    rack_of = {node.name: node.rack for node in scene.nodes}
    links = [*scene.row_links, *scene.column_links]

    between_racks = [
        (link.traffic, link.transport, *(rack_at[end.x, end.y] for end in (link.start, link.end)))
        for link in links
        if link.scope == "rack"
    ]

    assert sorted(between_racks) == [
        *(("dp", "infiniband", str(n), str(n + 1)) for n in (0, 2, 4, 6)),
        *(("pp", "infiniband", str(n), str(n + 2)) for n in range(6)),
    ]
    pairs = [link.id.split(":")[2:] for link in links if link.scope == "node"]
    assert pairs and all(rack_of[a] == rack_of[b] for a, b in pairs)


def test_s8_the_nodes_devices_add_up_to_the_count(live):
    scene = live.scene(scenario=LLAMA)

    assert len({device.id for device in devices(scene)}) == scene.counts.devices == 256


def test_s9_focus_frames_hold_their_device_and_lod_frames_equal_it(live):
    for device in devices(live.scene(scenario=LLAMA)):
        assert device.frame.width > 0 and holds(device.focus_frame, device.frame)
        assert device.lod_frame == device.frame


def test_s10_an_infeasible_job_has_a_scene_and_says_so_first(live):
    scene = live.scene(scenario="infeasible-memory")

    assert (scene.jobs[0].verdict, len(scene.nodes)) == ("EXCEEDS", 1)
    assert "exceeding the 79 GiB usable on H100" in scene.warnings[0]


@pytest.mark.parametrize("name", [TRINITY, OLMO, LLAMA])
def test_the_other_scenarios_are_not_refused(live, name):
    assert live.scene(scenario=name).jobs[0].verdict in ("FITS", "TIGHT")


@pytest.mark.parametrize(("per_node", "per_rack"), [(8, 4), (16, 18), (3, 200), (1, 1)])
def test_things_lie_inside_their_holders_and_never_on_each_other(live, per_node, per_rack):
    workbench = bench({"dp": 320}, devices_per_node=per_node, nodes_per_rack=per_rack)

    scene = live.scene(workbench=workbench)

    racks = {rack.name: rack.frame for rack in scene.racks}
    assert all(holds(scene.bounds, frame) for frame in racks.values())
    assert all(holds(racks[node.rack], node.frame) for node in scene.nodes)
    assert all(holds(node.frame, each.frame) for node in scene.nodes for each in node.devices)
    for things in (scene.racks, scene.nodes, devices(scene)):
        assert not any(overlap(a.frame, b.frame) for a, b in combinations(things, 2))
    assert [each.rank for each in devices(scene) if each.HasField("rank")] == list(range(320))


def test_a_brief_scenes_grid_gives_the_frames_that_it_leaves_out(live):
    workbench = bench({"dp": 32}, devices_per_node=16)
    brief, full = live.scene(workbench=workbench, brief=True), live.scene(workbench=workbench)

    from_grids = [
        (grid.origin.x + column * grid.pitch, grid.origin.y + row * grid.pitch, grid.size)
        for node in brief.nodes
        for grid in [node.grid]
        for row, column in (divmod(at, grid.columns) for at in range(len(node.devices)))
    ]

    assert not any(device.id or device.HasField("frame") for device in devices(brief))
    assert from_grids == [(each.frame.x, each.frame.y, each.frame.width) for each in devices(full)]


@pytest.mark.parametrize(
    "parallelism",
    [
        {"tp": 2, "pp": 3, "dp": 12, "ep": 4, "zero": 1},
        {"dp": 64, "ep": 32, "zero": 3},
        {"tp": 2, "cp": 8, "cpKind": "all-to-all", "dp": 3},
    ],
)
def test_volumes_agree_with_a_count_rank_by_rank(live, parallelism):
    workbench = bench(parallelism, "qwen3-30b-a3b", nodes_per_rack=2)
    spec = read_spec(workbench.spec)
    expected = Counter()
    for flow in traffic(spec):
        for group in Ranks(spec).groups(flow.axis).tolist():
            pairs = {
                Pattern.RING: list(pairwise([*group, group[0]])),
                Pattern.POINT_TO_POINT: list(pairwise(group)),
                Pattern.ALL_TO_ALL: list(combinations(group, 2)),
            }[flow.pattern]
            for a, b in pairs:
                scope, size = ("rack", 16) if a // 16 != b // 16 else ("node", 8)
                ends = sorted({f"{scope}-{a // size}", f"{scope}-{b // size}"})
                expected[tuple(ends)] += flow.bytes * len(group) / len(pairs)

    found = Counter()
    for link in live.links(workbench=workbench):
        found[tuple(sorted(link.id.split(":")[2:]))] += link.bytes_per_step
    totals = live.scene(workbench=workbench).traffic

    assert found == pytest.approx(expected)
    assert sum(each.bytes_per_step for each in totals) == pytest.approx(expected.total())
    assert sum(each.cross_rack_bytes_per_step for each in totals) == pytest.approx(
        sum(volume for ends, volume in expected.items() if ends[0].startswith("rack"))
    )


def test_too_many_links_leave_those_between_racks_and_the_true_sums(live, monkeypatch):
    whole = live.scene(scenario=LLAMA)
    monkeypatch.setattr(wiring, "MOST_LINKS", 12)
    workbench = scenario(LLAMA)
    workbench.spec += "# not the remembered scene\n"

    scene = live.scene(workbench=workbench)

    assert Counter(link.scope for link in live.links(workbench=workbench)) == {
        "rack": 10,
        "node": 2,
    }
    assert scene.traffic == whole.traffic
    assert f"12 of its {whole.counts.links} links are shown" in scene.warnings[-1]


@pytest.mark.parametrize(
    ("device", "transports"),
    [
        ("ascend-910b3", {"hccs", "roce"}),
        ("l40s", {"pcie", "infiniband"}),
        ("mi300x", {"infinity-fabric", "infiniband"}),
    ],
)
def test_transports_follow_the_hardware(live, device, transports):
    links = live.links(workbench=bench({"dp": 16}, device=device))

    assert {link.transport for link in links} == transports


def test_every_kind_of_target_is_described_and_an_unknown_one_is_not(live):
    link = live.scene(scenario=LLAMA).column_links[0]

    assert live.metrics("rack", "rack-1", scenario=LLAMA)["Devices in use"] == "32 of 32"
    assert live.describe("node", "node-1", scenario=LLAMA).holders[0].share.endswith("8 to 15")
    assert live.metrics("link", link.id, scenario=LLAMA)["Joins"] == "rack-0 and rack-2"
    for kind, id in [("rack", "x"), ("node", "x"), ("gpu", "node-1/8"), ("gpu", ""), ("link", "x")]:
        assert live.describe(kind, id, scenario=LLAMA) is None
    with pytest.raises(BadInput, match="use rack, node, device or link"):
        live.describe("pod", "rack-1", scenario=LLAMA)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"scenario": "../llama"}, "unknown scenario '../llama'; use llama-pretraining"),
        ({"workbench": bench({"dp": 1 << 20})}, "at most 131,072 devices"),
        ({"workbench": bench({"tp": 8}, devices=12)}, "12 devices, which is not a multiple"),
        ({"workbench": bench({}, devices=-8)}, "-8 devices"),
        ({"workbench": bench({}, devices_per_node=-1)}, "a node has 1 to 128 devices"),
        ({"workbench": bench({}, device="abacus")}, "unknown accelerator"),
    ],
)
def test_a_bad_source_is_refused_with_the_cause(live, source, message):
    with pytest.raises(BadInput, match=message):
        live.scene(**source)


def run(*arguments):
    return CliRunner().invoke(main, ["scene", *map(str, arguments)], catch_exceptions=False)


@pytest.mark.parametrize("name", SCENARIOS)
def test_the_command_gives_a_scenario_and_its_example_file_alike(name):
    cluster = SCENARIOS[name]
    flags = ("--device", cluster.device, "--nodes-per-rack", cluster.nodes_per_rack)

    named, from_file = run("--scenario", name), run(EXAMPLES / f"{name}.yaml", *flags)

    assert (named.exit_code, named.stdout) == (0, from_file.stdout)
    assert "rack-0" in named.stdout


def test_the_command_prints_json_with_no_cluster():
    scene = json.loads(run("--scenario", "infeasible-memory", "--json").stdout)["scene"]

    assert scene["counts"]["devices"] == 8
    assert scene["nodes"][0]["devices"][7].keys() >= {"id", "focusFrame", "lodFrame", "usedGib"}


@pytest.mark.parametrize(
    ("arguments", "status", "text"),
    [
        (["--scenario", LLAMA, "--describe", "gpu:node-9/1"], 0, "73 of 256"),
        (["--scenario", LLAMA, "--describe", "gpu:node-99/1"], 1, "has no gpu:node-99/1"),
        (["--scenario", "nope"], 2, "unknown scenario"),
        (["--scenario", LLAMA, "--job", "a/b"], 2, "--job goes with a cluster"),
        ([EXAMPLES / f"{LLAMA}.yaml"], 2, "--device"),
        (["absent.yaml", "--device", "h100"], 2, "absent.yaml"),
        (["--device", "h100"], 2, "needs a job"),
    ],
)
def test_the_commands_status_and_message(arguments, status, text):
    result = run(*arguments)

    assert (result.exit_code, text in result.output) == (status, True), result.output
