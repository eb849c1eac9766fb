"""The default formats, to and from NumPy arrays. Nothing is unpickled."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from sagedock_contract import media_types
from sagedock_contract.media_types import CSV, EVENTS, JSON, JSON_LINES, JSON_LINES_TYPES, NPY, TEXT
from sagedock_contract.tables import BY_LINE, UNKNOWN_FEATURES, Features
from sagedock_serving import negotiation
from sagedock_serving.codecs import csv_codec, json_codec, npy_codec, text_codec
from sagedock_serving.errors import HttpError, excerpt

_AWS_TYPES = (JSON, CSV, NPY)
_ENCODERS: dict[str, Callable[[Any], bytes]] = {
    JSON: json_codec.encode_spaced,
    CSV: csv_codec.encode,
    NPY: npy_codec.encode,
    **dict.fromkeys(JSON_LINES_TYPES, json_codec.encode_lines),
    TEXT: text_codec.encode,
    EVENTS: text_codec.encode_event,
}
_PIECE_ENCODERS = _ENCODERS | {
    **dict.fromkeys((JSON, *JSON_LINES_TYPES), json_codec.encode_line),
    TEXT: text_codec.encode_piece,
}
_CHOICES = f"{JSON}, {JSON_LINES}, {CSV} or {NPY}"


def decode(
    body: str | bytes,
    content_type: str | None,
    file_layout: str | None = None,
    features: Features = UNKNOWN_FEATURES,
) -> NDArray[Any]:
    """A body as an array, with its columns in the model's order if both have names.

    `file_layout` is what a transform says of the file that the body was cut from.
    """
    media = negotiation.parse(content_type or JSON)
    if media.essence not in (*_AWS_TYPES, *JSON_LINES_TYPES):
        raise HttpError(
            415, f"Cannot read {excerpt(media.essence)}. Set Content-Type to {_CHOICES}."
        )
    if media.essence == NPY and isinstance(body, bytes):
        array = npy_codec.decode(body, features.takes_text)
    else:
        text = body if isinstance(body, str) else negotiation.decode_text(body, media)
        if media.essence == CSV:
            array = csv_codec.decode(text, csv_codec.layout_of(media, file_layout), features)
        elif media.essence in JSON_LINES_TYPES or file_layout == BY_LINE:
            array = json_codec.decode_lines(text, features)
        else:
            array = json_codec.decode(text, features)
    if array.size == 0:
        raise HttpError(400, "The body holds no numbers. Send at least one row.")
    return array


def choose(accepted: tuple[str, ...]) -> str:
    """The media type to answer in. A caller that takes any of AWS's gets what it got there."""
    for known in (_AWS_TYPES, _ENCODERS):
        for candidate in accepted:
            if (essence := media_types.essence(candidate)) in known:
                return essence
    raise HttpError(406, f"Cannot write {excerpt(', '.join(accepted))}. Set Accept to {_CHOICES}.")


def encode(prediction: Any, media_type: str) -> bytes:
    return _ENCODERS[media_type](prediction)


def encode_piece(piece: Any, media_type: str) -> bytes:
    """One piece of a stream."""
    return _PIECE_ENCODERS[media_type](piece)
