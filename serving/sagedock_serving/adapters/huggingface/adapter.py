"""PyTorch's adapter, with a pipeline for a model and objects for rows."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tqdm

from sagedock_contract import media_types
from sagedock_contract.media_types import CSV, EVENTS, JSON, JSON_LINES_TYPES
from sagedock_contract.tables import BY_LINE
from sagedock_serving import negotiation
from sagedock_serving.adapters import Adapter
from sagedock_serving.adapters.huggingface import calls, pipelines, streaming
from sagedock_serving.adapters.pytorch import PyTorch
from sagedock_serving.codecs import csv_codec, json_codec
from sagedock_serving.codecs import huggingface as formats
from sagedock_serving.errors import HttpError, excerpt
from sagedock_serving.handling import hub
from sagedock_serving.handling.handler import RecordLines
from sagedock_serving.handling.hooks import has_type


class HuggingFace(PyTorch):
    # An older torchvision imports transformers, which must wait for a worker's HOME.
    usual_imports = Adapter.usual_imports
    takes_rows = False
    failure_status = 400

    def __init__(self) -> None:
        super().__init__()
        # A progress bar would start a thread, with which a process can neither fork nor share.
        tqdm.tqdm.monitor_interval = 0

    def start_worker(self, gpu: int | None) -> None:
        super().start_worker(gpu)
        os.environ.update(hub.token_variables())

    def load_model(self, folder: Path, named_file: str) -> Any:
        task = os.environ.get("HF_TASK", "").strip() or pipelines.infer_task(folder)
        # The toolkit leaves it there for the other hooks.
        os.environ["HF_TASK"] = task
        return pipelines.load(
            task, -1 if self._device.type == "cpu" else self._device.index, folder
        )

    def prepare_model(self, model: Any) -> Any:
        """The toolkit leaves a model on the device that model_fn chose."""
        return Adapter.prepare_model(self, model)

    def decode(self, body: bytes, content_type: str | None, file_layout: str | None) -> Any:
        data = self.decode_for_hook(body, content_type, file_layout)
        if media_types.essence(content_type or JSON) == CSV:
            formats.require_known_column(data["inputs"][0])
        return data

    def decode_for_hook(
        self, body: bytes, content_type: str | None, file_layout: str | None
    ) -> Any:
        media = negotiation.parse(content_type or JSON)
        if media.essence in JSON_LINES_TYPES or file_layout == BY_LINE:
            lines = json_codec.numbered_lines(negotiation.decode_text(body, media))
            return RecordLines(_parse(line, f"JSON line {number}") for number, line in lines)
        if media.essence == JSON:
            text = negotiation.decode_text(body, media)
            if file_layout is not None and json_codec.has_several_lines(text):
                return self.decode_for_hook(body, content_type, BY_LINE)
            return _parse(text, "The body")
        if media.essence == CSV:
            # A transform sends a file's header with its first request at most.
            layout = csv_codec.layout_of(media, file_layout)
            names = layout.names if layout.header == "absent" else ()
            return formats.decode_csv(negotiation.decode_text(body, media), names)
        if media.essence not in formats.DECODERS:
            raise HttpError(
                415,
                f"Cannot read {excerpt(media.essence)}. Set Content-Type to {JSON}, {CSV}, "
                "or a type such as image/jpeg or audio/x-flac.",
            )
        return formats.DECODERS[media.essence](body)

    def from_numpy(self, array: Any) -> Any:
        """A tokenizer takes a list of texts, but no array of them."""
        is_text = isinstance(array, np.ndarray) and array.dtype.kind == "U"
        return {"inputs": array.tolist()} if is_text else array

    def predict(self, data: Any, model: Any) -> Any:
        return calls.run(model, *calls.split(data))

    def predict_for_encoder(self, data: Any, model: Any) -> Any:
        if isinstance(data, dict) and data.get("stream") is True and streaming.generates(model):
            return streaming.stream(model, *calls.split(data))
        return self.predict(data, model)

    def choose_media_type(self, accepted: tuple[str, ...]) -> str:
        for essence in map(media_types.essence, accepted):
            if essence in (*formats.ENCODERS, *JSON_LINES_TYPES, EVENTS):
                return essence
        shown = excerpt(", ".join(accepted))
        raise HttpError(406, f"Cannot write {shown}. Set Accept to {JSON} or {CSV}.")

    def stream_type(self, chosen: str) -> str:
        """Text Generation Inference answers with events, even if the caller asks for JSON."""
        return chosen if chosen in JSON_LINES_TYPES else EVENTS

    def encode(self, prediction: Any, media_type: str) -> bytes:
        if isinstance(prediction, RecordLines):
            if media_type not in (JSON, *JSON_LINES_TYPES):
                raise HttpError(406, f"JSON Lines are answered in kind. Set Accept to {JSON}.")
            return b"".join(self.encode_piece(each, media_type) for each in prediction)
        if media_type not in formats.ENCODERS:
            return self.encode_piece(prediction, media_type)
        body = formats.ENCODERS[media_type](prediction, media_type)
        return body.encode() if isinstance(body, str) else body

    def encode_piece(self, piece: Any, media_type: str) -> bytes:
        frame = b"data:%b\n\n" if media_type == EVENTS else b"%b\n"
        return frame % formats.encode_json(piece).encode()

    def reply_of(self, result: Any) -> Any:
        """The toolkit takes no pair of a body and a type: its callers get the pair as a list."""
        body = result[0] if has_type(result) else result
        if isinstance(result, str) or isinstance(body, bytes | bytearray | Iterator):
            return result
        with contextlib.suppress(TypeError):
            return json.dumps(result, indent=2)
        return formats.encode_json(result)

    def is_misfit(self, error: BaseException) -> bool:
        """Every failure is the caller's already."""
        return False

    def explain_load_error(self, error: BaseException) -> str | None:
        return pipelines.explain(error) or super().explain_load_error(error)


def _parse(text: str, subject: str) -> Any:
    try:
        return formats.decode_json(text)
    except (ValueError, RecursionError) as error:
        raise HttpError(400, f"{subject} is not valid JSON: {error}.") from None
