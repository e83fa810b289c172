"""Benchmark logs and PyTorch traces, and what every reader does with a damaged file."""

import gzip
import json
import re
from contextlib import suppress

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from extender.cli.main import main
from extender.errors import BadInput
from extender.fabric.bandwidth.files import read_profile
from tests.fabric.profiles import (
    HEADER,
    analyse,
    communication,
    hccl_log,
    kernel,
    moved,
    nccl_log,
    operator,
    step_times,
    trace,
)

OLD = "time algbw busbw error"
ITERATIONS = "time algbw busbw #wrong i_min i_max i_p99 i_cv%"
SAMPLES = {
    "nccl": nccl_log(),
    "hccl": hccl_log(),
    "ascend": json.dumps(communication(operator(RDMA=moved(240, 10))), indent=1),
    "trace": json.dumps(trace(0, kernel(10, 100)), indent=1),
    "times": step_times(600, 300, 100),
}


def only_run(text):
    (run,) = analyse({"log": text}).runs
    return run


def test_a_run_is_judged_by_its_largest_size():
    run = only_run(nccl_log())

    assert (run.test, run.rank_count, run.hosts, run.failure) == ("all_reduce", 16, ["a", "b"], "")
    assert (run.largest_mb, run.algorithm_gb_per_s, run.bus_gb_per_s) == (1073.741824, 100, 187.5)


@pytest.mark.parametrize(
    ("leading", "columns", "cells", "group", "ending"),
    [
        ("redop root", "time algbw busbw #wrong", "sum -1", "10000 100.00 87.50 0", ""),
        ("redop root", "time algbw busbw #wrong", "none 0", "1e+04 100.00 87.50 N/A", ""),
        ("redop root", OLD, "sum 0", "10000 100.00 87.50 1e-07", ""),
        ("redop", OLD, "sum", "10000 100.00 87.50 N/A", ""),
        ("redop", OLD, "", "10000 100.00 87.50 N/A", ""),
        ("root", OLD, "0", "10000 100.00 87.50 0e+00", ""),
        ("", OLD, "", "10000 100.00 87.50 N/A", ""),
        ("redop root", "time algbw busbw #wrong", "sum -1", "10000 100.00 87.50 0", "timestamp"),
        ("redop root", "cputime algbw busbw #wrong", "sum -1", "12.5 100.00 87.50 0", ""),
        ("redop root", ITERATIONS, "sum -1", "10000 100.00 87.50 0 9990 10010 10009 0.1", ""),
    ],
)
def test_every_layout_of_the_table_reads_alike(leading, columns, cells, group, ending):
    stamp = ending and "2026-01-05 10:00:00"
    run = only_run(
        f"# size count type {leading} {columns} {columns} {ending}\n"
        f"1000000000 250000000 float {cells} {group} {group} {stamp}\n"
    )
    assert (run.algorithm_gb_per_s, run.bus_gb_per_s, run.average_bus_gb_per_s) == (100, 87.5, 87.5)


def test_nccls_own_output_may_split_a_row():
    noise = "a:77:77 [0] NCCL INFO Launch mode Parallel\n"
    split = nccl_log().replace("sum -1 ", f"sum -1{noise}{noise}  ")
    assert only_run(split) == only_run(nccl_log())


def test_a_log_may_hold_several_runs():
    named = "# Collective test starting: alltoall_perf\n" + nccl_log(["c"], 50)
    runs = analyse({"log": nccl_log() + named}).runs
    assert [(run.test, run.hosts) for run in runs] == [
        ("all_reduce", ["a", "b"]),
        ("alltoall", ["c"]),
    ]


@pytest.mark.parametrize(
    ("text", "why"),
    [
        (nccl_log().replace("0 OK", "2 FAILED"), "line 21: Out of bounds values : 2 FAILED"),
        (nccl_log().replace("187.50 0\n", "187.50 12\n", 1), "line 19: 12 wrong values"),
        (nccl_log().replace("187.5\n", "187.5 FAILED\n"), "NCCL_TESTS_MIN_BW"),
        ("a: Test NCCL failure common.cu:954 'unhandled system error'\n", "unhandled system error"),
        (f"# {HEADER}\n8 2 float sum -1 a: Test CUDA failure common.cu:9 'oom'\n", "line 2: Test"),
        (hccl_log("8192 | 1.0 | 1.0 | failed"), "line 3: the check failed at 8192"),
        (hccl_log("local rank_id 3, check result failed, 8192 | 1.0 | 1.0 | failed"), "rank_id 3"),
        ("hccl interface return err hccl_allreduce.cc:99, retcode: 4\n", "retcode: 4"),
    ],
)
def test_a_failed_run_is_reported_as_that_and_gives_no_figures(text, why):
    reply = analyse({"log": text})

    (finding,) = reply.findings
    assert (finding.kind, finding.severity, list(reply.table)) == ("failed-run", "error", [])
    assert why in finding.message


