"""A request's body as it arrives, checked against the digests that came before it."""

import asyncio
import base64
import hashlib
import re
import zlib
from collections.abc import Iterator
from xml.etree import ElementTree

from aiohttp import web

from sagedock.service.errors import ServiceError

LARGEST_BODY = 5 * 2**30
_LARGEST_DOCUMENT = 4 * 2**20
_SILENCE_SECONDS = 120
_DIGESTS = {
    "Content-MD5": "md5",
    "x-amz-checksum-sha1": "sha1",
    "x-amz-checksum-sha256": "sha256",
}
_CRC = "x-amz-checksum-crc32"
_CHECKSUMS = [name for name in (_CRC, *_DIGESTS) if name.startswith("x-amz-")]


class Payload:
    """A request's body. It is made on the event loop, and read on another thread."""

    def __init__(self, request: web.BaseRequest, signed_digest: str) -> None:
        self._request, self._loop = request, asyncio.get_running_loop()
        headers = request.headers.copy()
        self.unchecked = []
        """The checksums of a whole multipart object, whose parts have been checked one by one."""
        if request.method == "POST" and "uploadId" in request.query:
            self.unchecked = [name for name in _CHECKSUMS if headers.pop(name, None)]
        self._crc = headers.get(_CRC)
        self._expected = [(kind, headers[n]) for n, kind in _DIGESTS.items() if n in headers]
        if re.fullmatch("[0-9a-f]{64}", signed_digest):
            self._expected.append(("sha256", _base64(bytes.fromhex(signed_digest))))

    def chunks(self, limit: int = LARGEST_BODY) -> Iterator[bytes]:
        """Yield the body, and raise at its end if it was not what its sender described."""
        digests = {kind: hashlib.new(kind, usedforsecurity=False) for kind, _ in self._expected}
        crc, size = 0, 0
        while True:
            if max(size, self._request.content_length or 0) > limit:
                raise ServiceError("EntityTooLarge", f"The body is over {limit:,} bytes. Split it.")
            if not (chunk := asyncio.run_coroutine_threadsafe(self._next(), self._loop).result()):
                break
            crc, size = zlib.crc32(chunk, crc), size + len(chunk)
            for digest in digests.values():
                digest.update(chunk)
            yield chunk
        found = _base64(crc.to_bytes(4))
        if self._crc not in (None, found) or any(
            _base64(digests[kind].digest()) != expected for kind, expected in self._expected
        ):
            raise ServiceError("BadDigest", "The body does not match its checksum. Send it again.")

    def document(self) -> ElementTree.Element:
        body = b"".join(self.chunks(_LARGEST_DOCUMENT))
        try:
            return ElementTree.fromstring(body or b"<Empty/>")
        except (ElementTree.ParseError, LookupError, ValueError) as error:
            raise ServiceError("MalformedXML", f"The body is not valid XML: {error}.") from None

    async def _next(self) -> bytes:
        try:
            async with asyncio.timeout(_SILENCE_SECONDS):
                return await self._request.content.readany()
        except Exception:
            raise ServiceError("IncompleteBody", "The body broke off. Send it again.") from None


def _base64(digest: bytes) -> str:
    return base64.b64encode(digest).decode()
