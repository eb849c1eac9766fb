"""Sends requests ahead, within and across files, and writes their answers in order."""

import asyncio
import os
import re
import shutil
import tempfile
import uuid
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import IO

from sagedock.events import say
from sagedock.platform.transforms import answers, capture
from sagedock.platform.transforms.inputs import Input
from sagedock.platform.transforms.outputs import OutputPlace, set_aside
from sagedock.platform.transforms.progress import TransformProgress
from sagedock.platform.transforms.requests import Requests, TransformRequest, header_advice
from sagedock.platform.transforms.sender import Answer, Sender
from sagedock.platform.transforms.settings import ExecutionParameters, TransformJob
from sagedock.wording import option
from sagedock_contract.errors import UserError
from sagedock_contract.files import is_disk_full

# How our images name a line of the request.
_LINE_OF_REQUEST = re.compile(r"(\bCSV line|\bJSON line|, but line) ([0-9]{1,9})")


@dataclass(eq=False)
class _File:
    source: Input
    download: Path
    draft: Path
    requests: Requests
    changes: dict[str, None]
    """What was done to it that SageMaker would not do."""
    reading: bool = True
    unanswered: int = 0
    failure: str | None = None
    warned: bool = False


@dataclass(frozen=True)
class _Sent:
    file: _File
    request: TransformRequest
    headers: dict[str, str]
    answer: asyncio.Task[Answer]


