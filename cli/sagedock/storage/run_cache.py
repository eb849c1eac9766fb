"""What jobs and endpoints have installed and downloaded, kept for later ones."""

import fcntl
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from sagedock.events import say
from sagedock.storage.cache import cache_folder
from sagedock_contract.cache_entries import CacheEntry, entries_in, statuses_below
from sagedock_contract.settings import read_float

REQUIREMENTS = "requirements"
# Each kind of download, and where its library keeps it below the home folder.
DOWNLOADS = {"huggingface": ".cache/huggingface/hub", "torch": ".cache/torch/hub"}
GB = 1 << 30
# What those libraries keep about their own folders.
_BOOKKEEPING = ("CACHEDIR.TAG", "version.txt", "trusted_list")


@dataclass(frozen=True)
class Item:
    """What is kept or removed as one: an environment, a repository or a checkpoint."""

    kind: str
    path: Path
    size: int
    last_use: float

    @property
    def name(self) -> str:
        if self.kind != REQUIREMENTS:
            return self.path.name.removeprefix("models--").replace("--", "/")
        asked_for = CacheEntry(self.path).environment.glob("lib/*/site-packages/*/REQUESTED")
        names = sorted(path.parent.name.removesuffix(".dist-info") for path in asked_for)
        return " ".join(names) or ("(nothing to install)" if self.size else "(unfinished)")


@dataclass(frozen=True)
class RunCache:
    folder: Path
    limit: float
    """In bytes."""

    @classmethod
    def from_environment(cls) -> "RunCache":
        folder = os.environ.get("SAGEDOCK_RUN_CACHE_DIR") or cache_folder() / "runs"
        return cls(Path(folder).absolute(), read_float("SAGEDOCK_RUN_CACHE_GB", 20) * GB)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Use the cache.

        No download is removed within the block, and after it the cache is cut to its limit.
        """
        # Private, since packages and models may be.
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for kind in (REQUIREMENTS, *DOWNLOADS):
            (self.folder / kind).mkdir(mode=0o700, exist_ok=True)
        self.remove_waste()
        try:
            with self._locked(fcntl.LOCK_SH):
                yield
        finally:
            with suppress(OSError):
                self.remove_waste()
                self.trim(self.limit)

    def remove_waste(self) -> None:
        """Remove the idle environments that are unfinished or of an earlier format."""
        for entry in entries_in(self.folder / REQUIREMENTS):
            if entry.is_waste:
                with suppress(OSError), entry.if_idle() as is_idle:
                    if is_idle and entry.is_waste:
                        entry.remove()

    def items(self) -> list[Item]:
        """The last used first. Environments know their size; downloads are few files."""
        entries = entries_in(self.folder / REQUIREMENTS)
        found = [Item(REQUIREMENTS, each.path, each.size, each.last_use) for each in entries]
        for kind in DOWNLOADS:
            for path in (self.folder / kind).glob("[!.]*"):
                # torch keeps all its weights in one folder.
                holds_many = path.name == "checkpoints" and not path.is_symlink()
                found += [
                    _measure(kind, each) for each in (path.glob("*") if holds_many else [path])
                ]
        found = [item for item in found if item.path.name not in _BOOKKEEPING]
        return sorted(found, key=lambda item: item.last_use, reverse=True)

    def trim(self, limit: float) -> list[Item]:
        """Remove what was used longest ago, until the rest fits. Returns what had to stay."""
        items, stayed = self.items(), []
        excess = sum(item.size for item in items) - limit
        for item in reversed(items):
            if excess <= 0 and limit:
                break
            if self._remove(item):
                excess -= item.size
            else:
                stayed.append(item)
        return stayed

    def _remove(self, item: Item) -> bool:
        try:
            if item.kind == REQUIREMENTS:
                with (entry := CacheEntry(item.path)).if_idle() as is_idle:
                    if is_idle:
                        entry.remove()
            else:
                # Nothing tells which downloads a run is using.
                with self._locked(fcntl.LOCK_EX | fcntl.LOCK_NB):
                    is_folder = item.path.is_dir() and not item.path.is_symlink()
                    (shutil.rmtree if is_folder else os.unlink)(item.path)
        except (BlockingIOError, FileNotFoundError):
            pass
        except OSError as error:
            say(f"Cannot remove {item.path}: {error.strerror}. Remove it as root.")
        return not os.path.lexists(item.path)

    @contextmanager
    def _locked(self, how: int) -> Iterator[None]:
        with ExitStack() as stack:
            descriptor = os.open(self.folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, how)
            yield


def _measure(kind: str, path: Path) -> Item:
    statuses = [status for _, status in statuses_below(path)]
    # Not folders, which our own measuring reads.
    times = [max(s.st_atime, s.st_mtime) for s in statuses if stat.S_ISREG(s.st_mode)]
    return Item(kind, path, sum(s.st_blocks * 512 for s in statuses), max(times, default=0))
