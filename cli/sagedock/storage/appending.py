"""A file that grows while a job runs, and that outlasts a disk which is full for a while."""

import threading
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from sagedock.events import say

MOST_HELD_BYTES = 64 * 2**20


class AppendedFile:
    """Any thread may write, and no write fails. The file is made by the first."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file: BinaryIO | None = None
        self._held = bytearray()
        self._lost = 0
        self._warned = False
        self._lock = threading.Lock()

    def write(self, data: bytes) -> None:
        with self._lock:
            if len(self._held) < MOST_HELD_BYTES:
                self._held += data
            else:
                self._lost += len(data)
            self._flush()

    def close(self) -> None:
        with self._lock:
            if self._held:
                self._flush()
            if self._file:
                with suppress(OSError):
                    self._file.close()
            if lost := self._lost + len(self._held):
                say(f"{self._path} lacks {lost:,} bytes, which could not be written.")

    def _flush(self) -> None:
        try:
            self._file = self._file or self._path.open("ab", buffering=0)
            while self._held:
                del self._held[: self._file.write(self._held)]
        except OSError as error:
            if not self._warned:
                say(
                    f"Cannot write {self._path}: {error.strerror}. The job goes on, "
                    "and the file will catch up once there is room."
                )
            self._warned = True
