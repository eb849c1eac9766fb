"""Checks that a container gives one answer for each record, wherever its answers can be counted."""

import json
from contextlib import suppress
from typing import IO

from sagedock.platform.transforms.requests import Request
from sagedock.platform.transforms.sender import Answer
from sagedock.platform.transforms.settings import MIB
from sagedock.spelling import option
from sagedock_contract import media_types, tables
from sagedock_contract.errors import UserError

# Parsed, JSON takes many times its size in memory.
_LARGEST_COUNTED_JSON = 4 * MIB


def compare(request: Request, answer: Answer) -> str | None:
    """Raise UserError if rows were lost, and return a warning if the count differs otherwise."""
    kind, records = media_types.essence(answer.content_type), request.records
    by_line = kind in (media_types.CSV, *media_types.JSON_LINES_TYPES)
    count = _count_lines(answer.body, records, kind) if by_line else None
    if kind != media_types.CSV and count in (None, 1) and records > 1:
        in_json = _count_in_json(answer.body)
        count, by_line = (count, by_line) if in_json is None else (in_json, False)
    if count is None or count == records:
        return None
    if request.has_header and count == records + 1:
        return "The container answered the header too, so the output begins with that answer"
    if request.opens_with_words and count == records - 1:
        return "The container seems to have taken the first row for a header, and gave it no answer"
    mismatch = f"The container gave {count:,} answers to {records:,} records"
    # Without lines to go by, a shorter list may just as well hold a column for each output.
    if count > records or not by_line or (count == 1 and _holds_several(answer.body, records)):
        return f"{mismatch}, so the output does not line up with the input"
    raise UserError(
        f"{mismatch}. Find the ones that it leaves out with "
        f"{option('strategy', 'single-record')}, which also lets it answer with any number of "
        "lines."
    )


def _count_lines(body: IO[bytes], expected: int, kind: str) -> int:
    """An empty line may be an answer or not, and a CSV row may take several."""
    body.seek(0)
    if sum(1 for _ in body) == expected:
        return expected
    body.seek(0)
    if kind == media_types.CSV:
        with suppress(tables.TableError):
            return sum(1 for _ in tables.rows((line.decode("latin-1") for line in body), ","))
    body.seek(0)
    return sum(1 for line in body if line.strip())


def _count_in_json(body: IO[bytes]) -> int | None:
    body.seek(0)
    with suppress(ValueError, RecursionError):
        value = json.loads(body.read(_LARGEST_COUNTED_JSON))
        value = value.get("predictions") if isinstance(value, dict) else value
        return len(value) if isinstance(value, list) else None
    return None


def _holds_several(body: IO[bytes], records: int) -> bool:
    """Whether a lone line may be the answers to all the records."""
    body.seek(0)
    line = body.read(MIB)
    return len(line) == MIB or line.startswith((b"[", b"{")) or line.count(b",") + 1 >= records
