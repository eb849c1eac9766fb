"""Things that are slow to make and safe to delete."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from sagedock.cancellation import check_cancelled
from sagedock.events import progress
from sagedock_contract import folders


def cache_folder() -> Path:
    if chosen := os.environ.get("SAGEDOCK_CACHE_DIR"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sagedock"


def locked(name: str, waiting: str) -> AbstractContextManager[None]:
    """Hold a lock that one process at a time gets. The others say `waiting`."""
    return folders.locked(cache_folder() / name, lambda: _waiting(waiting))


def cached(name: str, inputs: Iterable[Path], fill: Callable[[Path], None]) -> Path:
    """A folder that `fill` has made once from these files, however many processes ask."""
    digest = hashlib.sha256()
    for path in inputs:
        digest.update(path.name.encode() + hashlib.sha256(path.read_bytes()).digest())
    folder = cache_folder() / f"{name}-{digest.hexdigest()[:12]}"
    waiting = f"Waiting for another process to fill {folder}"
    return folders.fill_once(
        folder, fill, marker=folder / ".complete", waiting=lambda: _waiting(waiting)
    )


@contextmanager
def _waiting(message: str) -> Iterator[Callable[[], None]]:
    with progress(message):
        yield check_cancelled
