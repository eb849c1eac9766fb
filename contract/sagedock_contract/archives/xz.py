"""Reads xz and LZMA streams within a limit on memory, which `lzma.open` cannot be given."""

import io
import lzma
from typing import IO, Any

from sagedock_contract.archives.members import Refused

# A stream says how large a dictionary it needs, up to 4 GiB. `xz -9` uses 64 MiB.
MAX_MEMORY_MB = 80
_INPUT_BYTES = 1 << 16


class Reader(io.RawIOBase):
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._stream = lzma.LZMADecompressor(memlimit=MAX_MEMORY_MB << 20)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while (packed := self._next_input()) is not None:
            try:
                data = self._stream.decompress(packed, len(buffer))
            except lzma.LZMAError as error:
                if "limit" not in str(error):
                    raise
                raise Refused(
                    f"is compressed with xz or LZMA, and needs more than {MAX_MEMORY_MB} MiB of "
                    "memory to unpack. Pack it again, with: tar -czf ARCHIVE -C FOLDER ."
                ) from None
            if data:
                buffer[: len(data)] = data
                return len(data)
        return 0

    def _next_input(self) -> bytes | None:
        """More compressed bytes, or None at the end. Padding may lie between streams."""
        if self._stream.eof:
            packed = self._stream.unused_data.lstrip(b"\0")
            while not packed:
                if not (packed := self._file.read(_INPUT_BYTES)):
                    return None
                packed = packed.lstrip(b"\0")
            self._stream = lzma.LZMADecompressor(memlimit=MAX_MEMORY_MB << 20)
            return packed
        if not self._stream.needs_input:
            return b""
        if not (packed := self._file.read(_INPUT_BYTES)):
            raise EOFError("it ends too soon")
        return packed
