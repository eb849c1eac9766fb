"""A lightweight HTTP client that can send malformed requests, and reports every byte it gets."""

import asyncio
import socket
import struct
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import cast

import httptools


@dataclass(slots=True)
class Reply:
    sent: float
    ended: float = 0
    status: int = 0
    """Zero if none came."""
    headers: dict[bytes, bytes] = field(default_factory=dict)
    body: bytearray = field(default_factory=bytearray)
    whole: bool = False


class Connection(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self, timeout: float, on_stray: Callable[[str], None]) -> None:
        """`on_stray` is called for bytes that answer no request."""
        self.replies = 0
        self.receiving = asyncio.Event()
        """Set once some of a body has come."""
        self._timeout = timeout
        self._on_stray = on_stray
        self._loop = asyncio.get_running_loop()
        self._parser = httptools.HttpResponseParser(self)
        self._awaited: deque[tuple[Reply, asyncio.Future[Reply], asyncio.TimerHandle]] = deque()

    @property
    def open(self) -> bool:
        return not self.transport.is_closing()

    def send(self, data: bytes) -> asyncio.Future[Reply]:
        """Begin a request. Its reply ends when it is whole, is cut off, or times out."""
        reply, future = Reply(time.monotonic()), self._loop.create_future()
        self._awaited.append((reply, future, self._loop.call_later(self._timeout, self.close)))
        if self.open:
            self.transport.write(data)
        else:
            self.connection_lost(None)
        return future

    def send_more(self, data: bytes) -> None:
        if self.open:
            self.transport.write(data)

    def close(self) -> None:
        self.transport.abort()

    def reset(self) -> None:
        if self.open:
            no_lingering = struct.pack("ii", 1, 0)
            own = self.transport.get_extra_info("socket")
            own.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, no_lingering)
        self.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        while self._awaited:
            self._finish()

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserError:
            self._on_stray(f"bytes that answer no request: {data[:200]!r}")
            self.close()

    def on_message_begin(self) -> None:
        # With no request waiting this raises, and the parser reports it.
        self._reply = self._awaited[0][0]

    def on_header(self, name: bytes, value: bytes) -> None:
        self._reply.headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        self._reply.status = self._parser.get_status_code()

    def on_body(self, body: bytes) -> None:
        self._reply.body += body
        self.receiving.set()

    def on_message_complete(self) -> None:
        self._reply.whole = True
        self.replies += 1
        self._finish()
        if not self._parser.should_keep_alive():
            self.close()

    def _finish(self) -> None:
        reply, future, timer = self._awaited.popleft()
        timer.cancel()
        reply.ended = time.monotonic()
        if not future.done():
            future.set_result(reply)
