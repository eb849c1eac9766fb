"""Turns one input into requests. What holds for the whole file is decided once, at its start."""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from sagedock.events import say
from sagedock.platform.transforms import headers, records
from sagedock.platform.transforms.inputs import Input
from sagedock.platform.transforms.processing import DataProcessing
from sagedock.platform.transforms.records import UNDECODABLE, Batch, Note, Record
from sagedock.platform.transforms.settings import (
    MAX_MB_IN_FLIGHT,
    MIB,
    ExecutionParameters,
    TransformJob,
)
from sagedock.wording import option
from sagedock_contract import archives, media_types, tables, text
from sagedock_contract.errors import UserError


@dataclass(frozen=True)
class TransformRequest:
    body: bytes | Path
    batch: Batch | None
    """Its records, or None for a file that is sent whole, as it is."""
    share: float
    """How much of the file had been read."""
    headers: dict[str, str] = field(default_factory=dict)
    header: bytes = b""
    """The file's header, if that leads the records. It is not counted among them."""
    possible_header: bytes = b""
    """The file's first record, if it is here and a handler might take it for a header."""

    @property
    def records(self) -> int:
        return self.batch.records - bool(self.header) if self.batch else 1


@dataclass(frozen=True)
class _Survey:
    """What the start of a CSV file shows."""

    separator: str = ","
    header: str = "absent"
    columns: int = 0
    first: tables.CsvRow | None = None
    names: tuple[str, ...] = ()


