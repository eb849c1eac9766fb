"""The formats of Hugging Face's toolkit, byte for byte: objects, pictures and audio."""

import base64
import csv
import datetime
import io
import itertools
import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from PIL import Image

from sagedock_contract import tables
from sagedock_contract.media_types import AUDIO_TYPES, CSV, IMAGE_TYPES, JSON, NPY
from sagedock_serving.codecs import npy_codec
from sagedock_serving.errors import HttpError, excerpt

_COLUMNS = ("inputs", "question", "context")
_NEEDS_HEADER = "The CSV needs a header that names the column inputs, or question and context."


def decode_json(content: str | bytes) -> Any:
    return json.loads(content)


def decode_csv(string_like: str, names: Sequence[str] = ()) -> dict[str, Any]:
    """The column `inputs`, or else each row as an object.

    `names` is the header of the file that the text was cut from, if the text lacks it.
    """
    lines = io.StringIO(string_like.removeprefix("\ufeff").removesuffix("\x1a"), newline="")
    try:
        rows = list(tables.rows(lines, ",", keeps_spaces=True))
    except tables.TableError as error:
        raise HttpError(400, str(error)) from None
    header = names or (rows.pop(0).cells if rows else ())
    if not any(column in name.lower() for name in header for column in _COLUMNS):
        raise HttpError(400, _NEEDS_HEADER)
    if not rows:
        raise HttpError(400, "The CSV has only a header. Send at least one row.")
    records = []
    for line, _, cells in rows:
        # A text with a comma would otherwise be cut short, and get another text's answer.
        # A file's names come without the empty cells that pad its rows.
        if (tables.filled_width(cells) if names else len(cells)) > len(header):
            raise HttpError(
                400, f"CSV line {line} has more cells than the header. Quote text that has a comma."
            )
        record = dict(itertools.zip_longest(header, cells[: len(header)]))
        # A file's names may have been split at another separator.
        if record.get("inputs", "") is None or (names and len(cells) < len(names)):
            raise HttpError(
                400, f"CSV line {line} has fewer cells than the header. Put commas between them."
            )
        records.append(record)
    return {"inputs": [each["inputs"] for each in records] if "inputs" in header else records}


def require_known_column(record: str | dict[str, Any]) -> None:
    """A user's predict_fn may know a column such as `Inputs` or `id;inputs`. No pipeline does."""
    if isinstance(record, dict) and record.keys().isdisjoint(_COLUMNS):
        raise HttpError(400, f"{_NEEDS_HEADER} It has {excerpt(','.join(record))}.")


def decode_image(bpayload: bytes) -> dict[str, Any]:
    return {"inputs": Image.open(io.BytesIO(bpayload)).convert("RGB")}


def decode_audio(bpayload: bytes) -> dict[str, Any]:
    return {"inputs": bytes(bpayload)}


def encode_json(content: Any, accept_type: str | None = None) -> str:
    return json.dumps(
        content, ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_plain
    )


def encode_csv(content: Any, accept_type: str | None = None) -> str:
    rows = [content] if isinstance(content, dict) else list(content)
    if not all(isinstance(row, dict) for row in rows):
        raise HttpError(406, f"Only a list of objects has a CSV form. Set Accept to {JSON}.")
    text = io.StringIO()
    if rows:
        writer = csv.DictWriter(text, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return text.getvalue()


def encode_image(image: Any, accept_type: str = "image/png") -> bytes:
    if not isinstance(image, Image.Image):
        raise HttpError(406, f"The prediction is not a picture. Set Accept to {JSON}.")
    kind = accept_type.partition("/")[2].replace("x-image", "png")
    saved = io.BytesIO()
    image.save(saved, kind)
    return saved.getvalue()


def _encode_npy(content: Any, accept_type: str) -> bytes:
    """Objects are pickled, as the SDK's NumpyDeserializer expects. Only reading one runs code."""
    saved = io.BytesIO()
    np.save(saved, content)
    return saved.getvalue()


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, datetime.datetime):
        return str(value)
    if isinstance(value, Image.Image):
        return base64.b64encode(encode_image(value)).decode()
    raise TypeError(f"Object of type {type(value).__name__} is not JSON serializable")


DECODERS: dict[str, Callable[[Any], Any]] = {
    JSON: decode_json,
    CSV: decode_csv,
    NPY: lambda body: npy_codec.decode(bytes(body), takes_text=True),
    **dict.fromkeys(IMAGE_TYPES, decode_image),
    **dict.fromkeys(AUDIO_TYPES, decode_audio),
}
ENCODERS: dict[str, Callable[[Any, str], str | bytes]] = {
    JSON: encode_json,
    CSV: encode_csv,
    NPY: _encode_npy,
    **dict.fromkeys(IMAGE_TYPES, encode_image),
}