def test_hccl_bandwidth_is_worked_out_from_size_and_time():
    (chart,) = analyse({"log": hccl_log()}).distributions
    assert [each.bandwidth_gb_per_s for each in chart.points] == [0.0819, 0.1638]


def test_a_trace_counts_kernels_alone_by_their_larger_buffer():
    gather = kernel(20, 100, name="ncclKernel_AllGather_RING")
    gather["args"] |= {"Out msg nelems": 2_000_000, "dtype": "BFloat16"}
    repeat = kernel(5, 7, name="record_param_comms", cat="cpu_op")
    compute = kernel(40, 9, name="gemm")

    (row,) = analyse({"t.json": trace(0, kernel(10, 100), gather, repeat, compute)}).table

    assert (row.transport, row.size_mb, row.time_ms) == ("NCCL", 5, 0.2)


def test_a_transfer_took_the_shortest_time_across_ranks_and_the_late_rank_is_named():
    reply = analyse({"a": trace(0, kernel(0, 900)), "b": trace(1, kernel(800, 100))}, rank="0")

    assert reply.table[0].bandwidth_gb_per_s == 10
    assert [(each.kind, each.ranks) for each in reply.findings] == [("slow-rank", [1])]


def test_a_kernel_belongs_to_the_step_that_launched_it():
    steps = [kernel(100 * n, 100, name=f"ProfilerStep#{n}", cat="user_annotation") for n in (1, 2)]
    launch = kernel(190, 1, name="record_param_comms", cat="cpu_op", args={"External id": 7})
    late = kernel(230, 50)
    late["args"]["External id"] = 7

    assert analyse({"t": trace(0, *steps, launch, late)}).choices.steps == ["step1"]


def test_an_old_trace_gives_times_and_says_that_it_has_no_sizes():
    reply = analyse({"t": trace(0, kernel(0, 500, args={}))})

    assert (reply.table[0].time_ms, reply.choices.operators[0]) == (0.5, "allreduce")
    assert "no message sizes" in reply.findings[0].message


def test_kernels_of_unknown_size_among_others_are_counted_in_a_note():
    reply = analyse({"t": trace(0, kernel(0, 100), kernel(200, 100, args={}))})
    assert "1 of 2 kernels have no size" in reply.findings[0].message


def test_recorded_nccl_logs_agree_with_their_own_rows_and_footers(shared_data):
    paths = sorted((shared_data / "samples/nccl-tests").iterdir())
    assert len(paths) >= 9
    for path in paths:
        text = path.read_text()
        rows = [line.split() for line in text.splitlines() if " float " in line]
        reply = analyse({"log": text})
        (run,) = reply.runs
        assert sum(each.count for each in reply.distributions[0].points) == len(rows)
        assert run.algorithm_gb_per_s == pytest.approx(float(rows[-1][-7]), abs=0.02)
        assert (run.bus_gb_per_s, run.failure) == (float(rows[-1][-6]), "")
        if footer := re.search(r"Avg bus bandwidth *: *(\S+)", text):
            assert run.average_bus_gb_per_s == pytest.approx(float(footer[1]), abs=0.005)
        assert len(reply.findings) == (not footer)


def test_the_recorded_hccl_log_agrees_with_its_own_column_read_as_gib(shared_data):
    text = (shared_data / "samples/hccl-test/allreduce-8npu.txt").read_text()
    stated = [float(line.split("|")[2]) * 2**30 / 1e9 for line in text.splitlines()[2:]]

    reply = analyse({"log": text})

    speeds = [each.bandwidth_gb_per_s for each in reply.distributions[0].points]
    assert (speeds, list(reply.findings)) == (pytest.approx(stated, abs=1e-4), [])


