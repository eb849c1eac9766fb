"""CSV of numbers, always as rows by columns, so that each row gets one result."""

import array
import csv
import functools
import io
import math
import re
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from sagedock_contract import tables
from sagedock_serving import negotiation
from sagedock_serving.codecs.arrays import as_float32, as_one_array, is_pandas_missing, read_float
from sagedock_serving.errors import HttpError, excerpt
from sagedock_serving.logs import log
from sagedock_serving.negotiation import MediaType

_WHOLE = re.compile(r"[-+]?\d{1,20} *")
_DECIMAL_COMMA = re.compile(r"[-+]?[\d.]+,[\d,.]+")
_COLUMN_NUMBERS = re.compile(r" *0 *, *1 *(, *2\b|[\r\n])")
_COUNT = re.compile(r"[0-9]{1,9}")


class CsvLayout(NamedTuple):
    """What is known of a body beyond its text. The fields are as for `tables.read`."""

    header: str = ""
    columns: int = 0

    @classmethod
    def of(cls, media: MediaType, of_file: str | None = None) -> "CsvLayout":
        """A transform's request is a slice of a file, so nothing may be guessed from it alone.

        `of_file` is then what the sender says of the file, as a media type's parameters.
        """
        if of_file is None and not media.parameters:
            return cls()
        sent = negotiation.parse(f"{media.essence};{of_file or ''}")
        header = (media.parameter("header") or sent.parameter("header")).lower()
        count = media.parameter("columns") or sent.parameter("columns")
        if count and not _COUNT.fullmatch(count):
            raise HttpError(400, f"columns is {excerpt(count)}. Set it to a whole number.")
        default = cls() if of_file is None else cls("absent", sys.maxsize)
        is_known = header in ("present", "absent", "doubtful")
        return cls(header if is_known else default.header, int(count or default.columns))


def decode(text: str, layout: CsvLayout) -> NDArray[np.float32]:
    may_be_plain = layout.header == "absent" or not (layout.header or _COLUMN_NUMBERS.match(text))
    if may_be_plain and (plain := _plain_table(text)) is not None:
        return plain
    table, width = array.array("d"), 0
    for line, cells in _records(text, layout):
        width = len(cells)
        try:
            table.extend(map(_number, cells))
        except ValueError:
            raise _bad_cell(cells, line, layout) from None
    return as_float32(table).reshape(-1, width or 1)


def number_rows(text: str, layout: CsvLayout) -> list[list[float]]:
    """For a caller that chooses the dtype, so whole numbers stay exact."""
    rows = []
    for line, cells in _records(text, layout):
        try:
            rows.append([int(c) if _WHOLE.fullmatch(c) else _number(c) for c in cells])
        except ValueError:
            raise _bad_cell(cells, line, layout) from None
    return rows


def text_rows(text: str, layout: CsvLayout) -> list[list[str]]:
    """Nothing in free text can mark a header or another separator, so neither is guessed."""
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


def _plain_table(text: str) -> NDArray[np.float32] | None:
    """Most bodies are bare numbers in even rows, which orjson reads several times as fast."""
    if not text.isascii():
        return None
    body = text.encode().replace(b"\r\n", b"\n").rstrip(b"\n")
    separators = body.translate(None, b"0123456789.eE+- ") + b"\n"
    width = separators.index(b"\n") + 1
    if separators != (b"," * (width - 1) + b"\n") * (len(separators) // width):
        return None
    try:
        numbers = orjson.loads(b"[%s]" % body.replace(b"\n", b","))
    except orjson.JSONDecodeError:
        return None
    return as_float32(numbers).reshape(-1, width)


def _records(text: str, layout: CsvLayout) -> Iterator[tuple[int, list[str]]]:
    separator = tables.find_separator(io.StringIO(text, newline=""))
    try:
        table = tables.read(text, separator, *layout)
        if table.header and not layout.header:
            _announce_header()
        yield from table.records
    except tables.TableError as error:
        raise HttpError(400, str(error)) from None


@functools.cache
def _announce_header() -> None:
    log.warning(
        "A CSV request began with a row of names, which was skipped. This is logged only once. "
        "Send text/csv; header=absent to have such a row refused."
    )


def _number(cell: str) -> float:
    return read_float(cell) if cell.strip() else math.nan


def _cell(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return None if is_pandas_missing(value) else value


def _bad_cell(cells: list[str], line: int, layout: CsvLayout) -> HttpError:
    column, cell = next((n, cell) for n, cell in enumerate(cells, 1) if not _is_number(cell))
    if _DECIMAL_COMMA.fullmatch(cell.strip()):
        fix = "Write decimals with a point, and no thousands separator."
    elif cell.strip().lower() in tables.MISSING:
        fix = "Write a missing value as nan."
    elif layout.columns and layout.columns < sys.maxsize:
        fix = "Send numbers between commas."  # The sender has already judged the file's header.
    else:
        fix = "Send numbers between commas, or mark a header with: text/csv; header=present"
    return HttpError(
        400, f"CSV line {line}, column {column}: {excerpt(cell)} is not a number. {fix}"
    )


def _is_number(cell: str) -> bool:
    try:
        _number(cell)
    except ValueError:
        return False
    return True
