"""The `aws-chunked` encoding: chunks that each give their size, and then headers that trail."""

import hashlib
import io
import re
from collections.abc import Generator, Iterable, Iterator, Mapping
from typing import Any

from sagedock.service.errors import ServiceError
from sagedock.service.protocol.signatures import ChunkSignatures

UNSIGNED = "STREAMING-UNSIGNED-PAYLOAD-TRAILER"
SIGNED = ("STREAMING-AWS4-HMAC-SHA256-PAYLOAD", "STREAMING-AWS4-HMAC-SHA256-PAYLOAD-TRAILER")
DECODED_LENGTH, TRAILER = "x-amz-decoded-content-length", "x-amz-trailer"
_HEAD = re.compile(rb"([0-9a-fA-F]{1,16})(?:;chunk-signature=([0-9a-f]{64}))?\r\n")
_LONGEST_HEAD, _LONGEST_TRAILER = 128, 4096
_PIECE_BYTES = 1 << 18


def decode(
    body: Iterable[bytes], length: int, signatures: ChunkSignatures | None
) -> Generator[bytes, None, dict[str, str]]:
    """Yield the content, which must have that length, and return the trailing headers."""
    stream = io.BufferedReader(_Stream(iter(body)), _PIECE_BYTES)
    while True:
        if not (head := _HEAD.fullmatch(stream.readline(_LONGEST_HEAD))):
            raise _malformed("a chunk does not begin with its size")
        size = left = int(head[1], 16)
        if size > length or (length and not size):
            raise _malformed(f"the chunks do not add up to {DECODED_LENGTH}")
        length, digest = length - size, hashlib.sha256()
        while left:
            if not (piece := stream.read(min(left, _PIECE_BYTES))):
                raise _malformed("it ends inside a chunk")
            left -= len(piece)
            if signatures:
                digest.update(piece)
            yield piece
        if signatures:
            signatures.verify_chunk(digest.hexdigest(), (head[2] or b"").decode())
        if not size:
            return _trailer(stream.read(_LONGEST_TRAILER + 1), signatures)
        if stream.read(2) != b"\r\n":
            raise _malformed("a chunk is longer than it says")


def encode(content: Iterable[bytes], trailer: Mapping[str, str]) -> Iterator[bytes]:
    """Unsigned chunks. `trailer` is read only once the content has ended."""
    stream = io.BufferedReader(_Stream(iter(content)))
    while piece := stream.read(_PIECE_BYTES):  # S3 refuses a small chunk, unless it is the last
        yield b"%x\r\n%b\r\n" % (len(piece), piece)
    lines = "".join(f"{name}:{value}\r\n" for name, value in trailer.items())
    yield f"0\r\n{lines}\r\n".encode()


def without_encoding(headers: Mapping[str, str]) -> dict[str, str]:
    """The headers of the content, from those of its chunks. Their names are in lower case."""
    kept = dict(headers)
    if "aws-chunked" in kept.get("content-encoding", ""):
        listed = [each.strip() for each in kept.pop("content-encoding").split(",")]
        if others := [each for each in listed if each != "aws-chunked"]:
            kept["content-encoding"] = ",".join(others)
    return kept


def _trailer(text: bytes, signatures: ChunkSignatures | None) -> dict[str, str]:
    # Clients differ in how they end these lines, and in the blank ones between.
    lines = [line.partition(b":") for line in text.splitlines() if line]
    if len(text) > _LONGEST_TRAILER or not text.isascii() or not all(each[1] for each in lines):
        raise _malformed("what follows the last chunk is not a few headers")
    headers = {name.decode().lower(): value.decode().strip() for name, _, value in lines}
    signature = headers.pop("x-amz-trailer-signature", "")
    if signatures and headers:
        signatures.verify_trailer(headers, signature)
    return headers


def _malformed(cause: str) -> ServiceError:
    return ServiceError("IncompleteBody", f"The body is not aws-chunked: {cause}. Send it again.")


class _Stream(io.RawIOBase):
    """Pieces of any size, as a file."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces, self._rest = filter(None, pieces), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._pieces, b""))
        size = min(len(buffer), len(rest))
        buffer[:size], self._rest = rest[:size], rest[size:]
        return size
