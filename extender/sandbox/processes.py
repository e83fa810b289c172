"""Child processes that never outlive us, and the ports that they listen on."""

import asyncio
import os
import signal
import socket
import ssl
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import aiohttp

from extender.errors import Unavailable

LOOPBACK = "127.0.0.1"
_START_TIMEOUT_S = 120
_STOP_TIMEOUT_S = 40
_POLL_S = 0.05

# Reads a pipe that only we hold. When we end, even by SIGKILL, it ends its process group.
_WATCHDOG = ["/bin/sh", "-c", "trap '' HUP; read _; kill -s KILL 0"]


class Ports:
    """Free loopback ports, kept for their servers even across a restart."""

    def __init__(self) -> None:
        self._reservations: list[socket.socket] = []

    def address(self) -> str:
        # A bound socket that does not listen keeps the kernel from giving the port away,
        # yet lets a server with SO_REUSEADDR (Go, asyncio and gRPC all set it) listen there.
        reservation = socket.socket()
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind((LOOPBACK, 0))
        self._reservations.append(reservation)
        return f"{LOOPBACK}:{reservation.getsockname()[1]}"

    def close(self) -> None:
        for reservation in self._reservations:
            reservation.close()


class Process:
    """One server, which can be stopped, frozen and started again. `argv` may be edited between."""

    def __init__(
        self,
        argv: Sequence[str | Path],
        log: Path,
        ready_url: str | None = None,
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.argv = [str(word) for word in argv]
        self.log = log
        self._ready_url = ready_url
        self._env = env or {}
        self._child: subprocess.Popen[bytes] | None = None
        self._watchdog: subprocess.Popen[bytes] | None = None

    @property
    def pid(self) -> int:
        assert self._child is not None
        return self._child.pid

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    @property
    def cpu_seconds(self) -> float:
        user, system = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def spawn(self) -> None:
        """Start it without waiting for it to be ready."""
        self.kill()
        self._watchdog = subprocess.Popen(_WATCHDOG, stdin=subprocess.PIPE, process_group=0)
        with self.log.open("ab") as log:
            self._child = subprocess.Popen(
                self.argv,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**os.environ, **self._env},
                process_group=self._watchdog.pid,
            )

    async def start(self) -> None:
        self.spawn()
        await self.wait_ready()

    async def wait_ready(self) -> None:
        if self._ready_url is None:
            return
        with suppress(TimeoutError):
            async with asyncio.timeout(_START_TIMEOUT_S), aiohttp.ClientSession() as session:
                while self.running:
                    # Our own child on loopback, with a certificate that it made for itself.
                    with suppress(aiohttp.ClientError, ssl.SSLError):
                        async with session.get(self._ready_url, ssl=False) as response:
                            if response.ok:
                                return
                    await asyncio.sleep(_POLL_S)
        raise Unavailable(f"{self.log.stem} did not become ready. Its log ends:\n{self.log_tail()}")

    async def stop(self) -> int:
        """Ask it to end, as a kubelet would, and give its exit status."""
        child = self._child
        assert child is not None
        child.terminate()
        self.thaw()
        with suppress(TimeoutError):
            async with asyncio.timeout(_STOP_TIMEOUT_S):
                while self.running:
                    await asyncio.sleep(_POLL_S)
        self.kill()
        return child.returncode

    def kill(self) -> None:
        """End it at once, with its own children."""
        if self._watchdog is not None:
            os.killpg(self._watchdog.pid, signal.SIGKILL)
            self._watchdog.communicate()
            self._watchdog = None
        if self._child is not None:
            self._child.wait()

    async def restart(self) -> None:
        """As after a crash."""
        await self.start()

    def freeze(self) -> None:
        self._signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self._signal(signal.SIGCONT)

    def log_tail(self, lines: int = 30) -> str:
        return "\n".join(self.log.read_text(errors="replace").splitlines()[-lines:])

    def _signal(self, number: signal.Signals) -> None:
        if self._child is not None:
            self._child.send_signal(number)
