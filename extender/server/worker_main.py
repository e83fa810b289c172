"""The child's side of a Worker: take a job from standard input, answer on standard output."""

import os
import pickle
import select
import signal
import sys
import threading
import traceback
from typing import BinaryIO

NICENESS = 10


def main(limit_seconds: float) -> None:
    os.nice(NICENESS)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    # Whatever a job prints must stay out of the replies.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    jobs = os.fdopen(0, "rb")
    while jobs.peek():
        # The signal's default action ends the process, even in the middle of native code.
        signal.setitimer(signal.ITIMER_REAL, limit_seconds)
        _answer(jobs, replies)
        signal.setitimer(signal.ITIMER_REAL, 0)


def _answer(jobs: BinaryIO, replies: BinaryIO) -> None:
    job = pickle.load(jobs)
    try:
        reply = pickle.dumps((job(), None), pickle.HIGHEST_PROTOCOL)
    except Exception as error:
        error.add_note("In the worker:\n" + traceback.format_exc())
        reply = _portable(error)
    replies.write(reply)
    replies.flush()


def _portable(error: Exception) -> bytes:
    """An exception whose constructor takes more than its message does not survive pickling."""
    try:
        reply = pickle.dumps((None, error))
        pickle.loads(reply)
    except Exception:
        return pickle.dumps((None, RuntimeError(error.__notes__[-1])))
    return reply


def _end_with_parent() -> None:
    """However the parent ends, its side of the pipe closes."""
    hang_up = select.poll()
    hang_up.register(0, select.POLLHUP)
    hang_up.poll()
    os._exit(0)


if __name__ == "__main__":
    main(float(sys.argv[1]))
