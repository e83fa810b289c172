"""A second process for long work. A thread will not do: it would hold the interpreter's lock.

One thread of ours does wait on the child's pipes. It sleeps there without the lock, pickle moves
large bytes straight to and from them, and having only one keeps the jobs in order.
"""

import asyncio
import contextlib
import logging
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, ParamSpec, TypeVar

from extender.errors import Unavailable

log = logging.getLogger(__name__)

P = ParamSpec("P")
T = TypeVar("T")

MAX_QUEUED = 256


class Worker:
    """Starts its process at the first job, and again at the next one if it has died."""

    def __init__(
        self, name: str, *, limit_seconds: float = 120.0, idle_seconds: float | None = None
    ) -> None:
        """A job is stopped after `limit_seconds`; the process, after `idle_seconds` without one."""
        self.name = name
        self.deaths = 0
        self._limit_seconds = limit_seconds
        self._idle_seconds = idle_seconds
        self._idle_timer: asyncio.TimerHandle | None = None
        self._thread = ThreadPoolExecutor(1, thread_name_prefix=name)
        self._process: subprocess.Popen[bytes] | None = None
        self._queued = 0
        self._closed = False

    @property
    def pid(self) -> int | None:
        process = self._process
        return process.pid if process else None

    async def run(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Return or raise what `function` does there. Cancelling drops a job that has not begun."""
        if self._closed:
            raise Unavailable("the service is stopping")
        if self._queued >= MAX_QUEUED:
            raise Unavailable(f"the {self.name} worker has {MAX_QUEUED} calls waiting; try again")
        loop = asyncio.get_running_loop()
        if self._idle_timer:
            self._idle_timer.cancel()
        self._queued += 1
        try:
            job = partial(function, *args, **kwargs)
            outcome: tuple[T, Exception | None] = await loop.run_in_executor(
                self._thread, self._exchange, job
            )
        finally:
            self._queued -= 1
            if self._idle_seconds is not None and not self._queued and not self._closed:
                stop = partial(self._thread.submit, self._stop)
                self._idle_timer = loop.call_later(self._idle_seconds, stop)
        result, error = outcome
        if error:
            raise error
        return result

    async def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        if self._idle_timer:
            self._idle_timer.cancel()
        if process := self._process:
            process.kill()
        await asyncio.get_running_loop().run_in_executor(self._thread, self._stop)
        self._thread.shutdown()

    def _exchange(self, job: Callable[[], Any]) -> Any:
        if self._process and self._process.poll() is not None:
            self._bury()
        process = self._process = self._process or self._start()
        assert process.stdin
        assert process.stdout
        try:
            if self._closed:
                raise EOFError
            pickle.dump(job, process.stdin, pickle.HIGHEST_PROTOCOL)
            process.stdin.flush()
            return pickle.load(process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            raise Unavailable(self._bury()) from None
        except Exception:
            self._stop()  # Half a message may be left in a pipe.
            raise

    def _start(self) -> subprocess.Popen[bytes]:
        # A new interpreter, since a fork would inherit gRPC's threads and our listeners. It has
        # its own process group so that Ctrl-C reaches only us, and we end it in order.
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "extender.server.worker_main", str(self._limit_seconds)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            process_group=0,
            env={
                **os.environ,
                "PYTHONPATH": os.pathsep.join(sys.path),
                "OPENBLAS_NUM_THREADS": "1",
            },
        )

    def _bury(self) -> str:
        status = self._stop()
        if self._closed:
            return "the service is stopping"
        self.deaths += 1
        if status == -signal.SIGALRM:
            cause = f"a call ran for more than {self._limit_seconds:g} s and was stopped"
        else:
            cause = f"the {self.name} worker ended with status {status}"
        log.warning("%s; the next call starts another process", cause)
        return cause

    def _stop(self) -> int | None:
        process, self._process = self._process, None
        if process is None:
            return None
        # Leaving closes its pipes, which may hold unsent bytes, and reaps it.
        with contextlib.suppress(BrokenPipeError), process:
            process.kill()
        return process.returncode
