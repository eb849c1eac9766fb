"""Splits a file into records, and gathers them into requests, holding one request at a time."""

import gzip
import io
import itertools
import zlib
from array import array
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from sagedock.wording import option
from sagedock_contract import tables
from sagedock_contract.errors import UserError
from sagedock_contract.text import detect_encoding

# A record is a tuple, since there may be hundreds of millions: its first line, the bytes to send,
# the bytes to join its answer to, if any, and a count. Above 1, it is a run of one-line records.
Record = tuple[int, bytes, bytes, int]
Note = Callable[[str], None]
# With this, bytes that are not UTF-8 reach the container as they are.
UNDECODABLE = "surrogateescape"
_RUN_CHARACTERS = 1 << 16


@dataclass
class Batch:
    body: bytearray = field(default_factory=bytearray)
    source: bytearray = field(default_factory=bytearray)
    """The records as they were before any filter, if their answers are to be joined to them."""
    records: int = 0
    lines: "array[int]" = field(default_factory=lambda: array("Q"))
    """For each line of the body, its number in the file."""

    def __str__(self) -> str:
        first, last = self.lines[0], self.lines[-1]
        return f"line {first}" if first == last else f"lines {first}-{last}"


@contextmanager
def opened(path: Path, gzipped: bool) -> Iterator[tuple[io.BufferedReader, Callable[[], float]]]:
    """The file's contents, and a function for the share of them that has been read."""
    with path.open("rb") as file, gzip.open(file) as unpacked:
        size = max(path.stat().st_size, 1)
        contents: Any = io.BufferedReader(unpacked) if gzipped else file
        try:
            yield contents, lambda: file.tell() / size
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise UserError(f"It is not a whole gzip file ({error}). Copy it again.") from None


def raw_lines(file: IO[bytes], longest: int, skip: int) -> Iterator[Record]:
    """Split after each line feed, exactly as SageMaker does."""
    for number, line in enumerate(iter(lambda: file.readline(longest + 1), b""), 1):
        if len(line) > longest:
            raise _too_long(number, longest)
        if number > skip:
            yield number, line, b"", 1


def text_lines(file: io.BufferedReader, longest: int, skip: int, note: Note) -> Iterator[str]:
    """Lines ended by line feeds, whatever an editor or a spreadsheet saved."""
    encoding = detect_encoding(file.peek(4)[:4])
    if encoding == "utf-8-sig":
        note("dropped a byte order mark")
    elif encoding != "utf-8":
        note(f"converted {encoding.upper()} to UTF-8")
    text = io.TextIOWrapper(file, encoding, UNDECODABLE)
    number = 0
    try:
        for number, line in enumerate(iter(lambda: text.readline(longest + 1), ""), 1):
            if len(line) > longest:
                raise _too_long(number, longest)
            if number > skip:
                yield line
    except UnicodeError:
        raise UserError(
            f"It stops being {encoding.upper()} somewhere after line {number}. Save it as UTF-8."
        ) from None
    if text.newlines not in (None, "\n"):
        note("ended lines with LF instead of CR or CRLF")
    text.detach()


def runs(
    lines: Iterator[str],
    start: int,
    is_csv: bool,
    one_by_one: Callable[[Iterator[str], int], Iterator[Record]],
) -> Iterator[Record]:
    """Take records many at a time, up to the first that may be other than one line.

    The first two come singly, for those who look at a file's top.
    """
    run: list[str] = []
    size, number = 0, start
    for line in itertools.chain(lines, [""]):
        if line:
            run.append(line)
            if (size := size + len(line)) < _RUN_CHARACTERS and number > start + 1:
                continue
        text = "".join(run)
        is_marked = is_csv and ('"' in text or (number == 1 and "=" in text))
        if is_marked or "\x1a" in text or not all(map(str.strip, run)):
            yield from one_by_one(itertools.chain(run, lines if line else ()), number)
            return
        if run:
            yield number, text.encode(errors=UNDECODABLE), b"", len(run)
        run, size, number = [], 0, number + len(run)


def json_rows(lines: Iterable[str], start: int, note: Note) -> Iterator[tables.CsvRow]:
    for number, line in enumerate(lines, start):
        if line.strip(" \t\n\x1a"):
            yield tables.CsvRow(number, line, [])
        else:
            note("left out blank lines")


def csv_rows(
    lines: Iterable[str], separator: str, start: int, longest: int, note: Note
) -> Iterator[tables.CsvRow]:
    held = 0
    expected = start

    def bounded() -> Iterator[str]:
        nonlocal held
        for line in lines:
            if (held := held + len(line) * bool(held or line.strip())) > longest:
                raise UserError(
                    f"A quote opens on or after line {expected} and does not close within the "
                    "payload limit. Close it, or remove it."
                )
            yield line

    try:
        for row in tables.rows(bounded(), separator, start):
            if row.line != expected:
                note("left out lines that hold no record")
            held, count = 0, row.text.count("\n", 0, -1) + 1
            expected = row.line + count
            if count > 1:
                note("kept rows whole that have a line break inside quotes")
            yield row
    except tables.TableError as error:
        raise UserError(str(error)) from None


def batches(records: Iterable[Record], payload: int, single_record: bool) -> Iterator[Batch]:
    batch = Batch()

    def fitted() -> Iterator[Record]:
        for record in records:
            first, run, _, count = record
            if count > 1 and (single_record or len(batch.body) + len(run) > payload):
                yield from ((n, each, b"", 1) for n, each in enumerate(io.BytesIO(run), first))
            else:
                yield record

    for line, sent, source, count in fitted():
        if len(sent) > payload:
            raise _too_long(line, payload)
        is_full = len(batch.body) + len(sent) > payload or len(batch.source) > payload
        if batch.records and (single_record or is_full):
            yield batch
            batch = Batch()
        batch.body += sent
        batch.source += source
        batch.records += count
        batch.lines.extend(range(line, line + sent.count(b"\n", 0, -1) + 1))
    if batch.records:
        yield batch


def _too_long(number: int, longest: int) -> UserError:
    return UserError(
        f"Line {number} is longer than the payload limit of {longest / 2**20:g} MB. "
        f"Raise {option('max_payload_mb')}."
    )
