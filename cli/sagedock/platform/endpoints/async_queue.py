"""Asynchronous invocations: accepted at once, and answered later in a folder or in S3."""

import asyncio
import io
import os
import re
import shutil
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Any

from sagedock.containers import quotas
from sagedock.platform.endpoints import headers
from sagedock.platform.endpoints.async_inputs import is_within, permitted
from sagedock.platform.endpoints.connection import Invocation, Models, require_success
from sagedock.platform.endpoints.errors import PlatformError, ServiceUnavailable, ValidationError
from sagedock.storage import s3
from sagedock_contract import aws
from sagedock_contract.errors import UserError
from sagedock_contract.files import published

MAX_QUEUED = 1000
_AT_ONCE = 4
_INPUT = r"s3://[^/]+/.+|/[^\0]+"
_NO_TYPE = "binary/octet-stream"  # as S3 says it


@dataclass(frozen=True)
class _Queued:
    inference_id: str
    source: str | bytes
    """An address in S3, a file's path, or the body itself."""
    headers: Mapping[str, str]
    seconds: int
    expires: float
    output: str
    failure: str


class AsyncQueue:
    def __init__(
        self,
        models: Models,
        destination: str,
        report: Callable[[str], None],
        *,
        inputs: str,
        failures: str | None = None,
        at_once: int | None = None,
    ) -> None:
        """It reads only below `inputs`. Failures go beside the answers, or below `failures`."""
        self._models, self._report, self._inputs = models, report, inputs
        self._failures = (failures or "").rstrip("/")
        self._in_s3 = s3.is_address(destination)
        self._destination = destination.rstrip("/") if self._in_s3 else Path(destination).absolute()
        self._turns = asyncio.Semaphore(at_once or _AT_ONCE)
        self._tasks: dict[str, asyncio.Task[None]] = {}
        """By where each will answer."""
        self._client: Any = None
        self._client_lock = threading.Lock()

    def accept(self, received: Mapping[str, str], body: bytes) -> _Queued:
        passed = headers.for_container(received, prefixed=("Content-Type", "Accept"))
        address = _text(received, "InputLocation", _INPUT, 1024, "an s3:// object or a full path")
        if bool(address) == bool(body):
            raise ValidationError("Give either InputLocation or Body.")
        if len(self._tasks) >= MAX_QUEUED:
            raise ServiceUnavailable(f"{MAX_QUEUED} invocations are waiting. Retry later.")
        stem = uuid.uuid4()
        folder = _text(received, "S3OutputPathExtension", r"[\w!.*'()/-]+", 512, "a relative path")
        name = _text(received, "Filename", r"[a-zA-Z0-9][\w.-]*", 32, "a file's name")
        place = "/".join([str(self._destination), *PurePosixPath(folder.lstrip("/")).parts])
        queued = _Queued(
            inference_id=passed.setdefault(headers.INFERENCE_ID, str(stem)),
            source=permitted(address, self._inputs) if address else body,
            headers=passed,
            seconds=_seconds(received, "InvocationTimeoutSeconds", 1, 3600, default=900),
            expires=time.monotonic() + _seconds(received, "RequestTTLSeconds", 60, 21600, 21600),
            output=f"{place}/{name or f'{stem}.out'}",
            failure=f"{self._failures or place}/{stem}-error.out",
        )
        if queued.output in self._tasks or (not self._in_s3 and os.path.lexists(queued.output)):
            raise ValidationError(f"{queued.output} is taken. Give another Filename, or none.")
        if not self._in_s3 and not is_within(place, self._destination):
            raise ValidationError("S3OutputPathExtension leads through a link. Give another.")
        task = self._tasks[queued.output] = asyncio.create_task(self._run(queued))
        task.add_done_callback(lambda _: self._tasks.pop(queued.output))
        return queued

    async def drain(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks.values())

    async def close(self) -> None:
        for task in self._tasks.values():
            task.cancel()
        await self.drain()

    async def _run(self, queued: _Queued) -> None:
        try:
            async with self._turns:
                await self._answer(queued)
        except (PlatformError, UserError, OSError) as error:
            await self._record_failure(queued, str(error))
        except asyncio.CancelledError:
            await self._record_failure(queued, "The endpoint stopped before it could answer.")
            raise
        else:
            self._report(f"{queued.inference_id}: answered in {queued.output}")

    async def _answer(self, queued: _Queued) -> None:
        if time.monotonic() > queued.expires:
            raise UserError("The request expired in the queue. Raise RequestTTLSeconds.")
        with tempfile.TemporaryFile() as download, tempfile.TemporaryFile() as answer:
            body: bytes | IO[bytes] = download
            passed = dict(queued.headers)
            if isinstance(queued.source, bytes):
                body = queued.source
            elif not s3.is_address(queued.source):
                await asyncio.to_thread(self._copy, queued.source, download)
            else:
                # The SDK names the type only on the object.
                if stored := await asyncio.to_thread(self._download, queued.source, download):
                    passed.setdefault("Content-Type", stored)
            invocation = Invocation(body, passed, queued.seconds, ready_seconds=None)
            async with self._models.invoke(invocation) as response:
                await require_success(response)
                async for chunk in response.content.iter_any():
                    answer.write(chunk)
            content_type = response.headers.get("Content-Type", _NO_TYPE)
            await asyncio.to_thread(self._save, answer, queued.output, content_type)

    async def _record_failure(self, queued: _Queued, cause: str) -> None:
        self._report(f"{queued.inference_id}: failed: {cause}")
        try:
            text = io.BytesIO(cause.encode())
            await asyncio.to_thread(self._save, text, queued.failure, "text/plain")
        except (UserError, OSError) as error:
            self._report(str(error))

    def _download(self, address: str, file: IO[bytes]) -> str | None:
        """Returns the object's content type, if it was given one."""
        bucket, key = aws.split_s3_address(address)
        with aws.explained(f"download {address}"):
            found = self._s3().get_object(Bucket=bucket, Key=key)
            with found["Body"] as body:
                if found["ContentLength"] > quotas.ASYNC_PAYLOAD_BYTES:
                    raise _too_large(address)
                shutil.copyfileobj(body, file)
        file.seek(0)
        return None if found.get("ContentType", _NO_TYPE) == _NO_TYPE else str(found["ContentType"])

    def _copy(self, path: str, file: IO[bytes]) -> None:
        if not os.path.isfile(path):
            raise UserError(f"There is no file {path}. Check InputLocation.")
        with open(path, "rb") as source:
            # A link may have taken its place since it was accepted, so check what was opened.
            opened = os.fstat(source.fileno())
            if not os.path.samestat(opened, os.lstat(permitted(path, self._inputs))):
                raise UserError(f"{path} was replaced while it was opened. Call again.")
            if opened.st_size > quotas.ASYNC_PAYLOAD_BYTES:
                raise _too_large(path)
            shutil.copyfileobj(source, file)
        file.seek(0)

    def _save(self, file: IO[bytes], location: str, content_type: str) -> None:
        """A caller chooses the name, so nothing is ever replaced."""
        file.seek(0)
        if self._in_s3:
            bucket, key = aws.split_s3_address(location)
            with aws.explained(f"upload to {location}"):
                # The SDK chooses how to decode the answer by the object's type.
                self._s3().put_object(
                    Bucket=bucket, Key=key, Body=file, ContentType=content_type, IfNoneMatch="*"
                )
            return
        path = Path(location)
        path.parent.mkdir(parents=True, exist_ok=True)
        with published(path) as copy:  # callers poll for it, so it must appear whole
            shutil.copyfileobj(file, copy)
            if os.path.lexists(path):
                raise UserError(f"{path} is taken. Give another Filename, or none.")

    def _s3(self) -> Any:
        """A client is safe to share between threads, but not to create in several."""
        with self._client_lock:
            self._client = self._client or s3.client()
        return self._client


def _too_large(location: str) -> UserError:
    return UserError(f"{location} is larger than 1 GB. Split it.")


def _text(received: Mapping[str, str], name: str, pattern: str, longest: int, what: str) -> str:
    text = received.get(headers.PREFIX + name, "")
    valid = len(text) <= longest and re.fullmatch(pattern, text, re.ASCII)
    if text and (not valid or ".." in text.split("/")):
        raise ValidationError(f"{name} must be {what} of at most {longest} characters.")
    return text


def _seconds(received: Mapping[str, str], name: str, least: int, most: int, default: int) -> int:
    with suppress(ValueError):
        if least <= (seconds := int(received.get(headers.PREFIX + name, default))) <= most:
            return seconds
    raise ValidationError(f"{name} must be a whole number from {least} to {most}.")
