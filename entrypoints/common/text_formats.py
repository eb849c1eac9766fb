"""Reads pixels from JSON and CSV, as programs and spreadsheets write them."""

import codecs
import csv
import json
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import InputError


def decode(content: bytes, charset: str | None) -> str:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        charset = "utf-16"
    try:
        return content.decode(charset or "utf-8").removeprefix("\ufeff")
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


def read_csv(text: str) -> NDArray[np.float64]:
    """Read rows of numbers, skipping blank rows and any titles or header above them."""
    lines = text.splitlines()
    last_line = next((line for line in reversed(lines) if line.strip()), "")
    delimiter = next((mark for mark in "\t;|," if mark in last_line), " ")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows: list[list[float]] = []
    try:
        for cells in reader:
            while cells and not cells[-1].strip():
                cells.pop()
            numbers = [_number(cell) for cell in cells]
            row = [number for number in numbers if number is not None]
            if not cells:
                continue
            if not rows and not row and _is_header(cells):
                continue
            if len(row) < len(cells):
                cell = cells[numbers.index(None)]
                raise InputError(f"{cell[:20]!r} is not a number. Send only pixels.")
            if rows and len(row) != len(rows[0]):
                raise InputError(f"{len(row)} values follow rows of {len(rows[0])}. Even them up.")
            if not rows and len(row) > 2 and row == list(range(len(row))):
                raise InputError("0, 1, 2, ... may be column numbers. Leave the header out.")
            rows.append(row)
    except (InputError, csv.Error) as error:
        raise InputError(f"line {reader.line_num}: {error}") from None
    if not rows:
        raise InputError("there are no rows of numbers. Send one row of pixels per image.")
    return np.array(rows)


def _is_header(names: list[str]) -> bool:
    """Tell names from a row of NA, and refuse names such as pixel7 that come out of order."""
    numbers = [[int(digits) for digits in re.findall(r"\d{1,9}", name)] for name in names]
    if all(numbers) and numbers != sorted(numbers):
        raise InputError("the header's columns are out of order. Send pixels row by row.")
    filled = [name for name in names if name]
    return len(set(filled)) == len(filled)


def _number(cell: str) -> float | None:
    try:
        # No pixel reaches 1,000, so a comma within a cell is a decimal comma.
        return float(cell.replace(",", "."))
    except ValueError:
        return None
