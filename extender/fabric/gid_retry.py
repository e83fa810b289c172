"""When a failed connection is worth another try with another GID."""

import errno
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum

from extender.errors import BadInput

DEFAULT_RETRIES = 2
MAX_RETRIES = 16

_NCCL_FAILURE = re.compile(r"ibv_modify_qp failed(?P<rest>.*)")
_NCCL_STAGE = re.compile(r"next state (\w+)")
_MOONCAKE_FAILURE = re.compile(r"Failed to modify QP to (?P<stage>\w+)(?P<rest>.*)")


@dataclass(frozen=True, slots=True)
class QueuePairFailure:
    # The state that the queue pair was moving to: INIT, RTR or RTS.
    stage: str
    # An errno; 0 for one that we have no need to tell apart.
    error: int


class Action(Enum):
    RETRY_REPROBED = "the reprobed GID"
    RETRY_OBSERVED = "the changed GID table"
    GIVE_UP = "nothing"


def read_failure(line: str) -> QueuePairFailure | None:
    """The failure that a line of NCCL's or Mooncake's log reports, if any."""
    if found := _MOONCAKE_FAILURE.search(line):
        stage = found["stage"]
    elif found := _NCCL_FAILURE.search(line):
        # Older NCCL does not name the stage. RTR is the one that takes a GID.
        named = _NCCL_STAGE.search(found["rest"])
        stage = named[1] if named else "RTR"
    else:
        return None
    known = (errno.EINVAL, errno.ENOENT, errno.ETIMEDOUT)
    return QueuePairFailure(stage, next((n for n in known if os.strerror(n) in found["rest"]), 0))


def may_retry(failure: QueuePairFailure, *, automatic: bool, retries: int, budget: int) -> bool:
    return automatic and retries < budget and failure == QueuePairFailure("RTR", errno.EINVAL)


def choose_action(*, reprobe_switched: bool, selection_changed: bool) -> Action:
    if reprobe_switched:
        return Action.RETRY_REPROBED
    return Action.RETRY_OBSERVED if selection_changed else Action.GIVE_UP


def retry_budget(environment: Mapping[str, str]) -> int:
    text = environment.get("MC_AUTO_GID_MAX_RETRIES", "").strip() or str(DEFAULT_RETRIES)
    if not re.fullmatch(r"\d\d?", text) or int(text) > MAX_RETRIES:
        raise BadInput(f"MC_AUTO_GID_MAX_RETRIES is {text!r}; it must be 0 to {MAX_RETRIES}")
    return int(text)
