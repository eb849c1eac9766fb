"""Sends requests ahead, within and across files, and writes their answers in order."""

import asyncio
import io
import shutil
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from sagedock.batch import records
from sagedock.batch.inputs import SUFFIX, Input
from sagedock.batch.outputs import Destination
from sagedock.batch.progress import Progress
from sagedock.batch.sender import Sender
from sagedock.batch.settings import MAX_MB_IN_FLIGHT, MIB, TransformJob, Tuning
from sagedock.console import say
from sagedock_contract.errors import UserError


@dataclass(eq=False)
class _File:
    source: Input
    download: Path
    draft: Path
    reading: bool = True
    unanswered: int = 0
    failure: str | None = None
    changes: dict[str, None] = field(default_factory=dict)


@dataclass(frozen=True)
class _Request:
    file: _File
    lines: str
    records: int
    size: int
    share: float
    answer: asyncio.Task[IO[bytes]]


class Pipeline:
    def __init__(
        self,
        job: TransformJob,
        tuning: Tuning,
        sender: Sender,
        destination: Destination,
        scratch: Path,
        progress: Progress,
    ) -> None:
        self._job, self._tuning, self._sender = job, tuning, sender
        self._destination, self._scratch, self._progress = destination, scratch, progress
        self._requests: deque[_Request] = deque()
        self._unfinished: set[_File] = set()
        self._mentioned: set[str] = set()

    async def run(self, inputs: list[Input]) -> None:
        try:
            for source in inputs:
                if self._sender.container_ended:
                    break
                await self._transform(source)
            await self._collect(leaving=0)
        finally:
            for file in self._unfinished:
                file.draft.unlink(missing_ok=True)
            for request in self._requests:
                request.answer.cancel()
            await asyncio.gather(*(r.answer for r in self._requests), return_exceptions=True)

    async def _transform(self, source: Input) -> None:
        file = _File(source, self._scratch / uuid.uuid4().hex, self._destination.draft())
        self._unfinished.add(file)
        try:
            file.draft.touch()
            path = await asyncio.to_thread(source.fetch, file.download)
            bodies = self._bodies(file, path)
            # On a thread, so that requests travel while the next is gathered.
            while gathered := await asyncio.to_thread(next, bodies, None):
                body, lines, count, share = gathered
                label = f"{source.name}, {lines}" if lines else source.name
                answer = asyncio.create_task(self._sender.send(body, source.content_type, label))
                size = len(body) if isinstance(body, bytes) else body.stat().st_size
                self._requests.append(_Request(file, lines, count, size, share, answer))
                file.unanswered += 1
                await self._collect(leaving=self._tuning.concurrency)
                if file.failure:
                    break
        except (UserError, OSError) as error:
            file.failure = file.failure or str(error)
        file.reading = False
        await self._finish_if_done(file)

    def _bodies(self, file: _File, path: Path) -> Iterator[tuple[bytes | Path, str, int, float]]:
        """Each request's body, its lines, their number, and the share of the file read by then."""
        size, limit = path.stat().st_size, self._tuning.payload_mb * MIB
        if file.source.split:
            payload = limit or MAX_MB_IN_FLIGHT * MIB
            with path.open("rb") as stream:
                lines = self._records(file, stream, payload)
                for batch in records.batches(lines, payload, self._tuning.single_record):
                    yield batch.body, str(batch), batch.records, stream.tell() / max(size, 1)
        elif limit and size > limit:
            raise UserError(
                f"It is larger than the payload limit of {self._tuning.payload_mb} MB. "
                "Raise --max-payload, or use --split line."
            )
        elif size:
            yield path, "", 1, 1.0

    def _records(
        self, file: _File, stream: io.BufferedReader, longest: int
    ) -> Iterator[records.Record]:
        if not file.source.is_text:
            return records.raw_lines(stream, longest, self._job.skip_lines)
        note: Callable[[str], None] = file.changes.setdefault
        lines = records.text_lines(stream, longest, self._job.skip_lines, note)
        rows = records.whole_rows(lines, longest, note) if file.source.is_csv else lines
        return records.without_blanks(rows, note)

    async def _collect(self, leaving: int) -> None:
        while len(self._requests) > leaving:
            request = self._requests[0]
            file = request.file
            if file.failure:
                request.answer.cancel()
                await asyncio.gather(request.answer, return_exceptions=True)
            else:
                await self._write(request)
            self._requests.popleft()
            file.unanswered -= 1
            await self._finish_if_done(file)

    async def _write(self, request: _Request) -> None:
        file = request.file
        ends_lines = self._job.assemble == "line" if self._job.assemble else file.source.split
        try:
            with await request.answer as answer, file.draft.open("ab") as draft:
                size = answer.tell()
                answer.seek(0)
                shutil.copyfileobj(answer, draft)
                answer.seek(max(size - 1, 0))
                if ends_lines and answer.read(1) != b"\n":
                    draft.write(b"\n")
        except (UserError, OSError) as error:
            file.failure = f"{request.lines}: {error}" if request.lines else str(error)
            if request.lines == "line 1" and self._tuning.single_record and file.source.is_csv:
                file.failure += " If that line is a header, pass --skip-lines 1."
        else:
            self._progress.advance(request.records, request.size, file.source.name, request.share)

    async def _finish_if_done(self, file: _File) -> None:
        if file.reading or file.unanswered:
            return
        name, result = file.source.name, self._progress.result
        try:
            if not file.failure:
                publish = self._destination.publish
                result.outputs[name] = await asyncio.to_thread(publish, file.draft, name)
        except (UserError, OSError) as error:
            file.failure = str(error)
        file.draft.unlink(missing_ok=True)
        file.download.unlink(missing_ok=True)
        self._unfinished.remove(file)
        if changes := [change for change in file.changes if change not in self._mentioned]:
            self._mentioned.update(changes)
            say(f"{name}: {'; '.join(changes)}. SageMaker would not do this for you")
        if file.failure:
            result.failures[name] = file.failure
            say(f"{name} failed: {file.failure}")
            if self._destination.holds(name):
                say(f"{name}{SUFFIX} is from an earlier run")
