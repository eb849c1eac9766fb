"""SageMaker's DataProcessing: filter each record, join it to its answer, and filter the result."""

import csv
import io
import json
from collections.abc import Iterable, Iterator
from typing import IO, Any

from sagedock.platform.transforms.jsonpath import NoMatch, compile_path
from sagedock.platform.transforms.records import UNDECODABLE, Batch
from sagedock.platform.transforms.settings import TransformJob
from sagedock_contract import tables
from sagedock_contract.errors import UserError

_INPUT, _OUTPUT = "SageMakerInput", "SageMakerOutput"


class DataProcessing:
    """A job's filters and join. A CSV row is a list of its cells, as on SageMaker."""

    def __init__(self, job: TransformJob, is_csv: bool) -> None:
        self.separator = ","
        self.columns = 0
        """Empty cells after this many are padding. With 0, none is known to be."""
        self.rewrites_answers = job.rewrites_answers
        self._is_csv = is_csv
        self._joins = job.join_source == "input"
        self._filters = {
            "input": compile_path(job.input_filter or "$"),
            "output": compile_path(job.output_filter or "$"),
        }

    @classmethod
    def of(cls, job: TransformJob, is_csv: bool) -> "DataProcessing | None":
        return cls(job, is_csv) if job.processes_data else None

    def prepare(self, row: tables.CsvRow) -> tuple[str, str]:
        """What to send of a record, and what to keep for the join."""
        place = f"Line {row.line}"
        record = self._cells(row) if self._is_csv else _parse(row.text, place)
        if self._joins and isinstance(record, dict) and _OUTPUT in record:
            raise UserError(f"{place} has {_OUTPUT}, where its answer would go. Rename it.")
        kept = json.dumps([row.line, record]) + "\n" if self._joins else ""
        return self._write(self._filter("input", record, place)), kept

    def names_sent(self, header: tables.CsvRow) -> tuple[str, ...]:
        """The names of the columns that the input filter keeps."""
        kept = self._filter("input", self._cells(header), "The header")
        return tuple(kept) if isinstance(kept, list) else (kept,)

    def finish(self, batch: Batch, answer: IO[bytes], output: IO[bytes]) -> None:
        """Write a line for each of the batch's records."""
        sources = map(json.loads, batch.source.splitlines())
        count = 0
        for count, result in enumerate(self._results(answer, batch.records), 1):
            place = f"Answer {count}"
            if self._joins and count <= batch.records:
                line, record = next(sources)
                result, place = self._join(record, result), f"Line {line}, with its answer,"
            if count <= batch.records:
                filtered = self._filter("output", result, place)
                output.write(self._write(filtered).encode(errors=UNDECODABLE))
        if count != batch.records:
            raise UserError(
                f"The container gave {count:,} answers to {batch.records:,} records, which "
                "cannot be matched. Have it answer each with one line, in the input's format."
            )

    def _cells(self, row: tables.CsvRow) -> list[str]:
        if not self.columns:
            return row.cells
        return row.cells[: max(self.columns, tables.filled_width(row.cells))]

    def _results(self, answer: IO[bytes], records: int) -> Iterator[Any]:
        lines: Iterable[str] = (line.decode(errors=UNDECODABLE) for line in answer)
        if self._is_csv:
            try:
                yield from (row.cells for row in tables.rows(lines, ","))
            except tables.TableError as error:
                raise UserError(f"The answer is not CSV. In it, {error}") from None
        else:
            # One record's answer may take several lines.
            texts = ["".join(lines)] if records == 1 else lines
            yield from (_parse(each, "The answer") for each in texts if each.strip())

    def _join(self, record: Any, result: Any) -> Any:
        if self._is_csv:
            return record + result
        return (record if isinstance(record, dict) else {_INPUT: record}) | {_OUTPUT: result}

    def _filter(self, which: str, value: Any, place: str) -> Any:
        try:
            return self._filters[which](value)
        except NoMatch as lack:
            raise UserError(f"{place} {lack}. Correct it, or the {which} filter.") from None

    def _write(self, value: Any) -> str:
        if not self._is_csv:
            return json.dumps(value, ensure_ascii=False, separators=(",", ":")) + "\n"
        text = io.StringIO()
        writer = csv.writer(text, delimiter=self.separator, lineterminator="\n")
        cells = value if isinstance(value, list) else [value]
        # A lone cell of spaces would otherwise pass for a blank line.
        writer.writerow(cells if len(cells) > 1 or cells[0].strip() else [""])
        return text.getvalue()


def _parse(text: str, place: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{place} is not JSON ({error}). Write one value on each line.") from None
