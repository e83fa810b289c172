import asyncio
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from extender.errors import BadInput, Unavailable
from extender.server.worker import Worker
from extender.settings import load_settings


@pytest.fixture
async def worker():
    worker = Worker("test")
    yield worker
    await worker.close()


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


async def ended(pid):
    async with asyncio.timeout(60):
        while is_running(pid):
            await asyncio.sleep(0.02)


async def test_jobs_run_in_another_process_of_lower_priority(worker):
    assert await worker.run(os.getpid) == worker.pid != os.getpid()
    assert await worker.run(os.nice, 0) == min(19, os.nice(0) + 10)
    assert await worker.run(print, "not part of the reply") is None
    assert await worker.run(bytes.upper, b"a" * 5_000_000) == b"A" * 5_000_000


async def test_errors_come_back_as_themselves_and_the_process_stays(worker):
    pid = await worker.run(os.getpid)

    with pytest.raises(BadInput, match="cannot read"):
        await worker.run(load_settings, "no-such-file.yaml")

    assert await worker.run(os.getpid) == pid


async def test_a_cancelled_job_does_not_hand_its_answer_to_the_next(worker):
    await worker.run(int)
    slow = asyncio.create_task(worker.run(time.sleep, 0.2))
    await asyncio.sleep(0.05)
    slow.cancel()

    assert await asyncio.gather(*(worker.run(abs, -n) for n in range(20))) == list(range(20))


async def test_a_death_during_a_job_fails_that_job_only(worker):
    dying, behind = worker.run(os._exit, 3), worker.run(abs, -1)

    error, answer = await asyncio.gather(dying, behind, return_exceptions=True)

    assert (type(error), str(error)) == (Unavailable, "the test worker ended with status 3")
    assert (answer, worker.deaths) == (1, 1)


async def test_a_death_between_jobs_fails_none(worker):
    pid = await worker.run(os.getpid)
    os.kill(pid, signal.SIGKILL)
    os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)

    assert await worker.run(os.getpid) != pid


async def test_a_job_past_its_limit_is_stopped():
    worker = Worker("test", limit_seconds=0.2)

    with pytest.raises(Unavailable, match=r"more than 0\.2 s"):
        await worker.run(time.sleep, 600)

    await worker.close()


async def test_an_idle_process_gives_its_memory_back():
    worker = Worker("test", idle_seconds=0.05)

    await ended(await worker.run(os.getpid))

    assert (await worker.run(abs, -1), worker.deaths) == (1, 0)
    await worker.close()


async def test_closing_ends_a_job_under_way_and_refuses_more(worker):
    pid = await worker.run(os.getpid)
    jobs = [asyncio.create_task(worker.run(time.sleep, 600)) for _ in range(2)]
    await asyncio.sleep(0.05)

    await worker.close()

    assert not is_running(pid)
    for job in (*jobs, worker.run(int)):
        with pytest.raises(Unavailable, match="stopping"):
            await job


async def test_a_busy_worker_ends_when_its_parent_is_killed():
    script = """
import asyncio, os, time
from extender.server.worker import Worker

async def main():
    worker = Worker("test")
    pid = await worker.run(os.getpid)
    asyncio.get_running_loop().call_later(0.1, lambda: print(pid, flush=True))
    await worker.run(time.sleep, 600)

asyncio.run(main())
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        pid = int(parent.stdout.readline())
        assert is_running(pid)
        parent.kill()

    await ended(pid)
