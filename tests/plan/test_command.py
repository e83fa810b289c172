import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from extender.api.plan import list_presets
from extender.cli.main import main
from extender.sandbox import nodes
from extender.sandbox.pods import indexed_job, job_pods, pod
from extender.units import GIB, MIB
from extender.v1.plan_pb2 import ListPresetsRequest

EXAMPLES = Path(__file__).parents[2] / "examples" / "jobs"
EIGHT = {"nvidia.com/gpu": 8}
H100 = ("--device", "h100-80gb")
FITS = {
    "model": "llama-3.1-8b",
    "framework": "torchtitan",
    "seqLen": 8192,
    "parallelism": {"dp": 8},
}
EXCEEDS = {"model": "llama-3.1-70b", "seqLen": 8192, "parallelism": {"dp": 8}}
CONFIG = {
    "model_type": "llama",
    "num_hidden_layers": 32,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "tie_word_embeddings": False,
}


@pytest.fixture
def run(tmp_path):
    def run(content, *options):
        documents = content if isinstance(content, list) else [content]
        text = content if isinstance(content, str) else yaml.safe_dump_all(documents)
        (tmp_path / "job.yaml").write_bytes(text.encode())
        result = CliRunner().invoke(main, ["plan", str(tmp_path / "job.yaml"), *map(str, options)])
        assert isinstance(result.exception, SystemExit | None), result.exception
        return result

    return run


@pytest.fixture
def planned(run):
    def planned(content, *options):
        result = run(content, *(options or H100), "--json")
        assert result.exit_code < 2, result.output
        return json.loads(result.stdout)

    return planned


def test_a_job_that_fits_exits_with_0(run, planned):
    reply = planned(FITS)

    assert run(FITS, *H100).exit_code == 0
    assert (reply["verdict"], reply["parameters"]) == ("FITS", 8_030_261_248)
    assert 40 * GIB < reply["needBytes"] < reply["usableBytes"] < 80 * GIB
    assert reply["suggestions"] == reply["warnings"] == []
    assert sum(term["bytes"] for term in reply["stages"][0]["terms"]) == reply["needBytes"]


def test_a_job_that_exceeds_exits_with_1_and_shows_a_way_out(run):
    result = run((EXAMPLES / "llama-70b.yaml").read_text(), *H100)
    bars = [line for line in result.stdout.splitlines() if line.startswith("stage ")]
    offered = result.stdout[result.stdout.index("xpu-extender.io/training: |") :]

    assert result.exit_code == 1
    assert "exceeding the 79 GiB usable on H100" in result.stdout.splitlines()[0]
    assert len(bars) == 2
    assert bars[0].index("W") < bars[0].index("|") < bars[0].index("r")
    assert "an estimate" in result.stdout
    assert run(offered, *H100).exit_code == 0


@pytest.mark.parametrize(
    ("name", "devices"), [("indexed-job", 16), ("megatron-pytorchjob", 64), ("trainjob", 64)]
)
def test_the_example_manifests_fit(planned, name, devices):
    reply = planned((EXAMPLES / f"{name}.yaml").read_text())

    assert (reply["verdict"], reply["layout"]["devices"]) == ("FITS", devices)


def test_a_file_as_windows_saves_it_reads_like_the_clean_one(planned):
    typed = "\ufeffmodel: Llama-3.1-8B\r\nframework: TorchTitan\r\n\r\nseqLen: 8k\r\n"

    assert planned(typed, *H100, "--devices", 8) == planned(FITS)


@pytest.mark.parametrize("path", ["llama/config.json", "./llama"])
def test_a_config_json_is_found_beside_the_spec(planned, tmp_path, path):
    (tmp_path / "llama").mkdir()
    (tmp_path / "llama" / "config.json").write_text(json.dumps(CONFIG))

    assert planned(FITS | {"model": path}) == planned(FITS | {"model": CONFIG})


def test_a_config_json_alone_is_planned_with_its_assumptions_stated(planned):
    reply = planned(json.dumps(CONFIG))

    assert reply["parameters"] == 8_030_261_248
    assert "seqLen 4096 are assumed" in reply["warnings"][0]


