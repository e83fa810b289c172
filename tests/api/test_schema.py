import subprocess
import sys
from pathlib import Path

from extender.api.methods import METHODS, SERVICE, Kind
from extender.sandbox.programs import fetch_program

ROOT = Path(__file__).parents[2]


def generated(root):
    return {path.name: path.read_text() for path in root.glob("extender/v1/*_pb2*.py*")}


def test_the_generated_code_is_current(tmp_path):
    subprocess.run([sys.executable, ROOT / "proto/generate.py", "--out", tmp_path], check=True)
    fresh, committed = generated(tmp_path), generated(ROOT)

    stale = [name for name in fresh | committed if fresh.get(name) != committed.get(name)]

    assert fresh
    assert stale == [], "run `make proto`"


async def test_the_schema_passes_buf_lint():
    buf = await fetch_program("buf")

    lint = subprocess.run([buf, "lint"], cwd=ROOT / "proto", capture_output=True, text=True)

    assert (lint.returncode, lint.stdout, lint.stderr) == (0, "", "")


def test_every_method_of_the_schema_has_a_handler_of_its_kind():
    assert {name: method.kind is Kind.STREAM for name, method in METHODS.items()} == {
        method.name: method.server_streaming for method in SERVICE.methods
    }
    assert all(callable(method.handler) for method in METHODS.values())
