import json
from dataclasses import asdict
from pathlib import Path

import pytest
from click.testing import CliRunner

from benchmarks.accuracy.__main__ import main
from benchmarks.accuracy.fit import Fitter, cross_validated
from benchmarks.accuracy.predictions import predict
from benchmarks.accuracy.report import report, targets
from benchmarks.accuracy.row_spec import spec_of
from benchmarks.accuracy.runs import read_rows
from extender.training.calibration import CALIBRATION
from extender.training.pipeline import stage_layers

ROOT = Path(__file__).parents[2]
TRACED = read_rows(ROOT / "benchmarks/accuracy/traced.jsonl")
GIVES_AWAY = ("id", "group", "source", "quality", "notes", "inferred", "outcome", "peak_", "stage_")


@pytest.fixture
def measured(shared_data):
    return read_rows(shared_data / "memory/measured.jsonl")


def test_cross_validated_errors_meet_their_targets_and_are_those_in_the_docs(measured):
    results = list(zip(measured, cross_validated(measured), strict=True))

    assert [str(each) for each in targets(results) if each.value > each.most] == []
    assert report(results) in (ROOT / "docs/accuracy.md").read_text()


def test_the_committed_constants_are_the_fit_to_all_runs(measured):
    assert asdict(Fitter(measured).fit()) == asdict(CALIBRATION)


def test_a_fold_does_not_see_its_own_group(measured):
    group = "ultrascale/llama-style-8b"
    spoiled = [
        row | {"peak_reserved_gib": 1.0, "outcome": "oom"} if row["group"] == group else row
        for row in measured
    ]

    assert Fitter(spoiled).fit(group) == Fitter(measured).fit(group)
    assert Fitter(spoiled).fit() != Fitter(measured).fit()


def test_predictions_use_configuration_keys_only(measured):
    for row in measured:
        blind = {key: value for key, value in row.items() if not key.startswith(GIVES_AWAY)}
        del blind["optimizer_step_allocated_gib"]

        assert predict(blind) == predict(row)


def test_nanotrons_split_of_layers_is_the_one_its_runs_had(measured):
    for row in measured:
        if row["framework"] == "nanotron" and row["pp_layers"]:
            assert list(stage_layers(spec_of(row | {"pp_layers": None}))) == row["pp_layers"]


@pytest.mark.parametrize("row", TRACED, ids=lambda row: row["id"])
def test_a_traced_step_is_matched_but_for_the_logits_copy_of_older_versions(row):
    copy_gib = 2 * row["micro_batch"] * row["seq_len"] * row["vocab"] / 2**30
    traced_gib = row["peak_allocated_gib"]

    assert 0.99 * traced_gib <= predict(row)["allocated_gib"] <= 1.02 * traced_gib + copy_gib


def test_the_command_writes_one_line_a_row_for_the_rows_rank(tmp_path):
    run = {key: value for key, value in TRACED[0].items() if key != "peak_allocated_gib"}
    run |= {"framework": "megatron", "pp": 2, "device": "NVIDIA L4"}
    rows = [run | {"rank": "first"}, run | {"tp": 5}, run | {"rank": "last"}]
    runs, out = tmp_path / "runs.jsonl", tmp_path / "out.jsonl"
    runs.write_text("\ufeff" + "\r\n\r\n".join(map(json.dumps, rows)))

    result = CliRunner().invoke(main, ["--runs", str(runs), "--out", str(out)])
    first, impossible, last = map(json.loads, out.read_text().splitlines())

    assert (result.exit_code, result.output) == (0, "")
    assert list(first) == ["verdict", "allocated_gib", "reserved_gib", "device_gib"]
    assert first["verdict"] == last["verdict"] == "EXCEEDS"
    assert first["allocated_gib"] != last["allocated_gib"]
    assert impossible == {"unsupported": "parallelism.tp 5 does not divide the model's 32 heads"}


def test_a_wrong_prediction_misses_the_targets():
    died = {"framework": "hf", "outcome": "oom"}
    worked = {"framework": "hf", "outcome": "ran", "peak_allocated_gib": 10}
    results = [(died, {"unsupported": "?"}), (worked, {"verdict": "EXCEEDS", "allocated_gib": 13})]

    assert [each.value for each in targets(results)] == pytest.approx([0.5, 0.3, 0.3, 0.3, 1, 1])


def test_a_damaged_line_is_named(tmp_path):
    (tmp_path / "runs.jsonl").write_text('{"layers": 1}\n{"layers": \n')

    result = CliRunner().invoke(main, ["--runs", str(tmp_path / "runs.jsonl")])

    assert result.exit_code == 2
    assert "runs.jsonl, line 2" in result.output
