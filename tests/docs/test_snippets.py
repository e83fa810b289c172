"""The manual's YAML is accepted by what it is meant for, and means what the text says."""

import json

import pytest
import yaml
from click.testing import CliRunner

from extender.cli.main import main
from extender.documents import read_document
from extender.scheduling.pools_settings import PoolSettings
from extender.settings import Settings, load_settings
from tests.deploy.rendering import render
from tests.docs import manual
from tests.docs.manual import PAGES, ROOT

TRAINING = "xpu-extender.io/training"


def plan(tmp_path, text):
    (tmp_path / "job.yaml").write_text(text)
    return plan_file(tmp_path / "job.yaml")


def plan_file(path, device="h100-80gb"):
    result = CliRunner().invoke(main, ["plan", str(path), "--device", device, "--json"])
    assert result.exit_code in (0, 1), result.output
    return json.loads(result.stdout)


def settings(tmp_path, text):
    (tmp_path / "settings.yaml").write_text(text)
    return load_settings(tmp_path / "settings.yaml")


@pytest.mark.parametrize(
    "text",
    [pytest.param(text, id=page) for page in PAGES for text in manual.blocks(page, "yaml")],
)
async def test_a_yaml_block_is_accepted(tmp_path, text):
    chart = yaml.safe_load(manual.text("deploy/helm/values.yaml"))
    match document := read_document(text):
        case {"xpu-extender.io/training": _}:
            assert plan(tmp_path, text)["verdict"] == "FITS"
        case {"spec": spec}:
            assert spec["schedulerName"] == chart["scheduler"]["name"]
            if training := document.get("metadata", {}).get("annotations", {}).get(TRAINING):
                assert plan(tmp_path, training)["verdict"] == "FITS"
        case [{"plugins": plugins}]:
            (shown,) = (each for each in plugins if each["name"] == "extender")
            shipped = yaml.safe_load(manual.text("deploy/helm/files/volcano-plugin.yaml"))
            address = {"extender.urlPrefix": ""}
            assert shown["arguments"] | address == shipped["arguments"] | address
        case {"settings": given}:
            (stored,) = (
                content
                for (kind, _), each in (await render(document)).items()
                if kind == "ConfigMap"
                for content in each["data"].values()
                if "memoryCheck" in content
            )
            assert settings(tmp_path, stored) == settings(tmp_path, json.dumps(given)) != Settings()
        case _:
            assert settings(tmp_path, text) != Settings()


def test_the_pool_settings_are_shown_at_their_defaults(tmp_path):
    shown = settings(tmp_path, *manual.blocks("docs/pools.md", "yaml")).pools
    assert shown == PoolSettings(declared=shown.declared)


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/**/*.yaml")), ids=lambda p: p.name)
def test_an_example_fits_unless_it_is_there_to_show_a_refusal(path):
    refused = path.name in ("infeasible-memory.yaml", "llama-70b.yaml")
    device = "b300" if path.stem == "trinity-pretraining" else "h100-80gb"
    assert (plan_file(path, device)["verdict"] == "EXCEEDS") == refused


async def test_the_chart_takes_each_value_that_the_manual_sets():
    shown = {
        word
        for page in PAGES
        for line in (*manual.spans(page), *manual.shell_lines(page))
        for word in line.split()
        if "=" in word and word.partition("=")[0] in manual.spans("docs/values.md")
    }
    assert {"agent.enabled=true", "volcano.enabled=true"} <= shown

    objects = await render(None, *(f"--set={each}" for each in sorted(shown)))

    assert ("DaemonSet", "xpu-extender-agent") in objects
    assert ("ClusterRole", "xpu-system-xpu-extender-viewer") in objects
