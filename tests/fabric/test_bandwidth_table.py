"""Ascend's files, and the table and charts that they give."""

import json

import pytest

from extender.errors import BadInput
from extender.fabric.bandwidth.ascend import group_id
from tests.fabric.profiles import analyse, communication, moved, operator, ranks


def one(**transports):
    return analyse(ranks(operator(**transports)))


def shape(reply):
    return [(row.transport, [child.transport for child in row.children]) for row in reply.table]


def ratio(row):
    return row.large_packet_ratio if row.HasField("large_packet_ratio") else "/"


def points(chart):
    return [(each.label, each.count, each.bandwidth_gb_per_s) for each in chart.points]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("SDMA HCCS PCIE SIO RDMA", [("SDMA", ["HCCS", "PCIE", "SIO"]), ("RDMA", [])]),
        ("RDMA SIO HCCS SDMA PCIE", [("SDMA", ["SIO", "HCCS", "PCIE"]), ("RDMA", [])]),
        ("SDMA HCCS PCIE RDMA", [("SDMA", ["HCCS", "PCIE"]), ("RDMA", [])]),
        ("SDMA HCCS UB", [("SDMA", ["HCCS"])]),
        ("HCCS", [("SDMA", ["HCCS"])]),
        ("RDMA", [("SDMA", []), ("RDMA", [])]),
        ("", [("SDMA", [])]),
    ],
)
def test_sdma_is_the_parent_of_its_parts_and_rdma_follows(names, expected):
    assert shape(one(**dict.fromkeys(names.split(), moved(1, 1)))) == expected


def test_sdma_is_the_sum_of_its_parts_and_is_never_added_to_them():
    (sdma,) = one(HCCS=moved(600, 30), SIO=moved(400, 5), SDMA=moved(1000, 35, 0.7)).table

    assert [child.bandwidth_gb_per_s for child in sdma.children] == [20, 80]
    assert (sdma.size_mb, sdma.time_ms, sdma.bandwidth_gb_per_s) == (1000, 35, 28.5714)
    assert ratio(sdma) == "/"


def test_an_unknown_ratio_is_not_a_zero():
    reply = one(HCCS=moved(1, 1, None), PCIE={"Transit Size(MB)": 1}, SIO=moved(1, 1, 0))
    assert [ratio(child) for child in reply.table[0].children] == ["/", "/", 0]


def test_ratios_add_up_by_packet_count():
    many_small = moved(3, 1, 0, distribution={"1": [3, 1]})
    reply = analyse(ranks([operator(HCCS=moved(64, 1, 1)), operator(HCCS=many_small)]))
    assert ratio(reply.table[0].children[0]) == 0.25


def test_charts_come_in_a_fixed_order_with_none_for_sdma():
    reply = one(**dict.fromkeys(["SIO", "SDMA", "RDMA", "PCIE", "HCCS"], moved(1, 1)))
    assert [chart.transport for chart in reply.distributions] == ["HCCS", "PCIE", "RDMA", "SIO"]


@pytest.mark.parametrize(
    ("distribution", "expected", "problem"),
    [
        ({"16": [5, 4], "2.5": [8, 3]}, [("2.5", 8, 6.6667), ("16", 5, 20)], False),
        ('{"16": [5, 4]}', [("16", 5, 20)], False),
        ({"0.123456": [3, 0]}, [("0.1235", 3, 0)], False),
        ({"0.123456": [1, 0.001]}, [("0.1235", 1, 123.456)], False),
        ({"4e-06": [1, 0.001]}, [("0", 1, 0.004)], False),
        ({"16": [5, 4], "2": 8}, [], True),
        ({"16": [5, 4, 3]}, [], True),
        ({"16": [5]}, [], True),
        ({}, [], False),
        (None, [], False),
        ("null", [], False),
        ("not json", [], False),
    ],
)
def test_a_distribution_becomes_a_chart(distribution, expected, problem, caplog):
    reply = one(HCCS=moved(100, 5, distribution=distribution))

    (chart,) = reply.distributions
    assert (points(chart), bool(chart.problem), bool(caplog.records)) == (expected, *[problem] * 2)
    assert reply.table[0].bandwidth_gb_per_s == 20


