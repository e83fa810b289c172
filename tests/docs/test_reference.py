"""The manual names all that the product offers, and nothing that it does not."""

import re
import shlex
from pathlib import Path

import click
import msgspec
import pytest
import yaml
from click.testing import CliRunner

from extender.cli.main import COMMANDS, main
from extender.settings import Settings
from tests.docs import manual
from tests.docs.manual import PAGES, ROOT

EVERYTHING = "\n".join(map(manual.text, PAGES))
every_page = pytest.mark.parametrize("page", PAGES)


def options(name):
    command = main.get_command(None, name)
    nested = command.commands.values() if isinstance(command, click.Group) else ()
    params = [param for each in (command, *nested) for param in each.params]
    return {flag: param for param in params for flag in param.opts if flag.startswith("-")}


def flattened(mapping, prefix=""):
    for key, value in mapping.items():
        yield prefix + key, value
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{key}.")


@every_page
def test_links_and_anchors_lead_somewhere(page):
    for link in manual.links(page):
        path, _, anchor = link.partition("#")
        target = ((ROOT / page).parent / path).resolve() if path else ROOT / page
        assert target.exists(), link
        assert not anchor or anchor in manual.anchors(str(target.relative_to(ROOT))), link


@every_page
def test_the_source_files_that_a_page_names_exist(page):
    for span in manual.spans(page):
        if re.fullmatch(r"(\w+/)+\w+\.(py|jsonl?|yaml|proto)", span):
            assert (ROOT / span).exists() or (ROOT / "extender" / span).exists(), span


def test_the_readmes_table_has_every_page():
    table = manual.text("README.md").partition("## Documentation")[2]
    assert set(re.findall(r"\((docs/\w+\.md)\)", table)) == set(PAGES[1:])


def test_the_readmes_figures_are_the_accuracy_pages():
    (row,) = re.findall(r"\| \*\*all\*\* \|(.*)\|", manual.text("docs/accuracy.md"))
    runs, _, median, _, worked, admitted = (cell.strip() for cell in row.split("|"))
    fits, tight, refused = map(int, worked.split("/"))
    readme = " ".join(manual.text("README.md").split())
    good = f"{refused} of {fits + tight + refused}"
    for claim in (f"{runs} published", f"error is {median}", f"admits {admitted}", good):
        assert claim in readme


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_and_its_flags_are_documented(name):
    assert f"[`{name}`]" in manual.text("docs/commands.md")
    assert set(options(name)) - set(re.findall(r"(?<![\w-])--?[a-z-]+", EVERYTHING)) == set()
    assert CliRunner().invoke(main, [name, "--help"]).exit_code == 0


@every_page
def test_the_flags_that_a_page_gives_our_commands_exist(page):
    for line in (*manual.spans(page), *manual.shell_lines(page)):
        if shown := re.match(rf"(?:xpu-extender )?({'|'.join(COMMANDS)}) (.*?)( -- |$)", line):
            flags = set(re.findall(r"(?<!\S)--[a-z-]+", shown[2]))
            assert flags - {"--help", *options(shown[1])} == set(), line


@every_page
def test_make_targets_and_benchmarks_exist_with_the_options_shown(page):
    makefile = manual.text("Makefile")
    for line in (*manual.spans(page), *manual.shell_lines(page)):
        source = None
        if shown := re.search(r"(?:^| )make (\w+)(.*)", line):
            recipe = re.search(rf"^{shown[1]}:.*\n((?:\t.*\n)+)", makefile, re.M)
            assert recipe, line
            for assignment in shlex.split(shown[2]):
                assert f"$({assignment.partition('=')[0]})" in recipe[1], line
            source = re.search(r"-m (benchmarks\S*)", recipe[1])
        if source := source or re.search(r"-m (benchmarks\S*)", line):
            path = ROOT / source[1].replace(".", "/")
            program = (path / "__main__.py" if path.is_dir() else Path(f"{path}.py")).read_text()
            for flag in set(re.findall(r"--[a-z-]+", line)) - {"--help"}:
                assert f'"{flag}"' in program, line


def test_each_key_and_word_of_the_settings_is_documented():
    pages = ("configuration", "dialects", "pools", "volcano")
    words = set(re.findall(r"\w+", "".join(manual.text(f"docs/{page}.md") for page in pages)))
    sections = msgspec.json.schema(Settings)["$defs"].values()
    assert {key for section in sections for key in section["properties"]} - words == set()


def test_each_chart_value_is_documented():
    stated = set(manual.spans("docs/values.md"))
    for key, value in flattened(yaml.safe_load(manual.text("deploy/helm/values.yaml"))):
        if not (isinstance(value, dict) and value):
            parts = key.split(".")
            assert stated & {".".join(parts[: n + 1]) for n in range(len(parts))}, key


def test_each_of_our_keys_and_events_is_documented():
    source = "".join(path.read_text() for path in ROOT.glob("extender/**/*.py"))
    spans = {span for page in PAGES for span in manual.spans(page)}
    for key in set(re.findall(r'"xpu-extender\.io/([a-z-]+)"', source)):
        assert key in spans or f"xpu-extender.io/{key}" in EVERYTHING, key
    events = re.findall(r"^\| `([A-Z]\w+)` \|", manual.text("docs/configuration.md"), re.M)
    assert events
    assert [event for event in events if f'"{event}"' not in source] == []


def real_defaults(page):
    settings = msgspec.json.decode(msgspec.json.encode(Settings()))
    return {
        "commands": lambda: {
            flag: p.to_info_dict()["default"] for flag, p in options("serve").items()
        },
        "configuration": lambda: settings,
        "dialects": lambda: settings["dialects"],
        "volcano": lambda: settings["dialects"]["volcano"],
        "values": lambda: yaml.safe_load(manual.text("deploy/helm/values.yaml")),
    }[page]()


@pytest.mark.parametrize("page", ["commands", "configuration", "dialects", "volcano", "values"])
def test_stated_defaults_are_the_real_ones(page):
    real = dict(flattened(real_defaults(page)))
    stated = manual.stated_defaults(f"docs/{page}.md")
    assert stated
    for key, default in stated.items():
        assert not real[key] if default == "none" else real[key] == yaml.safe_load(default), key
