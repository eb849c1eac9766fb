"""Notices a first row that may be a header above text, where no number shows that it is one."""

import itertools
import re
from collections.abc import Iterator

from sagedock_contract import tables

_SAMPLE_ROWS = 1000
_NAME = re.compile(r"[^\W\d][\w./()%#-]{0,39}(?: [\w./()%#-]{1,20}){0,2}(?<!\.)")


def is_all_words(row: tables.CsvRow) -> bool:
    filled = [cell.strip() for cell in row.cells if cell.strip()]
    return bool(filled) and all(cell[0].isalpha() or cell[0] == "_" for cell in filled)


def may_be_header(rows: Iterator[tables.CsvRow]) -> bool:
    """Whether the first row could be names, none of which is like a cell below it."""
    first = next(rows).cells
    names = [cell.strip() for cell in first if cell.strip()]
    if not (names and all(map(_NAME.fullmatch, names))):
        return False
    patterns, has_more = [*map(_pattern, first)], False
    for row in itertools.islice(rows, _SAMPLE_ROWS):
        pairs = zip(patterns, row.cells, strict=False)
        if any(pattern and pattern == _pattern(cell) for pattern, cell in pairs):
            return False
        has_more = True
    return has_more


def _pattern(cell: str) -> str:
    """The same for `a1` and `a27`, and for phrases of as many words, unless they are titles."""
    rest = cell.split(maxsplit=3)[1:]
    if rest and all(word.islower() for word in rest):
        return " " * len(rest)
    return re.sub(r"\d+", "0", cell.strip()[:100])