def test_of_several_jobs_the_worst_gives_the_verdict(planned):
    listed = job_pods(indexed_job("good", 2, EIGHT, training=FITS | {"parallelism": {"dp": 16}}))

    reply = planned([*listed, indexed_job("bad", 1, EIGHT, training=EXCEEDS), pod("web")])

    assert (reply["workload"], reply["verdict"]) == ("Job bad", "EXCEEDS")
    assert [(each["workload"], each["verdict"]) for each in reply["others"]] == [
        ("Pod good-0", "FITS")
    ]


def test_a_slice_is_the_limit_when_the_pod_asks_for_one(planned):
    reply = planned(pod("p", EIGHT | {"nvidia.com/gpumem": 20_000}, training=FITS))

    assert (reply["verdict"], reply["usableBytes"]) == ("EXCEEDS", 20_000 * MIB)
    assert reply["summary"].endswith("on its slice of H100")


def test_a_cluster_is_judged_by_the_devices_that_the_job_could_get(planned, tmp_path):
    items = [
        nodes.hami_nvidia_node("large", unhealthy=[0]),
        nodes.hami_nvidia_node("small", model="NVIDIA A10", memory_mib=23028),
        nodes.stock_amd_node("other-resource"),
    ]
    (dump := tmp_path / "dump.json").write_text(json.dumps({"kind": "List", "items": items}))

    reply = planned(pod("p", EIGHT, training=FITS), "--cluster", dump)

    assert reply["device"] == "H100"
    assert [(each["verdict"], each["devices"]) for each in reply["deviceTypes"]] == [
        ("FITS", 7),
        ("EXCEEDS", 8),
    ]
    assert "the job needs 8 devices, but the cluster has 7 H100" in reply["warnings"]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", H100, "is empty"),
        (FITS | {"seqLength": 1}, H100, "did you mean seqLen"),
        (FITS | {"model": "absent/config.json"}, H100, "cannot read"),
        (FITS, ("--device", "h1000"), "unknown accelerator"),
        (FITS, (*H100, "--devices", 16), "is 8 devices, but the job has 16"),
        (indexed_job("j", 4, EIGHT, training=FITS), H100, "is 8 devices, but the job has 32"),
        (pod("p", EIGHT), H100, "xpu-extender.io/training"),
        (pod("p", EIGHT, training=FITS | {"model": "m/config.json"}), H100, "give the mapping"),
        (
            "a: &a [x, x]\n" + "".join(f"{'a' * n}: &a [*a, *a]\n" for n in range(2, 50)),
            H100,
            "alias",
        ),
        ("[" * 100_000, H100, "nested"),
        (FITS | {"microBatch": "64k", "gradAccum": "1m"}, H100, "sequences, above the limit"),
        ([FITS] * 33, H100, "at most 32"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_bad_input_exits_with_2_and_names_the_cause(run, content, options, message):
    result = run(content, *options)

    assert result.exit_code == 2
    assert message in result.stderr


def test_a_name_cannot_drive_the_terminal(run):
    result = run(pod("a\x1b]0;title\x07[red]", EIGHT, training=FITS), *H100)

    assert r"Pod a\x1b]0;title\x07[red]" in result.stdout


def test_a_pipe_is_planned_without_loading_the_services_libraries():
    command = [sys.executable, "-X", "importtime", "-m", "extender", "plan", "-", *H100]
    text = (EXAMPLES / "indexed-job.yaml").read_text()

    ended = subprocess.run(command, input=text, capture_output=True, text=True, check=True)

    imported = {line.rpartition("|")[2].strip() for line in ended.stderr.splitlines()}
    assert "yaml" in imported
    assert not imported & {"numpy", "aiohttp", "grpc", "kubernetes", "asyncio"}


def test_every_listed_name_can_be_planned(planned):
    listed = list_presets(ListPresetsRequest())
    spec = {"model": listed.models[0].name, "framework": listed.frameworks[-1], "seqLen": 512}

    reply = planned(spec, "--device", listed.devices[0].name)

    assert reply["parameters"] == listed.models[0].parameters
    assert reply["usableBytes"] == listed.devices[0].usable_bytes
