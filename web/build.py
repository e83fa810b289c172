"""Builds the page into extender/server/page/, unless it is there and up to date.

`python web/build.py SCRIPT` runs another of package.json's scripts instead, such as `check`.
This runs before the project is installed, so it imports none of it.
"""

import asyncio
import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

WEB = Path(__file__).resolve().parent
PAGE = WEB.parent / "extender" / "server" / "page"
OWN_NODE = WEB / ".node"
LOCK_FILE = WEB / "package-lock.json"
SOURCES = ("web/*.html", "web/*.json", "web/*.ts", "web/*.yaml", "web/src/**/*", "proto/**/*.proto")


def _digest(paths: list[Path]) -> str:
    digest = hashlib.sha256()
    for path in sorted(paths):
        digest.update(path.relative_to(WEB.parent).as_posix().encode() + path.read_bytes())
    return digest.hexdigest()


def _sources_digest() -> str:
    found = [path for pattern in SOURCES for path in WEB.parent.glob(pattern)]
    generated = WEB / "src" / "gen"
    return _digest([path for path in found if path.is_file() and generated not in path.parents])


def _is_stamped(folder: Path, digest: str) -> bool:
    stamp = folder / ".built-from"
    return stamp.exists() and stamp.read_text() == digest


def is_fresh() -> bool:
    return _is_stamped(PAGE, _sources_digest())


def has_suitable_node() -> bool:
    if not (shutil.which("node") and shutil.which("npm")):
        return False
    printed = subprocess.run(["node", "--version"], capture_output=True, text=True).stdout
    version = tuple(int(part) for part in printed.lstrip("v").split(".")[:2] if part.isdigit())
    return (20, 19) <= version < (21, 0) or version >= (22, 12)  # what Vite needs


async def _install_node() -> None:
    import rattler

    records = await rattler.solve(
        ["conda-forge"], ["nodejs=22"], virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, target_prefix=OWN_NODE, show_progress=False)


def _npm(*arguments: str) -> None:
    path = os.environ.get("PATH", os.defpath)
    if not has_suitable_node():
        if not (OWN_NODE / "bin" / "npm").exists():
            print("Fetching Node.js from conda-forge to build the page", file=sys.stderr)
            asyncio.run(_install_node())
        path = f"{OWN_NODE / 'bin'}{os.pathsep}{path}"
    subprocess.run(["npm", *arguments], cwd=WEB, env=os.environ | {"PATH": path}, check=True)


def run_script(name: str) -> None:
    packages, wanted = WEB / "node_modules", _digest([LOCK_FILE])
    if not _is_stamped(packages, wanted):
        _npm("ci", "--include=dev", "--loglevel=error")
        (packages / ".built-from").write_text(wanted)
    _npm("run", "--silent", name)


def build() -> None:
    with (WEB / ".build.lock").open("w") as lock:
        # Parallel test workers may all ask at once.
        fcntl.flock(lock, fcntl.LOCK_EX)
        digest = _sources_digest()
        if not _is_stamped(PAGE, digest):
            run_script("build")
            (PAGE / ".built-from").write_text(digest)


if __name__ == "__main__":
    try:
        run_script(sys.argv[1]) if sys.argv[1:] else build()
    except subprocess.CalledProcessError as failure:
        sys.exit(failure.returncode)
