"""S3's checksums: of a body, of an object made of parts, and how requests and answers hold them."""

import base64
import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

# Not awscrt, whose mere presence changes how the user's boto3 signs and transfers.
import anycrc

from sagedock.service.errors import ServiceError

PREFIX = "x-amz-checksum-"
ALGORITHM, TYPE, MODE = f"{PREFIX}algorithm", f"{PREFIX}type", f"{PREFIX}mode"
DEFAULT = "crc64nvme"
"""What S3 computes for an object that came with none."""
_CRCS = {"crc32": ("CRC32", 4), "crc32c": ("CRC32C", 4), "crc64nvme": ("CRC64-NVME", 8)}
_ALGORITHMS = (*_CRCS, "md5", "sha1", "sha256", "sha512")


class Digests:
    """Several checksums of one body, computed as it passes."""

    def __init__(self, algorithms: Iterable[str]) -> None:
        self._digests = {name: _new(name) for name in algorithms}

    def __getitem__(self, algorithm: str) -> str:
        return encoded(self._digests[algorithm].digest())

    def passing(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            for digest in self._digests.values():
                digest.update(chunk)
            yield chunk


def algorithm_named(name: str) -> str:
    if (algorithm := name.strip().lower().removeprefix(PREFIX)) not in _ALGORITHMS:
        known = ", ".join(_ALGORITHMS).upper()
        message = f"sagedock cannot compute the checksum {algorithm[:40]!r}. Use one of {known}."
        raise ServiceError("NotImplemented", message, 501)
    return algorithm


def in_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """The checksums that these hold, by algorithm."""
    return {
        algorithm_named(name): value
        for name, value in headers.items()
        if name.lower().startswith(PREFIX) and name.lower() not in (ALGORITHM, TYPE, MODE)
    }


def as_headers(checksums: Mapping[str, str]) -> dict[str, str]:
    return {PREFIX + algorithm: value for algorithm, value in checksums.items()}


def as_fields(checksums: Mapping[str, str]) -> dict[str, str]:
    return {f"Checksum{algorithm.upper()}": value for algorithm, value in checksums.items()}


def type_of(checksums: Mapping[str, str]) -> str | None:
    """A composite checksum ends in a hyphen and the number of its parts."""
    return next(
        ("COMPOSITE" if "-" in each else "FULL_OBJECT" for each in checksums.values()), None
    )


def of_parts(algorithm: str, is_composite: bool, parts: Sequence[tuple[str, int]]) -> str:
    """An object's checksum, from the checksum and the size of each part."""
    digest = _new(algorithm)
    for checksum, size in parts:
        if is_composite:
            digest.update(base64.b64decode(checksum))
        else:
            digest.append(base64.b64decode(checksum), size)
    return encoded(digest.digest()) + (f"-{len(parts)}" if is_composite else "")


def encoded(digest: bytes) -> str:
    return base64.b64encode(digest).decode()


def mismatch(algorithm: str) -> ServiceError:
    message = f"The body does not match its {algorithm.upper()} checksum. Send it again."
    return ServiceError("BadDigest", message)


class _Crc:
    """A CRC with the methods of hashlib's digests."""

    def __init__(self, model: str, size: int) -> None:
        self._model, self._size, self._value = anycrc.Model(model), size, 0

    def update(self, chunk: bytes) -> None:
        self._value = self._model.calc(chunk, self._value)

    def append(self, digest: bytes, size: int) -> None:
        """As `update`, for bytes of which only the CRC and the number are known."""
        self._value = self._model.combine(self._value, int.from_bytes(digest), size)

    def digest(self) -> bytes:
        return self._value.to_bytes(self._size)


def _new(algorithm: str) -> Any:
    if algorithm in _CRCS:
        return _Crc(*_CRCS[algorithm])
    return hashlib.new(algorithm, usedforsecurity=False)
