"""Runs the model_fn family, with the framework's defaults for whichever are missing."""

import inspect
import json
from collections.abc import Callable
from types import ModuleType
from typing import Any

from sagedock_contract.errors import UserError
from sagedock_serving import codecs, media_types
from sagedock_serving.adapters import Adapter
from sagedock_serving.errors import HttpError, excerpt
from sagedock_serving.settings import Settings
from sagedock_serving.worker import failures
from sagedock_serving.worker.artifact import Artifact
from sagedock_serving.worker.context import Context, Exchange

Hooks = dict[str, Callable[..., Any]]

_PARAMETERS = {
    "pre_model_fn": ("model_dir",),
    "model_fn": ("model_dir",),
    "model_warmup_fn": ("model_dir", "model"),
    "input_fn": ("body", "content_type"),
    "predict_fn": ("data", "model"),
    "output_fn": ("prediction", "accept"),
    "transform_fn": ("model", "body", "content_type", "accept"),
}
_STEPS = ("input_fn", "predict_fn", "output_fn")


def hooks_of(script: ModuleType | None) -> Hooks:
    found = {name: getattr(script, name, None) for name in _PARAMETERS}
    return {name: hook for name, hook in found.items() if hook is not None}


def summarize(hooks: Hooks) -> str:
    needed = ("model_fn", *(() if "transform_fn" in hooks else _STEPS))
    defaults = [name for name in needed if name not in hooks]
    return f"own hooks: {', '.join(hooks) or 'none'}; defaults: {', '.join(defaults) or 'none'}"


class FunctionHandler:
    def __init__(
        self,
        hooks: Hooks,
        artifact: Artifact,
        context: Context,
        adapter: Adapter,
        settings: Settings,
    ) -> None:
        if "transform_fn" in hooks and (clashes := [name for name in _STEPS if name in hooks]):
            raise UserError(
                f"The script defines both transform_fn and {', '.join(clashes)}. "
                "Keep either transform_fn or the separate steps."
            )
        self._hooks = {name: _bind(name, hook, context) for name, hook in hooks.items()}
        self._adapter = adapter
        self._default_accept = settings.default_accept
        self._model = self._load(artifact)
        if not hooks.keys() & {"predict_fn", "transform_fn"}:
            self._model = adapter.prepare_model(self._model)

    def __call__(self, exchange: Exchange) -> object:
        accept = exchange.headers.get("accept", "")
        accepted = media_types.acceptable(accept, self._default_accept)
        body, content_type = _body_for_hooks(exchange)
        if "transform_fn" in self._hooks:
            result, label = self._transform(body, content_type, accepted[0]), accepted[0]
        elif "output_fn" in self._hooks:
            result, label = self._output(self._predict(body, content_type), accepted)
        else:
            label = codecs.choose(accepted)
            result = codecs.encode(self._adapter.to_numpy(self._predict(body, content_type)), label)
        return labelled(result, label, exchange)

    def _load(self, artifact: Artifact) -> Any:
        folder = str(artifact.folder)
        if "pre_model_fn" in self._hooks:
            self._hooks["pre_model_fn"](folder)
        if "model_fn" in self._hooks:
            model = self._hooks["model_fn"](folder)
        else:
            weights = artifact.manifest_entry("serializedFile")
            model = self._adapter.load_model(artifact.folder, weights)
        if "model_warmup_fn" in self._hooks:
            self._hooks["model_warmup_fn"](folder, model)
        return model

    def _predict(self, body: str | bytes, content_type: str | None) -> Any:
        if "input_fn" in self._hooks:
            data = self._input(body, content_type)
        else:
            data = self._adapter.from_numpy(codecs.decode(body, content_type))
        if "predict_fn" in self._hooks:
            return self._hooks["predict_fn"](data, self._model)
        try:
            return self._adapter.predict(data, self._model)
        except Exception as error:
            # With none of the user's code in between, a misfit is the caller's doing.
            if "input_fn" in self._hooks or not self._adapter.is_misfit(error):
                raise
            raise HttpError(
                400,
                f"The model does not take {data.dtype} of shape {list(data.shape)} "
                f"({failures.describe(error)}). Send the shape and type that it was trained on.",
            ) from None

    def _input(self, body: str | bytes, content_type: str | None) -> Any:
        try:
            return self._hooks["input_fn"](body, content_type)
        except Exception as error:
            blame_caller(error, body, content_type)
            raise

    def _transform(self, body: str | bytes, content_type: str | None, accept: str) -> Any:
        try:
            return self._hooks["transform_fn"](self._model, body, content_type, accept)
        except Exception as error:
            if failures.is_unsupported_format(error) and f"{content_type} " not in str(error):
                raise _unacceptable((accept,)) from None
            blame_caller(error, body, content_type)
            raise

    def _output(self, prediction: Any, accepted: tuple[str, ...]) -> tuple[Any, str]:
        """Offer each type that the caller takes until output_fn stops refusing."""
        refusal = None
        for accept in accepted:
            try:
                return self._hooks["output_fn"](prediction, accept), accept
            except Exception as error:
                deliberate = failures.as_http_error(error)
                if deliberate and deliberate.status == 406:
                    refusal = refusal or deliberate
                elif not failures.is_unsupported_format(error):
                    raise
        raise refusal or _unacceptable(accepted)


def labelled(result: object, label: str, exchange: Exchange) -> object:
    """The body of a hook's result, which may come with a content type to replace `label`."""
    if isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], str | None):
        result, label = result[0], result[1] or label
    if "*" not in label:
        exchange.response_headers.setdefault("content-type", label)
    return result


def _bind(name: str, hook: Callable[..., Any], context: Context) -> Callable[..., Any]:
    """As on AWS, a hook that declares one more parameter than usual is given the context."""
    usual = _PARAMETERS[name]
    try:
        signature = inspect.signature(hook)
        extra = list(signature.parameters.values())[len(usual) :]
        if extra and extra[0].kind == extra[0].KEYWORD_ONLY and extra[0].name == "context":
            signature.bind(*usual, context=context)
            return lambda *arguments: hook(*arguments, context=context)
        positional = extra and extra[0].kind <= extra[0].POSITIONAL_OR_KEYWORD
        if positional and (len(extra) == 1 or extra[0].name == "context"):
            signature.bind(*usual, context)
            return lambda *arguments: hook(*arguments, context)
        signature.bind(*usual)
    except TypeError as error:
        raise UserError(
            f"{name} cannot be called ({error}). "
            f"Define it as {name}({', '.join(usual)}), optionally followed by context."
        ) from None
    return hook


def _body_for_hooks(exchange: Exchange) -> tuple[str | bytes, str | None]:
    """Handlers expect text for JSON and CSV, and compare the type with `==`."""
    header = exchange.headers.get("content-type")
    if not header:
        return exchange.body, None
    media = media_types.parse(header)
    if media.essence in (media_types.JSON, media_types.CSV):
        return media_types.decode_text(exchange.body, media), str(media.without("charset"))
    return exchange.body, str(media)


def blame_caller(error: Exception, body: str | bytes, content_type: str | None) -> None:
    """Raise a client error, if the exception can only mean a bad request."""
    if failures.is_unsupported_format(error):
        shown = excerpt(content_type or "")
        raise HttpError(415, f"The handler does not read {shown}. Send another Content-Type.")
    if isinstance(error, json.JSONDecodeError) and error.doc == body:
        raise HttpError(400, f"The body is not valid JSON: {error}.")


def _unacceptable(accepted: tuple[str, ...]) -> HttpError:
    shown = excerpt(", ".join(accepted))
    return HttpError(406, f"The handler does not write {shown}. Send another Accept.")
