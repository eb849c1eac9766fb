"""Blocks requests from web pages, and limits the memory that request bodies use."""

import asyncio
import ipaddress
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from aiohttp import web

from sagedock.platform.endpoints.connection import read_up_to
from sagedock.platform.endpoints.errors import (
    AccessDeniedException,
    ServiceUnavailable,
    ValidationError,
)
from sagedock.wording import option

MAX_BUFFERED_BYTES = 256 * 2**20
UPLOAD_SECONDS = 120
# Nobody can register a name under these. Docker's and Podman's names for the host are among them.
_PRIVATE_SUFFIXES = (".internal", ".local", ".localdomain", ".home.arpa")


class BrowserGuard:
    """Refuses web pages, which can post to any port, and by DNS rebinding can read from it."""

    def __init__(self, host: str | None, address: str) -> None:
        # `host` is as the user gave it, where the user may choose. `address` is its value.
        self._host = (host or address).lower()
        self._is_loopback = ipaddress.ip_address(address).is_loopback
        naming = f", or give that name as {option('host')}" if host else ""
        self._fix = f"Call it by its address{naming}."

    def check(self, request: web.BaseRequest) -> None:
        headers = request.headers
        host = headers.get("Host", "").lower()
        origin, site = headers.get("Origin"), headers.get("Sec-Fetch-Site")
        if origin not in (None, f"http://{host}") or site not in (None, "none", "same-origin"):
            raise AccessDeniedException("Web pages may not call this endpoint. Call from a server.")
        name = host[1:].partition("]")[0] if host[:1] == "[" else host.partition(":")[0].rstrip(".")
        if name in ("", self._host) or f".{name}".endswith(".localhost") or _is_address(name):
            return
        # A browser names its origin in every POST, but not in a GET from the same origin.
        reads_as_a_browser = request.method != "POST" and (
            "Referer" in headers or headers.get("User-Agent", "").startswith("Mozilla/")
        )
        is_public = "." in name and not name.endswith(_PRIVATE_SUFFIXES)
        # On a wider address, other machines' names for this one cannot be known.
        is_foreign = self._is_loopback and is_public and name != socket.gethostname().lower()
        if origin or site or reads_as_a_browser or is_foreign:
            raise AccessDeniedException(f"This endpoint is not {name[:100]!r}. {self._fix}")


class BodyBudget:
    """Leaves a body unread until there is memory for it."""

    def __init__(self) -> None:
        self._held = 0
        self._freed = asyncio.Event()

    @asynccontextmanager
    async def read(
        self, request: web.BaseRequest, limit: int, seconds: float | None
    ) -> AsyncIterator[bytes]:
        """Read the body and hold its room, for which it may wait `seconds`."""
        size = limit if request.content_length is None else request.content_length
        if size > limit:
            raise _too_large(limit)
        await self._await_room(size, seconds)
        self._held += size
        try:
            body = await _receive(request, limit)
            self._free(size - len(body))
            size = len(body)
            yield body
        finally:
            self._free(size)

    async def _await_room(self, size: int, seconds: float | None) -> None:
        try:
            async with asyncio.timeout(seconds):
                while self._held and self._held + size > MAX_BUFFERED_BYTES:
                    await self._freed.wait()
        except TimeoutError:
            raise ServiceUnavailable(
                "Too many large requests are in progress. Retry later."
            ) from None

    def _free(self, size: int) -> None:
        self._held -= size
        self._freed.set()
        self._freed = asyncio.Event()


async def _receive(request: web.BaseRequest, limit: int) -> bytes:
    try:
        # A sender who stalls must not keep its room for ever.
        async with asyncio.timeout(UPLOAD_SECONDS):
            body = await read_up_to(request.content, limit)
    except TimeoutError:
        raise ValidationError(f"The body did not arrive within {UPLOAD_SECONDS} s.") from None
    if len(body) > limit:
        raise _too_large(limit)
    return body


def _too_large(limit: int) -> ValidationError:
    return ValidationError(f"The body is larger than {limit:,} bytes. Send less at a time.")


def _is_address(name: str) -> bool:
    with suppress(ValueError):
        return bool(ipaddress.ip_address(name).version)
    return False