class Pipeline:
    def __init__(
        self,
        job: TransformJob,
        parameters: ExecutionParameters,
        sender: Sender,
        destination: OutputPlace,
        scratch: Path,
        progress: TransformProgress,
        inference_time: datetime | None = None,
    ) -> None:
        self._inference_time = inference_time
        self._job, self._parameters, self._sender = job, parameters, sender
        self._destination, self._scratch, self._progress = destination, scratch, progress
        self._requests: deque[_Sent] = deque()
        self._unfinished: set[_File] = set()
        self._mentioned: set[str] = set()
        self._is_answered_alone: dict[bytes, bool] = {}

    async def run(self, inputs: Sequence[Input]) -> None:
        try:
            for source in inputs:
                if self._sender.container_ended:
                    break
                await self._transform(source)
            await self._collect(leaving=0)
        finally:
            for file in self._unfinished:
                file.draft.unlink(missing_ok=True)
            await _discard(self._requests)

    async def _transform(self, source: Input) -> None:
        changes: dict[str, None] = {}
        requests = Requests(source, self._job, self._parameters, changes.setdefault)
        download = self._scratch / uuid.uuid4().hex
        file = _File(source, download, self._destination.draft(), requests, changes)
        self._unfinished.add(file)
        headers = {"Content-Type": source.content_type}
        if accept := self._job.accept or (self._job.rewrites_answers and source.content_type):
            headers["Accept"] = accept
        try:
            file.draft.touch()
            path = await asyncio.to_thread(source.fetch, download)
            unsent = requests.read(path, download.with_suffix(".unpacked"))
            # On a thread, so that requests travel while the next is gathered.
            while request := await asyncio.to_thread(next, unsent, None):
                label = f"{source.name}, {request.batch}" if request.batch else source.name
                told = headers | request.headers
                sending = self._sender.send(request.body, told, label)
                self._requests.append(_Sent(file, request, told, asyncio.create_task(sending)))
                file.unanswered += 1
                await self._collect(leaving=self._parameters.concurrency)
                if file.failure:
                    break
        except (UserError, OSError) as error:
            file.failure = file.failure or _cause(error)
        file.reading = False
        await self._finish_if_done(file)

    async def _collect(self, leaving: int) -> None:
        while len(self._requests) > leaving:
            request = self._requests[0]
            file = request.file
            if file.failure:
                await _discard([request])
            else:
                await self._write(request)
            self._requests.popleft()
            file.unanswered -= 1
            await self._finish_if_done(file)

    async def _write(self, sent: _Sent) -> None:
        file, request = sent.file, sent.request
        try:
            answer = await sent.answer
            with answer.body:
                is_counted = file.source.split and not self._parameters.single_record
                if is_counted and not self._job.rewrites_answers:
                    await self._count(sent, answer)
                await asyncio.to_thread(self._append, file, request, answer)
        except (UserError, OSError) as error:
            file.failure = _explain(_cause(error), request)
        else:
            body = request.body
            size = len(body) if isinstance(body, bytes) else body.stat().st_size
            self._progress.advance(request.records, size, file.source.name, request.share)

    async def _count(self, sent: _Sent, answer: Answer) -> None:
        """Raise UserError if a record has no answer."""
        file, request = sent.file, sent.request
        count = await asyncio.to_thread(answers.count, answer, request.records)
        if request.header and count == request.records and await self._answers_first_line(sent):
            raise UserError(
                f"The container answers the header too, so {count:,} answers to {count:,} records "
                f"are one too few. Find the one that it leaves out with "
                f"{option('strategy', 'single-record')}."
            )
        warning: str | None
        if (
            request.possible_header
            and not file.source.refuses_doubt
            and count == request.records - 1
            and not await self._answers_first_line(sent)
        ):
            warning = "The container took the first row for a header, and gave it no answer"
        else:
            warning = answers.compare(request, count)
        if warning and not file.warned:
            file.warned = True
            say(f"{file.source.name}, {request.batch}: {warning}")

    async def _answers_first_line(self, sent: _Sent) -> bool:
        """Whether a header gets an answer, which a count alone would take for a record's."""
        line = sent.request.header or sent.request.possible_header
        if line not in self._is_answered_alone:
            count = None
            if answer := await self._sender.send_once(line, sent.headers):
                with answer.body:
                    count = await asyncio.to_thread(answers.count, answer, 0)
            else:
                say(
                    f"{sent.file.source.name}: sent the header alone, to check that it gets no "
                    "answer. The container's error about that request is harmless"
                )
            self._is_answered_alone[line] = bool(count)
        return self._is_answered_alone[line]

    def _append(self, file: _File, request: TransformRequest, answer: Answer) -> None:
        # Not "ab", which would make a draft again that an interruption has just removed.
        with file.draft.open("r+b") as draft:
            draft.seek(0, os.SEEK_END)
            if not self._inference_time:
                self._assemble(file, request, answer.body, draft)
                return
            is_rewritten = self._job.rewrites_answers
            content_type = file.source.content_type if is_rewritten else answer.content_type
            with tempfile.TemporaryFile(dir=self._scratch) as records:
                self._assemble(file, request, answer.body, records)
                records.seek(0)
                capture.add_inference_ids(records, content_type, self._inference_time, draft)

    def _assemble(
        self, file: _File, request: TransformRequest, body: IO[bytes], output: IO[bytes]
    ) -> None:
        processing, batch = file.requests.processing, request.batch
        size = body.seek(0, os.SEEK_END)
        body.seek(0)
        if batch and processing and processing.rewrites_answers:
            processing.finish(batch, body, output)
            return
        shutil.copyfileobj(body, output)
        body.seek(max(size - 1, 0))
        ends_lines = self._job.assemble == "line" if self._job.assemble else file.source.split
        if ends_lines and body.read(1) != b"\n":
            output.write(b"\n")

    async def _finish_if_done(self, file: _File) -> None:
        if file.reading or file.unanswered:
            return
        name, result = file.source.name, self._progress.result
        try:
            if not file.failure:
                publish = self._destination.publish
                result.outputs[name] = await asyncio.to_thread(publish, file.draft, name)
        except (UserError, OSError) as error:
            file.failure = _cause(error)
        file.draft.unlink(missing_ok=True)
        for copy in (file.download, file.download.with_suffix(".unpacked")):
            copy.unlink(missing_ok=True)
        self._unfinished.remove(file)
        if changes := [change for change in file.changes if change not in self._mentioned]:
            self._mentioned.update(changes)
            say(f"{name}: {'; '.join(changes)}. SageMaker would not do this for you")
        if file.failure:
            result.failures[name] = file.failure
            say(f"{name} failed: {file.failure}")
            await asyncio.to_thread(set_aside, self._destination, name)


async def _discard(requests: Sequence[_Sent]) -> None:
    for request in requests:
        request.answer.cancel()
    for outcome in await asyncio.gather(*(r.answer for r in requests), return_exceptions=True):
        if isinstance(outcome, Answer):
            outcome.body.close()


def _cause(error: UserError | OSError) -> str:
    """Why a file failed. A full disk would fail the others too, so it is raised to end the job."""
    if is_disk_full(error):
        raise error
    return str(error)


def _explain(cause: str, request: TransformRequest) -> str:
    """The failure, with each line of the request named by its place in the file."""
    if not (batch := request.batch):
        return cause

    def renumber(match: re.Match[str]) -> str:
        index = int(match[2]) - 1
        return f"{match[1]} {batch.lines[index]}" if 0 <= index < len(batch.lines) else match[0]

    text = _LINE_OF_REQUEST.sub(renumber, cause)
    is_first = batch.records == 1 or re.search(rf"CSV line {batch.lines[0]}\b|answers to", text)
    advice = f" {header_advice()}" if request.possible_header and is_first else ""
    return f"{batch}: {text}{advice}"
