"""Generate extender/v1 from the schema: `python proto/generate.py [--out DIR] [NAME.proto ...]`."""

import argparse
import subprocess
import sys
import sysconfig
from pathlib import Path

SCHEMA = Path(__file__).parent
PACKAGE = SCHEMA / "extender" / "v1"
SERVICE = "extender.proto"


def generate(names: list[str], out: Path) -> None:
    plugin = Path(sysconfig.get_path("scripts")) / "protoc-gen-mypy"
    protoc = [sys.executable, "-m", "grpc_tools.protoc", f"--proto_path={SCHEMA}"]
    messages = [f"--plugin={plugin}", f"--python_out={out}", f"--mypy_out=quiet:{out}"]
    subprocess.run([*protoc, *messages, *(PACKAGE / name for name in names)], check=True)
    if SERVICE in names:
        subprocess.run([*protoc, f"--grpc_python_out={out}", PACKAGE / SERVICE], check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[path.name for path in PACKAGE.glob("*.proto")])
    parser.add_argument("--out", type=Path, default=SCHEMA.parent)
    arguments = parser.parse_args()
    generate(arguments.names, arguments.out)
