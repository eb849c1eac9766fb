"""Splits a file into lines, and gathers them into requests, holding one request at a time."""

import codecs
import io
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import BinaryIO

from sagedock_contract.errors import UserError

# A record is a tuple, since there may be hundreds of millions: first line, last line, bytes.
Record = tuple[int, int, bytes]
Note = Callable[[str], None]

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_GZIP = b"\x1f\x8b"
# A quote opens a field only at its start, so that of 5" nails does not.
_QUOTED = rb' *+"(?:[^"]++|"")*+'
_ENDS_INSIDE_QUOTES = re.compile(rb'(?:(?:%s"|(?! *"))[^,;\t]*+[,;\t])*+%s' % (_QUOTED, _QUOTED))


@dataclass(frozen=True)
class Batch:
    body: bytes
    first_line: int
    last_line: int
    records: int

    def __str__(self) -> str:
        if self.first_line == self.last_line:
            return f"line {self.first_line}"
        return f"lines {self.first_line}-{self.last_line}"


def raw_lines(file: BinaryIO, longest: int, skip: int) -> Iterator[Record]:
    """Exactly as SageMaker splits: after each line feed."""
    for number, line in enumerate(iter(lambda: file.readline(longest + 1), b""), 1):
        if len(line) > longest:
            raise _too_long(number, longest)
        if number > skip:
            yield number, number, line


def text_lines(file: io.BufferedReader, longest: int, skip: int, note: Note) -> Iterator[Record]:
    """Lines ended by line feeds, whatever an editor or a spreadsheet saved."""
    encoding = _encoding(file, note)
    # Latin-1 maps each byte to itself, so other encodings pass through untouched.
    sent_as = encoding if encoding == "latin-1" else "utf-8"
    text = io.TextIOWrapper(file, encoding)
    number = 0
    try:
        while line := text.readline(longest + 1).encode(sent_as):
            number += 1
            if len(line) > longest:
                raise _too_long(number, longest)
            if number > skip:
                yield number, number, line
    except UnicodeError:
        raise UserError(
            f"It stops being {encoding.upper()} somewhere after line {number}. Save it as UTF-8."
        ) from None
    if text.newlines not in (None, "\n"):
        note("ended lines with LF instead of CR or CRLF")
    text.detach()


def whole_rows(lines: Iterable[Record], longest: int, note: Note) -> Iterator[Record]:
    """Rejoin the CSV rows that have a line break inside quotes."""
    row, first = bytearray(), 0
    for number, _, line in lines:
        if not row and (b'"' not in line or not _ENDS_INSIDE_QUOTES.fullmatch(line)):
            yield number, number, line
            continue
        is_first = not row
        first = number if is_first else first
        row += line
        if len(row) > longest:
            break
        if not is_first and not _ENDS_INSIDE_QUOTES.fullmatch(b'"' + line):
            note("kept rows whole that have a line break inside quotes")
            yield first, number, bytes(row)
            row.clear()
    if row:
        raise UserError(
            f"A quote opens on line {first} and does not close. Close it, or remove it."
        )


def without_blanks(records: Iterable[Record], note: Note) -> Iterator[Record]:
    for record in records:
        if record[2].isspace():
            note("left out blank lines")
        else:
            yield record


def batches(records: Iterable[Record], payload: int, single_record: bool) -> Iterator[Batch]:
    body, first, last, count = bytearray(), 0, 0, 0
    for start, end, record in records:
        if count and (single_record or len(body) + len(record) > payload):
            yield Batch(bytes(body), first, last, count)
            body, count = bytearray(), 0
        first = first if count else start
        body += record
        last, count = end, count + 1
    if count:
        yield Batch(bytes(body), first, last, count)


def _encoding(file: io.BufferedReader, note: Note) -> str:
    start = file.peek(4)[:4]
    if start.startswith(_GZIP):
        raise UserError("It is compressed. Unpack it first, with gunzip.")
    if start.startswith(codecs.BOM_UTF8):
        note("dropped a byte order mark")
        file.read(len(codecs.BOM_UTF8))
    elif wide := next((name for mark, name in _MARKS if start.startswith(mark)), None):
        note(f"converted {wide.upper()} to UTF-8")
        return wide
    if b"\0" in start:
        raise UserError("It is not text, or is UTF-16 with no byte order mark. Save it as UTF-8.")
    return "latin-1"


def _too_long(number: int, longest: int) -> UserError:
    return UserError(
        f"Line {number} is longer than the payload limit of {longest / 2**20:g} MB. "
        "Raise --max-payload."
    )
