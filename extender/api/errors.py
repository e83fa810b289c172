"""How a failure is told to a caller. gRPC and Connect share these codes."""

from extender.errors import BadInput, Unavailable


class NotFound(BadInput):
    """The request names something that does not exist."""


class TooLarge(BadInput):
    """The request is past a stated limit."""


class Unsupported(BadInput):
    """The request needs a method or an encoding that is not served."""


_CODES = (
    (NotFound, "not_found"),
    (TooLarge, "resource_exhausted"),
    (Unsupported, "unimplemented"),
    (BadInput, "invalid_argument"),
    (Unavailable, "unavailable"),
)


def describe(error: Exception) -> tuple[str, str]:
    """The code and the message. A fault of ours is detailed in the log, not to the caller."""
    for kind, code in _CODES:
        if isinstance(error, kind):
            return code, str(error)
    return "internal", "the call failed; the service's log has the cause"
