"""Runs the hooks of AWS's TensorFlow Serving container, with defaults for those missing."""

import inspect
import io
import re
from http import HTTPStatus
from types import ModuleType
from typing import Any, NamedTuple

import requests

from sagedock_contract import media_types
from sagedock_contract.errors import UserError
from sagedock_contract.media_types import JSON, JSON_LINES_TYPES
from sagedock_serving import negotiation
from sagedock_serving.adapters.tensorflow import rest, shaping
from sagedock_serving.adapters.tensorflow.api import Api, Target
from sagedock_serving.adapters.tensorflow.signatures import DEFAULT_SIGNATURE
from sagedock_serving.codecs import json_codec
from sagedock_serving.errors import HttpError
from sagedock_serving.handling.context import HandlerExchange
from sagedock_serving.handling.handler import Handler, Steps
from sagedock_serving.handling.hooks import TENSORFLOW_HOOKS, Hooks, labelled
from sagedock_serving.handling.refusals import blame_caller
from sagedock_serving.settings import Settings

_ATTRIBUTES = "x-amzn-sagemaker-custom-attributes"


class ScriptContext(NamedTuple):
    model_name: str
    model_version: str | None
    method: str
    rest_uri: str
    grpc_port: None
    channel: None
    custom_attributes: str | None
    request_content_type: str
    accept_header: str
    content_length: int
    timeout: float


def hooks_of(script: ModuleType | None) -> Hooks:
    for names in TENSORFLOW_HOOKS:
        found = {name: getattr(script, name, None) for name in names}
        # `handler` is also what scripts call their logging handlers.
        if hooks := {name: hook for name, hook in found.items() if callable(hook)}:
            for name, hook in hooks.items():
                _check_parameters(name, hook)
            return hooks
    return {}


def build(hooks: Hooks, api: Api, settings: Settings) -> Handler:
    return _ScriptHandler(hooks, api, settings) if hooks else _DefaultHandler(api, settings)


class _DefaultHandler:
    batches = True

    def __init__(self, api: Api, settings: Settings) -> None:
        self._api = api
        self._settings = settings

    def __call__(self, exchange: HandlerExchange) -> Steps[object]:
        target = _target(exchange)
        request = _default_input(exchange, self._api, target, self._settings)
        return _default_output(exchange, (yield from self._api.call(target, request)))


class _ScriptHandler:
    def __init__(self, hooks: Hooks, api: Api, settings: Settings) -> None:
        self.batches = "handler" not in hooks
        self._hooks = hooks
        self._api = api
        self._settings = settings
        self._address = rest.serve(api, settings)

    def __call__(self, exchange: HandlerExchange) -> Steps[object]:
        target = _target(exchange)
        context = self._context(exchange, target)
        if "handler" in self._hooks:
            result = self._read("handler", exchange, context)
            return labelled(result, context.accept_header, exchange)
        if "input_handler" in self._hooks:
            request = _parsed(self._read("input_handler", exchange, context))
        else:
            request = _default_input(exchange, self._api, target, self._settings)
        if "output_handler" not in self._hooks:
            return _default_output(exchange, (yield from self._api.call(target, request)))
        result = yield from self._output(exchange, target, request, context)
        return labelled(result, context.accept_header, exchange)

    def _read(self, hook: str, exchange: HandlerExchange, context: ScriptContext) -> Any:
        try:
            return self._hooks[hook](io.BytesIO(exchange.body), context)
        except Exception as error:
            text = exchange.body.decode(errors="replace")
            blame_caller(error, text, context.request_content_type)
            raise

    def _output(
        self, exchange: HandlerExchange, target: Target, request: Any, context: ScriptContext
    ) -> Steps[Any]:
        """Run output_handler. It sees the model's refusals too, but they keep their status."""
        refusal = None
        try:
            reply = yield from self._api.call(target, request)
        except HttpError as error:
            refusal, reply, exchange.status = error, {"error": error.message}, error.status
        try:
            return self._hooks["output_handler"](
                _response(exchange.status, reply, context), context
            )
        except Exception:
            if refusal:
                raise refusal from None
            raise

    def _context(self, exchange: HandlerExchange, target: Target) -> ScriptContext:
        api, headers = self._api, exchange.headers
        # A handler may choose among the models itself, by rewriting the address.
        name = target.name or api.default or min(api.models)
        accepted = negotiation.acceptable(headers.get("accept", ""), self._settings.default_accept)
        return ScriptContext(
            model_name=name,
            model_version=target.version,
            method=target.method,
            rest_uri=self._address + target._replace(name=name).path,
            grpc_port=None,
            channel=None,
            custom_attributes=headers.get(_ATTRIBUTES),
            request_content_type=_normalized(headers.get("content-type") or JSON),
            accept_header=_normalized(accepted[0]),
            content_length=len(exchange.body),
            timeout=self._settings.request_timeout,
        )


def _check_parameters(name: str, hook: Any) -> None:
    try:
        inspect.signature(hook).bind("data", "context")
    except TypeError as error:
        raise UserError(
            f"{name} cannot be called ({error}). Define it as {name}(data, context)."
        ) from None


def _normalized(media_type: str) -> str:
    """Drop a UTF-8 charset and use lower case, since scripts compare media types with `==`."""
    if re.search(r'(?i);\s*charset\s*=\s*"?utf-8', media_type):
        media_type = negotiation.drop_parameter(media_type, "charset")
    name, semicolon, parameters = media_type.partition(";")
    return (name.lower() if "/" in name else name) + semicolon + parameters


def _target(exchange: HandlerExchange) -> Target:
    return Target.from_attributes(exchange.headers.get(_ATTRIBUTES, ""))


def _default_input(exchange: HandlerExchange, api: Api, target: Target, settings: Settings) -> Any:
    signature = api.model(target).signatures.get(DEFAULT_SIGNATURE)
    wanted = signature.only_input if signature else None
    content_type = exchange.headers.get("content-type")
    layout = exchange.file_layout(settings.in_transform)
    return shaping.to_request(exchange.body, content_type, wanted, layout)


def _default_output(exchange: HandlerExchange, reply: Any) -> bytes:
    """One line of JSON, whatever the caller accepts: batch jobs often ask for CSV and expect it."""
    first = media_types.essence(exchange.headers.get("accept", "").partition(",")[0])
    exchange.response_headers["content-type"] = first if first in JSON_LINES_TYPES else JSON
    return json_codec.encode(reply)


def _parsed(request: Any) -> Any:
    """Parse input_handler's result, which is meant for requests.post: text, bytes or a file."""
    body = request.read() if hasattr(request, "read") else request
    if isinstance(body, bytes | bytearray):
        body = negotiation.decode_text(bytes(body), negotiation.parse(JSON))
    if not isinstance(body, str):
        raise TypeError(f"input_handler returned {type(body).__name__}. Return JSON as text.")
    return json_codec.parse(body.removeprefix("\ufeff"))


def _response(status: int, reply: Any, context: ScriptContext) -> requests.Response:
    """What posting to rest_uri would give, without the round trip."""
    response = requests.Response()
    response.status_code, response.reason = status, HTTPStatus(status).phrase
    response.url, response.encoding = context.rest_uri, "utf-8"
    response.headers["Content-Type"] = JSON
    response.raw = io.BytesIO(json_codec.encode(reply))
    return response
