"""Turns one call of a handler, however it ends, into a response that is safe to send."""

import re

from sagedock_serving import media_types
from sagedock_serving.adapters import Adapter
from sagedock_serving.codecs import json_codec
from sagedock_serving.errors import HttpError, excerpt
from sagedock_serving.protocol import Headers, Request, Response, error_response
from sagedock_serving.settings import MIB, PAYLOAD_SETTING, Settings
from sagedock_serving.worker import failures
from sagedock_serving.worker.context import Context, Exchange, Handler

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[\t\x20-\x7e\x80-\xff]*")
_OWN_HEADERS = ("connection", "content-length", "date", "transfer-encoding", "x-request-id")
_BODILESS = (204, 304)


class Service:
    def __init__(
        self, handler: Handler, context: Context, adapter: Adapter, settings: Settings
    ) -> None:
        self._handler = handler
        self._context = context
        self._adapter = adapter
        self._max_payload = settings.max_payload

    def answer(self, request: Request) -> Response:
        try:
            exchange = self._context.begin(request)
            return self._response(exchange, self._handler(exchange))
        except (Exception, SystemExit) as error:
            failure = failures.of_request(error, request.id, self._adapter)
            return error_response(failure.status, failure.message, request.id)

    def _response(self, exchange: Exchange, result: object) -> Response:
        status = int(exchange.status)
        if not 200 <= status <= 599:
            raise ValueError(f"The handler set the status {status}. Use one from 200 to 599.")
        body, content_type = self._serialize(result)
        if status in _BODILESS:
            body = b""
        if len(body) > self._max_payload:
            raise HttpError(
                500,
                f"The response is larger than {self._max_payload / MIB:g} MB. "
                f"Ask for less at a time, or raise {PAYLOAD_SETTING}.",
            )
        headers = {"content-type": content_type} | exchange.response_headers
        return Response(status, _encode_headers(headers), body)

    def _serialize(self, result: object) -> tuple[bytes, str]:
        """The body, and the type that it has unless the handler names another."""
        if isinstance(result, bytes | bytearray | memoryview):
            return bytes(result), "application/octet-stream"
        if isinstance(result, str):
            return result.encode(), "text/plain; charset=utf-8"
        if (saved := self._adapter.save_tensor(result)) is not None:
            return saved, "application/octet-stream"
        return json_codec.encode(result), media_types.JSON


def _encode_headers(headers: dict[str, str]) -> Headers:
    encoded = []
    for name, value in headers.items():
        text = str(value).strip()
        if not (_HEADER_NAME.fullmatch(name) and _HEADER_VALUE.fullmatch(text)):
            raise ValueError(
                f"The handler set the header {excerpt(name)} to {excerpt(text)}. "
                "Keep a header to one line of ASCII."
            )
        if name not in _OWN_HEADERS:
            encoded.append((name.encode(), text.encode("latin-1")))
    return encoded
