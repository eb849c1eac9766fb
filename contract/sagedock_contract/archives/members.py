"""What an archive's reader yields, and the limits on how much it may yield."""

import os
from collections.abc import Callable
from typing import IO, Literal, NamedTuple

from sagedock_contract.settings import read_float

SIZE_SETTING = "SAGEDOCK_MAX_UNPACKED_GB"
DEFAULT_MAX_GB = 64
MAX_MEMBERS = 1_000_000
MAX_HEADER_BYTES = 4 << 20
MAX_METADATA_BYTES = 128 << 20
_CHUNK_BYTES = 1 << 20

MemberKind = Literal["file", "folder", "symlink", "hardlink", "special"]


class Refused(Exception):
    """An archive that we will not unpack. The message says why, and what to do."""


class Member(NamedTuple):
    name: str
    kind: MemberKind
    size: int
    mode: int
    link: str
    copy_to: Callable[[int], None]
    """Writes a file's contents to a descriptor. It is valid until the next member is read."""


class Budget:
    """What an archive may still use. Each thing is charged before it is read or made."""

    def __init__(self) -> None:
        self._limit_gb = read_float(SIZE_SETTING, DEFAULT_MAX_GB)
        self._bytes_left = self._limit_gb * 2**30
        self._entries = self._metadata = 0

    def charge_bytes(self, size: int) -> None:
        self._bytes_left -= size
        if self._bytes_left < 0:
            raise Refused(
                f"unpacks to more than {self._limit_gb:g} GB. Raise {SIZE_SETTING} to allow it."
            )

    def charge_entry(self) -> None:
        self._entries += 1
        if self._entries > MAX_MEMBERS:
            raise Refused(f"holds more than {MAX_MEMBERS:,} entries. Pack fewer files.")

    def charge_metadata(self, size: int) -> None:
        """Charge what is held in memory: names, and headers beyond a member's first block."""
        self.charge_bytes(size)
        self._metadata += size
        if size > MAX_HEADER_BYTES or self._metadata > MAX_METADATA_BYTES:
            raise Refused(
                f"has a header of more than {MAX_HEADER_BYTES >> 20} MiB, or more than "
                f"{MAX_METADATA_BYTES >> 20} MiB of names and headers in all. Pack it again, "
                "with: tar --no-xattrs -czf ARCHIVE -C FOLDER ."
            )


def copy(source: IO[bytes], size: int, descriptor: int) -> None:
    while size:
        if not (chunk := source.read(min(size, _CHUNK_BYTES))):
            raise EOFError("it ends in the middle of a file")
        size -= len(chunk)
        while chunk:
            chunk = chunk[os.write(descriptor, chunk) :]
