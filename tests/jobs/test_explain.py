import json

import pytest
from click.testing import CliRunner

from extender.cli.main import main
from extender.sandbox.nodes import hami_nvidia_node, node, stock_nvidia_node
from extender.sandbox.pods import indexed_job, job_pods, pod
from tests.jobs.gangs import pytorch_job, racks, run
from tests.offline import GPU, LLAMA_8B, Offline, as_pod

RACK_B = {"xpu-extender.io/rack": "b"}
UNSHARDED_70B = {"model": "llama-3.1-70b", "seqLen": 8192, "parallelism": {"dp": 8, "zero": 0}}


def gang(name, size, devices=8, **options):
    spec = {**LLAMA_8B, "parallelism": {"dp": devices * size}}
    return indexed_job(name, size, {GPU: devices}, training=spec, **options)


@pytest.fixture
def ask(tmp_path):
    objects = [
        *(stock_nvidia_node(f"a-{at}", rack="a") for at in range(3)),
        stock_nvidia_node("b-0", rack="b", cpu=64),
        hami_nvidia_node("b-1", rack="b", unhealthy=[0]),
        node("plain"),
        pod("running", {GPU: 8}, node="a-0", training=LLAMA_8B),
        pod("huge", {GPU: 8}, training=UNSHARDED_70B),
        pod("picky", {GPU: 1}, nodeSelector=RACK_B),
        pod("typo", {GPU: 8}, training={**LLAMA_8B, "seqln": 1}),
        *job_pods(gang("three", 3)),
        *job_pods(gang("five", 5)),
        *job_pods(gang("volcanic", 3, 4, schedulerName="volcano", nodeSelector=RACK_B)),
    ]
    dump = tmp_path / "dump.json"
    dump.write_text(json.dumps({"kind": "List", "items": objects}))

    def invoke(command, subject):
        if isinstance(subject, dict):
            (tmp_path / "job.json").write_text(json.dumps(subject))
            subject = str(tmp_path / "job.json")
        arguments = [command, subject, "--cluster", str(dump)]
        text, as_json = (CliRunner().invoke(main, arguments + more) for more in ([], ["--json"]))
        assert text.exit_code == as_json.exit_code
        return text.exit_code, text.output, text.exit_code < 2 and json.loads(as_json.output)

    return invoke


def test_a_pod_that_is_too_large_gets_its_terms_each_nodes_figures_and_what_would_fit(ask):
    status, text, reply = ask("explain", "default/huge")

    assert status == 1
    assert reply["summary"].endswith("exceeding the 79 GiB usable on H100")
    assert {"weights", "optimizer"} <= {
        each["name"] for each in reply["analysis"]["stages"][0]["terms"]
    }
    assert reply["analysis"]["suggestions"][0]["change"] in text
    figures = {
        each["node"]: (each["freeDevices"], each["healthyDevices"]) for each in reply["nodes"]
    }
    assert figures == {
        "a-0": (0, 8),
        "a-1": (8, 8),
        "a-2": (8, 8),
        "b-0": (8, 8),
        "b-1": (7, 7),
        "plain": (0, 0),
    }


def test_a_job_gets_its_plan_with_the_pool_warnings(ask):
    status, text, reply = ask("explain", "three-1")

    assert status == 0
    assert sorted(each["node"] for each in reply["placement"]["pods"]) == ["a-1", "a-2", "b-0"]
    assert reply["placement"]["crossRackBytes"] > 0
    assert "64" in reply["placement"]["warnings"][0]
    assert "nothing is held" in text


def test_a_blocked_job_is_told_how_close_it_came(ask):
    status, _, reply = ask("explain", "default/five-0")

    assert status == 1
    assert reply["summary"] == "waits: job default/five needs 5 pods, and only 3 fit on H100"


def test_a_job_of_volcanos_is_not_planned_onto_devices_that_nothing_would_assign(ask):
    status, _, reply = ask("explain", "volcanic-0")

    assert status == 1
    assert reply["summary"].endswith("needs 3 pods, and only 2 fit on H100")


def test_a_worker_with_no_spec_is_previewed_with_its_masters_job_once_the_holds_have_ended():
    master, *workers = pytorch_job(2, {GPU: 8}, {GPU: 8})
    for each in workers:
        each["metadata"]["annotations"] = {}
    cluster = Offline(*racks(a=3), master, *workers)
    run(cluster, [master])
    cluster.wait(60)

    plan = cluster.scheduler.holds.preview(cluster.scheduler.request(as_pod(workers[1])))

    assert sorted(cluster.cache.hosts.name[plan.placement]) == ["a-0", "a-1", "a-2"]


def test_nodes_that_the_pod_rules_out_are_said_to_be(ask):
    status, _, reply = ask("explain", "default/picky")

    assert (status, reply["summary"]) == (0, "can start: it fits 2 of 6 nodes")
    assert [(each["nodes"], "selector" in each["text"]) for each in reply["reasons"]] == [(4, True)]


def test_a_bound_pod_a_bad_spec_and_a_missing_pod(ask):
    bound, typo, missing = (ask("explain", name) for name in ("running", "typo", "nobody"))

    assert (bound[0], bound[2]["node"], bound[2]["analysis"]["verdict"]) == (0, "a-0", "FITS")
    assert (typo[0], "seqLen" in typo[2]["summary"]) == (1, True)
    assert (missing[0], "default/nobody" in missing[1]) == (2, True)


@pytest.mark.parametrize("job", [gang("three", 2), {**LLAMA_8B, "parallelism": {"dp": 16}}])
def test_plan_shows_the_placement_that_a_manifest_or_a_bare_spec_would_get(ask, job):
    status, text, reply = ask("plan", job)

    assert status == 0
    assert [each["node"] for each in reply["placement"]["pods"]] == ["a-1", "a-2"]
    assert "a-1 a-2" in text


def test_plan_says_no_when_the_memory_fits_but_the_cluster_is_too_full(ask):
    status, _, reply = ask("plan", gang("new", 4))

    assert (status, reply["verdict"]) == (1, "FITS")
    assert reply["placement"]["blocked"].endswith("only 3 fit on H100")


def test_plan_places_a_single_pod(ask):
    _, _, reply = ask("plan", pod("one", {GPU: 8, "cpu": 60}, training=LLAMA_8B))

    assert len(reply["placement"]["pods"]) == 1
