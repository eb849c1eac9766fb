"""Makes a TensorFlow Serving request of a JSON, JSON Lines or CSV body."""

import math
from typing import Any

from sagedock_contract.media_types import CSV, JSON, JSON_LINES_TYPES
from sagedock_contract.tables import CsvLayout, Features
from sagedock_serving import negotiation
from sagedock_serving.adapters.tensorflow.methods import Document
from sagedock_serving.adapters.tensorflow.signatures import InputSpec
from sagedock_serving.codecs import csv_codec, json_codec
from sagedock_serving.errors import HttpError, excerpt

_TYPES = (JSON, *JSON_LINES_TYPES, CSV)
_REQUEST_KEYS = {"instances", "inputs", "examples"}


def to_request(
    body: bytes, content_type: str | None, wanted: InputSpec | None, file_layout: str | None = None
) -> Document:
    """The request for a body. `wanted` is the default signature's input, if it has just one."""
    media = negotiation.parse(content_type or JSON)
    if media.essence not in _TYPES:
        raise HttpError(
            415,
            f"Cannot read {excerpt(media.essence)}. Set Content-Type to one of "
            f"{', '.join(_TYPES)}, or define input_handler.",
        )
    text = negotiation.decode_text(body, media)
    if media.essence == CSV:
        return {"instances": _csv_instances(text, csv_codec.layout_of(media, file_layout), wanted)}
    value, *more = _json_values(text)
    if more:
        return {"instances": [value, *more]}
    if isinstance(value, dict) and _REQUEST_KEYS & value.keys():
        return value
    return {"instances": value if _is_batch(value, wanted) else [value]}


def _json_values(text: str) -> list[Any]:
    try:
        return [json_codec.parse(text)]
    except HttpError as error:
        whole = error
    values = []
    for number, line in json_codec.numbered_lines(text):
        try:
            values.append(json_codec.parse(line))
        except HttpError as error:
            if not values:
                break
            raise HttpError(400, f"JSON line {number}: {error.message}") from None
    if not values:
        raise whole
    return values


def _is_batch(value: Any, wanted: InputSpec | None) -> bool:
    """Whether it is a list of lists, and not exactly one dimension short of a batch."""
    depth = 0
    while isinstance(value, list):
        depth, value = depth + 1, value[0] if value else None
        if value is None and depth == 1:
            return True
    return depth > 1 and not (wanted and wanted.shape and len(wanted.shape) == depth + 1)


def _csv_instances(text: str, layout: CsvLayout, wanted: InputSpec | None) -> list[Any]:
    rows: list[list[Any]]
    if wanted and wanted.dtype.hasobject:
        rows = csv_codec.text_rows(text, layout)
    else:
        rows = csv_codec.number_rows(text, layout, Features(_width(wanted)))
    takes_rows = wanted and wanted.shape and len(wanted.shape) > 1
    return [row if takes_rows or len(row) > 1 else row[0] for row in rows]


def _width(wanted: InputSpec | None) -> int:
    """How many values a row has, or 0 if the signature leaves that open."""
    if not (wanted and wanted.shape) or -1 in wanted.shape[1:]:
        return 0
    return math.prod(wanted.shape[1:])
