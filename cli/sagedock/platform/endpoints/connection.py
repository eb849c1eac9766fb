"""Concurrent requests to a serving container."""

from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from typing import Any, Protocol

import aiohttp

from sagedock.containers.server import Server
from sagedock.platform.endpoints.errors import ModelError

_MAX_ERROR_BYTES = 1 << 16


@dataclass(frozen=True)
class Invocation:
    body: Any
    """Bytes, or an open file."""
    headers: Mapping[str, str]
    seconds: float | None
    """How long the container may take to answer."""
    ready_seconds: float | None
    """How long to wait, before that, for the model to load."""


class Models(Protocol):
    """What stands behind an endpoint: one model, or a store of them."""

    @property
    def loaded(self) -> list[str]: ...

    @property
    def loading(self) -> list[str]: ...

    def invoke(
        self, invocation: Invocation
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]: ...

    async def close(self) -> None: ...


class Connection:
    def __init__(self, server: Server) -> None:
        self.server = server
        self._session = aiohttp.ClientSession(
            # gunicorn closes an idle connection after 2 s, and a POST cannot be sent twice.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=1),
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type"),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
        )

    @asynccontextmanager
    async def request(
        self, method: str, path: str, seconds: float | None, **options: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Send a request. A late or broken answer raises ModelError, even while it is read."""
        if self._session.closed:
            raise ModelError(0, "The container has ended.")
        try:
            async with self._session.request(
                method,
                self.server.url + path,
                timeout=aiohttp.ClientTimeout(total=seconds),
                allow_redirects=False,
                **options,
            ) as response:
                yield response
        except TimeoutError as error:
            raise ModelError(0, f"The container did not answer within {seconds} s.") from error
        except aiohttp.ClientError as error:
            raise ModelError(0, f"The container gave no whole answer: {error}") from error

    def send(
        self, path: str, invocation: Invocation
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        seconds = self.server.time_limit(invocation.seconds)
        return self.request("POST", path, seconds, data=invocation.body, headers=invocation.headers)

    async def close(self) -> None:
        await self._session.close()


async def read_up_to(stream: aiohttp.StreamReader, limit: int) -> bytes:
    """All of the stream, or else enough of it to show that it is longer than the limit."""
    chunks, size = [], 0
    while size <= limit and (chunk := await stream.readany()):
        chunks.append(chunk)
        size += len(chunk)
    return b"".join(chunks)


async def require_success(response: aiohttp.ClientResponse) -> None:
    if response.status >= 300:
        message = await read_up_to(response.content, _MAX_ERROR_BYTES)
        raise ModelError(response.status, message.decode(errors="replace"))
