"""The errors that people see."""


class BadInput(ValueError):
    """Something a user wrote cannot be used. The message names the cause and the way out."""


class Unavailable(RuntimeError):
    """Something we depend on did not answer, or refused us. The message says which."""
