"""Runs the model_fn family, with the framework's defaults for whichever are missing."""

import json
from collections.abc import Callable, Iterator
from typing import Any

from numpy.typing import NDArray

from sagedock_contract.tables import LAYOUT_HEADER
from sagedock_serving import codecs, media_types
from sagedock_serving.adapters import Adapter
from sagedock_serving.errors import HttpError, excerpt
from sagedock_serving.settings import Settings
from sagedock_serving.worker import bodies, failures, streams
from sagedock_serving.worker.artifact import Artifact
from sagedock_serving.worker.bodies import Body
from sagedock_serving.worker.context import Context, Exchange
from sagedock_serving.worker.handler import ListPredictor, ModelCall, Steps
from sagedock_serving.worker.hooks import STEPS, Hooks, bind_all
from sagedock_serving.worker.stacking import RowPredictor


class FunctionHandler:
    def __init__(
        self,
        hooks: Hooks,
        artifact: Artifact,
        context: Context,
        adapter: Adapter,
        settings: Settings,
    ) -> None:
        self._hooks = bind_all(hooks, context)
        self._adapter = adapter
        self._settings = settings
        self._model = self._load(artifact)
        if not hooks.keys() & {"predict_fn", "transform_fn"}:
            self._model = adapter.prepare_model(self._model)
        self._own_steps = hooks.keys() & {*STEPS, "transform_fn"}
        self._as_body = bodies.body_type(hooks, artifact, settings)
        self._rows = RowPredictor(self._predict_rows)
        self._marked: ListPredictor | None = None
        if getattr(hooks.get("predict_fn"), "batched", False):
            self._marked = ListPredictor("A batched predict_fn", self._call_predict_fn)
        # Hooks written for one request at a time may pass things to each other on the side.
        self.batches = bool(self._marked) or not self._own_steps

    def __call__(self, exchange: Exchange) -> Steps[object]:
        accept = exchange.headers.get("accept", "")
        accepted = media_types.acceptable(accept, self._settings.default_accept)
        if not self._own_steps:
            label = codecs.choose(accepted)
            result = self._encode((yield ModelCall(self._rows, self._decode(exchange))), label)
        elif "transform_fn" in self._hooks:
            result, label = self._transform(exchange, accepted[0])
        elif "output_fn" in self._hooks:
            result, label = self._output((yield from self._predict(exchange)), accepted)
        else:
            label = codecs.choose(accepted)
            result = self._encode((yield from self._predict(exchange)), label)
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

    def _decode(self, exchange: Exchange) -> NDArray[Any]:
        layout = file_layout(exchange, self._settings)
        return codecs.decode(exchange.body, exchange.headers.get("content-type"), layout)

    def _predict(self, exchange: Exchange) -> Steps[Any]:
        if "input_fn" in self._hooks:
            data = self._input(exchange)
        else:
            data = self._adapter.from_numpy(self._decode(exchange))
        if self._marked:
            return (yield ModelCall(self._marked, data))
        if "predict_fn" in self._hooks:
            return self._call_predict_fn(data)
        return self._run_model(self._adapter.predict, data)

    def _call_predict_fn(self, data: Any) -> Any:
        return self._hooks["predict_fn"](data, self._model)

    def _predict_rows(self, rows: Any) -> Any:
        adapter = self._adapter
        prediction = self._run_model(adapter.predict_for_encoder, adapter.from_numpy(rows))
        return adapter.to_numpy(prediction)

    def _run_model(self, predict: Callable[[Any, Any], Any], data: Any) -> Any:
        try:
            return predict(data, self._model)
        except Exception as error:
            # With none of the user's code in between, a misfit is the caller's doing.
            if "input_fn" in self._hooks or not self._adapter.is_misfit(error):
                raise
            raise HttpError(
                400,
                f"The model does not take {data.dtype} of shape {list(data.shape)} "
                f"({failures.describe(error)}). Send the shape and type that it was trained on.",
            ) from None

    def _input(self, exchange: Exchange) -> Any:
        body, content_types = bodies.read(exchange, self._as_body)
        try:
            return _offer(self._hooks["input_fn"], [(body, each) for each in content_types])[0]
        except Exception as error:
            blame_caller(error, body, content_types[0])
            raise

    def _transform(self, exchange: Exchange, accept: str) -> tuple[Any, str]:
        body, content_types = bodies.read(exchange, self._as_body)
        accepts = media_types.spellings(accept)
        pairs = ((content_types[0], accepts[0]), (content_types[-1], accepts[-1]))
        calls = [(self._model, body, *pair) for pair in dict.fromkeys(pairs)]
        try:
            result, arguments = _offer(self._hooks["transform_fn"], calls, _started)
        except Exception as error:
            if failures.is_unsupported_format(error) and f"{content_types[-1]} " not in str(error):
                raise _unacceptable((accept,)) from None
            blame_caller(error, body, content_types[0])
            raise
        return result, arguments[-1]

    def _output(self, prediction: Any, accepted: tuple[str, ...]) -> tuple[Any, str]:
        """Offer each type that the caller takes until output_fn stops refusing."""
        refusal = None
        for accept in accepted:
            calls = [(prediction, each) for each in media_types.spellings(accept)]
            try:
                result, arguments = _offer(self._hooks["output_fn"], calls, _started)
                return result, arguments[-1]
            except Exception as error:
                deliberate = failures.as_http_error(error)
                if deliberate and deliberate.status == 406:
                    refusal = refusal or deliberate
                elif not failures.is_unsupported_format(error):
                    raise
        raise refusal or _unacceptable(accepted)

    def _encode(self, prediction: Any, media_type: str) -> bytes | Iterator[bytes]:
        if isinstance(prediction, Iterator):
            return self._encode_each(prediction, media_type)
        return codecs.encode(self._adapter.to_numpy(prediction), media_type)

    def _encode_each(self, predictions: Iterator[Any], media_type: str) -> Iterator[bytes]:
        try:
            for prediction in predictions:
                yield codecs.encode_piece(self._adapter.to_numpy(prediction), media_type)
        finally:
            streams.close(predictions)


