"""One request, and the writing of its reply, whole or as it comes."""

import functools
import time
from collections.abc import Callable
from http import HTTPStatus
from typing import Protocol
from urllib.parse import unquote

import httptools

from sagedock_serving.errors import CLIENT_LEFT, HttpError
from sagedock_serving.front.http.state import ServerState
from sagedock_serving.protocol import BODILESS, Headers, HttpResponse, error_response


class Caller(Protocol):
    """The connection on which a call arrived."""

    server: ServerState
    backed_up: bool

    def accept(self, call: "HttpCall") -> None: ...
    def write(self, data: bytes) -> None: ...
    def reset(self) -> None: ...
    def finish(self, call: "HttpCall", status: int) -> None: ...


class HttpCall:
    """One request and its reply. It ends once, and any reply or chunk after that is ignored."""

    body = b""
    refusal: HttpError | None = None
    """Why it was not read to its end."""
    done = False
    streaming = False
    on_leave: Callable[[], None] | None = None
    """Called if the caller goes before the reply is complete."""
    on_backlog: Callable[[], None] | None = None
    """Called when `backed_up` changes."""
    _status = 0

    def __init__(
        self,
        connection: Caller,
        request_id: str,
        method: str,
        target: bytes,
        headers: Headers,
        *,
        is_http11: bool,
        keep_alive: bool,
    ) -> None:
        self.started = time.perf_counter()
        self.id = request_id
        self.method = method
        self.raw_path, self.path, self.query = _parse_target(target)
        self.headers = headers
        self.keep_alive = keep_alive
        self.is_http11 = is_http11
        self._connection = connection

    @property
    def backed_up(self) -> bool:
        """Whether the caller is behind in reading its stream."""
        return self.streaming and not self.done and self._connection.backed_up

    def reply(self, response: HttpResponse) -> None:
        if self.done:
            return
        if response.status in BODILESS:
            self._connection.write(self._head(response, b""))
        else:
            head = self._head(response, b"content-length: %d\r\n" % len(response.body))
            self._connection.write(head if self.method == "HEAD" else head + response.body)
        self._end(response.status)

    def fail(self, status: int, message: str, allow: tuple[str, ...] = ()) -> None:
        if self.streaming:
            self.end_stream(status)
        else:
            response = error_response(status, message, self.id)
            response.headers += [(b"allow", ", ".join(allow).encode())] if allow else []
            self.reply(response)

    def begin_stream(self, first: HttpResponse) -> None:
        self.streaming, self._status = True, first.status
        # HTTP/1.0 has no chunks: there, closing the connection ends the body.
        self.keep_alive &= self.is_http11
        framing = b"transfer-encoding: chunked\r\n" if self.is_http11 else b""
        self._connection.write(self._head(first, framing))
        self.send_chunk(first.body)

    def send_chunk(self, chunk: bytes) -> None:
        if chunk and not self.done:
            self._connection.write(
                b"%x\r\n%b\r\n" % (len(chunk), chunk) if self.is_http11 else chunk
            )

    def end_stream(self, failure: int | None) -> None:
        """End a stream. The status has been sent, so a failure only omits the last chunk."""
        if self.done:
            return
        if failure:
            self.keep_alive = False
            if not self.is_http11:
                self._connection.reset()
        elif self.is_http11:
            self._connection.write(b"0\r\n\r\n")
        self._end(failure or self._status)

    def abandon(self) -> None:
        on_leave = self.on_leave
        if not self.done:
            self._end(CLIENT_LEFT)
        if on_leave:
            on_leave()

    def _head(self, response: HttpResponse, framing: bytes) -> bytes:
        server = self._connection.server
        self.keep_alive &= not server.stopping
        return b"%b%b%b%bx-request-id: %b\r\n%b\r\n" % (
            _status_line(response.status),
            server.date_line,
            b"".join([b"%b: %b\r\n" % header for header in response.headers]),
            framing,
            self.id.encode(),
            b"" if self.keep_alive else b"connection: close\r\n",
        )

    def _end(self, status: int) -> None:
        # These refer back to us, and a cycle would keep the body until the next collection.
        self.done, self.on_leave, self.on_backlog, self.refusal = True, None, None, None
        self._connection.finish(self, status)


@functools.lru_cache(64)
def _parse_target(target: bytes) -> tuple[str, str, bytes]:
    url = httptools.parse_url(target)
    raw_path = (url.path or b"/").decode("ascii", "backslashreplace")
    return raw_path, unquote(raw_path), url.query or b""


@functools.cache
def _status_line(status: int) -> bytes:
    phrase = next((known.phrase for known in HTTPStatus if known == status), "")
    return f"HTTP/1.1 {status} {phrase}\r\n".encode()
