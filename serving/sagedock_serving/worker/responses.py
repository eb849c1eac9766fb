"""Turns what a handler returned into a response that is safe to send."""

import functools
import re

from sagedock_contract import media_types
from sagedock_serving.adapters import Adapter
from sagedock_serving.codecs import json_codec
from sagedock_serving.errors import HttpError, excerpt
from sagedock_serving.handling.context import HandlerExchange
from sagedock_serving.protocol import HttpResponse
from sagedock_serving.settings import MIB, RESPONSE_SETTING

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[\t\x20-\x7e\x80-\xff]*")
_OWN_HEADERS = ("connection", "content-length", "date", "transfer-encoding", "x-request-id")


class ResponseBuilder:
    def __init__(self, adapter: Adapter, limit: int) -> None:
        self._adapter = adapter
        self._limit = limit

    def build(
        self, exchange: HandlerExchange, result: object, *, streamed: bool = False
    ) -> HttpResponse:
        status = int(exchange.status)
        if not 200 <= status <= 599:
            raise ValueError(f"The handler set the status {status}. Use one from 200 to 599.")
        body, content_type = self._serialize(result, streamed)
        headers = {"content-type": content_type} | exchange.response_headers
        encoded = [
            _encode_header(name, str(value))
            for name, value in headers.items()
            if name not in _OWN_HEADERS
        ]
        return HttpResponse(status, encoded, self._limited(body))

    def chunk(self, piece: object) -> bytes:
        return self._limited(self._serialize(piece, streamed=True)[0])

    def _serialize(self, result: object, streamed: bool) -> tuple[bytes, str]:
        """The body, and the type that it has unless the handler names another."""
        if isinstance(result, bytes | bytearray | memoryview):
            return bytes(result), "application/octet-stream"
        if isinstance(result, str):
            return result.encode(), "text/plain; charset=utf-8"
        if (saved := self._adapter.save_tensor(result)) is not None:
            return saved, "application/octet-stream"
        return json_codec.encode(result) + (b"\n" if streamed else b""), media_types.JSON

    def _limited(self, body: bytes) -> bytes:
        if len(body) > self._limit:
            raise HttpError(
                500,
                f"The response is larger than {self._limit / MIB:g} MB. "
                f"Ask for less at a time, or raise {RESPONSE_SETTING}, which is in bytes.",
            )
        return body


@functools.lru_cache(16)
def _encode_header(name: str, value: str) -> tuple[bytes, bytes]:
    text = value.strip()
    if not (_HEADER_NAME.fullmatch(name) and _HEADER_VALUE.fullmatch(text)):
        raise ValueError(
            f"The handler set the header {excerpt(name)} to {excerpt(text)}. "
            "Keep a header to one line of ASCII."
        )
    return name.encode(), text.encode("latin-1")
