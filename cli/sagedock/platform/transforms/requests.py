"""Turns one input into requests. What holds for the whole file is decided once, at its start."""

import csv
import itertools
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from sagedock.events import say
from sagedock.platform.transforms import records
from sagedock.platform.transforms.inputs import Input
from sagedock.platform.transforms.processing import Processing
from sagedock.platform.transforms.records import UNDECODABLE, Batch, Note, Record
from sagedock.platform.transforms.settings import MAX_MB_IN_FLIGHT, MIB, TransformJob, Tuning
from sagedock.spelling import option
from sagedock_contract import archives, media_types, tables, text
from sagedock_contract.errors import UserError

# SageMaker's filters know only the comma, so it wins a tie.
_SEPARATORS = ",;\t|"


@dataclass(frozen=True)
class Request:
    body: bytes | Path
    batch: Batch | None
    """None for a file that is sent whole, as it is."""
    share: float
    """How much of the file had been read."""
    headers: dict[str, str] = field(default_factory=dict)
    has_header: bool = False
    """Whether a header leads the records. It is not counted among them."""
    opens_with_words: bool = False
    """Whether it begins the file with a record that a handler might take for a header."""

    @property
    def records(self) -> int:
        return self.batch.records - self.has_header if self.batch else 1


@dataclass(frozen=True)
class _CsvLayout:
    separator: str = ","
    header: str = "absent"
    columns: int = 0
    first: tables.Row | None = None


