"""Asynchronous invocations: accepted at once, and answered later in a folder or in S3."""

import asyncio
import os
import re
import tempfile
import time
import uuid
from collections import deque
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any

from sagedock.events import say
from sagedock.platform.endpoints import async_inputs, headers
from sagedock.platform.endpoints.async_calls import AsyncCall, CallStore
from sagedock.platform.endpoints.connection import Invocation, require_success
from sagedock.platform.endpoints.deployment import Deployment
from sagedock.platform.endpoints.errors import ServiceUnavailable, ValidationError
from sagedock.platform.endpoints.spec import AsyncSpec
from sagedock.storage import s3
from sagedock_contract.errors import UserError

MAX_QUEUED = 1000
RETRY_SECONDS = 5
_AT_ONCE = 4
_INPUT = r"s3://[^/]+/.+|/[^\0]+"


class AsyncQueue:
    """Gives each call of an endpoint one outcome. It outlives updates, and its store a kill."""

    def __init__(self, store: CallStore, choose: Callable[[], Deployment]) -> None:
        self._store, self._choose = store, choose
        # A call that outlives its spec is the service's, whose callers may read all of S3.
        self._spec = AsyncSpec("", async_inputs.ALL_OF_S3)
        self._report: Callable[[str], None] = say
        self._waiting: deque[AsyncCall] = deque()
        self._recovered: set[str] = set()
        self._outputs: set[str] = set()
        """Where the calls that have no outcome yet will answer."""
        self._tasks: set[asyncio.Task[None]] = set()
        self._running = self._at_once = 0
        self._is_postponed = self._is_closed = False
        self._ending = asyncio.Event()

    def recover(self) -> None:
        """Queue the calls that are in the store already. This blocks."""
        self._waiting.extend(self._store.load())
        self._recovered = {call.id for call in self._waiting}
        self._outputs = {call.output for call in self._waiting}

    def open(self, spec: AsyncSpec | None, report: Callable[[str], None]) -> None:
        """Begin to answer, or go on under a new spec."""
        self._spec, self._report = spec or self._spec, report
        self._at_once = self._spec.at_once or _AT_ONCE
        self._advance()

    def postpone(self) -> None:
        """Begin no more calls, and leave in the store each that gets no answer from now on."""
        self._is_postponed = True

    async def accept(self, received: Mapping[str, str], body: bytes) -> AsyncCall:
        """Check a call, and return once it is stored."""
        if self._is_closed:
            raise ServiceUnavailable("The endpoint has stopped.")
        if len(self._outputs) >= MAX_QUEUED:
            raise ServiceUnavailable(f"{MAX_QUEUED} invocations are waiting. Retry later.")
        call = _parse(received, body, self._spec)
        is_local = not s3.is_address(call.output)
        if call.output in self._outputs or (is_local and os.path.lexists(call.output)):
            raise ValidationError(f"{call.output} is taken. Give another Filename, or none.")
        self._outputs.add(call.output)
        await asyncio.shield(self._spawn(self._enqueue(call)))  # its caller may leave meanwhile
        return call

    async def drain(self) -> None:
        """Wait for the outcome of each call that is not postponed."""
        self._ending.set()
        while self._tasks:
            await asyncio.wait(self._tasks)

    async def close(self) -> None:
        """Fail the calls that are left, unless they are postponed. The containers have ended."""
        self._is_closed, self._at_once = True, _AT_ONCE
        self._advance()
        await self.drain()

    async def _enqueue(self, call: AsyncCall) -> None:
        try:
            await asyncio.to_thread(self._store.add, call)
        except OSError:
            self._outputs.discard(call.output)
            raise
        self._waiting.append(call)
        self._advance()

    def _advance(self) -> None:
        while self._waiting and self._running < self._at_once and not self._is_postponed:
            self._running += 1
            self._spawn(self._run(self._waiting.popleft()))

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Start a task. None is ever cancelled, since its thread might still write an outcome."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _run(self, call: AsyncCall) -> None:
        cause = None
        try:
            is_old = call.id in self._recovered
            if not (is_old and await asyncio.to_thread(self._store.remove_if_settled, call)):
                await self._answer(call)
        except Exception as error:  # whatever it is, the caller is waiting for an outcome
            cause = str(error) or repr(error)
        self._running -= 1
        self._advance()
        if cause and not self._is_postponed:
            await self._fail(call, cause)
        self._outputs.discard(call.output)

    async def _answer(self, call: AsyncCall) -> None:
        if self._is_closed:
            raise UserError("The endpoint stopped before it could answer.")
        if time.time() > call.expires:
            raise UserError("The request expired in the queue. Raise RequestTTLSeconds.")
        with tempfile.TemporaryFile() as download, tempfile.TemporaryFile() as answer:
            passed = dict(call.headers)
            if call.location:
                fetch, root = async_inputs.fetch, self._spec.inputs
                storage = self._store.storage
                # The SDK names the type only on the object.
                if stored := await asyncio.to_thread(fetch, call.location, root, download, storage):
                    passed.setdefault("Content-Type", stored)
            invocation = Invocation(call.body or download, passed, call.seconds, ready_seconds=None)
            with (deployment := self._choose()).serving():
                async with deployment.models.invoke(invocation) as response:
                    await require_success(response)
                    async for chunk in response.content.iter_any():
                        answer.write(chunk)
            content_type = response.headers.get("Content-Type", async_inputs.NO_TYPE)
            await asyncio.to_thread(self._store.answer, call, answer, content_type)
        self._report(f"{call.inference_id}: answered in {call.output}")

    async def _fail(self, call: AsyncCall, cause: str) -> None:
        """Write the failure, and keep trying while the endpoint runs: a disk may be full."""
        self._report(f"{call.inference_id}: failed: {cause}")
        is_first = True
        while True:
            is_last = self._ending.is_set()
            try:
                await asyncio.to_thread(self._store.fail, call, cause)
                return
            except (UserError, OSError) as error:
                if is_first or is_last:
                    self._report(f"{call.inference_id}: its failure is not written: {error}")
            if is_last:
                return
            is_first = False
            with suppress(TimeoutError):
                await asyncio.wait_for(self._ending.wait(), RETRY_SECONDS)