def file_layout(exchange: Exchange, settings: Settings) -> str | None:
    """What is known of the file that a request was cut from. None if the request stands alone."""
    layout: str | None = exchange.headers.get(LAYOUT_HEADER, "" if settings.in_transform else None)
    return layout


def labelled(result: Any, accept: str, exchange: Exchange) -> object:
    """The body of a hook's result, which may come with a content type to replace `accept`."""
    label = None
    if _has_type(result):
        result, label = result[:2]
    # Text is sent as UTF-8, whatever the caller asked for.
    label = label or (media_types.drop_parameter(accept, "charset") if ";" in accept else accept)
    if "*" not in label:
        exchange.response_headers.setdefault("content-type", label)
    return result


def _has_type(result: object) -> bool:
    return isinstance(result, tuple) and len(result) > 1 and isinstance(result[1], str | None)


def _started(result: Any) -> Any:
    return (streams.started(result[0]), result[1]) if _has_type(result) else streams.started(result)


def _offer(
    hook: Callable[..., Any],
    calls: list[tuple[Any, ...]],
    finish: Callable[[Any], Any] = lambda result: result,
) -> tuple[Any, tuple[Any, ...]]:
    """The result and the arguments of the first call that succeeds, or else the last one's error.

    The calls differ only in how a media type is spelled, since hooks compare types with `==`.
    """
    for arguments in calls[:-1]:
        try:
            return finish(hook(*arguments)), arguments
        except Exception as error:
            failures.release_frames(error)
    return finish(hook(*calls[-1])), calls[-1]


def blame_caller(error: Exception, body: Body, content_type: str | None) -> None:
    """Raise a client error, if the exception can only mean a bad request."""
    if failures.is_unsupported_format(error):
        shown = excerpt(content_type or "")
        raise HttpError(415, f"The handler does not read {shown}. Send another Content-Type.")
    if isinstance(error, json.JSONDecodeError) and error.doc == body:
        raise HttpError(400, f"The body is not valid JSON: {error}.")


def _unacceptable(accepted: tuple[str, ...]) -> HttpError:
    shown = excerpt(", ".join(accepted))
    return HttpError(406, f"The handler does not write {shown}. Send another Accept.")
