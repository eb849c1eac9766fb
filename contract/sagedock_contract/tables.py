"""The CSV reader of requests, transforms and training data, and the matching of columns by name.

The bundled programs carry a copy in their artifacts, so it imports only the standard library.
"""

import csv
import hashlib
import importlib.util
import io
import itertools
import math
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple
from urllib.parse import quote, unquote

Header = Literal["present", "absent", "doubtful"]

# `sagedock transform` uses this HTTP header to tell `serve` the layout of the whole file.
LAYOUT_HEADER = "X-Sagedock-Layout"
# Its value for JSON that has a record on each line.
BY_LINE = "split=line"
SAMPLE_LINES = 20
# The comma comes last, because it may be a decimal comma.
SEPARATORS = ";\t|,"
MISSING = ("", "na", "n/a", "#n/a", "null", "none", "?", "-")
# Algorithm mode keeps its features' names in this attribute of a booster, as a JSON list, in
# format 1. As `feature_names`, they would make XGBoost refuse rows that have no names.
NAMES_ATTRIBUTE = "sagedock_feature_names_1"
# With the end-of-file mark that DOS tools still write.
_BLANK = " \t\r\n\x1a"
_EXCEL_HINT = re.compile(r"sep=[,;|\t][\r\n]+")
_QUOTED = re.compile(r'"[^"]*"')
_SPREADSHEET_ERROR = re.compile(r"#\S*[!?]|#[A-Z/]+|Err:\d+")
_PIXEL_NAME = re.compile(r"\d+x\d+")
_DECIMAL_COMMA = re.compile(r"[-+]?[\d.]+,[\d,.]+")
# Any of these may name one column, but a whole row of them is a row of values.
_VALUE_WORDS = {"true", "false", "yes", "no", "err", "error", "fail", "failed", "missing"}
# Other people's servers refuse an HTTP header of 8 KiB.
_MAX_LISTED_NAMES = 6000


def _unlimited_csv() -> Any:
    """A separate instance of the extension module behind `csv`, with no limit on a cell's length.

    The limit is kept per instance, so the caller's stays as it is. Ours is needless, since callers
    bound the whole text. This can go once `csv.reader` takes a limit of its own.
    """
    spec = importlib.util.find_spec(csv.reader.__module__)
    assert spec
    assert spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(sys.maxsize)
    return module


_csv = _unlimited_csv()


class TableError(ValueError):
    """A table that cannot be read. The message names the place and the fix."""


class HeaderError(TableError):
    """A first row that pandas may have written, with its column numbers or its index."""


class Features(NamedTuple):
    """What is known of the rows that a model takes."""

    width: int = 0
    names: tuple[str, ...] = ()
    takes_missing: bool = False
    """Whether any value may be missing, so that an empty cell is one even at an unknown width."""
    takes_text: bool = False
    needs_float64: bool = False
    """Whether float32 would make a value another, as it would a category such as 20240115."""


UNKNOWN_FEATURES = Features()


class CsvLayout(NamedTuple):
    """What the sender says of a text."""

    header: str = ""
    """`present`, `absent` or `doubtful`. If it is empty, the text is judged."""
    columns: int = 0
    names: tuple[str, ...] = ()
    """The header of the file that the text was cut from."""
    is_slice: bool = False
    """Whether it was cut from a file, so that its own rows say nothing about padding."""

    def to_header(self) -> str:
        """The value for `LAYOUT_HEADER`. Names that do not fit are sent as a digest."""
        names = _trimmed(self.names)
        listed = ",".join(quote(name, safe="", errors="replace") for name in names)
        listed = listed if len(listed) <= _MAX_LISTED_NAMES else _digest(names)
        fields = {"header": self.header, "columns": self.columns, "names": listed}
        return "; ".join(f"{key}={value}" for key, value in fields.items() if value)

    @classmethod
    def from_header(cls, value: str) -> "CsvLayout":
        fields = dict(re.findall(r"(\w+)=([^;\s]+)", value))
        count = fields.get("columns", "")
        columns = int(count) if re.fullmatch(r"[0-9]{1,9}", count) else 0
        names = map(unquote, fields["names"].split(",")) if "names" in fields else ()
        return cls(fields.get("header", "absent"), columns, tuple(names), is_slice=True)


UNKNOWN_LAYOUT = CsvLayout()


class CsvRow(NamedTuple):
    line: int
    """Where it begins."""
    text: str
    cells: list[str]


def number(cell: str) -> float:
    """The number in a cell, or NaN for an empty one."""
    if not cell.strip():
        return math.nan
    value = float(cell)
    # `float` alone would read 2024_01 as a number, and 1e999 as infinity.
    if "_" in cell:
        raise ValueError(cell)
    if math.isinf(value) and "inf" not in cell.lower():
        raise OverflowError(cell)
    return value


