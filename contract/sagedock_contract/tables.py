"""The rows of a CSV text, for every part of sagedock that reads one.

The bundled programs carry a copy in their artifacts, so it imports only the standard library.
"""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

Header = Literal["present", "absent", "doubtful"]

# `sagedock transform` uses this HTTP header to tell `serve` the layout of the whole file.
LAYOUT_HEADER = "X-Sagedock-Layout"
# Its value for JSON that has a record on each line.
BY_LINE = "split=line"
SAMPLE_LINES = 20
# The comma comes last, because it may be a decimal comma.
SEPARATORS = ";\t|,"
MISSING = ("", "na", "n/a", "#n/a", "null", "none", "?", "-")
# With the end-of-file mark that DOS tools still write.
_BLANK = " \t\r\n\x1a"
_EXCEL_HINT = re.compile(r"sep=[,;|\t][\r\n]+")
_QUOTED = re.compile(r'"[^"]*"')
_SPREADSHEET_ERROR = re.compile(r"#\S*[!?]|#[A-Z/]+|Err:\d+")
_PIXEL_NAME = re.compile(r"\d+x\d+")
# Any of these may name one column, but a whole row of them is a row of values.
_VALUE_WORDS = {"true", "false", "yes", "no", "err", "error", "fail", "failed", "missing"}


class TableError(ValueError):
    """Its message names the line and the fix."""


class Row(NamedTuple):
    line: int
    """Where it begins."""
    text: str
    cells: list[str]


class Table(NamedTuple):
    header: Row | None
    records: Iterator[tuple[int, list[str]]]
    """Each record's line number and cells. All have the same number of cells."""


def read(text: str, separator: str, header: str = "", columns: int = 0) -> Table:
    """Every row but a header and blank lines is a record, or else an error.

    `header` is judged from the text unless it is given. Empty cells are missing values up to
    `columns`, and padding after that. By default that is the last column that any row fills.
    """
    text = text.rstrip(" \r\n\x1a")
    rest = rows(io.StringIO(text, newline=""), separator)
    top = list(itertools.islice(rest, 2))
    if not top:
        return Table(None, iter(()))
    first, header = top[0], header or judge_header(top)
    if header == "doubtful":
        raise TableError(
            f"CSV line {first.line} may be the column numbers that pandas writes as a header. "
            "Remove it, or say which it is: text/csv; header=present or header=absent"
        )
    columns = columns or count_columns(rows(io.StringIO(text, newline=""), separator))
    width = max(filled_width(first.cells), min(columns, len(first.cells)))
    skipped = header == "present"
    return Table(
        first if skipped else None,
        _equal_width(itertools.chain(top[skipped:], rest), width, first.line),
    )


def find_separator(lines: Iterable[str], candidates: str = SEPARATORS, default: str = ",") -> str:
    """The candidate on the most sampled lines, among those that the last sampled line has."""
    sample = _QUOTED.sub("q", "".join(itertools.islice(lines, SAMPLE_LINES)))
    filled = [line for line in re.split(r"[\r\n]", sample) if line.strip(_BLANK)]
    # Tabs that end a line are mere space, unless nothing else separates its cells.
    for texts in ([line.rstrip(_BLANK) for line in filled], filled):
        if found := [mark for mark in candidates if texts and mark in texts[-1]]:
            return max(found, key=lambda mark: sum(mark in text for text in texts))
    return default


def rows(lines: Iterable[str], separator: str, start: int = 1) -> Iterator[Row]:
    """Each row that is not a blank line. Separators alone make a row."""
    taken: list[str] = []
    ended = False

    def take() -> Iterator[str]:
        nonlocal ended
        for line in lines:
            taken.append(line)
            yield line
        ended = True

    number = start
    try:
        for cells in csv.reader(take(), delimiter=separator, skipinitialspace=True):
            if ended:
                raise csv.Error("a quote opens there and does not close")
            text = "".join(taken)
            is_blank = (len(cells) < 2 or separator == " ") and not text.strip(_BLANK)
            if not is_blank and not (number == 1 and _EXCEL_HINT.fullmatch(text)):
                yield Row(number, text, cells)
            number += len(taken)
            taken.clear()
    except csv.Error as error:
        raise TableError(
            f"CSV line {number} cannot be read: {error}. Check its quotes and commas."
        ) from None


def judge_header(top: list[Row]) -> Header:
    """Judge by a file's first two rows. Only names above numbers are taken for a header."""
    if len(top) < 2:
        return "absent"
    first, second = ([cell.strip() for cell in row.cells] for row in top[:2])
    names = first[: filled_width(first)]
    # One word alone might be a name or a bad value.
    if len(names) < 2:
        return "absent"
    numbers = list(map(str, range(len(names))))
    # With its index, pandas writes the index's name first, or nothing.
    if names[1:] == numbers[:-1] and (not names[0] or (names[0].isalpha() and len(names) > 2)):
        return "doubtful"
    if names == numbers:
        # 0,1 is too likely a record, unless it is written unlike the numbers below it.
        return "doubtful" if len(names) > 2 or all("." in cell for cell in second) else "absent"
    words = {name.lower() for name in names}
    are_names = len(words) > 1 and not words <= _VALUE_WORDS and all(map(_is_name, names))
    return "present" if are_names and any(map(_is_number, second)) else "absent"


def count_columns(all_rows: Iterable[Row]) -> int:
    """The first row's cells, less those at its end that no row fills."""
    most = width = 0
    for row in all_rows:
        most = most or len(row.cells)
        if (width := max(width, filled_width(row.cells))) >= most:
            break
    return min(width, most)


def filled_width(cells: list[str]) -> int:
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


def _equal_width(
    records: Iterable[Row], width: int, first_line: int
) -> Iterator[tuple[int, list[str]]]:
    for line, _, cells in records:
        filled = filled_width(cells)
        # A spreadsheet writes this for an unused row, and pandas for a row of missing values.
        if not filled:
            raise TableError(
                f"CSV line {line} has no values. Remove it, or write each missing value as nan."
            )
        if not filled <= width <= len(cells):
            found = filled if filled > width else len(cells)
            raise TableError(
                f"CSV line {line} has {found} values, but line {first_line} has {width}. "
                "Give every row the same number."
            )
        yield line, cells[:width]


def _is_name(cell: str) -> bool:
    return bool(_PIXEL_NAME.fullmatch(cell)) or (
        cell.lower() not in MISSING
        and any(character.isalpha() for character in cell)
        and not cell[0].isdigit()
        and not _SPREADSHEET_ERROR.fullmatch(cell)
        and not _is_number(cell)
    )


def _is_number(cell: str) -> bool:
    try:
        float(cell.replace(",", "."))
    except ValueError:
        return False
    return True
