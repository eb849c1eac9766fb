"""One caller's connection: it runs calls in order, enforces timeouts, and closes cleanly."""

import asyncio
import socket
import struct
from collections import deque
from typing import Protocol, cast

from sagedock_serving.errors import HttpError
from sagedock_serving.front.http.call import HttpCall
from sagedock_serving.front.http.reader import CallReader
from sagedock_serving.front.http.state import ServerState
from sagedock_serving.settings import SILENCE_SECONDS

# Longer than callers keep an idle connection, so that we never close one as they reuse it.
IDLE_SECONDS = 620
_START_OF_EVERY_REPLY = b"HTTP/1.1 "


class Application(Protocol):
    def handle(self, call: HttpCall) -> None:
        """Take a call, and end it now or later."""

    def record(self, call: HttpCall, status: int) -> None:
        """Note a call that has ended."""


class CallerConnection(asyncio.Protocol):
    _transport: asyncio.Transport

    def __init__(
        self, server: ServerState, app: Application, peers: set["CallerConnection"]
    ) -> None:
        """It is one of `peers` while it is open."""
        self.server = server
        self._app = app
        self._peers = peers
        self.backed_up = False
        self._reader = CallReader(self)
        self._current: HttpCall | None = None
        # A caller may send more requests before it has our reply.
        self._waiting: deque[HttpCall] = deque()
        self._paused = False
        self._lingering = False
        self._silent_seconds = 0
        self._half_closed = False
        self._probes = self._sent_ahead = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._peers.add(self)

    def data_received(self, data: bytes) -> None:
        # What comes while we linger counts as silence, which bounds the lingering.
        if not self._lingering:
            self._silent_seconds = 0
            self._reader.feed(data)
            self._advance()

    def eof_received(self) -> bool:
        """Returns whether to stay open, for a caller who has sent all and awaits the reply."""
        if self._lingering or not (self._current or self._waiting):
            return False
        self._half_closed = True
        self._drop_if_gone()
        return True

    def connection_lost(self, exc: Exception | None) -> None:
        self._peers.discard(self)
        calls = [self._current, *self._waiting, self._reader.close()]
        self._current = None
        self._waiting.clear()
        for call in filter(None, calls):
            call.abandon()

    def pause_writing(self) -> None:
        self._set_backed_up(True)

    def resume_writing(self) -> None:
        self._set_backed_up(False)
        asyncio.get_running_loop().call_soon(self._advance)

    def accept(self, call: HttpCall) -> None:
        self._waiting.append(call)

    def write(self, data: bytes) -> None:
        if self._sent_ahead:
            data, self._sent_ahead = data[self._sent_ahead :], 0
        if not self._transport.is_closing():
            self._transport.write(data)

    def reset(self) -> None:
        """Send a TCP reset, which the caller cannot mistake for the end of a body."""
        if not self._transport.is_closing():
            connection = self._transport.get_extra_info("socket")
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self._transport.abort()

    def finish(self, call: HttpCall, status: int) -> None:
        self.server.body_limits.release(len(call.body))
        self._app.record(call, status)
        if call is not self._current:
            return
        self._current, self._silent_seconds = None, 0
        if not call.keep_alive or (self._half_closed and not self._waiting):
            self._close()
        elif self._waiting or self._reader.awaits_continue:
            asyncio.get_running_loop().call_soon(self._advance)

    def count_second(self) -> None:
        """Advance the timeouts. The server calls it each second, which spares requests a timer."""
        if self._half_closed:
            self._drop_if_gone()
        if self._current or self._waiting:
            return
        self._silent_seconds += 1
        if not (self._reader.within_request or self._reader.stopped):
            if self._silent_seconds > IDLE_SECONDS:
                self._transport.close()
        elif self._silent_seconds > SILENCE_SECONDS:
            message = f"The request paused for {SILENCE_SECONDS} s. Check its Content-Length."
            if not self._lingering:
                self._reader.give_up(HttpError(408, message))
                self._advance()
            self._transport.close()

    def close_if_idle(self) -> None:
        arriving = self._reader.within_request and not self._lingering
        if not (self._current or self._waiting or arriving):
            self._transport.close()

    def _advance(self) -> None:
        if self._lingering or self._transport.is_closing():
            return
        if self._waiting and not (self._current or self.backed_up):
            self._current = self._waiting.popleft()
            self._app.handle(self._current)
        if self._reader.awaits_continue and not (self._current or self._waiting):
            self._reader.awaits_continue = False
            self.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        self._pause(bool(self._waiting) and not self._lingering)
        if self._reader.stopped and not (self._current or self._waiting or self._lingering):
            self._close()

    def _drop_if_gone(self) -> None:
        """Find out if the caller has gone, by sending a byte. Until then it looks half-closed."""
        if self._transport.is_closing():
            return
        connection = self._transport.get_extra_info("socket")
        call = self._current
        if call and self._probes < len(_START_OF_EVERY_REPLY):
            self._probes += 1
            if not call.streaming:
                self._transport.write(_START_OF_EVERY_REPLY[self._sent_ahead :][:1])
                self._sent_ahead += 1
            elif call.is_http11:
                # The next chunk's size may have leading zeros.
                self._transport.write(b"0")
        if not self._transport.is_closing() and connection.getsockopt(
            socket.SOL_SOCKET, socket.SO_ERROR
        ):
            self._transport.abort()

    def _pause(self, paused: bool) -> None:
        if paused != self._paused and not (self._half_closed or self._transport.is_closing()):
            self._paused = paused
            (self._transport.pause_reading if paused else self._transport.resume_reading)()

    def _set_backed_up(self, backed_up: bool) -> None:
        self.backed_up = backed_up
        if self._current and self._current.on_backlog:
            self._current.on_backlog()

    def _close(self) -> None:
        """Close once the caller stops sending, since closing sooner would reset the reply too."""
        sending = self._reader.within_request or self._reader.stopped or self._waiting
        if not sending or self._half_closed or self._transport.is_closing():
            self._transport.close()
            return
        self._lingering = self._reader.stopped = True
        self._reader.awaits_continue = False
        self._pause(False)
        self._transport.write_eof()
        while self._waiting:
            self._waiting.popleft().abandon()
