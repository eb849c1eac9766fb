"""JSON and JSON Lines. orjson does the work, and the standard library takes over for NaN."""

import json
import math
import re
import struct
from collections.abc import Iterable, Iterator
from decimal import Decimal
from itertools import chain, starmap
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from sagedock_contract import tables
from sagedock_contract.tables import Features
from sagedock_serving.codecs.arrays import as_float32, as_floats, is_data_frame, is_pandas_missing
from sagedock_serving.errors import HttpError, excerpt

MAX_DIMENSIONS = 32
_FEW = 100
_EXAMPLE = "Send an array of numbers, such as [[1, 2], [3, 4]]."
_UNEVEN = "The JSON's rows differ in length. Make them all alike."
_TWO_LINES = re.compile(r"\s*[\[{][^\r\n]*[\]}] *[\r\n]+ *[\[{]")
_NUMBERS_BEGIN = re.compile(r" *\[ *[-0-9]")
_SEPARATOR = re.compile(rb'("[^"\\]*(?:\\.[^"\\]*)*")|[,:]')
_LINE_END = re.compile(r"\r\n?|\n")


def parse(text: str) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        try:
            return json.loads(text, parse_float=_finite)
        except RecursionError:
            raise HttpError(400, "The JSON is nested too deeply. Flatten it.") from None
        except ValueError as error:
            raise HttpError(400, f"The body is not valid JSON: {error}.") from None


def decode(text: str, features: Features) -> NDArray[Any]:
    """An array of floats, or of objects where there is text."""
    try:
        value = parse(text)
    except HttpError:
        # A transform that splits a file by line sends several values under the file's own type.
        if has_several_lines(text):
            return decode_lines(text, features)
        raise
    return _as_array(value, text, features)


def has_several_lines(text: str) -> bool:
    """Whether one array or object ends with the first line, and another begins the second."""
    return bool(_TWO_LINES.match(text))


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, each with its number."""
    lines = enumerate(_LINE_END.split(text), 1)
    return ((number, line) for number, line in lines if line.strip(" \t\x1a"))


def decode_lines(text: str, features: Features) -> NDArray[Any]:
    """Read each line as a row. As in CSV, a lone number is a row of one, and a text a record."""
    if not features.needs_float64 and (plain := plain_lines(text)) is not None:
        return plain
    rows: list[NDArray[Any]] = []
    for number, line in numbered_lines(text):
        try:
            row = _as_array(value := parse(line), line, features)
            if isinstance(value, dict):
                rows.extend(row)
            else:
                rows.append(row.reshape(()) if isinstance(value, str) else np.atleast_1d(row))
        except HttpError as error:
            raise HttpError(400, f"JSON line {number}: {error.message}") from None
        if rows and rows[-1].shape != rows[0].shape:
            raise HttpError(
                400,
                f"JSON line {number} has the shape {list(rows[-1].shape)}, but the lines above it "
                f"have {list(rows[0].shape)}. Make them all alike.",
            )
    return np.stack(rows) if rows else as_float32([])


def plain_lines(text: str) -> NDArray[np.float32] | None:
    """Read even lists of numbers, as most bodies are, holding one line's objects at a time."""
    # Of JSON's other values only true and false would be packed, and each has one of these letters.
    if not _NUMBERS_BEGIN.match(text) or "t" in text or "f" in text:
        return None
    if "\r" in text and "\r" in text.replace("\r\n", ""):
        return None
    lines = text.rstrip("\r\n").split("\n")
    return _pack_rows(map(orjson.loads, lines), [len(lines), lines[0].count(",") + 1])


def rows_of(value: Any) -> list[Any]:
    """A prediction's part for each row that went in, or else the prediction as one row."""
    if is_data_frame(value) or getattr(value, "shape", None):
        return list(_plain(value))
    if isinstance(value, dict):
        columns = list(value.values())
        are_columns = all(isinstance(c, list) or getattr(c, "shape", None) for c in columns)
        if are_columns and len(set(map(len, columns))) == 1:
            rows = zip(*map(rows_of, columns), strict=True)
            return [dict(zip(value, row, strict=True)) for row in rows]
    return list(value) if isinstance(value, list | tuple) else [value]


def encode_lines(value: Any) -> bytes:
    return b"".join(map(encode_line, rows_of(value)))


def encode_line(value: Any) -> bytes:
    return encode(value) + b"\n"


def encode(value: Any) -> bytes:
    try:
        body = orjson.dumps(value, default=_for_orjson, option=orjson.OPT_NON_STR_KEYS)
        # orjson writes NaN and Infinity as null. Looking for one letter is far quicker.
        if b"l" not in body or b"null" not in body:
            return body
    except TypeError:
        body = b""
    try:
        return json.dumps(value, default=_plain, separators=(",", ":")).encode()
    except TypeError:
        if body:
            return body
        raise


