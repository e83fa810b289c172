"""The same handlers with no service around them, for a command that reads a cluster itself."""

from collections.abc import Callable
from functools import cached_property
from typing import Concatenate, ParamSpec, TypeVar

from google.protobuf.message import Message

from extender.api.methods import Kind, Method
from extender.api.replica import Replica
from extender.cluster.cache import Cache
from extender.scheduling.scheduler import Scheduler
from extender.settings import Settings

P = ParamSpec("P")
T = TypeVar("T")


class LocalApi:
    def __init__(self, cache: Cache, settings: Settings) -> None:
        self.scheduler = Scheduler(cache, settings)
        self.settings = settings

    async def call(self, method: Method, request: Message) -> Message:
        if method.kind is Kind.JOB:
            reply = method.handler(request)
        elif method.kind is Kind.LIVE:
            reply = await method.handler(request, self)
        else:
            reply = method.handler(request, self._replica)
        assert isinstance(reply, Message)
        return reply

    async def run(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return function(*args, **kwargs)

    async def read(
        self, function: Callable[Concatenate[Replica, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        return function(self._replica, *args, **kwargs)

    @cached_property
    def _replica(self) -> Replica:
        replica, cache = Replica(self.settings), self.scheduler.cache
        replica.update((name, cache.view(name)) for name in cache.names())
        replica.set_waiting(tuple(self.scheduler.waiting()))
        return replica