def test_the_recorded_trace_agrees_with_its_own_kernels(shared_data):
    content = (shared_data / "samples/kineto/ddp-2rank-rank0.json").read_bytes()
    kernels = [e for e in json.loads(content)["traceEvents"] if e["name"].startswith("ncclKernel")]
    sizes = [
        e["args"]["In msg nelems"] * {"Float": 4, "Long": 8}[e["args"]["dtype"]] for e in kernels
    ]

    reply = analyse({"t": content})

    assert reply.table[0].size_mb == pytest.approx(sum(sizes) / 1e6)
    assert reply.table[0].time_ms == pytest.approx(sum(e["dur"] for e in kernels) / 1000)
    assert reply.choices.steps == ["step4", "step5", "step6"]
    assert reply.choices.groups == ["default_pg (0, 1)"]
    assert analyse({"t": content}, step="6").table[0].size_mb == pytest.approx(sum(sizes) / 3e6)


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: f"\n\n{text}\n\n".replace("\n", " \n\n").encode(),
        lambda text: gzip.compress(text.encode()),
    ],
    ids=["crlf", "cr", "bom", "blank lines", "gzip"],
)
def test_how_a_file_was_saved_changes_nothing(name, resave):
    def read(content):
        return read_profile([("rank0/file", content)])

    assert read(resave(SAMPLES[name])) == read(SAMPLES[name].encode())


def test_lines_around_the_step_times_change_nothing():
    def read(text):
        return read_profile([("rank0/times.csv", text.encode())])

    assert read(f"Job 7, rank 0\n```\n{SAMPLES['times']}```\n") == read(SAMPLES["times"])


def test_a_file_that_is_left_out_is_named():
    (finding,) = analyse({"good": SAMPLES["nccl"], "empty.log": ""}).findings
    assert finding.message.endswith("empty.log")


PREFIXES = ["", "0: ", " 12: ", "[1,0]<stdout>:", "node-01: ", "[pod/a/b] 2026-01-05T10:00:00.1Z "]
NOISE = [
    "",
    "$ mpirun -np 16 all_reduce_perf -b 8 -e 1G",
    "a:77:77 [0] NCCL INFO comm 0x55 rank 0 nranks 16 - Init COMPLETE",
    "Warning: Permanently added 'b' (ED25519) to the list of known hosts.",
    "2 nodes allocated",
    "16",
    '{"level": "info", "msg": "launcher started"}',
    "\x1b[32mdone\x1b[0m caf\xe9",
]


@given(st.sampled_from(["nccl", "hccl"]), st.sampled_from(PREFIXES), st.data())
def test_prefixes_and_lines_around_and_among_the_rows_change_nothing(name, prefix, data):
    lines = SAMPLES[name].splitlines()
    for _ in range(data.draw(st.integers(0, 6))):
        lines.insert(data.draw(st.integers(0, len(lines))), data.draw(st.sampled_from(NOISE)))
    noisy = "".join(f"{prefix}{line}\n" for line in lines).encode("latin-1")

    assert analyse({"log": noisy}) == analyse({"log": SAMPLES[name]})


@given(st.lists(st.integers(0, 2**36), min_size=1, max_size=8), st.integers(1, 900))
def test_every_row_of_a_log_is_read(sizes, gb_per_s):
    (run,) = read_profile([("log", nccl_log("a", gb_per_s, sizes).encode())]).runs
    assert [each.size_mb for each in run.packets] == [size / 1e6 for size in sizes]


@pytest.mark.parametrize("name", SAMPLES)
def test_a_file_cut_anywhere_is_whole_enough_or_names_the_place(name):
    text = SAMPLES[name].rstrip()
    # From where the format shows, up to the last figure, whose cut cannot be told.
    first, last = (
        {"nccl": 18, "hccl": 15, "times": 55}.get(name, 1),
        len(text.rstrip("0123456789.")),
    )
    for length in range(first, last if name != "times" else last - 1):
        try:
            said = " ".join(each.message for each in analyse({"cut": text[:length]}).findings)
        except BadInput as error:
            said = str(error)
        assert re.search(r"cut:.*line \d+", said), (length, said)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (SAMPLES["ascend"][:100], r"f: the JSON is cut off at line 6, column 23"),
        (SAMPLES["ascend"].replace("240,", "240,,"), r"f: JSON is malformed.* at line 14,"),
        (SAMPLES["ascend"].replace("240,", '"x",'), "under step1 > collective > hcom_allReduce"),
        (gzip.compress(SAMPLES["trace"].encode())[:-30], r"cut off or damaged after \d+ unpacked"),
        (SAMPLES["nccl"].encode("utf-16"), "UTF-8"),
        (SAMPLES["times"].replace(",", ";").replace("600", "1,600"), "'computing' has '1,600'"),
        ('{"traceEvents":[' + "0," * 10**6 + "0]}", "too many tiny values"),
        (b"", r"nothing to analyse \(f\)"),
    ],
    ids=range(8),
)
def test_a_damaged_file_gets_a_message(content, message):
    with pytest.raises(BadInput, match=message):
        analyse({"f": content})


