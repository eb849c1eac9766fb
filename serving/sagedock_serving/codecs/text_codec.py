"""Plain text and server-sent events. Text goes out as it is, and anything else as JSON."""

import re
from typing import Any

from sagedock_serving.codecs import json_codec

_LINE_END = re.compile(rb"\r\n?|\n")


def encode(prediction: Any) -> bytes:
    """A line for each row."""
    if isinstance(prediction, str | bytes):
        return _text(prediction)
    rows = json_codec.rows_of(prediction)
    # A text with a line break would pass for two answers.
    plain = all(isinstance(row, str) and not _LINE_END.search(row.encode()) for row in rows)
    return b"".join((_text if plain else json_codec.encode)(row) + b"\n" for row in rows)


def encode_piece(piece: Any) -> bytes:
    return _text(piece) if isinstance(piece, str | bytes) else json_codec.encode_line(piece)


def encode_event(piece: Any) -> bytes:
    return b"".join(b"data: %b\n" % line for line in _LINE_END.split(_text(piece))) + b"\n"


def _text(value: Any) -> bytes:
    if isinstance(value, str):
        return value.encode()
    return value if isinstance(value, bytes) else json_codec.encode(value)
