"""Reads pixels from JSON and CSV, as programs and spreadsheets write them."""

import json
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import tables
from .errors import InputError


def decode(content: bytes, charset: str | None) -> str:
    if content.startswith(b"\x1f\x8b"):
        raise InputError("it is compressed with gzip. Send it unpacked.")
    try:
        return content.decode(charset or json.detect_encoding(content)).removeprefix("\ufeff")
    except (ValueError, LookupError):
        raise InputError(f"the text is not in {charset or 'UTF-8'!r}. Send it as UTF-8.") from None


def read_json(text: str) -> NDArray[Any]:
    """Read nested lists, either bare or as the `instances` or `inputs` of an object."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"this is not JSON ({error}). Send nested lists of pixels.") from None
    if isinstance(value, dict):
        value = value.get("instances", value.get("inputs"))
    if not isinstance(value, list):
        raise InputError('there is no list of pixels. Send [...] or {"instances": [...]}.')
    # As objects first: one long string would make NumPy reserve its length for every element.
    cells = np.array(value, dtype=object)
    if not set(map(type, cells.ravel())) <= {int, float}:
        raise InputError("the lists are uneven or hold more than numbers. Send equal-sized images.")
    try:
        return cells.astype(np.float64)
    except OverflowError:
        raise InputError("a number is far too large. Use numbers from 0 to 255.") from None


def read_csv(text: str, header: str = "", width: int = 0) -> NDArray[np.float64]:
    """Read a row of `width` numbers for each image. `header` is the media type's parameter."""
    layout = tables.CsvLayout(header if header in ("present", "absent") else "", width)
    try:
        table = tables.read(text, layout, default_separator=" ")
        if table.header:
            _require_order(table.header)
        rows = list(table.numbers(_pixel))
    except tables.TableError as error:
        raise InputError(str(error)) from None
    if not rows:
        raise InputError("there are no rows of numbers. Send one row of pixels per image.")
    return np.array(rows)


def _require_order(header: tables.CsvRow) -> None:
    """Columns are read by position, so names such as pixel7 must not come out of order."""
    numbers = [[int(digits) for digits in re.findall(r"\d{1,9}", name)] for name in header.cells]
    if all(numbers) and numbers != sorted(numbers):
        raise InputError(
            f"CSV line {header.line} names the columns out of order. Send pixels row by row."
        )


def _pixel(cell: str) -> float:
    # None may be missing, and none reaches 1,000, so a comma within a cell is a decimal comma.
    return float(cell.replace(",", "."))