def _parse(received: Mapping[str, str], body: bytes, spec: AsyncSpec) -> AsyncCall:
    passed = headers.for_container(received, prefixed=("Content-Type", "Accept"))
    address = _text(received, "InputLocation", _INPUT, 1024, "an s3:// object or a full path")
    if bool(address) == bool(body):
        raise ValidationError("Give either InputLocation or Body.")
    stem, now = str(uuid.uuid4()), time.time()
    folder = _text(received, "S3OutputPathExtension", r"[\w!.*'()/-]+", 512, "a relative path")
    name = _text(received, "Filename", r"[a-zA-Z0-9][\w.-]*", 32, "a file's name")
    place = "/".join([spec.output.rstrip("/"), *PurePosixPath(folder.lstrip("/")).parts])
    failure = f"{(spec.failures or place).rstrip('/')}/{stem}-error.out"
    call = AsyncCall(
        id=stem,
        inference_id=passed.setdefault(headers.INFERENCE_ID, stem),
        location=address and async_inputs.permitted(address, spec.inputs),
        body=body,
        headers=passed,
        seconds=_seconds(received, "InvocationTimeoutSeconds", 1, 3600, default=900),
        accepted=now,
        expires=now + _seconds(received, "RequestTTLSeconds", 60, 21600, default=21600),
        output=f"{place}/{name or f'{stem}.out'}",
        failure=failure if spec.writes_failures else "",
    )
    if not s3.is_address(place):
        if not async_inputs.is_within(place, spec.output):
            raise ValidationError("S3OutputPathExtension leads through a link. Give another.")
        try:
            os.makedirs(place, exist_ok=True)
        except OSError as error:  # not even a failure could be written there
            raise ValidationError(f"Cannot make the folder {place}: {error.strerror}.") from None
    return call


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
