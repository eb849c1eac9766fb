"""Checks that a container gives one answer for each record, in bounded memory at any size."""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import suppress
from typing import IO

from sagedock.platform.transforms import json_counts, records
from sagedock.platform.transforms.requests import TransformRequest
from sagedock.platform.transforms.sender import Answer
from sagedock.platform.transforms.settings import MIB
from sagedock.wording import option
from sagedock_contract import media_types, tables
from sagedock_contract.errors import UserError

_PIECE_BYTES = MIB // 4
_LONGEST_ROW = 16 * MIB
_NPY_ROWS = re.compile(rb"\x93NUMPY.{4,6}\{[^\n]*?'shape': \((\d*)", re.S)
_JSON_IN_A_STRING = re.compile(r'\s*(\{[^\[]*)?"\[')


def count(answer: Answer, expected: int) -> int | None:
    """How many answers it holds, or None if its format does not tell."""
    kind, body = media_types.essence(answer.content_type), answer.body
    start = next(_pieces(body), b"")
    if shape := _NPY_ROWS.match(start):
        found = int(shape[1] or 1)
    elif not start:
        return 0
    else:
        text = start.removeprefix(BOM_UTF8).decode("latin-1").lstrip()
        is_json = _begins_as_json(text, is_whole=len(start) < _PIECE_BYTES)
        has_brackets = is_json and text.startswith(("[", "{"))
        if kind in (media_types.CSV, *media_types.JSON_LINES_TYPES) or (
            kind == media_types.JSON and is_json and not has_brackets
        ):
            lines = _count_lines(body, expected, quotes=kind == media_types.CSV)
            if lines == expected and kind == media_types.CSV and _has_header(text):
                return lines - 1
            if lines != 1 or expected <= 1:
                return lines
            if not has_brackets:
                return None if _holds_all(body, text, expected) else 1
        if not has_brackets:
            return None
        found = json_counts.count(_pieces(body), expected)
        if found == 1 and _JSON_IN_A_STRING.match(text):
            return None
    # A lone record's answer may be a list of its own.
    return None if expected == 1 < found else found


def compare(request: TransformRequest, count: int | None) -> str | None:
    """Raise UserError if answers are missing, and return a warning if there are more."""
    if count is None:
        unsure = "The container's answers are in a form that cannot be counted"
        return unsure if request.records > 1 else None
    if count == request.records:
        return None
    if request.header and count == request.records + 1:
        return "The container answered the header too, so the output begins with that answer"
    mismatch = f"The container gave {count:,} answers to {request.records:,} records"
    if count > request.records:
        return f"{mismatch}, so the output does not line up with the input"
    raise UserError(
        f"{mismatch}. Find the ones that it leaves out with "
        f"{option('strategy', 'single-record')}, which also lets it answer in any shape."
    )


def _pieces(body: IO[bytes]) -> Iterator[bytes]:
    body.seek(0)
    return iter(lambda: body.read(_PIECE_BYTES), b"")


def _begins_as_json(text: str, is_whole: bool) -> bool:
    try:
        json.JSONDecoder().raw_decode(text)
    except json.JSONDecodeError as error:
        is_cut = error.msg.startswith("Unterminated") or error.pos > len(text) - 16
        return is_cut and not is_whole
    except (ValueError, RecursionError):  # a huge number, or deep nesting
        pass
    return True


def _has_header(start: str) -> bool:
    """Whether the answers begin with their columns' names, which would hide a missing row."""
    try:
        top = list(tables.rows(start.splitlines()[:2], ","))
    except tables.TableError:  # a quoted cell goes on below
        return False
    return tables.detect_header(top) == "present"


def _count_lines(body: IO[bytes], expected: int, quotes: bool) -> int:
    """Count a text's answers. An empty line may be one or not, and a CSV row may take several."""
    if quotes and any(b'"' in piece for piece in _pieces(body)):
        with suppress(UserError):
            rows = taken = 0
            lines = (line.decode("latin-1") for line in _lines(body))
            for row in records.csv_rows(lines, ",", 1, _LONGEST_ROW, lambda _: None):
                rows, taken = rows + 1, taken + row.text.count("\n", 0, -1) + 1
            blank = sum(1 for _ in _lines(body)) - taken
            return expected if rows + blank == expected else rows
    total, last = 0, b"\n"
    for last in _pieces(body):
        total += last.count(b"\n")
    if total + (not last.endswith(b"\n")) == expected:
        return expected
    return sum(1 for line in _lines(body) if line.strip())


def _lines(body: IO[bytes]) -> Iterator[bytes]:
    """Each line. Of a very long one, only the start."""
    body.seek(0)
    while line := (rest := body.readline(_LONGEST_ROW)):
        while rest and not rest.endswith(b"\n"):
            rest = body.readline(_PIECE_BYTES)
        yield line


def _holds_all(body: IO[bytes], start: str, expected: int) -> bool:
    """Whether a lone line may be the answers to all the records."""
    if start.startswith('"'):
        return bool(_JSON_IN_A_STRING.match(start)) or '","' in start or "\\n" in start
    return sum(piece.count(b",") for piece in _pieces(body)) + 1 == expected
