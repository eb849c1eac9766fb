"""The default formats: JSON, CSV and NPY, to and from NumPy arrays. Nothing is unpickled."""

from typing import Any

from numpy.typing import NDArray

from sagedock_serving import media_types
from sagedock_serving.codecs import csv_codec, json_codec, npy_codec
from sagedock_serving.errors import HttpError, excerpt
from sagedock_serving.media_types import CSV, JSON, NPY

_ENCODERS = {JSON: json_codec.encode, CSV: csv_codec.encode, NPY: npy_codec.encode}
_CHOICES = f"{JSON}, {CSV} or {NPY}"


def decode(body: str | bytes, content_type: str | None) -> NDArray[Any]:
    media = media_types.parse(content_type or JSON)
    if media.essence not in _ENCODERS:
        raise HttpError(
            415, f"Cannot read {excerpt(media.essence)}. Set Content-Type to {_CHOICES}."
        )
    if media.essence == NPY and isinstance(body, bytes):
        array = npy_codec.decode(body)
    else:
        text = body if isinstance(body, str) else media_types.decode_text(body, media)
        if media.essence == CSV:
            array = csv_codec.decode(text, header=media.parameter("header").lower())
        else:
            array = json_codec.decode(text)
    if array.size == 0:
        raise HttpError(400, "The body holds no numbers. Send at least one row.")
    return array


def choose(accepted: tuple[str, ...]) -> str:
    for candidate in accepted:
        if (essence := media_types.parse(candidate).essence) in _ENCODERS:
            return essence
    raise HttpError(406, f"Cannot write {excerpt(', '.join(accepted))}. Set Accept to {_CHOICES}.")


def encode(prediction: Any, media_type: str) -> bytes:
    return _ENCODERS[media_type](prediction)
