"""Runs a handler written for TorchServe: a `handle` function, or one class."""

import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

from sagedock_contract.errors import UserError
from sagedock_serving import media_types
from sagedock_serving.codecs import json_codec
from sagedock_serving.errors import HttpError
from sagedock_serving.settings import Settings
from sagedock_serving.worker.context import Context, Exchange, Handler

_TRACEBACK = "\nTraceback (most recent call last):"


def load(module: ModuleType, function: str, context: Context, settings: Settings) -> Handler:
    handle = _initialize(module, function, context)

    def handler(exchange: Exchange) -> object:
        body = _decoded(exchange) if settings.decode_for_torchserve else bytearray(exchange.body)
        results = handle([{"body": body}], context)
        if not isinstance(results, list) or len(results) != 1:
            found = f"{len(results)} items" if isinstance(results, list) else type(results).__name__
            raise TypeError(f"handle must return a list with one item per request, not {found}.")
        # A service built on the toolkit reports a failure as a result that holds its traceback.
        if int(exchange.status) >= 400 and isinstance(results[0], str) and _TRACEBACK in results[0]:
            raise HttpError(int(exchange.status), results[0].partition(_TRACEBACK)[0])
        return results[0]

    return handler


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


def _decoded(exchange: Exchange) -> object:
    media = media_types.parse(exchange.headers.get("content-type") or "application/octet-stream")
    if media.essence == media_types.JSON:
        return json_codec.parse(media_types.decode_text(exchange.body, media))
    if media.essence.startswith("text/"):
        return media_types.decode_text(exchange.body, media)
    return bytearray(exchange.body)
