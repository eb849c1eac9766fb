"""Folders and S3 prefixes of archives. No name can lead outside them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Protocol

from sagedock.storage import s3
from sagedock.storage.job_folder import JOB_MODEL, JOB_OUTPUT, JOB_RECORD
from sagedock_contract import archives, aws
from sagedock_contract.errors import UserError


class StoreUnreadable(UserError):
    """A fault of the store, and not of the model that was asked for."""


class Store(Protocol):
    def fetch(self, name: str, folder: Path) -> None:
        """Unpack the model into the folder, whose parent is free for other files."""


def open_store(location: str, storage: s3.Storage) -> Store:
    return S3Store(location, storage) if s3.is_address(location) else FolderStore(Path(location))


def model_name(target: str) -> str:
    """The one spelling of a TargetModel, which is always relative to the store."""
    path = PurePosixPath(target.lstrip("/"))
    if ".." in path.parts or not target.isprintable():
        raise UserError(
            f"The target model {target!r} is not a plain path inside the store. "
            "Give one such as team/model.tar.gz."
        )
    return str(path)


class FolderStore:
    def __init__(self, root: Path) -> None:
        self._root = root.resolve()

    def fetch(self, name: str, folder: Path) -> None:
        archive = Path(os.path.realpath(self._root / name))
        if not archive.is_relative_to(self._root):
            raise UserError(f"{name!r} is a link out of the store. Copy the archive into it.")
        if not os.path.isfile(archive):
            raise _missing(name)
        if (record := job_record_beside(name)) and (self._root / record).exists():
            raise _job_output(name)
        unpack(archive, folder, shown_as=name)


class S3Store:
    def __init__(self, address: str, storage: s3.Storage) -> None:
        self._bucket, self._prefix = aws.split_s3_folder(address)
        self._storage = storage

    def fetch(self, name: str, folder: Path) -> None:
        archive = folder.with_name("archive")
        if not self._holds(name):
            raise _missing(name)
        if (record := job_record_beside(name)) and self._holds(record):
            raise _job_output(name)
        with _reading(name):
            self._storage.download_file(self._bucket, self._prefix + name, archive)
        unpack(archive, folder, shown_as=name)
        archive.unlink()

    def _holds(self, name: str) -> bool:
        key = self._prefix + name
        with _reading(name):
            page = self._storage.client.list_objects_v2(Bucket=self._bucket, Prefix=key, MaxKeys=1)
        return any(entry["Key"] == key for entry in page.get("Contents", []))


def is_archive_name(name: str) -> bool:
    return name.lower().endswith(archives.SUFFIXES)


def job_record_beside(name: str) -> str | None:
    """The file whose presence would make this one a job's output, and so no model."""
    path = PurePosixPath(name)
    return str(path.with_name(JOB_RECORD)) if path.name == JOB_OUTPUT else None


def unpack(archive: Path, folder: Path, shown_as: str) -> archives.UnportableMembers:
    try:
        return archives.unpack(archive, folder)
    except UserError as error:
        raise UserError(str(error).replace(str(archive), shown_as, 1)) from None


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        with aws.explained(f"download {name}"):
            yield
    except UserError as error:
        raise StoreUnreadable(str(error)) from None


def _missing(name: str) -> UserError:
    return UserError(f"The store holds no model {name!r}. Check the name, or add the archive.")


def _job_output(name: str) -> UserError:
    return UserError(f"{name!r} is a job's output, not a model. Name the {JOB_MODEL} beside it.")
