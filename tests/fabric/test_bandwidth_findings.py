import random
from statistics import median

import pytest
from hypothesis import given
from hypothesis import strategies as st

from extender.errors import BadInput
from extender.fabric.bandwidth.files import read_profile
from extender.fabric.bandwidth.outliers import low_outliers
from extender.fabric.bandwidth.peers import compare_runs
from tests.fabric.profiles import analyse, moved, nccl_log, operator, ranks, step_times


def found(files, *kinds, **options):
    findings = analyse(files, **options).findings
    return [(each.kind, list(each.ranks)) for each in findings if each.kind in kinds]


def rdma(gb_per_s, ratio=1.0, **times):
    return operator(RDMA=moved(gb_per_s * 10, 10, ratio), **times)


@pytest.mark.parametrize(
    ("sdma_ms", "rdma_ms", "examined"),
    [(41, 10, {"HCCS"}), (10, 41, {"RDMA"}), (40, 10, {"HCCS", "RDMA"}), (0, 10, {"RDMA"})],
)
def test_only_the_dominant_transport_is_examined(sdma_ms, rdma_ms, examined):
    reply = analyse(ranks(operator(HCCS=moved(sdma_ms, sdma_ms), RDMA=moved(rdma_ms, rdma_ms))))
    assert {each.transport for each in reply.findings if each.kind == "slow-link"} == examined


@pytest.mark.parametrize(
    ("gb_per_s", "ratio", "chip", "expected"),
    [
        (15, 0.79, "", ["small-packets"]),
        (15, 0.9, "", ["slow-link"]),
        (15, 0.8, "910B", ["slow-link"]),
        (20, 0.1, "", []),
        (15, 0.9, "910", []),
        (9.9, 0.9, "910", ["slow-link"]),
    ],
)
def test_the_large_packet_ratio_tells_the_link_from_the_workload(gb_per_s, ratio, chip, expected):
    kinds = found(ranks(rdma(gb_per_s, ratio)), "small-packets", "slow-link", chip=chip)
    assert kinds == [(kind, [0]) for kind in expected]


def test_an_unknown_chip_is_refused():
    with pytest.raises(BadInput, match="910 or 910b"):
        analyse(ranks(rdma(1)), chip="910c")


def test_ranks_that_are_all_below_nominal_raise_no_warning():
    reply = analyse(ranks(*[operator(HCCS=moved(190, 10))] * 4))
    assert [(each.kind, each.severity) for each in reply.findings] == [("slow-link", "info")]


def test_many_tiny_packets_do_not_excuse_a_link_that_is_slow_on_large_ones():
    def mixed(time_ms):
        sizes = {"240": [1, time_ms], "4e-06": [99, 0]}
        return operator(RDMA=moved(240, time_ms, 0.01, distribution=sizes))

    files = ranks(mixed(10), mixed(20), mixed(10))
    assert found(files, "slow-link", "small-packets") == [("slow-link", [1])]


@pytest.mark.parametrize(
    ("waits", "sync", "expected"),
    [
        ((3, 0.1, 2), 3, [("slow-rank", [1])]),
        ((3, 0.1, 2), 0.25, [("waiting-on-link", [0])]),
        ((0.25, 0.1, 0.2), 0.25, []),
    ],
)
def test_the_rank_that_waits_least_is_the_slow_one(waits, sync, expected):
    files = ranks(*[rdma(24, wait=wait, sync=min(wait, sync)) for wait in waits])
    assert found(files, "slow-rank", "waiting-on-link") == expected


def test_link_spread_names_the_slowest_and_the_fastest_rank():
    (finding,) = analyse(ranks(*map(rdma, (24, 24, 24, 20)))).findings

    assert (finding.kind, finding.ranks) == ("link-spread", [3, 2])
    assert "0.174" in finding.message
    assert found(ranks(rdma(24), rdma(23)), "link-spread") == []
    assert found(ranks(rdma(0), rdma(0)), "link-spread") == []


@pytest.mark.parametrize(
    ("other", "phases"),
    [
        ((660, 300, 100), ["compute"]),
        ((600, 240, 160), ["communication", "free"]),
        ((650, 250, 100), []),
    ],
)
def test_rank_spread_names_the_unbalanced_phase(other, phases):
    files = {
        "rank0/times.csv": step_times(*(1000 * ms for ms in (600, 300, 100))),
        "rank1/times.csv": step_times(*(1000 * ms for ms in other)),
    }
    spreads = [each for each in analyse(files).findings if each.kind == "rank-spread"]
    assert [each.message.split()[0] for each in spreads] == phases


