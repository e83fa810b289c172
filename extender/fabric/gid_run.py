"""Runs a command with the selected GIDs, and again with others when those are refused."""

import os
import selectors
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from types import FrameType

from extender.errors import BadInput
from extender.fabric.gid_attempts import Attempts
from extender.fabric.gid_retry import Action, QueuePairFailure, read_failure

_FORWARDED = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_STOPPING = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
# NCCL's message is far shorter. A progress bar may never end its line.
_MAX_LINE_BYTES = 4096
_EXIT_POLL_SECONDS = 0.2
# What a pipe can hold at most, and so all that a command can have left unread.
_PIPE_BYTES = 2**20


def run_with_retries(
    argv: Sequence[str],
    environment: Mapping[str, str],
    attempts: Attempts,
    say: Callable[[str], None],
) -> int:
    """The last attempt's exit status, as a shell would give it."""
    while True:
        exports = attempts.exports
        for note in exports.notes:
            say(note)
        say(" ".join(f"{name}={value}" for name, value in exports.variables.items()))
        # NCCL prints why a connection failed only from this level up.
        attempt = _Attempt(argv, {"NCCL_DEBUG": "WARN", **environment, **exports.variables})
        status = attempt.wait()
        if status == 0 or attempt.stopped or attempt.failure is None:
            return status
        action = attempts.after(attempt.failure)
        if action is Action.GIVE_UP:
            say("a queue pair failed to connect, and the rules allow no further attempt")
            return status
        say(f"GID refused; retry {attempts.retries} of {attempts.budget}, with {action.value}")


class _Attempt:
    """One run of the command. Its output passes through unchanged and is read on the way."""

    def __init__(self, argv: Sequence[str], environment: Mapping[str, str]) -> None:
        # The first failure is the cause; later ones follow from it.
        self.failure: QueuePairFailure | None = None
        self.stopped = False
        self._unfinished_line = {1: b"", 2: b""}
        try:
            self._child = subprocess.Popen(
                argv, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE
            )
        except OSError as error:
            raise BadInput(f"cannot run {argv[0]}: {error.strerror}") from error

    def wait(self) -> int:
        handlers = {number: signal.signal(number, self._forward) for number in _FORWARDED}
        try:
            with self._child:
                self._pass_output()
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
        status = self._child.returncode
        return status if status >= 0 else 128 - status

    def _forward(self, number: int, _: FrameType | None) -> None:
        self.stopped |= number in _STOPPING
        self._child.send_signal(number)

    def _pass_output(self) -> None:
        with selectors.DefaultSelector() as pipes:
            for ours, pipe in enumerate((self._child.stdout, self._child.stderr), 1):
                assert pipe is not None
                pipes.register(pipe, selectors.EVENT_READ, ours)
            # A process that the command left behind may hold the pipes open, so its exit ends this.
            ended = False
            while pipes.get_map() and not ended:
                ended = self._child.poll() is not None
                for key, _ in pipes.select(0 if ended else _EXIT_POLL_SECONDS):
                    if chunk := os.read(key.fd, _PIPE_BYTES):
                        self._take(key.data, chunk)
                    else:
                        pipes.unregister(key.fileobj)
        for line in self._unfinished_line.values():
            self._read_line(line)

    def _take(self, ours: int, chunk: bytes) -> None:
        with open(ours, "wb", closefd=False) as stream:
            stream.write(chunk)
        *lines, rest = (self._unfinished_line[ours] + chunk).split(b"\n")
        self._unfinished_line[ours] = rest[-_MAX_LINE_BYTES:]
        for line in lines:
            self._read_line(line)

    def _read_line(self, line: bytes) -> None:
        # NCCL retries some errors itself, and says so.
        if self.failure is None and b"modify" in line and b"retrying" not in line:
            self.failure = read_failure(line.decode(errors="replace"))
