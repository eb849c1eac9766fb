"""Runs the model_fn family, with the framework's defaults for whichever are missing."""

from collections.abc import Callable, Iterator
from typing import Any

from sagedock_serving import negotiation
from sagedock_serving.adapters import Adapter
from sagedock_serving.errors import HttpError, describe, excerpt
from sagedock_serving.handling import refusals
from sagedock_serving.handling.artifact import OpenedArtifact
from sagedock_serving.handling.context import Context, HandlerExchange
from sagedock_serving.handling.handler import ListPredictor, ModelCall, RecordLines, Steps
from sagedock_serving.handling.hooks import STEPS, Hooks, bind_all, has_type, labelled
from sagedock_serving.handling.stacking import RowPredictor
from sagedock_serving.settings import Settings
from sagedock_serving.worker import bodies, streams


class FunctionHandler:
    def __init__(
        self,
        hooks: Hooks,
        artifact: OpenedArtifact,
        context: Context,
        adapter: Adapter,
        settings: Settings,
    ) -> None:
        self._hooks = bind_all(hooks, context)
        self._adapter = adapter
        self._settings = settings
        self.model = self._load(artifact)
        adapter.note_model(self.model, settings)
        if not hooks.keys() & {"predict_fn", "transform_fn"}:
            self.model = adapter.prepare_model(self.model)
        self._own_steps = hooks.keys() & {*STEPS, "transform_fn"}
        self._as_body = bodies.body_type(adapter, settings)
        self._rows = RowPredictor(self._predict_rows)
        self._batched_predict_fn: ListPredictor | None = None
        if getattr(hooks.get("predict_fn"), "batched", False):
            self._batched_predict_fn = ListPredictor("A batched predict_fn", self._call_predict_fn)
        # Hooks written for one request at a time may share state between their calls.
        self._joins_rows = adapter.takes_rows and not self._own_steps
        self.batches = bool(self._batched_predict_fn) or self._joins_rows

    def __call__(self, exchange: HandlerExchange) -> Steps[object]:
        accept = exchange.headers.get("accept", "")
        accepted = negotiation.acceptable(accept, self._settings.default_accept)
        if self._joins_rows:
            label = self._adapter.choose_media_type(accepted)
            rows = self._decode(exchange, self._adapter.decode)
            result, label = self._encode((yield ModelCall(self._rows, rows)), label)
        elif "transform_fn" in self._hooks:
            result, label = self._transform(exchange, accepted[0]), accepted[0]
        elif "output_fn" in self._hooks:
            result, label = self._output((yield from self._predict(exchange)), accepted)
        else:
            label = self._adapter.choose_media_type(accepted)
            result, label = self._encode((yield from self._predict(exchange)), label)
        return labelled(result, label, exchange)

    def _load(self, artifact: OpenedArtifact) -> Any:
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

    def _decode(self, exchange: HandlerExchange, decode: Callable[..., Any]) -> Any:
        layout = exchange.file_layout(self._settings.in_transform)
        return decode(exchange.body, exchange.headers.get("content-type"), layout)

    def _predict(self, exchange: HandlerExchange) -> Steps[Any]:
        if "input_fn" in self._hooks:
            data = self._input(exchange)
        elif "predict_fn" in self._hooks:
            data = self._decode(exchange, self._adapter.decode_for_hook)
        else:
            data = self._adapter.from_numpy(self._decode(exchange, self._adapter.decode))
        if not isinstance(data, RecordLines):
            return (yield from self._infer(data, for_encoder=not self._own_steps))
        if "output_fn" in self._hooks:
            if len(data) == 1:
                return (yield from self._infer(data[0]))
            raise HttpError(
                400, "output_fn answers one record at a time. Use the strategy SingleRecord."
            )
        predictions = RecordLines()
        for record in data:
            predictions.append((yield from self._infer(record)))
        return predictions

    def _infer(self, data: Any, for_encoder: bool = False) -> Steps[Any]:
        if self._batched_predict_fn:
            return (yield ModelCall(self._batched_predict_fn, data))
        if "predict_fn" in self._hooks:
            return self._call_predict_fn(data)
        adapter = self._adapter
        return self._run_model(
            adapter.predict_for_encoder if for_encoder else adapter.predict, data
        )

    def _call_predict_fn(self, data: Any) -> Any:
        return self._hooks["predict_fn"](data, self.model)

    def _predict_rows(self, rows: Any) -> Any:
        adapter = self._adapter
        prediction = self._run_model(adapter.predict_for_encoder, adapter.from_numpy(rows))
        return adapter.to_numpy(prediction)

    def _run_model(self, predict: Callable[[Any, Any], Any], data: Any) -> Any:
        try:
            return predict(data, self.model)
        except Exception as error:
            # With none of the user's code in between, a wrong shape or type is the caller's error.
            if "input_fn" in self._hooks or not self._adapter.is_misfit(error):
                raise
            is_array = hasattr(data, "dtype") and hasattr(data, "shape")
            given = f"{data.dtype} of shape {list(data.shape)}" if is_array else "this input"
            raise HttpError(
                400,
                f"The model does not take {given} "
                f"({describe(error)}). Send the shape and type that it was trained on.",
            ) from None

    def _input(self, exchange: HandlerExchange) -> Any:
        body, content_type = bodies.read(exchange, self._as_body)
        try:
            return self._hooks["input_fn"](body, content_type)
        except Exception as error:
            refusals.blame_caller(error, body, content_type)
            raise

    def _transform(self, exchange: HandlerExchange, accept: str) -> Any:
        body, content_type = bodies.read(exchange, self._as_body)
        types = (content_type, negotiation.for_hook(accept))
        try:
            result = self._hooks["transform_fn"](self.model, body, *types)
            return _started(self._adapter.reply_of(result))
        except Exception as error:
            if refusals.is_unsupported_format(error) and f"{content_type} " not in str(error):
                raise _unacceptable((accept,)) from None
            refusals.blame_caller(error, body, content_type)
            raise

    def _output(self, prediction: Any, accepted: tuple[str, ...]) -> tuple[Any, str]:
        """Offer each type that the caller takes until output_fn stops refusing."""
        refusal = None
        for accept in accepted:
            try:
                result = self._hooks["output_fn"](prediction, negotiation.for_hook(accept))
                return _started(self._adapter.reply_of(result)), accept
            except Exception as error:
                deliberate = refusals.as_http_error(error)
                if deliberate and deliberate.status == 406:
                    refusal = refusal or deliberate
                elif not refusals.is_unsupported_format(error):
                    raise
        raise refusal or _unacceptable(accepted)

    def _encode(self, prediction: Any, media_type: str) -> tuple[bytes | Iterator[bytes], str]:
        if isinstance(prediction, Iterator):
            media_type = self._adapter.stream_type(media_type)
            return self._encode_each(prediction, media_type), media_type
        return self._adapter.encode(prediction, media_type), media_type

    def _encode_each(self, predictions: Iterator[Any], media_type: str) -> Iterator[bytes]:
        try:
            for prediction in predictions:
                yield self._adapter.encode_piece(prediction, media_type)
        finally:
            streams.close(predictions)


def _started(result: Any) -> Any:
    if not has_type(result):
        return streams.started(result)
    body = streams.started(result[0])
    return result if body is result[0] else (body, result[1])


def _unacceptable(accepted: tuple[str, ...]) -> HttpError:
    shown = excerpt(", ".join(accepted))
    return HttpError(406, f"The handler does not write {shown}. Send another Accept.")