def test_merged_step_times_name_their_own_ranks():
    table = (
        "Step,Type,Index,Computing,Communication(Not Overlapped),Overlapped,Free\n"
        '1,rank,5,900,100,0,0\n1,rank,8,700,100,0,0\n1,stage,"(5, 8)",9000,100,0,0\n'
    )
    assert found({"times.csv": table}, "rank-spread") == [("rank-spread", [5, 8])]


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ((50, 51, 2, 52), [("straggler", [2])]),
        ((50, 50, 2, 52), []),
        ((50, 60, 2, 70), []),
        ((*range(500, 630), 2), [("straggler", [130])]),
    ],
)
def test_a_rank_that_the_others_waited_for_gets_a_vote(times, expected):
    assert found(ranks(*[rdma(24, elapsed=time) for time in times]), "straggler") == expected


@pytest.mark.parametrize("size", [4, 7, 8, 10, 11, 13, 14, 40, 100])
def test_dixons_test_cries_wolf_once_in_two_hundred(size):
    draw = random.Random(size).gauss
    alarms = sum(bool(low_outliers([draw(0, 1) for _ in range(size)])) for _ in range(4000))
    assert 8 <= alarms <= 34


def test_a_collective_that_is_slow_on_every_rank_is_a_slow_transfer():
    usual, late = [rdma(24, elapsed=10)] * 19, rdma(24, elapsed=90)

    assert found(ranks([*usual, late], [*usual, late]), "slow-transfer") == [("slow-transfer", [])]
    assert found(ranks([*usual, late], [*usual, usual[0]]), "slow-transfer") == []
    bigger = operator(elapsed=90, RDMA=moved(2160, 90))
    assert found(ranks([*usual, bigger], [*usual, bigger]), "slow-transfer") == []


@pytest.mark.parametrize(
    ("transport", "size_mb", "small", "fires"),
    [
        ("HCCS", 15.9, 3, True),
        ("HCCS", 15.9, 2, False),
        ("HCCS", 16, 3, False),
        ("RDMA", 0.9, 3, True),
        ("RDMA", 1, 3, False),
    ],
)
def test_many_small_operators(transport, size_mb, small, fires):
    sizes = [size_mb] * small + [64] * (10 - small)
    files = ranks([operator(**{transport: moved(size, 1)}) for size in sizes])
    assert bool(found(files, "small-operators")) is fires


@pytest.mark.parametrize(
    ("other_ms", "transit_ms", "expected"),
    [(4000, 4001, [("retransmission", [0])]), (3999, 4001, []), (4000, 4000, [])],
)
def test_seconds_in_rdma_on_every_rank_are_a_network_fault(other_ms, transit_ms, expected):
    files = ranks(operator(4100, RDMA=moved(64, transit_ms)), rdma(24, elapsed=other_ms))
    assert found(files, "retransmission") == expected


@pytest.mark.parametrize(
    ("gb_per_s", "overlapped", "kind"),
    [(14, 500, "contention"), (14, 0, "slow-link"), (14.4, 500, "slow-link")],
)
def test_slow_sdma_under_compute_is_contention_and_no_link_fault(gb_per_s, overlapped, kind):
    files = ranks(operator(HCCS=moved(gb_per_s * 10, 10)), operator(HCCS=moved(270, 10)))
    files["rank0/times.csv"] = step_times(900, 100, 0, overlapped)
    assert found(files, "contention", "slow-link") == [(kind, [0])]


def compared(*runs):
    profile = read_profile((f"{at}.log", nccl_log(*run).encode()) for at, run in enumerate(runs))
    hosts = {host: host for run in runs for host in run[0]}
    return compare_runs(profile.runs, hosts)


def test_pairwise_runs_single_out_the_slow_host_and_clear_its_partners():
    comparisons = compared(("ab", 100), ("bc", 50), ("cd", 50), ("da", 100))
    assert ([each.node for each in comparisons if each.slow], len(comparisons)) == (["c"], 4)


def test_only_like_runs_on_large_messages_are_compared():
    assert compared(("ab", 100), ("ab", 50)) == []
    assert compared(("ab", 100), ("cde", 50)) == []
    assert compared(("ab", 100, [2**20]), ("cd", 50, [2**20])) == []


@given(st.lists(st.integers(1, 400), min_size=2, max_size=7))
def test_a_host_is_judged_against_the_median_of_the_others(speeds):
    for each in compared(*[([f"n{at}"], speed, [2**33]) for at, speed in enumerate(speeds)]):
        at = int(each.node[1:])
        assert each.peers_gb_per_s == pytest.approx(median(speeds[:at] + speeds[at + 1 :]), 1e-4)


@pytest.mark.parametrize("transit", [0, 5])
def test_where_transit_times_are_missing_the_shortest_wait_names_the_slow_rank(transit):
    waits = [(0, 160), (0, 12), (transit, 150)]
    files = ranks(*(operator(transit=ms, wait=wait, sync=wait) for ms, wait in waits))

    (finding,) = analyse(files).findings

    assert (finding.kind, finding.ranks) == ("slow-rank", [1])
