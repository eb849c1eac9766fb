"""Keeps an S3 prefix, or a folder, up to date with files that a running program writes."""

import shutil
import time
from collections.abc import Iterable, Mapping
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

from sagedock.cancellation import check_cancelled
from sagedock.events import say
from sagedock.storage import s3
from sagedock_contract import aws
from sagedock_contract.errors import UserError
from sagedock_contract.files import published

# What a file that never stops growing costs in the long run.
_GROWING_BYTES_PER_SECOND = 1 << 18


class _Version(NamedTuple):
    size: int
    modified: int
    inode: int


class _Copy(NamedTuple):
    version: _Version | None
    made: float = 0
    growing_since: float = 0


class Mirror:
    """A destination, and what has been copied to it. Files are given by their names there."""

    def __init__(self, destination: str, storage: s3.Storage) -> None:
        self._destination, self._storage = destination, storage
        self._copies: dict[str, _Copy] = {}

    def assume_copied(self, files: Mapping[str, Path]) -> None:
        now = time.monotonic()
        self._copies |= {name: _Copy(each, now, now) for name, each in _versions(files).items()}

    def assume_outdated(self, names: Iterable[str]) -> None:
        self._copies |= dict.fromkeys(names, _Copy(None))

    def update(self, files: Mapping[str, Path], *, is_last: bool) -> None:
        """Copy what has changed, last file first, and delete the copies of files that have gone.

        Until the last update, a file that grows, or that cannot be read, may be left for later.
        """
        for name, version in reversed(_versions(files).items()):
            check_cancelled()
            now, earlier = time.monotonic(), self._copies.get(name, _Copy(None))
            if version == earlier.version:
                continue
            since = now
            if earlier.version and version.size > earlier.version.size:
                # An object cannot be appended to. Pauses that double keep the cost linear.
                since = earlier.growing_since
                pause = min(earlier.made - since, version.size / _GROWING_BYTES_PER_SECOND)
                if now < earlier.made + pause and not is_last:
                    continue
            with nullcontext() if is_last else suppress(OSError):
                self._copy(files[name], name)
                self._copies[name] = _Copy(version, time.monotonic(), since)
        for name in self._copies.keys() - files.keys():
            try:
                self._delete(name)
                del self._copies[name]
            except UserError as error:  # a role may be allowed to write and not to delete
                if is_last:
                    say(f"{name} is out of date, and remains. {error}")

    def _copy(self, source: Path, name: str) -> None:
        if s3.is_address(self._destination):
            bucket, prefix = aws.split_s3_folder(self._destination)
            with aws.explained(f"upload {name!r} to {self._destination}"):
                self._storage.upload_file(source, bucket, prefix + name)
            return
        target = Path(self._destination, name)
        target.parent.mkdir(parents=True, exist_ok=True)
        with source.open("rb") as file, published(target) as copy:
            shutil.copyfileobj(file, copy)

    def _delete(self, name: str) -> None:
        if s3.is_address(self._destination):
            bucket, prefix = aws.split_s3_folder(self._destination)
            with aws.explained(f"delete from {self._destination}"):
                self._storage.client.delete_object(Bucket=bucket, Key=prefix + name)
        else:
            Path(self._destination, name).unlink(missing_ok=True)


def _versions(files: Mapping[str, Path]) -> dict[str, _Version]:
    found = {}
    for name, path in files.items():
        with suppress(FileNotFoundError):
            status = path.stat()
            found[name] = _Version(status.st_size, status.st_mtime_ns, status.st_ino)
    return found
