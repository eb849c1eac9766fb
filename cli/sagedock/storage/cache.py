"""Things that are slow to make and safe to delete."""

import fcntl
import hashlib
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from sagedock.events import progress


def cache_folder() -> Path:
    if chosen := os.environ.get("SAGEDOCK_CACHE_DIR"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sagedock"


@contextmanager
def locked(name: str, waiting: str) -> Iterator[None]:
    """One process at a time. The others say `waiting`."""
    cache_folder().mkdir(parents=True, exist_ok=True)
    with (cache_folder() / f".{name}.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            with progress(waiting):
                fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def cached(name: str, inputs: Iterable[Path], fill: Callable[[Path], None]) -> Path:
    """A folder that `fill` has made once from these files, however many processes ask.

    It is filled in place, because Python environments cannot be moved.
    """
    digest = hashlib.sha256()
    for path in inputs:
        digest.update(path.name.encode() + hashlib.sha256(path.read_bytes()).digest())
    folder = cache_folder() / f"{name}-{digest.hexdigest()[:12]}"
    complete = folder / ".complete"
    if complete.exists():
        return folder
    with locked(folder.name, f"Waiting for another process to fill {folder}"):
        if not complete.exists():
            shutil.rmtree(folder, ignore_errors=True)
            fill(folder)
            complete.touch()
    return folder
