"""A folder of requirement environments, which images fill and both they and the host prune.

A process holds a shared lock on each entry that it uses until it ends, so whatever can be locked
exclusively is idle.
"""

import fcntl
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

# Entries of earlier formats may hold credentials.
FORMAT = 4
FOLDER_VARIABLE = "SAGEDOCK_REQUIREMENTS_CACHE"


@dataclass(frozen=True)
class CacheEntry:
    path: Path

    @classmethod
    def for_key(cls, folder: Path, key: str) -> "CacheEntry":
        return cls(folder / f"{FORMAT}-{key}")

    @property
    def environment(self) -> Path:
        return self.path / "env"

    @property
    def marker(self) -> Path:
        """The file that is written last. It holds the size in bytes, to save measuring again."""
        return self.path / "complete"

    @property
    def size(self) -> int:
        """The environment's bytes, or 0 until it is whole."""
        try:
            return int(self.marker.read_text())
        except (OSError, ValueError):
            return 0

    @property
    def is_waste(self) -> bool:
        """Whether it is unfinished or of an earlier format, and so should go once it is idle."""
        version = self.path.name.partition("-")[0]
        return not self.size or not version.isdecimal() or int(version) < FORMAT

    @property
    def last_use(self) -> float:
        try:
            return self.path.stat().st_mtime
        except FileNotFoundError:
            return 0

    def hold(self, how: int = fcntl.LOCK_SH, waiting: Callable[[], object] = lambda: None) -> int:
        """Create the entry if needed. It is not pruned while the returned descriptor is open."""
        while True:
            self.path.mkdir(exist_ok=True)
            with suppress(FileNotFoundError):
                descriptor = os.open(self.path, os.O_RDONLY)
                try:
                    fcntl.flock(descriptor, how | fcntl.LOCK_NB)
                except BlockingIOError:
                    waiting()
                    fcntl.flock(descriptor, how)
                if self._is_open_as(descriptor):
                    return descriptor
                os.close(descriptor)

    @contextmanager
    def as_lock(self, waiting: Callable[[], object]) -> Iterator[None]:
        """Admit one process at a time, by way of an empty entry that lasts as long as the block."""
        descriptor = self.hold(fcntl.LOCK_EX, waiting)
        try:
            yield
        finally:
            with suppress(OSError):
                self.path.rmdir()
            os.close(descriptor)

    @contextmanager
    def if_idle(self) -> Iterator[bool]:
        """Whether it is idle. If so, it stays idle within the block."""
        with ExitStack() as stack:
            try:
                descriptor = os.open(self.path, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                is_idle = self._is_open_as(descriptor)
            except (BlockingIOError, FileNotFoundError):
                is_idle = False
            yield is_idle

    def remove(self) -> None:
        """Delete the entry. Call it only within `if_idle`."""
        self.marker.unlink(missing_ok=True)
        shutil.rmtree(self.path)

    def _is_open_as(self, descriptor: int) -> bool:
        """Whether the open folder is still at this path: it may be pruned before we lock it."""
        try:
            return os.path.samestat(os.fstat(descriptor), self.path.stat())
        except FileNotFoundError:
            return False


def entries_in(folder: Path) -> list[CacheEntry]:
    """The entries of every format, most recently used first."""
    entries = map(CacheEntry, folder.glob("[0-9]*-*"))
    return sorted(entries, key=lambda entry: entry.last_use, reverse=True)


def statuses_below(path: Path) -> Iterator[tuple[str, os.stat_result]]:
    """Each file, link and folder, with the path itself last. No link is followed."""
    walk = () if path.is_symlink() else os.walk(path, topdown=False)
    below = (os.path.join(top, name) for top, folders, files in walk for name in files + folders)
    for each in (*below, str(path)):
        with suppress(FileNotFoundError):
            yield each, os.lstat(each)