class Table(NamedTuple):
    header: CsvRow | None
    records: Iterator[tuple[int, list[str]]]
    """Each record's line number and its `width` cells, as written."""
    width: int = 0
    separator: str = ","
    order: list[int] | None = None
    """Where each of the model's features is, if that is known from their names."""
    possible_header: int = 0
    """The line of a first record that was only judged not to be a header."""

    def numbers(self, convert: Callable[[str], float] = number) -> Iterator[list[float]]:
        """Each record's numbers, in the model's order."""
        for line, cells in self.records:
            values: list[float] = []
            try:
                values.extend(map(convert, cells))
            except (ValueError, OverflowError) as error:
                fault = _fault(cells[len(values)], error, line == self.possible_header)
                raise TableError(f"CSV line {line}, column {len(values) + 1}: {fault}") from None
            yield [values[place] for place in self.order] if self.order else values


def read(
    text: str,
    layout: CsvLayout = UNKNOWN_LAYOUT,
    features: Features = UNKNOWN_FEATURES,
    default_separator: str = ",",
) -> Table:
    """The table in a text. Each line below any header is blank, a record, or an error."""
    text = text.rstrip(" \r\n\x1a")
    source = io.StringIO(text, newline="")
    separator = find_separator(source, default=default_separator)

    def rows_from(line: int) -> Iterator[CsvRow]:
        source.seek(0)
        return rows(itertools.islice(source, line - 1, None), separator, line)

    top = _below_titles(rows_from(1), features, layout.header)
    if not top:
        return Table(None, iter(()))
    first, header = top[0], layout.header or detect_header(top, features)
    if header == "doubtful":
        raise HeaderError(
            f"CSV line {first.line} may be the column numbers that pandas writes as a header. "
            "Remove it, or say which it is: text/csv; header=present or header=absent"
        )
    has_header = header == "present"
    names = _trimmed(first.cells if has_header else layout.names)
    if len(names) > 1 and not names[0]:
        raise HeaderError("The first column has no name, like pandas' index. Use index=False.")
    fewest, most = _possible_widths(rows_from(first.line))
    stated = layout.columns or features.width or len(names)
    if stated and fewest <= stated <= most:
        width = stated
    elif fewest in (0, most) or stated or layout.is_slice or features.takes_missing:
        width = most  # Nothing is dropped. If it is too much, the model will say so.
    else:
        raise TableError(
            f"Each row from CSV line {first.line} on ends with an empty cell, which may be padding "
            "or a missing value. Remove it, write nan there, or give the number of columns: "
            f"text/csv; columns={fewest}"
        )
    records = itertools.islice(rows_from(first.line), has_header, None)
    allows_empty = features.takes_missing or width == features.width
    return Table(
        first if has_header else None,
        _equal_width(records, width, first.line, allows_empty),
        width,
        separator,
        column_order(names, width, features),
        0 if layout.header or has_header else first.line,
    )


def column_order(names: Sequence[str], width: int, features: Features) -> list[int] | None:
    """Where each feature is among `width` columns. None if they can only be read by position."""
    if not (names and features.names):
        return None
    if names[0].startswith("sha256:"):
        if names[0] == _digest(_trimmed(features.names)):
            return None
        raise TableError(
            "The file's header differs from the model's names, and is too long to be matched "
            "in a transform. Write the model's columns, in its order."
        )
    order = match_names(names, features.names)
    if len(names) != width:
        raise TableError(f"The header has {len(names)} names for {width} columns. Name each one.")
    return order


