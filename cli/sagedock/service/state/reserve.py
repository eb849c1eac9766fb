"""Disk space that is set aside, so that the database can still be written when the disk is full."""

import errno
import os
import shutil
from pathlib import Path

from sagedock_contract.files import is_disk_full

_LARGEST = 8 * 2**20
_CHUNK = 2**16


def disk_full(home: Path) -> OSError:
    advice = "Delete objects, logs or other files"
    return OSError(errno.ENOSPC, f"No space left on the disk that holds {home}. {advice}")


class Reserve:
    """A file of random bytes, which no file system can compress away."""

    def __init__(self, home: Path) -> None:
        self._path = home / ".reserve"
        self.size = min(_LARGEST, shutil.disk_usage(home).total // 8 or _LARGEST)
        self._is_whole = False

    def refill(self) -> bool:
        """Take back what was released. False if the disk has no room for all of it."""
        if not self._is_whole:
            try:
                with self._path.open("ab", buffering=0) as file:
                    while (missing := self.size - file.tell()) > 0:
                        file.write(os.urandom(min(missing, _CHUNK)))
                self._is_whole = True
            except OSError as error:
                if not is_disk_full(error):
                    raise
        return self._is_whole

    def release(self, size: int) -> None:
        self._is_whole = False
        if self._path.exists():
            os.truncate(self._path, max(0, self._path.stat().st_size - size))
