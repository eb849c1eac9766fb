"""One blocking request at a time. http.client is quick to import, and knows of no proxies."""

import http.client
import json
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from sagedock.platform.endpoints.headers import TARGET_MODEL
from sagedock_contract.errors import UserError

_SUMMARY_CHARACTERS = 1000


@dataclass(frozen=True)
class Reply:
    """What an endpoint answered, whether it succeeded or not."""

    status: int
    content_type: str
    body: bytes

    def json(self) -> Any:
        return json.loads(self.body)


def request(
    method: str,
    url: str,
    body: bytes | None = None,
    headers: Mapping[str, str] | None = None,
    seconds: float | None = None,
) -> Reply:
    """Raises OSError when no whole answer comes."""
    parts = urlsplit(url)
    with closing(http.client.HTTPConnection(parts.netloc, timeout=seconds)) as connection:
        try:
            # A server that refuses a large body may answer, and close, before all of it is sent.
            with suppress(BrokenPipeError, ConnectionResetError):
                connection.request(method, parts.path, body, dict(headers or {}))
            response = connection.getresponse()
            return Reply(response.status, response.getheader("Content-Type", ""), response.read())
        except http.client.HTTPException as error:
            raise ConnectionError(f"no whole HTTP answer came ({type(error).__name__})") from error


def invoke(
    url: str, body: bytes, content_type: str, accept: str | None, model: str | None
) -> Reply:
    named = {"Content-Type": content_type, "Accept": accept, TARGET_MODEL: model}
    headers = {name: value for name, value in named.items() if value}
    for name, value in headers.items():
        if not (value.isascii() and value.isprintable()):
            raise UserError(f"{name} is {value!r}. SageMaker allows only printable ASCII there.")
    try:
        return request("POST", f"{url}/invocations", body, headers)
    except OSError as error:
        raise UserError(
            f"No endpoint answers at {url}: {error.strerror or error}. "
            "Check the address, or start one with: sagedock serve"
        ) from None


def summary(body: bytes) -> str:
    """The gist of a failure's body, on one line. Servers name its field in several ways."""
    text = body.decode(errors="replace")
    with suppress(ValueError, RecursionError):
        if isinstance(fields := json.loads(text), dict):
            text = str(
                fields.get("message") or fields.get("Message") or fields.get("error") or text
            )
    return " ".join(text[:_SUMMARY_CHARACTERS].split()) or "(no message)"
