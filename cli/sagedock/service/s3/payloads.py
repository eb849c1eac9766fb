"""A request's body as it arrives, checked against the digests that came before and after it."""

import asyncio
import re
from collections.abc import Iterator
from xml.etree import ElementTree

from sagedock.service.errors import ServiceError
from sagedock.service.protocol.signatures import ChunkSignatures, Signature
from sagedock.service.s3 import checksums, chunked

LARGEST_BODY = 5 * 2**30
_LARGEST_DOCUMENT = 4 * 2**20
_SILENCE_SECONDS = 120


class Payload:
    """A request's body. It is made on the event loop, and read on another thread."""

    def __init__(self, signature: Signature, signed_digest: str) -> None:
        request = self._request = signature.request
        self._signature, self._signed_digest = signature, signed_digest
        self._loop = asyncio.get_running_loop()
        # The request that completes an upload gives the checksum of the object, not its own.
        is_completion = request.method == "POST" and "uploadId" in request.query
        self._given = {} if is_completion else checksums.in_headers(request.headers)
        announced = request.headers.get(chunked.TRAILER, "").split(",")
        self._trailing = [checksums.algorithm_named(name) for name in announced if name]
        self.algorithms = [*self._given, *self._trailing]
        """Those of the checksums that the sender gives."""
        self.checksums: dict[str, str] = {}
        """By algorithm, once the body has been read."""
        self.trailer: dict[str, str] = {}
        """The headers that followed the body, once it has been read."""

    def chunks(self, *also: str, limit: int = LARGEST_BODY) -> Iterator[bytes]:
        """Yield the body, and raise at its end if it was not what its sender described.

        `also` names checksums to compute beside the sender's.
        """
        expected = list(self._given.items())
        if md5 := self._request.headers.get("Content-MD5"):
            expected.append(("md5", md5))
        if re.fullmatch("[0-9a-f]{64}", self._signed_digest):
            expected.append(("sha256", checksums.encoded(bytes.fromhex(self._signed_digest))))
        digests = checksums.Digests({*dict(expected), *self._trailing, *also})
        is_chunked = self._signed_digest.startswith("STREAMING-")
        yield from digests.passing(self._decoded(limit) if is_chunked else self._plain(limit))
        if self.trailer.keys() != {checksums.PREFIX + name for name in self._trailing}:
            message = f"The headers after the body must be those that {chunked.TRAILER} names."
            raise ServiceError("MalformedTrailerError", message)
        for algorithm, value in [*expected, *checksums.in_headers(self.trailer).items()]:
            if digests[algorithm] != value:
                raise checksums.mismatch(algorithm)
        self.checksums = {name: digests[name] for name in (*self.algorithms, *also)}

    def document(self) -> ElementTree.Element:
        body = b"".join(self.chunks(limit=_LARGEST_DOCUMENT))
        try:
            return ElementTree.fromstring(body or b"<Empty/>")
        except (ElementTree.ParseError, LookupError, ValueError) as error:
            raise ServiceError("MalformedXML", f"The body is not valid XML: {error}.") from None

    def _plain(self, limit: int) -> Iterator[bytes]:
        _require_within(self._request.content_length or 0, limit)
        size = 0
        for chunk in self._received():
            _require_within(size := size + len(chunk), limit)
            yield chunk

    def _decoded(self, limit: int) -> Iterator[bytes]:
        if (form := self._signed_digest) not in (chunked.UNSIGNED, *chunked.SIGNED):
            message = f"sagedock does not support {form[:100]}. Sign with version 4."
            raise ServiceError("NotImplemented", message, 501)
        length = self._request.headers.get(chunked.DECODED_LENGTH, "")
        if not re.fullmatch("[0-9]{1,20}", length):
            message = f"Give the size of an aws-chunked body in {chunked.DECODED_LENGTH}."
            raise ServiceError("MissingContentLength", message, 411)
        _require_within(int(length), limit)
        signatures = ChunkSignatures(self._signature) if form in chunked.SIGNED else None
        self.trailer |= yield from chunked.decode(self._received(), int(length), signatures)

    def _received(self) -> Iterator[bytes]:
        while chunk := asyncio.run_coroutine_threadsafe(self._next(), self._loop).result():
            yield chunk

    async def _next(self) -> bytes:
        try:
            async with asyncio.timeout(_SILENCE_SECONDS):
                return await self._request.content.readany()
        except Exception:
            raise ServiceError("IncompleteBody", "The body broke off. Send it again.") from None


def _require_within(size: int, limit: int) -> None:
    if size > limit:
        raise ServiceError("EntityTooLarge", f"The body is over {limit:,} bytes. Split it.")