class Requests:
    def __init__(self, source: Input, job: TransformJob, tuning: Tuning, note: Note) -> None:
        self._source, self._job, self._tuning, self._note = source, job, tuning, note
        self._payload = (tuning.payload_mb or MAX_MB_IN_FLIGHT) * MIB
        self.processing = Processing.of(job, source.is_csv)
        # The payload limit already bounds a cell.
        csv.field_size_limit(max(csv.field_size_limit(), MAX_MB_IN_FLIGHT * MIB))

    def read(self, path: Path, spare: Path) -> Iterator[Request]:
        """`spare` is a place for an unpacked copy."""
        gzipped = self._is_gzipped(path)
        if self._source.split:
            yield from self._split(path, gzipped)
        elif (path := self._unpacked(path, spare) if gzipped else path).stat().st_size:
            yield self._whole(path)

    def _is_gzipped(self, path: Path) -> bool:
        if self._job.compression:
            return self._job.compression == "gzip"
        if gzipped := self._source.may_be_gzipped and archives.is_gzipped(path):
            self._note("unpacked gzip, for which a job needs CompressionType")
        return gzipped

    def _unpacked(self, path: Path, spare: Path) -> Path:
        with records.opened(path, gzipped=True) as (contents, _), spare.open("wb") as copy:
            if self._tuning.payload_mb:
                copy.write(contents.read(self._payload + 1))
            else:
                shutil.copyfileobj(contents, copy)
        return spare

    def _whole(self, path: Path) -> Request:
        if path.stat().st_size > self._payload and (self._tuning.payload_mb or self.processing):
            raise UserError(
                f"It is larger than the payload limit of {self._payload // MIB} MB. "
                f"Raise {option('max_payload_mb')}, or use {option('split', 'line')}."
            )
        if self.processing:
            row = tables.Row(1, text.decode(path.read_bytes(), errors=UNDECODABLE), [])
            [batch] = records.batches([self._record(row)], 2 * self._payload, single_record=True)
            return Request(bytes(batch.body), batch, 1)
        headers = {}
        # Whether it can be read is for the container to say.
        with suppress(UserError):
            if self._source.is_csv:
                layout = self._survey(path, gzipped=False)
                headers = _layout_headers(layout.header, layout.columns)
        return Request(path, None, 1, headers)

    def _split(self, path: Path, gzipped: bool) -> Iterator[Request]:
        layout = self._survey(path, gzipped) if self._source.is_csv else _CsvLayout()
        header, job = layout.header, self._job
        with records.opened(path, gzipped) as (contents, share):
            is_json = media_types.essence(self._source.content_type) == media_types.JSON
            if self._source.is_text or is_json or self.processing:
                lines = records.text_lines(contents, self._payload, job.skip_lines, self._note)
                rows = self._rows(lines, layout.separator, self._note)
                if self.processing and header == "present":
                    rows, header = itertools.islice(rows, 1, None), "absent"
                found: Iterator[Record] = map(self._record, rows)
            else:
                found = records.raw_lines(contents, self._payload, job.skip_lines)
            columns = 0 if job.input_filter not in (None, "$") else layout.columns
            words = bool(layout.first and _is_all_words(layout.first))
            top = list(itertools.islice(found, 2))
            # A request that happens to hold one line must be read as its neighbours are.
            by_line = is_json and len(top) > 1 and not self._tuning.single_record
            found = itertools.chain(top, found)
            for batch in records.batches(found, self._payload, self._tuning.single_record):
                headers = _layout_headers(header, columns) if self._source.is_csv else {}
                headers |= {tables.LAYOUT_HEADER: tables.BY_LINE} if by_line else {}
                has_header = header == "present"
                may_have_one = header == "doubtful" or (words and layout.header == "absent")
                if batch.records > has_header:
                    yield Request(
                        bytes(batch.body),
                        batch,
                        share(),
                        headers,
                        has_header,
                        may_have_one and not job.header,
                    )
                header, words = "absent", False

    def _survey(self, path: Path, gzipped: bool) -> _CsvLayout:
        with records.opened(path, gzipped) as (contents, _):
            lines = records.text_lines(contents, self._payload, self._job.skip_lines, _ignore_note)
            sample = list(itertools.islice(lines, tables.SAMPLE_LINES))
            separator = tables.find_separator(sample, _SEPARATORS)
            if self.processing and (other := tables.find_separator(sample)) != separator:
                raise UserError(
                    f"Its rows hold both {separator!r} and {other!r}, so its columns are unclear. "
                    "Write decimals with a point, and put quotes around text that holds either."
                )
            rows = self._rows(itertools.chain(sample, lines), separator, _ignore_note)
            top = list(itertools.islice(rows, 2))
            columns = tables.count_columns(itertools.chain(top, rows))
        if not top:
            return _CsvLayout()
        header = self._job.header or self._source.declared_header or tables.judge_header(top)
        self._announce(top[0], header, columns)
        if self.processing:
            self.processing.separator, self.processing.columns = separator, columns
        return _CsvLayout(separator, header, columns, top[0])

    def _announce(self, first: tables.Row, header: str, columns: int) -> None:
        name, line = self._source.name, first.line
        is_judged = not (self._job.header or self._source.declared_header)
        if header == "doubtful":
            doubt = f"Line {line} may be the column numbers that pandas writes as a header."
            if self.processing or self._tuning.single_record:
                raise UserError(f"{doubt} {header_advice()}")
            say(f"{name}: {doubt} {header_advice()}")
        elif header == "present" and is_judged:
            say(f"{name}: line {line} is a header, and needs no answer. SageMaker would not know")
        elif is_judged and _is_all_words(first):
            # Above rows of text, a header looks like any other row.
            say(f"{name}: line {line} is all words, and is sent as a record. {header_advice()}")
        if columns < len(first.cells):
            self._note("took the empty cells that end every row for padding")

    def _rows(self, lines: Iterator[str], separator: str, note: Note) -> Iterator[tables.Row]:
        start = self._job.skip_lines + 1
        if self._source.is_csv:
            return records.csv_rows(lines, separator, start, self._payload, note)
        return records.json_rows(lines, start, note)

    def _record(self, row: tables.Row) -> Record:
        sent, kept = self.processing.prepare(row) if self.processing else (row.text, "")
        return row.line, sent.encode(errors=UNDECODABLE), kept.encode(errors=UNDECODABLE)


def header_advice() -> str:
    present, absent = option("header", "present"), option("header", "absent")
    return f"If that line is a header, pass {present}, and if it is not, {absent}."


def _layout_headers(header: str, columns: int) -> dict[str, str]:
    """Only our images' default decoders read this. Hooks get what SageMaker would send."""
    return {tables.LAYOUT_HEADER: f"header={header}" + (f"; columns={columns}" if columns else "")}


def _is_all_words(row: tables.Row) -> bool:
    filled = [cell.strip() for cell in row.cells if cell.strip()]
    return bool(filled) and all(cell[0].isalpha() for cell in filled)


def _ignore_note(change: str) -> None:
    """For the first pass over a file, since the second pass notes the same changes."""
