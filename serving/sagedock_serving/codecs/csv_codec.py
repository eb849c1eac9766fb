"""CSV of numbers, always as rows by columns, so that each row gets one result."""

import array
import csv
import functools
import io
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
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
    """Read bare numbers in even rows, as most bodies are. NumPy is several times as fast."""
    if not text.isascii() or text.encode().translate(None, b"0123456789.eE+-, \r\n"):
        return None
    lines = text.rstrip("\r\n").split("\n")
    # Only at the model's own width is an empty cell sure to be a missing value, and not padding.
    width = lines[0].count(",") + 1
    readings: list[Iterable[str]] = [lines]
    if 1 < width == features.width and layout.columns in (0, width):
        readings.append(map(_with_nan, lines))
    for reading in readings if text.strip() else ():
        with suppress(ValueError):
            numbers = np.loadtxt(reading, delimiter=",", comments=None, ndmin=2)
            return None if np.isinf(numbers).any() else as_floats(numbers, features)
    return None


def _with_nan(line: str) -> str:
    cells = "," + line.removesuffix("\r") + ","
    return cells.replace(",,", ",nan,").replace(",,", ",nan,")[1:-1]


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
