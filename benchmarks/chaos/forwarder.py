"""A TCP forwarder: it stands in for a Service, and for a network that can be cut."""

import asyncio
import random
from collections.abc import Callable, Sequence
from contextlib import suppress


class Forwarder:
    """Like kube-proxy, it picks a backend for each connection and leaves open ones alone."""

    def __init__(self, address: str, backends: Callable[[], Sequence[str]]) -> None:
        self.address = address
        self._backends = backends
        self._writers: set[asyncio.StreamWriter] = set()

    async def __aenter__(self) -> "Forwarder":
        self._server = await asyncio.start_server(self._forward, *self.address.split(":"))
        return self

    async def __aexit__(self, *_: object) -> None:
        self._server.close()
        self.cut()

    def cut(self) -> None:
        for writer in self._writers:
            writer.transport.abort()

    async def _forward(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        ends = {writer}
        with suppress(OSError):
            if backends := self._backends():
                far_reader, far_writer = await asyncio.open_connection(
                    *random.choice(backends).split(":")
                )
                ends.add(far_writer)
                self._writers |= ends
                await asyncio.gather(_copy(reader, far_writer), _copy(far_reader, writer))
        self._writers -= ends
        writer.close()


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while (data := await reader.read(2**16)) and not writer.is_closing():
            writer.write(data)
            await writer.drain()
    writer.close()
