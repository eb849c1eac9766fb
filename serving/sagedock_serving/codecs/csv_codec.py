"""CSV of numbers, always as rows by columns, so that each row gets one result."""

import array
import csv
import functools
import io
import re
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from sagedock_contract import tables
from sagedock_contract.tables import UNKNOWN_LAYOUT, CsvLayout, Features
from sagedock_serving.codecs.arrays import as_floats, as_one_array, is_pandas_missing
from sagedock_serving.errors import HttpError, excerpt
from sagedock_serving.logs import log
from sagedock_serving.negotiation import MediaType

_WHOLE = re.compile(r"[-+]?\d{1,20} *")
_COLUMN_NUMBERS = re.compile(r" *0 *, *1 *(, *2\b|[, ]*[\r\n])| *, *0 *[,\r\n]")
_COUNT = re.compile(r"[0-9]{1,9}")
_NUMERAL_BYTES = b"0123456789.eE+- "
_MINUS_ZERO = re.compile(rb"-0[ ,]")
_BLOCK_BYTES = 1 << 16
# Each request of a transform repeats its file's names.
_file_layout = functools.lru_cache(maxsize=16)(CsvLayout.from_header)


def layout_of(media: MediaType, of_file: str | None = None) -> CsvLayout:
    """What the caller says of a body. `of_file` is what a transform says of the whole file."""
    layout = UNKNOWN_LAYOUT if of_file is None else _file_layout(of_file)
    if not media.parameters:
        return layout
    header, count = media.parameter("header").lower(), media.parameter("columns")
    if count and not _COUNT.fullmatch(count):
        raise HttpError(400, f"columns is {excerpt(count)}. Set it to a whole number.")
    return layout._replace(
        header=header if header in ("present", "absent") else layout.header,
        columns=int(count or layout.columns),
    )


def decode(text: str, layout: CsvLayout, features: Features) -> NDArray[Any]:
    may_be_plain = layout.header == "absent" or not (layout.header or _may_be_named(text, features))
    if may_be_plain and (plain := _plain_table(text, layout, features)) is not None:
        try:
            order = tables.column_order(layout.names, plain.shape[1], features)
        except tables.TableError as error:
            raise HttpError(400, str(error)) from None
        return plain.take(order, axis=1) if order else plain
    table, width = array.array("d"), 1
    for values in _numbers(text, layout, features, tables.number):
        table.extend(values)
        width = len(values)
    return as_floats(table, features).reshape(-1, width)


def number_rows(text: str, layout: CsvLayout, features: Features) -> list[list[float]]:
    """The rows as Python's numbers, so that whole ones stay exact until a dtype is chosen."""
    return list(_numbers(text, layout, features, _exact_number))


def text_rows(text: str, layout: CsvLayout) -> list[list[str]]:
    """The rows as text. No header or other separator is guessed, since nothing could mark one."""
    try:
        rows = list(tables.rows(io.StringIO(text.removesuffix("\x1a"), newline=""), ","))
    except tables.TableError as error:
        raise HttpError(400, str(error)) from None
    return [row.cells for row in rows[layout.header == "present" :]]


def encode(prediction: Any) -> bytes:
    table = np.atleast_1d(as_one_array(prediction, "CSV"))
    rows = table.reshape(len(table), table.size // len(table)).tolist() if len(table) else []
    if table.dtype.kind in "OS":
        rows = [list(map(_cell, row)) for row in rows]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()


def _may_be_named(text: str, features: Features) -> bool:
    """Whether a first line of numbers may be a header all the same."""
    if features.names and features.names[0].isdigit():
        first = text.partition("\n")[0].split(",")
        if set(map(str.strip, first)) == set(features.names):
            return True
    return bool(_COLUMN_NUMBERS.match(text))


def _plain_table(text: str, layout: CsvLayout, features: Features) -> NDArray[Any] | None:
    """Read bare numbers in even rows, as most bodies are, with no step for each row or cell."""
    data = text.encode(errors="replace").rstrip(b"\r\n") + b"\n"
    data = data.replace(b"\r\n", b"\n") if b"\r" in data else data
    frame = data.translate(None, _NUMERAL_BYTES)
    # The frame is quicker to search, but there a row of one cell looks blank too.
    if has_blank_lines := data.startswith(b"\n") or (b"\n\n" in frame and b"\n\n" in data):
        data = b"\n".join(filter(None, data.split(b"\n"))) + b"\n"
        frame = data.translate(None, _NUMERAL_BYTES)
    width = frame.index(b"\n") + 1
    if frame != (b"," * (width - 1) + b"\n") * (len(frame) // width):
        return None
    # Only at the model's own width is an empty cell sure to be a missing value, and not padding.
    allows_empty = 1 < width == features.width and layout.columns in (0, width)
    read = _with_gaps if allows_empty and not has_blank_lines else _without_gaps
    try:
        numbers = np.concatenate(list(map(read, _blocks(data.replace(b"\n", b",")))))
    except ValueError:
        return None
    return None if np.isinf(numbers).any() else as_floats(numbers, features).reshape(-1, width)


def _blocks(cells: bytes) -> Iterator[bytes]:
    """Cut after commas, so that few numbers are Python's objects at any one time."""
    start = 0
    while start < len(cells):
        end = cells.find(b",", start + _BLOCK_BYTES) + 1 or len(cells)
        yield cells[start:end]
        start = end


def _with_gaps(cells: bytes) -> NDArray[np.float64]:
    """The numbers in cells that each end with a comma, with NaN for the empty ones."""
    characters = np.frombuffer(cells, np.uint8)
    is_end = np.frombuffer(b"," + cells, np.uint8) == ord(",")
    is_gap = is_end[1:] & is_end[:-1]
    if not is_gap.any():
        return _without_gaps(cells)
    is_filled = ~is_gap.compress(is_end[1:])
    numbers = np.full(len(is_filled), np.nan)
    if filled := characters[~is_gap].tobytes():
        numbers[is_filled] = _without_gaps(filled)
    return numbers


def _without_gaps(cells: bytes) -> NDArray[np.float64]:
    """orjson is quicker than NumPy, but it refuses .5, +1 and 01, and drops the sign of -0."""
    with suppress(orjson.JSONDecodeError):
        values = orjson.loads(b"[%b]" % cells[:-1])
        numbers = np.frombuffer(struct.pack(f"{len(values)}d", *values))
        if values and (b"-" not in cells or numbers.all() or not _MINUS_ZERO.search(cells)):
            return numbers
    # With one more cell, NumPy can take no line for blank.
    return np.loadtxt([cells.decode() + "0"], delimiter=",", comments=None)[:-1]


def _numbers(
    text: str, layout: CsvLayout, features: Features, convert: Callable[[str], float]
) -> Iterator[list[float]]:
    try:
        table = tables.read(text, layout, features)
        if table.header and not (layout.header or features.names):
            _announce_header()
        yield from table.numbers(convert)
    except tables.TableError as error:
        raise HttpError(400, str(error)) from None


@functools.cache
def _announce_header() -> None:
    log.warning(
        "A CSV request began with a row of names, which was skipped, since the model has none. "
        "This is logged only once. Send text/csv; header=absent to have such a row refused."
    )


def _exact_number(cell: str) -> float:
    return int(cell) if _WHOLE.fullmatch(cell) else tables.number(cell)


def _cell(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return None if is_pandas_missing(value) else value