def match_names(found: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """The place of each wanted name among those found, which must be the same names."""
    if tuple(found) == tuple(wanted):
        return list(range(len(found)))
    counts, expected = Counter(map(str.strip, found)), dict.fromkeys(map(str.strip, wanted))
    faults = {
        "missing": [name for name in expected if name not in counts],
        "unknown": [name for name in counts if name not in expected],
        "repeated": [name for name, count in counts.items() if count > 1],
    }
    if said := [f"{kind}: {_some(names)}" for kind, names in faults.items() if names]:
        raise TableError(
            f"The columns' names do not match ({'; '.join(said)}). "
            f"Give each of these once, in any order: {_some(wanted)}."
        )
    places = {name.strip(): place for place, name in enumerate(found)}
    return [places[name.strip()] for name in wanted]


def find_separator(lines: Iterable[str], candidates: str = SEPARATORS, default: str = ",") -> str:
    """The candidate on the most sampled lines, among those that the last sampled line has."""
    sample = _QUOTED.sub("q", "".join(itertools.islice(lines, SAMPLE_LINES)))
    filled = [line for line in re.split(r"[\r\n]", sample) if line.strip(_BLANK)]
    # Tabs that end a line are mere space, unless nothing else separates its cells.
    for texts in ([line.rstrip(_BLANK) for line in filled], filled):
        if found := [mark for mark in candidates if texts and mark in texts[-1]]:
            return max(found, key=lambda mark: sum(mark in text for text in texts))
    return "\t" if "\t" in sample and not filled else default


def rows(
    lines: Iterable[str], separator: str, start: int = 1, keeps_spaces: bool = False
) -> Iterator[CsvRow]:
    """Each row that is not a blank line. Separators alone make a row."""
    taken: list[str] = []
    ended = False

    def take() -> Iterator[str]:
        nonlocal ended
        for line in lines:
            taken.append(line)
            yield line
        ended = True

    line = start
    try:
        for cells in _csv.reader(take(), delimiter=separator, skipinitialspace=not keeps_spaces):
            if ended:
                raise _csv.Error("a quote opens there and does not close")
            text = "".join(taken)
            is_blank = (len(cells) < 2 or separator == " ") and not text.strip(_BLANK)
            if not is_blank and not (line == 1 and _EXCEL_HINT.fullmatch(text)):
                yield CsvRow(line, text, cells)
            line += len(taken)
            taken.clear()
    except _csv.Error as error:
        raise TableError(
            f"CSV line {line} cannot be read: {error}. Check its quotes and commas."
        ) from None


def detect_header(top: list[CsvRow], features: Features = UNKNOWN_FEATURES) -> Header:
    """Whether the first row is a header: it has the model's names, or is names above numbers."""
    if top and features.names:
        known = set(_trimmed(features.names)).intersection(_trimmed(top[0].cells))
        if not all(map(_is_number, known)):
            return "present"
    if len(top) < 2:
        return "absent"
    names, second = _trimmed(top[0].cells), top[1].cells
    # One word alone might be a name or a bad value.
    if len(names) < 2:
        return "absent"
    # Names that are numbers, such as years. A few short ones are too likely a record.
    if set(names) == set(features.names) and len("".join(names)) > 4:
        return "doubtful"
    numbers = tuple(map(str, range(len(names))))
    # With its index, pandas writes the index's name first, or nothing.
    if names[1:] == numbers[:-1] and (not names[0] or (names[0].isalpha() and len(names) > 2)):
        return "doubtful"
    if names == numbers:
        # 0,1 is too likely a record, unless it is written unlike the numbers below it.
        return "doubtful" if len(names) > 2 or all("." in cell for cell in second) else "absent"
    names = names if names[0] else names[1:]
    words = {name.lower() for name in names}
    are_names = len(words) > 1 and not words <= _VALUE_WORDS and all(map(_is_name, names))
    return "present" if are_names and any(map(_is_number, second)) else "absent"


def count_columns(all_rows: Iterable[CsvRow]) -> int:
    """The rows' width. 0 if each ends with an empty cell, since only a model can then tell."""
    fewest, most = _possible_widths(all_rows)
    return most if fewest == most else 0


def filled_width(cells: Sequence[str]) -> int:
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


def _possible_widths(all_rows: Iterable[CsvRow]) -> tuple[int, int]:
    """The least and the greatest width that fit the rows, which are read until those are equal."""
    fewest, most = 0, sys.maxsize
    for row in all_rows:
        most = max(fewest, min(most, len(row.cells)))
        fewest = min(most, max(fewest, filled_width(row.cells)))
        if fewest == most:
            break
    return fewest, most


def _below_titles(all_rows: Iterator[CsvRow], features: Features, header: str) -> list[CsvRow]:
    """The first two rows, past any titles above a header. With no header, a word is a bad row."""
    top = list(itertools.islice(all_rows, 2))
    candidates = top
    for _ in range(0 if header == "absent" else SAMPLE_LINES):
        if len(candidates) < 2 or detect_header(candidates, features) == "present":
            return candidates if len(candidates) == 2 else top
        title = _trimmed(candidates[0].cells)
        if len(title) > 1 or (title and not any(map(str.isalpha, title[0]))):
            break
        candidates = [candidates[1], *itertools.islice(all_rows, 1)]
    return top


def _equal_width(
    records: Iterable[CsvRow], width: int, first_line: int, allows_empty: bool
) -> Iterator[tuple[int, list[str]]]:
    for line, _, cells in records:
        filled = filled_width(cells)
        # A spreadsheet writes this for an unused row, and pandas for a row of missing values.
        if not filled and not allows_empty:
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


def _fault(cell: str, error: Exception, may_be_header: bool) -> str:
    if isinstance(error, OverflowError):
        return f"{_some([cell])} is too large. Keep within 3.4e38."
    if not cell.strip():
        fix = "Fill it in."
    elif _DECIMAL_COMMA.fullmatch(cell.strip()):
        fix = "Write decimals with a point, and no thousands separator."
    elif cell.strip().lower() in MISSING:
        fix = "Write a missing value as nan."
    elif may_be_header:
        fix = "Write numbers between commas, or mark a header with: text/csv; header=present"
    else:
        fix = "Write only rows of plain numbers, such as -1200.5."
    return f"{_some([cell])} is not a number. {fix}"


def _some(texts: Sequence[str]) -> str:
    """A caller's texts, quoted so that a message stays short and on one line."""
    shown = [repr(text if len(text) <= 40 else f"{text[:40]}...") for text in texts[:5]]
    return ", ".join(shown) + (f" and {len(texts) - 5} more" if len(texts) > 5 else "")


def _trimmed(cells: Sequence[str]) -> tuple[str, ...]:
    return tuple(map(str.strip, cells[: filled_width(cells)]))


def _digest(names: Sequence[str]) -> str:
    return "sha256:" + hashlib.sha256("\0".join(names).encode(errors="replace")).hexdigest()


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