def encode_spaced(value: Any) -> bytes:
    """With a space after each comma and colon, as AWS writes it. Some callers split on those."""
    body = encode(value)
    if b'"' not in body:
        return body.replace(b",", b", ")
    if b"\\" in body:
        return _SEPARATOR.sub(lambda found: found[1] or found[0] + b" ", body)
    # With no escapes, every other part lies outside the strings.
    parts = body.split(b'"')
    parts[::2] = b'"'.join(parts[::2]).replace(b",", b", ").replace(b":", b": ").split(b'"')
    return b'"'.join(parts)


def _finite(numeral: str) -> float:
    if math.isinf(number := float(numeral)):
        raise HttpError(400, f"The number {excerpt(numeral)} is too large. Keep within 3.4e38.")
    return number


def _as_array(value: Any, text: str, features: Features) -> NDArray[Any]:
    shape, first = [], value
    while isinstance(first, list) and first:
        shape.append(len(first))
        first = first[0]
    if len(shape) > MAX_DIMENSIONS:
        raise HttpError(400, f"The JSON is nested more than {MAX_DIMENSIONS} deep. {_EXAMPLE}")
    if not features.needs_float64 and (array := _pack(value, shape)) is not None:
        return array
    if features.names and isinstance(first, dict) and len(shape) < 2:
        return _cells(_named_rows(value, features.names), features)
    if features.takes_text and '"' in text:
        return _cells(value if shape else [value], features)
    # NumPy would read "1" as a number and null as NaN.
    if "{" in text or '"' in text or "null" in text:
        kind = "an object" if "{" in text else "a string" if '"' in text else "null"
        raise HttpError(400, f"The JSON holds {kind}. {_EXAMPLE}")
    try:
        return as_floats(value, features)
    except ValueError:
        raise HttpError(400, _UNEVEN) from None


def _named_rows(value: Any, names: tuple[str, ...]) -> list[list[Any]]:
    """The rows of an object, of a list of objects, or of an object of columns."""
    rows, order, keys = [], [], None
    for record in rows_of(value):
        if not isinstance(record, dict):
            raise HttpError(400, "The JSON mixes objects with other rows. Make them all alike.")
        if (found := tuple(record)) != keys:
            try:
                order, keys = tables.match_names(found, names), found
            except tables.TableError as error:
                raise HttpError(400, str(error)) from None
        values = list(record.values())
        rows.append([math.nan if values[place] is None else values[place] for place in order])
    return rows


def _cells(rows: list[Any], features: Features) -> NDArray[Any]:
    # As objects, since one long text would make NumPy reserve its length for every cell.
    try:
        cells = np.array(rows, dtype=object)
    except ValueError:
        raise HttpError(400, _UNEVEN) from None
    kinds = set(map(type, cells.ravel()))
    if list in kinds:
        raise HttpError(400, _UNEVEN)
    if kinds <= {int, float, bool}:
        return as_floats(cells, features)
    if features.takes_text and kinds <= {int, float, bool, str}:
        return cells
    kind = "an object" if dict in kinds else "null" if type(None) in kinds else "a string"
    wanted = "numbers or strings" if features.takes_text else "numbers"
    raise HttpError(400, f"The JSON holds {kind} where a value belongs. Send only {wanted}.")


def _pack(numbers: Any, shape: list[int]) -> NDArray[np.float32] | None:
    """An array of numbers of exactly that shape, or else None. It is twice as fast as NumPy."""
    if not shape:
        return None
    rows = [numbers]
    try:
        for length in shape[:-1]:
            if set(map(len, rows)) != {length}:
                return None
            rows = list(chain.from_iterable(rows))
    except TypeError:
        return None
    return _pack_rows(rows, shape)


def _pack_rows(rows: Iterable[Any], shape: list[int]) -> NDArray[np.float32] | None:
    try:
        data = bytearray().join(starmap(struct.Struct(f"={shape[-1]}f").pack, rows))
    except (TypeError, OverflowError, struct.error, orjson.JSONDecodeError):
        return None
    return np.ndarray(shape, np.float32, data)


def _for_orjson(value: Any) -> Any:
    """Like `_plain`, but a large array of floats is written with no Python object for each."""
    is_large = type(value) is np.ndarray and value.size > _FEW
    # A requirements file may bring an orjson from before 3.9.
    if is_large and value.dtype.char in "efd" and hasattr(orjson, "Fragment"):
        # Widened, since orjson would give a float32 fewer digits than Python does.
        with np.errstate(invalid="ignore"):
            widened = np.ascontiguousarray(value, np.float64)
        return orjson.Fragment(orjson.dumps(widened, option=orjson.OPT_SERIALIZE_NUMPY))
    return _plain(value)


def _plain(value: Any) -> Any:
    if is_data_frame(value):
        names, rows = list(value.columns), value.itertuples(index=False, name=None)
        named = len(set(names)) == len(names) and any(isinstance(name, str) for name in names)
        return [dict(zip(names, row, strict=True)) if named else list(row) for row in rows]
    if hasattr(value, "tolist"):
        return value.tolist()
    if is_pandas_missing(value):
        return None
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if isinstance(value, Decimal):
        return float(value)
    if isinstance(value, tuple):
        return list(value)
    raise TypeError(
        f"The result holds {type(value).__name__}, which has no JSON form. "
        "Return bytes, text, or plain lists and dicts."
    )