def test_gzipped_files_share_one_limit():
    packed = gzip.compress(nccl_log().encode() + bytes(2**21))
    with pytest.raises(BadInput, match="b: it unpacks to more than the limit of 3 MiB"):
        read_profile([("a", packed), ("b", packed)], max_unpacked_bytes=3 * 2**20)


SPLICES = [
    b"",
    b"-1",
    b"1e999",
    b"1e-320",
    b"nan",
    b"null",
    b"[]",
    b"{}",
    b'"',
    b"\xff",
    b"\n",
    b"|",
]


@settings(max_examples=400)
@given(st.sampled_from(list(SAMPLES)), st.data())
def test_no_damage_crashes_a_reader(name, data):
    tokens = re.findall(rb"[\w.+-]+|\W", SAMPLES[name].encode())
    for _ in range(data.draw(st.integers(1, 3))):
        tokens[data.draw(st.integers(0, len(tokens) - 1))] = data.draw(st.sampled_from(SPLICES))
    with suppress(BadInput):
        reply = analyse({"rank0/f": b"".join(tokens), "rank1/f": SAMPLES[name]})
        assert all(0 <= row.bandwidth_gb_per_s < float("inf") for row in reply.table)


def test_the_command_searches_folders_and_exits_1_for_a_failed_run(tmp_path):
    (tmp_path / "rank0").mkdir()
    (tmp_path / "rank0/communication.json").write_text(SAMPLES["ascend"])
    (tmp_path / "rank0/trace_view.json").write_text('{"cut')
    (tmp_path / "notes.txt").write_text("hello")

    def bandwidth(*options):
        return CliRunner().invoke(main, ["bandwidth", str(tmp_path), *options])

    table = bandwidth()
    assert table.exit_code == 0
    assert re.search(r"RDMA +240.0000 +10.0000 +24.0000 +1\n", table.stdout)
    assert json.loads(bandwidth("--json").stdout)["table"][1]["bandwidthGbPerS"] == 24
    assert [bandwidth("--step", "9").exit_code, bandwidth("--job", "a/b").exit_code] == [2, 2]
    (tmp_path / "run.log").write_text("a: Test NCCL failure common.cu:1 '\x1b]0;title\x07'\n")
    failed = bandwidth()
    assert (failed.exit_code, "\x1b" in failed.stdout) == (1, False)


@pytest.mark.parametrize("folder", ["/home/frank2/profile", "8rank_20250101"])
def test_a_folder_that_only_looks_like_a_rank_names_none(folder):
    content = json.dumps(communication(operator(RDMA=moved(64, 4)))).encode()
    assert read_profile([(f"{folder}/communication.json", content)]).ranks_guessed


@pytest.mark.parametrize("separator", ",;\t")
def test_step_times_that_went_through_a_spreadsheet_read_alike(separator):
    clean = step_times(100, 20, 5)
    saved = clean.replace("\n0,1,", "\n0.0,1.0,") + "Total,1,100,20,0,20,5\n"
    saved = saved.replace(",", separator)
    first, second = (read_profile([("t.csv", text.encode())]).phases for text in (clean, saved))
    assert first == second


def test_lines_of_json_are_a_log_and_spoil_nothing():
    lines = '{"step": 1, "loss": 9.5}\n{"step": 2, "loss": 9.1}\n'

    reply = analyse({"run.log": lines + nccl_log(), "metrics.json": lines})

    assert [each.format for each in reply.sources] == ["nccl-tests log", "not recognised"]
    with pytest.raises(BadInput, match="trailing characters at line 2"):
        analyse({"t.json": json.dumps(trace(0, kernel(10, 100))) + "\nexit"})


@pytest.mark.parametrize(("name", "kept"), [("nccl", 1), ("nccl", 19), ("hccl", 1), ("hccl", 3)])
@pytest.mark.parametrize(
    "death",
    [
        "srun: error: b: task 9: Segmentation fault (core dumped)",
        "slurmstepd: error: *** STEP 7.0 ON a CANCELLED AT 2026-01-05T10:00:00 ***",
        "mpirun noticed that process rank 9 with PID 0 on node b exited on signal 9 (Killed).",
    ],
)
def test_a_run_that_its_launcher_saw_die_has_failed_unless_it_was_over(name, kept, death):
    begun = SAMPLES[name].splitlines()[:kept]

    assert only_run("\n".join([*begun, death])).failure.startswith(f"line {kept + 1}: ")
    assert only_run(f"{death}\n{SAMPLES[name]}{death}") == only_run(SAMPLES[name])


def test_step_times_alone_offer_their_steps_and_clear_no_link():
    (finding,) = analyse({"t.csv": SAMPLES["times"]}, step="1").findings
    assert "without communication.json" in finding.message
