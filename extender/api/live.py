"""What a handler on the event loop is given."""

from collections.abc import Callable
from typing import Concatenate, ParamSpec, Protocol, TypeVar

from extender.api.replica import Replica
from extender.scheduling.scheduler import Scheduler
from extender.settings import Settings

P = ParamSpec("P")
T = TypeVar("T")


class Live(Protocol):
    """Functions and arguments cross to another process: they must pickle, and must not change."""

    @property
    def scheduler(self) -> Scheduler: ...

    @property
    def settings(self) -> Settings: ...

    async def run(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Do long work that needs no cluster."""
        ...

    async def read(
        self, function: Callable[Concatenate[Replica, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Do work on a replica that is no older than this call."""
        ...