def test_a_missing_distribution_keeps_its_panel_and_empty_text_hides_it():
    reply = one(HCCS={"Transit Size(MB)": 1}, SIO=moved(0, 0, distribution=""))
    assert [(chart.transport, points(chart)) for chart in reply.distributions] == [("HCCS", [])]


def test_thousands_of_sizes_share_bars_and_keep_their_count():
    sizes = {str(1 + step / 100): [2, 1] for step in range(3000)}
    (chart,) = one(RDMA=moved(1, 1, distribution=sizes)).distributions
    assert len(chart.points) <= 512
    assert sum(each.count for each in chart.points) == 6000


def metadata(rank, stage):
    groups = {
        "group_name_0": {"group_name": "dp", "group_rank": 0, "global_ranks": [6, 4]},
        "group_name_1": {"group_name": "pp", "group_rank": stage, "global_ranks": [4, 9]},
    }
    return {"distributed_args": {"rank": rank}, "parallel_group_info": groups}


def test_the_group_id_is_the_hash_that_hccl_uses():
    assert group_id("group_name_0") == "5862276093215481612"


def test_a_matrix_counts_only_totals_and_real_links_between_ranks():
    def links(size):
        link = {"Transit Size(MB)": size, "Transit Time(ms)": size / 20}
        return {"0-0": link | {"Transport Type": "LOCAL"}, "0-1": link | {"Transport Type": "HCCS"}}

    picks = {"top1": 1, "middle": 2, "bottom1": 3, "bottom2": 4, "bottom3": 5, "total": 40}
    named = {f"allreduce-{pick}@5862276093215481612": links(size) for pick, size in picks.items()}
    matrix = {"m.json": {"step": {"p2p": {}, "collective": named | {"Total Op Info": links(40)}}}}

    def found(files):
        return [(e.source, e.destination, e.group, e.size_mb) for e in analyse(files).links]

    assert found(matrix) == [(0, 1, "5862276093215481612", 40)]
    assert found(matrix | {"meta.json": metadata(4, 0)}) == [(4, 6, "", 40)]


def job():
    def steps(size):
        return {
            step: {
                "p2p": {"hcom_send__1_0_1@5": operator(RDMA=moved(size * scale, 1))},
                "collective": {
                    "hcom_allGather__2_0_1@5862276093215481612": operator(
                        RDMA=moved(2 * size * scale, 1)
                    ),
                    "Total Op Info": operator(RDMA=moved(2 * size * scale, 1)),
                },
            }
            for step, scale in (("step10", 10), ("step2", 1))
        }

    return {
        "x_ascend_pt/ASCEND_PROFILER_OUTPUT/communication.json": steps(1),
        "x_ascend_pt/profiler_metadata.json": metadata(4, 0),
        "y_ascend_pt/ASCEND_PROFILER_OUTPUT/communication.json": steps(100),
        "y_ascend_pt/profiler_metadata.json": metadata(9, 1),
    }


@pytest.mark.parametrize(
    ("selection", "size_mb"),
    [
        ({}, 3333),
        ({"step": "step2"}, 303),
        ({"step": "2"}, 303),
        ({"rank": "4"}, 33),
        ({"stage": "1"}, 3300),
        ({"group": "dp (4, 6)"}, 2222),
        ({"operator": "send"}, 1111),
        ({"step": "step10", "rank": "9", "operator": "hcom_allGather__2_0_1"}, 2000),
    ],
)
def test_a_selection_narrows_the_table(selection, size_mb):
    assert analyse(job(), **selection).table[1].size_mb == size_mb


def test_the_choices_are_what_the_files_hold():
    choices = analyse(job(), group="5").choices

    assert (choices.steps, choices.ranks) == (["step2", "step10"], ["4", "9"])
    assert (choices.groups, choices.stages) == (["5", "dp (4, 6)"], ["0", "1"])
    assert choices.operators == ["allGather", "send", "hcom_send__1_0_1"]
    with pytest.raises(BadInput, match="no rank '5'; they have 4, 9"):
        analyse(job(), rank="5")


