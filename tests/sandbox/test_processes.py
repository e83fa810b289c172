import asyncio
import sys
from pathlib import Path

import pytest

from extender.errors import Unavailable
from extender.sandbox import programs
from extender.sandbox.manifests import eventually
from extender.sandbox.processes import Process


def alive(pid):
    try:
        return "State:\tZ" not in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return False


async def test_a_kill_takes_the_grandchildren_too_even_when_frozen(tmp_path):
    process = Process(["sh", "-c", "sleep 600 & echo $!; wait"], tmp_path / "shell.log")
    await process.start()
    grandchild = await eventually(process.log_tail)
    assert alive(grandchild)

    process.freeze()
    process.kill()

    assert not process.running
    assert await eventually(lambda: not alive(grandchild))


async def test_a_server_that_dies_at_start_is_reported_with_its_log(tmp_path, unused_tcp_port):
    argv = [sys.executable, "-c", "exit('no such flag')"]
    process = Process(argv, tmp_path / "server.log", f"http://127.0.0.1:{unused_tcp_port}/readyz")

    with pytest.raises(Unavailable, match=r"(?s)server did not become ready.*no such flag"):
        await process.start()
    process.kill()


async def test_callers_at_the_same_time_share_one_install(tmp_path, monkeypatch):
    installs = []

    async def install(package, _prefix):
        installs.append(package)
        await asyncio.sleep(0.05)

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(programs, "_install", install)

    paths = await asyncio.gather(*map(programs.fetch_program, ["etcd", "etcdctl"]))

    assert installs == ["etcd"]
    assert [path.name for path in paths] == ["etcd", "etcdctl"]
    assert all(path.is_relative_to(tmp_path) for path in paths)
