"""Keeps an S3 prefix, or a folder, up to date with a folder that a running program writes."""

import functools
import os
import shutil
import stat
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from sagedock.events import start_thread
from sagedock.storage import s3
from sagedock_contract import aws
from sagedock_contract.errors import UserError
from sagedock_contract.files import published

INTERVAL_SECONDS = 2


class Mirror:
    """It copies plain files only, since a link could lead to any file of this machine."""

    def __init__(
        self,
        folder: Path,
        destination: str,
        *,
        within: Path | None = None,
        leave_out: Sequence[str] = (),
    ) -> None:
        """`within` is the tree that the program can change. `leave_out` holds endings of names."""
        self._within = (within or folder).resolve()
        self.folder, self.destination, self._leave_out = folder, destination, tuple(leave_out)
        self._copied: dict[str, tuple[int, int]] = {}
        self._client = functools.cache(s3.client)

    def download(self) -> None:
        """Start from what the destination holds."""
        s3.download(f"{self.destination.rstrip('/')}/", self.folder, may_be_empty=True)
        self._copied = self._scan()

    def update(self) -> None:
        """Copy what has changed. A file that it copied earlier, and that has gone, is deleted."""
        found = self._scan()
        for name, stamp in reversed(found.items()):
            if self._copied.get(name) != stamp:
                with suppress(FileNotFoundError):
                    self._copy(name)
                    self._copied[name] = stamp
        for name in self._copied.keys() - found.keys():
            self._delete(name)
            del self._copied[name]

    def _scan(self) -> dict[str, tuple[int, int]]:
        """Last name first. So smdebug's index is seen before, and copied after, its events."""
        found: dict[str, tuple[int, int]] = {}
        if not self.folder.resolve().is_relative_to(self._within):
            return found
        for parent, folders, files in os.walk(self.folder):
            folders.sort(reverse=True)
            for path in (Path(parent, name) for name in sorted(files, reverse=True)):
                with suppress(FileNotFoundError):
                    status = path.lstat()
                    if stat.S_ISREG(status.st_mode) and not path.name.endswith(self._leave_out):
                        stamp = (status.st_size, status.st_mtime_ns)
                        found[str(path.relative_to(self.folder))] = stamp
        return found

    def _copy(self, name: str) -> None:
        if s3.is_address(self.destination):
            bucket, prefix = aws.split_s3_folder(self.destination)
            with aws.explained(f"upload to {self.destination}"):
                self._client().upload_file(str(self.folder / name), bucket, prefix + name)
            return
        target = Path(self.destination, name)
        target.parent.mkdir(parents=True, exist_ok=True)
        with (self.folder / name).open("rb") as source, published(target) as copy:
            shutil.copyfileobj(source, copy)

    def _delete(self, name: str) -> None:
        if s3.is_address(self.destination):
            bucket, prefix = aws.split_s3_folder(self.destination)
            with aws.explained(f"delete from {self.destination}"):
                self._client().delete_object(Bucket=bucket, Key=prefix + name)
        else:
            Path(self.destination, name).unlink(missing_ok=True)


@contextmanager
def mirroring(mirrors: Sequence[Mirror]) -> Iterator[None]:
    """Updates them in the background. The caller makes the last update, which reports errors."""
    ended = threading.Event()

    def keep_updating() -> None:
        while not ended.wait(INTERVAL_SECONDS):
            for mirror in mirrors:
                with suppress(OSError, UserError):
                    mirror.update()

    thread = start_thread(keep_updating)
    try:
        yield
    finally:
        ended.set()
        thread.join()