def test_a_rank_given_alone_and_merged_counts_once():
    own = operator(RDMA=moved(10, 1))
    merged = {"(0, 1)": {"step1": {"hcom_allReduce__1_0_1@77": {"0": own, "1": own}}}}

    reply = analyse({"merged.json": merged} | ranks(own))

    assert (reply.table[1].size_mb, reply.choices.groups) == (20, ["(0, 1)"])


def test_files_that_name_no_rank_are_numbered_and_say_so():
    own = communication(operator(RDMA=moved(10, 1)))
    info = {"config": {}, "rank_id": 0}
    reply = analyse({"a/c.json": own, "b/c.json": own, "b/profiler_info_0.json": info})

    assert reply.choices.ranks == ["0", "1"]
    assert any("do not say their rank" in finding.message for finding in reply.findings)


def read_sample(folder):
    return {str(path): path.read_bytes() for path in sorted(folder.rglob("*.*"))}


def stated_totals(path):
    """Each `Total Op Info` of a file, by rank."""
    for inner in json.loads(path.read_text()).values():
        for operators in inner.values():
            yield operators.get("Total Op Info", {})


@pytest.mark.parametrize(
    "folder", ["16rank-rdma/rank0", *[f"pp2-dp2-4rank/rank{n}" for n in "0123"]]
)
def test_recorded_profiles_agree_with_their_own_totals(shared_data, folder):
    folder = shared_data / "samples/ascend-profiler" / folder
    totals = [
        each["Communication Bandwidth Info"]
        for each in stated_totals(folder / "communication.json")
    ]

    reply = analyse(read_sample(folder))

    sdma, rdma = reply.table
    for row in (sdma, *sdma.children, rdma):
        stated = [each[row.transport] for each in totals]
        assert row.size_mb == pytest.approx(sum(each["Transit Size(MB)"] for each in stated))
        assert row.time_ms == pytest.approx(sum(each["Transit Time(ms)"] for each in stated))
    for chart in reply.distributions:
        pairs = [p for each in totals for p in each[chart.transport]["Size Distribution"].values()]
        assert sum(each.count for each in chart.points) == sum(count for count, _ in pairs)
    assert sum(link.size_mb for link in reply.links) == pytest.approx(sdma.size_mb + rdma.size_mb)


def test_each_recorded_operator_gives_the_figures_that_its_file_states(shared_data):
    path = shared_data / "samples/ascend-profiler/16rank-rdma/rank0/communication.json"
    operators = json.loads(path.read_text())["step2"]["collective"]
    del operators["Total Op Info"]
    for name, stated in operators.items():
        sdma, rdma = analyse({"c.json": path.read_bytes()}, operator=name).table
        for row in (*sdma.children, rdma):
            figures = stated["Communication Bandwidth Info"][row.transport]
            assert row.bandwidth_gb_per_s == figures["Bandwidth(GB/s)"]
            assert row.large_packet_ratio == figures["Large Packet Ratio"]


def test_the_recorded_merged_profile_agrees_with_its_own_totals(shared_data):
    folder = shared_data / "samples/ascend-profiler/cluster-merged"
    by_rank = next(stated_totals(folder / "cluster_communication.json"))
    for rank, total in by_rank.items():
        reply = analyse(read_sample(folder), rank=rank, operator="send")
        stated = total["Communication Bandwidth Info"]["RDMA"]["Bandwidth(GB/s)"]
        assert reply.table[1].bandwidth_gb_per_s == stated
    slowest = analyse(read_sample(folder), stage="0").links[0]
    assert (slowest.source, slowest.destination, slowest.bandwidth_gb_per_s) == (0, 8, 24.2778)


def test_the_recorded_healthy_job_blames_its_heavier_stage_and_no_link(shared_data):
    reply = analyse(read_sample(shared_data / "samples/ascend-profiler/pp2-dp2-4rank"))

    warnings = {(each.kind, each.ranks[0]) for each in reply.findings if each.severity == "warning"}
    assert warnings == {("slow-rank", 3), ("rank-spread", 3), ("rank-spread", 1)}
    assert (reply.choices.stages, len(reply.links)) == (["0", "1"], 12)
