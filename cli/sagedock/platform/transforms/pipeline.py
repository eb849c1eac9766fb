"""Sends requests ahead, within and across files, and writes their answers in order."""

import asyncio
import os
import re
import shutil
import uuid
from collections import deque
from dataclasses import dataclass
from pathlib import Path

from sagedock.events import say
from sagedock.platform.transforms import answers
from sagedock.platform.transforms.inputs import SUFFIX, Input
from sagedock.platform.transforms.outputs import Destination
from sagedock.platform.transforms.progress import Progress
from sagedock.platform.transforms.requests import Request, Requests, header_advice
from sagedock.platform.transforms.sender import Answer, Sender
from sagedock.platform.transforms.settings import TransformJob, Tuning
from sagedock_contract.errors import UserError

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
    request: Request
    answer: asyncio.Task[Answer]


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
        self._requests: deque[_Sent] = deque()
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
        changes: dict[str, None] = {}
        requests = Requests(source, self._job, self._tuning, changes.setdefault)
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
                sending = self._sender.send(request.body, headers | request.headers, label)
                self._requests.append(_Sent(file, request, asyncio.create_task(sending)))
                file.unanswered += 1
                await self._collect(leaving=self._tuning.concurrency)
                if file.failure:
                    break
        except (UserError, OSError) as error:
            file.failure = file.failure or str(error)
        file.reading = False
        await self._finish_if_done(file)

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

    async def _write(self, sent: _Sent) -> None:
        file, request = sent.file, sent.request
        try:
            answer = await sent.answer
            await asyncio.to_thread(self._append, file, request, answer)
        except (UserError, OSError) as error:
            file.failure = _explain(error, request)
        else:
            body = request.body
            size = len(body) if isinstance(body, bytes) else body.stat().st_size
            self._progress.advance(request.records, size, file.source.name, request.share)

    def _append(self, file: _File, request: Request, answer: Answer) -> None:
        processing, batch = file.requests.processing, request.batch
        # Not "ab", which would make a draft again that an interruption has just removed.
        with answer.body as body, file.draft.open("r+b") as draft:
            draft.seek(0, os.SEEK_END)
            size = body.tell()
            body.seek(0)
            if batch and processing and processing.rewrites_answers:
                processing.finish(batch, body, draft)
                return
            if batch and file.source.split and not self._tuning.single_record:
                if (warning := answers.compare(request, answer)) and not file.warned:
                    file.warned = True
                    say(f"{file.source.name}, {batch}: {warning}")
                body.seek(0)
            shutil.copyfileobj(body, draft)
            body.seek(max(size - 1, 0))
            ends_lines = self._job.assemble == "line" if self._job.assemble else file.source.split
            if ends_lines and body.read(1) != b"\n":
                draft.write(b"\n")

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
        for copy in (file.download, file.download.with_suffix(".unpacked")):
            copy.unlink(missing_ok=True)
        self._unfinished.remove(file)
        if changes := [change for change in file.changes if change not in self._mentioned]:
            self._mentioned.update(changes)
            say(f"{name}: {'; '.join(changes)}. SageMaker would not do this for you")
        if file.failure:
            result.failures[name] = file.failure
            say(f"{name} failed: {file.failure}")
            if self._destination.holds(name):
                say(f"{name}{SUFFIX} is from an earlier run")


def _explain(error: Exception, request: Request) -> str:
    """The failure, with each line of the request named by its place in the file."""
    if not (batch := request.batch):
        return str(error)

    def renumber(match: re.Match[str]) -> str:
        index = int(match[2]) - 1
        return f"{match[1]} {batch.lines[index]}" if 0 <= index < len(batch.lines) else match[0]

    text = _LINE_OF_REQUEST.sub(renumber, str(error))
    is_first = batch.records == 1 or re.search(rf"CSV line {batch.lines[0]}\b", text)
    advice = f" {header_advice()}" if request.opens_with_words and is_first else ""
    return f"{batch}: {text}{advice}"
