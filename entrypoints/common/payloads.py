"""Decodes requests and encodes answers. A client's mistake raises the toolkit's error."""

import io
import json
import math
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sagemaker_inference.errors import GenericInferenceToolkitError

from . import arrays, pixels, text_formats
from .errors import InputError

JSON, CSV, NPY = "application/json", "text/csv", "application/x-npy"
PICTURE_TYPES = ("image/png", "image/jpeg", "image/jpg", "application/x-image")
ANSWER_TYPES = (JSON, CSV, NPY)


@dataclass(frozen=True)
class Request:
    """A body that waits for the model to say what shape its images have."""

    body: str | bytes
    content_type: str

    def images(self, shape: pixels.Shape) -> pixels.Pixels:
        try:
            return pixels.to_bytes(pixels.to_batch(self._decode(shape), shape))
        except InputError as error:
            raise _refusal(HTTPStatus.BAD_REQUEST, f"Bad request body: {error}") from None

    def _decode(self, shape: pixels.Shape) -> NDArray[Any]:
        media_type, parameters = _parse_media_type(self.content_type)
        if isinstance(self.body, str):  # The server has decoded it already.
            content, charset = self.body.encode(errors="replace"), None
        else:
            content, charset = bytes(self.body), parameters.get("charset")
        if media_type == JSON:
            return text_formats.read_json(text_formats.decode(content, charset))
        if media_type == CSV:
            text = text_formats.decode(content, charset)
            return text_formats.read_csv(text, parameters.get("header", ""), math.prod(shape))
        if media_type == NPY:
            return arrays.read_npy(content)
        if media_type in PICTURE_TYPES:
            return pixels.read_picture(io.BytesIO(content), shape)
        raise _refusal(
            HTTPStatus.UNSUPPORTED_MEDIA_TYPE,
            f"Content-Type {media_type!r} is not supported. "
            f"Send {JSON}, {CSV}, {NPY}, image/png or image/jpeg.",
        )


@dataclass(frozen=True)
class Prediction:
    probabilities: NDArray[np.float32]  # a row per image, a column per class
    class_names: list[str]

    def encode(self, accept: str) -> tuple[str | bytes, str]:
        """Return the answer's body and its content type."""
        answer_type = _choose_answer_type(accept)
        if answer_type == JSON:
            labels = self.probabilities.argmax(axis=1).tolist()
            answer = {
                "labels": labels,
                "classes": [self.class_names[label] for label in labels],
                "probabilities": self.probabilities.tolist(),
            }
            return json.dumps(answer), JSON
        stream = io.BytesIO()
        if answer_type == CSV:
            np.savetxt(stream, self.probabilities, fmt="%.9g", delimiter=",")
        else:
            np.save(stream, self.probabilities)
        return stream.getvalue(), answer_type


def _choose_answer_type(accept: str) -> str:
    """Pick the type with the highest q-value; among equals, the one that the client names first."""
    ranges = [_parse_media_type(item) for item in (accept or "*/*").split(",")]
    listed = {
        name: (_quality(parameters), -place) for place, (name, parameters) in enumerate(ranges)
    }

    def preference(media_type: str) -> tuple[float, int]:
        most_specific_first = (media_type, f"{media_type.partition('/')[0]}/*", "*/*")
        return next((listed[name] for name in most_specific_first if name in listed), (0, 0))

    best = max(ANSWER_TYPES, key=preference)
    if not preference(best)[0] > 0:
        message = f"Accept {accept!r} cannot be met. Ask for {JSON}, {CSV} or {NPY}."
        raise _refusal(HTTPStatus.NOT_ACCEPTABLE, message)
    return best


def _quality(parameters: dict[str, str]) -> float:
    try:
        return float(parameters.get("q", 1))
    except ValueError:
        return 1


def _parse_media_type(header: str | None) -> tuple[str, dict[str, str]]:
    name, *parameters = (header or "").lower().split(";")
    pairs = (parameter.partition("=") for parameter in parameters)
    return name.strip(), {key.strip(): value.strip(' "') for key, _, value in pairs}


def _refusal(status: HTTPStatus, message: str) -> Exception:
    # The phrase goes into the status line, which is no place for a client's text.
    error: Exception = GenericInferenceToolkitError(status.value, message, status.phrase)
    return error
