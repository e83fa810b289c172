"""A client that adds next to nothing to the time of a call, which would flatter the slower side."""

import http.client
import io
import re
import socket
import time
from types import SimpleNamespace
from typing import Any

import msgspec

_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)
_LAST_CHUNK = b"\r\n0\r\n\r\n"


class TimedClient:
    """One kept-alive connection, like kube-scheduler's. It blocks, and so times only the server."""

    def __init__(self, address: str) -> None:
        self.received_at = 0.0
        self._address = address
        host, _, port = address.rpartition(":")
        self._socket = socket.create_connection((host, int(port)))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._buffer = memoryview(bytearray(16 * 2**20))

    def post(self, path: str, arguments: object) -> tuple[float, Any]:
        """Seconds from the first byte sent to the last received, and the decoded reply."""
        body = msgspec.json.encode(arguments)
        head = (
            f"POST {path} HTTP/1.1\r\nHost: {self._address}\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        request = head.encode() + body

        started = time.perf_counter()
        self._socket.sendall(request)
        size = self._receive_reply()
        self.received_at = time.perf_counter()

        received: Any = SimpleNamespace(makefile=lambda _: io.BytesIO(self._buffer[:size]))
        response = http.client.HTTPResponse(received)
        response.begin()
        if response.status != 200:
            raise RuntimeError(f"{path} answered {response.status}: {response.read()[:200]!r}")
        return self.received_at - started, msgspec.json.decode(response.read())

    def close(self) -> None:
        self._socket.close()

    def _receive_reply(self) -> int:
        size, body_start, head = 0, -1, b""
        while body_start < 0:
            size = self._receive(size)
            head = bytes(self._buffer[: min(size, 1024)])
            body_start = head.find(b"\r\n\r\n")
        if length := _LENGTH.search(head, 0, body_start):
            while size < body_start + 4 + int(length[1]):
                size = self._receive(size)
        else:
            while self._buffer[size - len(_LAST_CHUNK) : size] != _LAST_CHUNK:
                size = self._receive(size)
        return size

    def _receive(self, size: int) -> int:
        count = self._socket.recv_into(self._buffer[size:])
        if count == 0:
            raise ConnectionError(f"{self._address} closed the connection")
        return size + count
