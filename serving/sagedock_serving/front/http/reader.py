"""Turns one connection's bytes into calls, each of them whole or refused."""

import hashlib

import httptools

from sagedock_serving.errors import HttpError
from sagedock_serving.front.http.call import Caller, HttpCall
from sagedock_serving.protocol import Headers

MAX_HEAD_BYTES = 1 << 16
_NOT_HTTP = "The request is not valid HTTP. Send HTTP/1.1."
_NO_PROXY = "This server is not a proxy. Use GET, POST or DELETE."
_NO_KEY = "This server needs a key. Call the endpoint of the command that started it."
_LONG_HEAD = f"The request's headers exceed {MAX_HEAD_BYTES} bytes. Send fewer or shorter ones."


class CallReader:
    """The parser of one connection. httptools calls the methods that begin with `on_`."""

    def __init__(self, connection: Caller) -> None:
        self.within_request = False
        self.awaits_continue = False
        self.stopped = False
        """Whether any further bytes are ignored."""
        self._connection = connection
        self._body_limits = connection.server.body_limits
        self._digest = connection.server.authorization_digest
        self._parser = self._new_parser()
        # Counted since the last piece of a body, so that trailers have the same limit.
        self._head_bytes = 0
        self._target = b""
        self._headers: Headers = []
        self._call: HttpCall | None = None
        self._refused = False
        self._pieces: list[bytes] = []
        self._size = 0

    def feed(self, data: bytes) -> None:
        while data and not self.stopped:
            if not (room := MAX_HEAD_BYTES - self._head_bytes):
                self.give_up(HttpError(431, _LONG_HEAD))
                return
            piece, data = data[:room], data[room:]
            self._head_bytes += len(piece)
            try:
                self._parser.feed_data(piece)
            except httptools.HttpParserUpgrade as upgrade:
                data = self._head_without_upgrade() + piece[upgrade.args[0] :] + data
            except httptools.HttpParserError:
                self.give_up(HttpError(400, _NOT_HTTP))

    def give_up(self, refusal: HttpError) -> None:
        """Refuse the request that is arriving, and with it the rest of the connection."""
        was_stopped, self.stopped = self.stopped, True
        if not (was_stopped or self._refused):
            self._call = self._call or self._new_call("-", b"/", keep_alive=False)
            self._call.keep_alive = False
            self._refuse(refusal)

    def close(self) -> HttpCall | None:
        """Stop reading, and return the request that will now never be complete, if any."""
        call, self._call, self.stopped = self._call, None, True
        self._drop_body()
        # It refers back to us.
        del self._parser
        return call

    def on_message_begin(self) -> None:
        self.within_request, self._target, self._headers = True, b"", []

    def on_url(self, piece: bytes) -> None:
        self._target += piece

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self._call:
            self._headers.append((name.lower(), value.rstrip(b" \t")))

    def on_headers_complete(self) -> None:
        self._head_bytes, parser = 0, self._parser
        if parser.should_upgrade():
            return
        method, keep_alive = parser.get_method().decode(), parser.should_keep_alive()
        self._call = call = self._new_call(method, self._target, keep_alive)
        named = dict(self._headers)
        expects_continue = call.is_http11 and named.get(b"expect", b"").lower() == b"100-continue"
        refusal = self._take_key(named.get(b"authorization", b"")) if self._digest else None
        if refusal := refusal or self._body_limits.refusal(int(named.get(b"content-length", 0))):
            # A caller that expected 100 Continue may or may not send the body now.
            call.keep_alive &= not expects_continue
            self._refuse(refusal)
        else:
            self.awaits_continue = expects_continue

    def on_body(self, piece: bytes) -> None:
        self._head_bytes = 0
        if self._call:
            self._pieces.append(piece)
            self._size += len(piece)
            crowded = self._body_limits.take(len(piece))
            if refusal := self._body_limits.refusal(self._size) or crowded:
                self._refuse(refusal)

    def on_message_complete(self) -> None:
        self.within_request = self.awaits_continue = self._refused = False
        self._head_bytes = 0
        if call := self._call:
            call.body = b"".join(self._pieces)
            self._call, self._pieces, self._size = None, [], 0
            self._connection.accept(call)

    def _take_key(self, given: bytes) -> HttpError | None:
        """Check the key, and remove it so that no handler sees it."""
        # The time that comparing digests takes tells nothing about the key.
        if hashlib.sha256(given).digest() != self._digest:
            return HttpError(403, _NO_KEY)
        self._headers[:] = [header for header in self._headers if header[0] != b"authorization"]
        return None

    def _new_parser(self) -> httptools.HttpRequestParser:
        parser = httptools.HttpRequestParser(self)
        # Some clients end a body with a line break too many.
        parser.set_dangerous_leniencies(lenient_data_after_close=True)
        return parser

    def _new_call(self, method: str, target: bytes, keep_alive: bool) -> HttpCall:
        connection, is_http11 = self._connection, self._parser.get_http_version() == "1.1"
        return HttpCall(
            connection,
            next(connection.server.request_ids),
            method,
            target,
            self._headers,
            is_http11=is_http11,
            keep_alive=keep_alive and is_http11,
        )

    def _refuse(self, refusal: HttpError) -> None:
        """Send a refusal at once, then read and drop what is left of the body."""
        if call := self._call:
            call.refusal, self._call = refusal, None
            self._refused, self.awaits_continue = True, False
            self._drop_body()
            self._connection.accept(call)

    def _drop_body(self) -> None:
        self._body_limits.release(self._size)
        self._pieces, self._size = [], 0

    def _head_without_upgrade(self) -> bytes:
        """The head without an offer of HTTP/2, after which the parser would skip the body."""
        method = self._parser.get_method()
        kept = [b"%b: %b\r\n" % header for header in self._headers if header[0] != b"upgrade"]
        if len(kept) == len(self._headers):
            self.give_up(HttpError(405, _NO_PROXY, allow=("GET", "POST", "DELETE")))
        self._parser = self._new_parser()
        return b"%b %b HTTP/1.1\r\n%b\r\n" % (method, self._target, b"".join(kept))
