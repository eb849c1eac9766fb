"""One request of a transform, retried when the failure may be temporary."""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, NamedTuple

from sagedock.containers import client
from sagedock.containers.server import Server
from sagedock.events import say
from sagedock.platform.endpoints.connection import Connection, Invocation, require_success
from sagedock.platform.endpoints.errors import ModelError
from sagedock.platform.endpoints.serial import Serial
from sagedock.platform.endpoints.single_model import SingleModel
from sagedock.platform.transforms.settings import (
    MAX_MB_IN_FLIGHT,
    MIB,
    ExecutionParameters,
    TransformJob,
)
from sagedock_contract.errors import UserError

FIRST_PAUSE_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 30
_RETRYABLE_CLIENT_ERRORS = (408, 429)


class Answer(NamedTuple):
    body: IO[bytes]
    """A temporary file, which the receiver closes."""
    content_type: str


class Sender:
    def __init__(
        self, servers: Sequence[Server], job: TransformJob, parameters: ExecutionParameters
    ) -> None:
        """Several servers are called in series."""
        self._job, self._parameters = job, parameters
        self._connections = [Connection(server) for server in servers]
        models = [SingleModel(connection) for connection in self._connections]
        self._model = Serial(models, MAX_MB_IN_FLIGHT * MIB) if models[1:] else models[0]
        self._turns = asyncio.Semaphore(parameters.concurrency)

    @property
    def container_ended(self) -> bool:
        return any(each.server.ended for each in self._connections)

    async def send(self, body: bytes | Path, headers: dict[str, str], label: str) -> Answer:
        """Send a request, with retries. A UserError says why there is no answer."""
        async with self._turns:
            attempt = 0
            while True:
                attempt += 1
                try:
                    return await self._try(body, headers)
                except ModelError as error:
                    cause = _describe(error)
                    if attempt > self._job.retries or _is_final(error) or self.container_ended:
                        tries = f" (tried {attempt} times)" if attempt > 1 else ""
                        raise UserError(f"{cause}{tries}") from None
                say(f"{label}: {cause} Trying again")
                pause = FIRST_PAUSE_SECONDS * 2 ** min(attempt - 1, 10)
                await asyncio.sleep(min(pause, _LONGEST_PAUSE_SECONDS))

    async def send_once(self, body: bytes, headers: dict[str, str]) -> Answer | None:
        """Send a request with no retry. Returns None unless it succeeds."""
        async with self._turns:
            try:
                return await self._try(body, headers)
            except ModelError:
                return None

    async def aclose(self) -> None:
        for connection in self._connections:
            await connection.close()

    async def _try(self, body: bytes | Path, headers: dict[str, str]) -> Answer:
        # With no length, the body is sent in chunks, as SageMaker does when there is no limit.
        if self._parameters.payload_mb:
            size = body.stat().st_size if isinstance(body, Path) else len(body)
            headers = headers | {"Content-Length": str(size)}
        invocation = Invocation(_pieces(body), headers, self._job.timeout, ready_seconds=None)
        with ExitStack() as unless_answered:
            answer = unless_answered.enter_context(tempfile.SpooledTemporaryFile(MIB // 4))
            async with self._model.invoke(invocation) as response:
                await require_success(response)
                async for chunk in response.content.iter_any():
                    answer.write(chunk)
            unless_answered.pop_all()
        return Answer(answer, response.headers.get("Content-Type", ""))


async def _pieces(body: bytes | Path) -> AsyncIterator[bytes]:
    if isinstance(body, bytes):
        for start in range(0, len(body), MIB):
            yield body[start : start + MIB]
        return
    with body.open("rb") as file:
        while piece := file.read(MIB):
            yield piece


def _is_final(error: ModelError) -> bool:
    status = error.original_status
    return 300 <= status < 500 and status not in _RETRYABLE_CLIENT_ERRORS


def _describe(error: ModelError) -> str:
    message = client.summary(error.original_message.encode()).rstrip(".")
    status = error.original_status
    return f"The container answered {status}: {message}." if status else f"{message}."
