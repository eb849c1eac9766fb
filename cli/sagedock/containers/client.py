"""One blocking request at a time. http.client is quick to import, and ignores proxies."""

import http.client
import json
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from sagedock.containers.keys import authorization
from sagedock.events import say, start_thread
from sagedock.wording import command
from sagedock_contract.errors import UserError

TARGET_MODEL = "X-Amzn-SageMaker-Target-Model"
BROKEN_ANSWER = 502
_SUMMARY_CHARACTERS = 1000
_PIECE_BYTES = 1 << 20
_QUIET_SECONDS = 0.5


@dataclass(frozen=True)
class Reply:
    """An endpoint's response, whether the request succeeded or not."""

    status: int
    """The HTTP status code."""
    content_type: str
    """The response's media type, or an empty string."""
    body: bytes
    """The response's body."""

    def json(self) -> Any:
        """The body, parsed as JSON."""
        return json.loads(self.body)


def request(
    method: str,
    url: str,
    body: bytes | None = None,
    headers: Mapping[str, str] | None = None,
    seconds: float | None = None,
    most: int | None = None,
) -> Reply:
    """Send one request.

    Raises OSError when no whole answer comes. It reads no further than `most` bytes.
    """
    with _sent(method, url, body, headers or {}, seconds) as response:
        return Reply(response.status, response.getheader("Content-Type", ""), response.read(most))


def invoke(
    url: str,
    body: bytes,
    content_type: str,
    accept: str | None,
    model: str | None,
    on_piece: Callable[[bytes], object] | None = None,
) -> Reply:
    """Invoke an endpoint.

    `on_piece` takes a successful answer as it comes, in place of the reply's body.
    """
    named = {"Content-Type": content_type, "Accept": accept, TARGET_MODEL: model}
    headers = {name: value for name, value in named.items() if value}
    for name, value in headers.items():
        if not (value.isascii() and value.isprintable()):
            raise UserError(f"{name} is {value!r}. SageMaker allows only printable ASCII there.")
    pieces: list[bytes] = []
    with ExitStack() as stack:
        try:
            with _explaining_a_wait(url, model):
                response = stack.enter_context(_sent("POST", f"{url}/invocations", body, headers))
        except OSError as error:
            raise UserError(
                f"No endpoint answers at {url}: {error.strerror or error}. "
                f"Check the address, or start one with: {command('serve')}"
            ) from None
        take = on_piece if on_piece and response.status < 300 else pieces.append
        while piece := _next_piece(response):
            take(piece)
    if piece is None:
        return Reply(BROKEN_ANSWER, "text/plain", b"The answer broke off. See the endpoint's log.")
    return Reply(response.status, response.getheader("Content-Type", ""), b"".join(pieces))


@contextmanager
def _sent(
    method: str,
    url: str,
    body: bytes | None,
    headers: Mapping[str, str],
    seconds: float | None = None,
) -> Iterator[http.client.HTTPResponse]:
    parts = urlsplit(url)
    target = f"{parts.path}?{parts.query}" if parts.query else parts.path
    key, _, host = parts.netloc.rpartition("@")
    if key:
        headers = {**headers, "Authorization": authorization(key)}
    with closing(http.client.HTTPConnection(host, timeout=seconds)) as connection:
        try:
            # A server that refuses a large body may answer, and close, before all of it is sent.
            with suppress(BrokenPipeError, ConnectionResetError):
                connection.request(method, target, body, dict(headers))
            with connection.getresponse() as response:
                yield response
        except http.client.HTTPException as error:
            raise ConnectionError(f"no whole HTTP answer came ({type(error).__name__})") from error


def _next_piece(response: http.client.HTTPResponse) -> bytes | None:
    """Read on. Empty at the end, and None if the answer is cut short."""
    with suppress(OSError, http.client.HTTPException):
        return response.read1(_PIECE_BYTES) or (None if response.length else b"")
    return None


@contextmanager
def _explaining_a_wait(url: str, model: str | None) -> Iterator[None]:
    """When an answer is slow to begin, ask the endpoint whether the model is loading."""
    answered = threading.Event()

    def explain() -> None:
        with suppress(OSError, ValueError, LookupError, TypeError):
            while not answered.wait(_QUIET_SECONDS):
                loading = request("GET", f"{url}/models", seconds=10).json()["loading"]
                if (model in loading if model else loading) and not answered.is_set():
                    say(f"Waiting for {model} to load" if model else "Waiting for the reload")
                    return

    start_thread(explain)
    try:
        yield
    finally:
        answered.set()


def summary(body: bytes) -> str:
    """The gist of a failure's body, on one line. Servers name its field in several ways."""
    text = body.decode(errors="replace")
    with suppress(ValueError, RecursionError):
        if isinstance(fields := json.loads(text), dict):
            text = str(
                fields.get("message") or fields.get("Message") or fields.get("error") or text
            )
    return " ".join(text[:_SUMMARY_CHARACTERS].split()) or "(no message)"
