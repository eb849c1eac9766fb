"""Fills a folder once, however many processes ask for it."""

import fcntl
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import IO

Waiting = Callable[[], AbstractContextManager[Callable[[], object] | None]]
"""Entered while we wait for another process's lock. It may give a check that raises to give up."""
_POLL_SECONDS = 0.1


@contextmanager
def locked(path: Path, waiting: Waiting = nullcontext) -> Iterator[None]:
    """Admit one process or thread at a time for each path. The lock is a hidden file beside it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_name(f".{path.name}.lock").open("w") as lock:
        if not _try_lock(lock):
            with waiting() as check:
                while check and not _try_lock(lock):
                    check()
                    time.sleep(_POLL_SECONDS)
                fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _try_lock(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def fill_once(
    folder: Path,
    fill: Callable[[Path], object],
    *,
    marker: Path | None = None,
    waiting: Waiting = nullcontext,
) -> Path:
    """Have `fill` make the folder, unless it has done so before. It must create the folder itself.

    Python environments cannot be moved, so the folder is filled in place, and then `marker` says
    that it is whole. By default that is a hidden file beside it.
    """
    marker = marker or folder.with_name(f".{folder.name}.complete")

    def is_whole() -> bool:
        return marker.exists() and folder.exists()

    if not is_whole():
        with locked(folder, waiting):
            if not is_whole():
                marker.unlink(missing_ok=True)
                shutil.rmtree(folder, ignore_errors=True)
                fill(folder)
                marker.touch()
    return folder
