"""Runs a handler written for TorchServe: a `handle` function, or one class."""

import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

from sagedock_contract import media_types
from sagedock_contract.errors import UserError
from sagedock_serving import negotiation
from sagedock_serving.codecs import json_codec
from sagedock_serving.errors import HttpError
from sagedock_serving.handling.context import Context, HandlerExchange
from sagedock_serving.handling.handler import ListPredictor, ModelCall, Steps
from sagedock_serving.settings import Settings

_TRACEBACK = "\nTraceback (most recent call last):"


class TorchServeHandler:
    batches = True

    def __init__(
        self, module: ModuleType, function: str, context: Context, settings: Settings
    ) -> None:
        handle = _initialize(module, function, context)
        self.model = getattr(handle, "__self__", handle)
        self._decodes = settings.decode_for_torchserve
        self._predictor = ListPredictor(
            "handle", lambda batch: handle([{"body": body} for body, _ in batch], context), _formats
        )

    def __call__(self, exchange: HandlerExchange) -> Steps[object]:
        body = _decoded(exchange) if self._decodes else bytearray(exchange.body)
        result = yield ModelCall(self._predictor, (body, exchange))
        # A service built on the toolkit reports a failure as a result that holds its traceback.
        if int(exchange.status) >= 400 and isinstance(result, str) and _TRACEBACK in result:
            raise HttpError(int(exchange.status), result.partition(_TRACEBACK)[0])
        return result


def _formats(data: tuple[object, HandlerExchange]) -> tuple[str, str]:
    """The media types that a batch must share, as many handlers read only its first request's."""
    return data[1].headers.get("content-type"), data[1].headers.get("accept")


def _initialize(module: ModuleType, function: str, context: Context) -> Callable[..., Any]:
    handle: Callable[..., Any] | None = getattr(module, function or "handle", None)
    if handle:
        handle(None, context)
        return handle
    if function:
        raise UserError(f"{module.__file__} has no function {function!r}. Correct the manifest.")
    classes = {
        member
        for _, member in inspect.getmembers(module, inspect.isclass)
        if member.__module__ == module.__name__ and hasattr(member, "handle")
    }
    if len(classes) != 1:
        raise UserError(
            f"{module.__file__} defines {len(classes)} classes with a handle method. "
            "Define exactly one, or a handle function, or model_fn."
        )
    service: Any = classes.pop()()
    service.initialize(context)
    method: Callable[..., Any] = service.handle
    return method


def _decoded(exchange: HandlerExchange) -> object:
    content_type = exchange.headers.get("content-type", "")
    essence = media_types.essence(content_type)
    if essence != media_types.JSON and not essence.startswith("text/"):
        return bytearray(exchange.body)
    text = negotiation.decode_text(exchange.body, negotiation.parse(content_type))
    return json_codec.parse(text) if essence == media_types.JSON else text
