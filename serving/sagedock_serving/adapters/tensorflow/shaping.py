"""Makes a TensorFlow Serving request of a JSON, JSON Lines or CSV body."""

import contextlib
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sagedock_contract.media_types import CSV, JSON, JSON_LINES_TYPES
from sagedock_contract.tables import CsvLayout, Features
from sagedock_serving import negotiation
from sagedock_serving.adapters.tensorflow.methods import Document
from sagedock_serving.adapters.tensorflow.signatures import InputSpec
from sagedock_serving.codecs import csv_codec, json_codec
from sagedock_serving.errors import HttpError, excerpt

_TYPES = (JSON, *JSON_LINES_TYPES, CSV)
_REQUEST_KEYS = {"instances", "inputs", "examples"}
# From here on, float64 skips whole numbers.
_EXACT = 2**53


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
    # A line alone may be a whole batch.
    may_be_rows = wanted and wanted.dtype == np.float32 and "\n" in text.rstrip()
    if may_be_rows and (table := json_codec.plain_lines(text)) is not None:
        return {"instances": table}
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
    # Most bodies need no more than this, which takes half the time.
    with contextlib.suppress(HttpError):
        if values := list(map(json_codec.parse, filter(None, text.split("\n")))):
            return values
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


def _csv_instances(text: str, layout: CsvLayout, wanted: InputSpec | None) -> Any:
    takes_rows = wanted and wanted.shape and len(wanted.shape) > 1
    if wanted and (table := _csv_table(text, layout, wanted)) is not None:
        return table if takes_rows or table.shape[1] > 1 else table[:, 0]
    rows: list[list[Any]]
    if wanted and wanted.dtype.hasobject:
        rows = csv_codec.text_rows(text, layout)
    else:
        rows = csv_codec.number_rows(text, layout, Features(_width(wanted)))
    return [row if takes_rows or len(row) > 1 else row[0] for row in rows]


def _csv_table(text: str, layout: CsvLayout, wanted: InputSpec) -> NDArray[Any] | None:
    """The rows as one array, if that holds each exactly. The slower way explains any fault."""
    if wanted.dtype.kind not in "fiu":
        return None
    try:
        features = Features(_width(wanted), needs_float64=wanted.dtype != np.float32)
        table = csv_codec.decode(text, layout, features)
    except HttpError:
        return None
    with np.errstate(all="ignore"):
        typed = table.astype(wanted.dtype)
    is_whole = wanted.dtype.kind != "f"
    if not table.size or (is_whole and ((typed != table) | (abs(table) >= _EXACT)).any()):
        return None
    return typed if is_whole else table


def _width(wanted: InputSpec | None) -> int:
    """How many values a row has, or 0 if the signature leaves that open."""
    if not (wanted and wanted.shape) or -1 in wanted.shape[1:]:
        return 0
    return math.prod(wanted.shape[1:])
