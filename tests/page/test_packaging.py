"""However the project is installed, the page is there and matches its sources."""

import re
import runpy
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from extender.scene.imagined import SCENARIOS

ROOT = Path(__file__).parents[2]


def python(*arguments):
    done = subprocess.run([sys.executable, "-m", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def assert_complete(package):
    page = package / "server" / "page"
    assets = re.findall(r'(?:src|href)="([^"]+)"', (page / "index.html").read_text())
    assert {Path(asset).suffix for asset in assets} == {".js", ".css", ".svg"}
    assert all((page / asset.removeprefix("./")).is_file() for asset in assets)
    assert all((package / "scene" / "scenarios" / f"{name}.yaml").is_file() for name in SCENARIOS)


def test_a_wheel_built_from_the_sdist_has_the_page(built_page, tmp_path):
    python("build", "--outdir", tmp_path, ROOT)

    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert_complete(zipfile.Path(wheel) / "extender")


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is not a clone")
def test_an_install_from_a_git_url_builds_the_page(tmp_path):
    python("pip", "install", "--no-deps", "--target", tmp_path, f"git+{ROOT.as_uri()}")

    assert_complete(tmp_path / "extender")


@pytest.mark.parametrize(
    "source", ["web/src/map/draw.ts", "web/package-lock.json", "proto/extender/v1/scene.proto"]
)
def test_the_page_is_stale_once_a_source_changes(built_page, tmp_path, source):
    for folder in ("web", "proto", "extender/server/page"):
        leave = shutil.ignore_patterns("node_modules", ".node")
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=leave)
    is_fresh = runpy.run_path(str(tmp_path / "web" / "build.py"))["is_fresh"]
    assert is_fresh()

    with (tmp_path / source).open("a") as file:
        file.write("\n")

    assert not is_fresh()


def test_the_lock_file_names_no_registry():
    assert '"resolved"' not in (ROOT / "web" / "package-lock.json").read_text()
