"""Things that are slow to make and safe to delete."""

import fcntl
import hashlib
import os
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

from sagedock.console import progress


def cache_folder() -> Path:
    if chosen := os.environ.get("SAGEDOCK_CACHE_DIR"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sagedock"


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
    folder.parent.mkdir(parents=True, exist_ok=True)
    with (folder.parent / f".{folder.name}.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            with progress(f"Waiting for another process to fill {folder}"):
                fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists():
            shutil.rmtree(folder, ignore_errors=True)
            fill(folder)
            complete.touch()
    return folder