class Requests:
    def __init__(
        self, source: Input, job: TransformJob, parameters: ExecutionParameters, note: Note
    ) -> None:
        self._source, self._job, self._parameters, self._note = source, job, parameters, note
        self._payload = (parameters.payload_mb or MAX_MB_IN_FLIGHT) * MIB
        self.processing = DataProcessing.of(job, source.is_csv)

    def read(self, path: Path, spare: Path) -> Iterator[TransformRequest]:
        """Yield the file's requests. `spare` is a place for an unpacked copy."""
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
            if self._parameters.payload_mb:
                copy.write(contents.read(self._payload + 1))
            else:
                archives.copy_within_limit(contents, copy)
        return spare

    def _whole(self, path: Path) -> TransformRequest:
        if path.stat().st_size > self._payload and (self._parameters.payload_mb or self.processing):
            raise UserError(
                f"It is larger than the payload limit of {self._payload // MIB} MB. "
                f"Raise {option('max_payload_mb')}, or use {option('split', 'line')}."
            )
        if self.processing:
            row = tables.CsvRow(1, text.decode(path.read_bytes(), errors=UNDECODABLE), [])
            [batch] = records.batches([self._record(row)], 2 * self._payload, single_record=True)
            return TransformRequest(bytes(batch.body), batch, 1)
        told = {}
        # Whether it can be read is for the container to say.
        with suppress(UserError):
            if self._source.is_csv:
                survey = self._survey(path, gzipped=False)
                # Otherwise it can judge better than we can, as it may know the model's names.
                if self._job.header or survey.header == "present":
                    told = _layout_header(survey.header, survey.columns)
        return TransformRequest(path, None, 1, told)

    def _split(self, path: Path, gzipped: bool) -> Iterator[TransformRequest]:
        survey = self._survey(path, gzipped) if self._source.is_csv else _Survey()
        header, job = survey.header, self._job
        with records.opened(path, gzipped) as (contents, share):
            is_json = media_types.essence(self._source.content_type) == media_types.JSON
            if self._source.is_text or is_json or self.processing:
                lines = records.text_lines(contents, self._payload, job.skip_lines, self._note)
                found = self._records(lines, survey.separator)
                if self.processing and header == "present":
                    rows = self._rows(lines, survey.separator, self._note)
                    found, header = map(self._record, itertools.islice(rows, 1, None)), "absent"
            else:
                found = records.raw_lines(contents, self._payload, job.skip_lines)
            columns = 0 if job.input_filter not in (None, "$") else survey.columns
            top = list(itertools.islice(found, 2))
            first = top[0][1] if top else b""
            words = (
                survey.header == "absent" and survey.first and headers.is_all_words(survey.first)
            )
            is_unsure = (header == "doubtful" or words) and not job.header
            # A request that happens to hold one line must be read as its neighbours are.
            by_line = is_json and len(top) > 1 and not self._parameters.single_record
            found = itertools.chain(top, found)
            for batch in records.batches(found, self._payload, self._parameters.single_record):
                told = _layout_header(header, columns, survey.names) if self._source.is_csv else {}
                told |= {tables.LAYOUT_HEADER: tables.BY_LINE} if by_line else {}
                leading = first if header == "present" else b""
                if batch.records > bool(leading):
                    unsure = first if is_unsure else b""
                    yield TransformRequest(bytes(batch.body), batch, share(), told, leading, unsure)
                header, is_unsure = "absent", False

    def _survey(self, path: Path, gzipped: bool) -> _Survey:
        with records.opened(path, gzipped) as (contents, _):
            lines = records.text_lines(contents, self._payload, self._job.skip_lines, _ignore_note)
            sample = list(itertools.islice(lines, tables.SAMPLE_LINES))
            separator = tables.find_separator(sample)
            # SageMaker's filters know only the comma, so there it would win a tie.
            other = tables.find_separator(sample, f",{tables.SEPARATORS}")
            if self.processing and other != separator:
                raise UserError(
                    f"Its rows hold both {other!r} and {separator!r}, so its columns are unclear. "
                    "Write decimals with a point, and put quotes around text that holds either."
                )
            rows = self._rows(itertools.chain(sample, lines), separator, _ignore_note)
            top = list(itertools.islice(rows, 2))
            columns = tables.count_columns(itertools.chain(top, rows))
        if not top:
            return _Survey()
        header = self._job.header or self._source.declared_header
        if not header:
            header = tables.detect_header(top)
            self._announce(top[0], header, self._read_rows(path, gzipped, separator))
        if 0 < columns < len(top[0].cells):
            self._note("took the empty cells that end every row for padding")
        names = tuple(top[0].cells) if header == "present" else ()
        if self.processing:
            self.processing.separator = separator
            self.processing.columns = columns or tables.filled_width(names)
            names = self.processing.names_sent(top[0]) if names else ()
        return _Survey(separator, header, columns, top[0], names)

    def _read_rows(self, path: Path, gzipped: bool, separator: str) -> Iterator[tables.CsvRow]:
        with records.opened(path, gzipped) as (contents, _):
            lines = records.text_lines(contents, self._payload, self._job.skip_lines, _ignore_note)
            yield from self._rows(lines, separator, _ignore_note)

    def _announce(self, first: tables.CsvRow, header: str, rows: Iterator[tables.CsvRow]) -> None:
        """Say what was judged of the first row, and refuse to score one that may be a header."""
        name, line = self._source.name, first.line
        if header == "present":
            say(f"{name}: line {line} is a header, and needs no answer. SageMaker would not know")
            return
        if header == "doubtful":
            doubt = f"Line {line} may be the column numbers that pandas writes as a header."
        elif headers.may_be_header(rows):
            doubt = f"Line {line} may be a header, or a record."
        else:
            return
        is_cut = self.processing or self._parameters.single_record
        if (self._source.split and self._source.refuses_doubt) or (header == "doubtful" and is_cut):
            raise UserError(f"{doubt} {header_advice()}")
        say(f"{name}: {doubt} It is sent as it is")

    def _records(self, lines: Iterator[str], separator: str) -> Iterator[Record]:
        def one_by_one(rest: Iterator[str], start: int) -> Iterator[Record]:
            return map(self._record, self._rows(rest, separator, self._note, start))

        start = self._job.skip_lines + 1
        if self.processing:
            return one_by_one(lines, start)
        return records.runs(lines, start, self._source.is_csv, one_by_one)

    def _rows(
        self, lines: Iterator[str], separator: str, note: Note, start: int | None = None
    ) -> Iterator[tables.CsvRow]:
        start = start or self._job.skip_lines + 1
        if self._source.is_csv:
            return records.csv_rows(lines, separator, start, self._payload, note)
        return records.json_rows(lines, start, note)

    def _record(self, row: tables.CsvRow) -> Record:
        sent, kept = self.processing.prepare(row) if self.processing else (row.text, "")
        return row.line, sent.encode(errors=UNDECODABLE), kept.encode(errors=UNDECODABLE), 1


def header_advice() -> str:
    present, absent = option("header", "present"), option("header", "absent")
    return f"If that line is a header, pass {present}, and if it is not, {absent}."


def _layout_header(header: str, columns: int, names: tuple[str, ...] = ()) -> dict[str, str]:
    """The HTTP header that tells our images' default decoders the layout. Hooks never see it."""
    return {tables.LAYOUT_HEADER: tables.CsvLayout(header, columns, names).to_header()}


def _ignore_note(change: str) -> None:
    """Ignore a change in the first pass over a file, since the second notes it too."""
