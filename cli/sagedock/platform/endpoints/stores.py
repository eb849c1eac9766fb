"""Folders and S3 prefixes of archives. No name can lead outside them."""

import os
from pathlib import Path, PurePosixPath
from typing import Protocol

from sagedock.platform import artifacts
from sagedock.platform.endpoints.errors import InternalDependencyException, ValidationError
from sagedock.platform.endpoints.stamps import Stamp, stamp
from sagedock.storage import s3
from sagedock.storage.job_folder import JOB_MODEL
from sagedock_contract import aws
from sagedock_contract.errors import UserError


class Store(Protocol):
    def fetch(self, name: str, folder: Path) -> None:
        """Unpack the model into the folder, whose parent is free for other files."""


def open_store(location: str) -> Store:
    return S3Store(location) if s3.is_address(location) else FolderStore(Path(location))


def model_name(target: str) -> str:
    """The one spelling of a TargetModel, which is always relative to the store."""
    path = PurePosixPath(target.lstrip("/"))
    if ".." in path.parts or not target.isprintable():
        raise ValidationError(
            f"The target model {target!r} is not a plain path inside the store. "
            "Give one such as team/model.tar.gz."
        )
    if not artifacts.is_archive_name(path.name):
        raise ValidationError(
            f"The target model {target!r} is not an archive's name. "
            "Give its whole path in the store, such as team/model.tar.gz."
        )
    return str(path)


class FolderStore:
    def __init__(self, root: Path) -> None:
        self._root = root.resolve()

    def fetch(self, name: str, folder: Path) -> None:
        archive = Path(os.path.realpath(self._root / name))
        if not archive.is_relative_to(self._root):
            raise ValidationError(f"{name!r} is a link out of the store. Copy the archive into it.")
        if not os.path.isfile(archive):
            raise _missing(name)
        if (record := artifacts.job_record_beside(name)) and (self._root / record).exists():
            raise _job_output(name)
        _unpack(archive, folder, name)

    def stamp(self, name: str) -> Stamp:
        return stamp(self._root / name)


class S3Store:
    def __init__(self, address: str) -> None:
        self._bucket, self._prefix = aws.split_s3_folder(address)
        self._client = aws.s3_client()

    def fetch(self, name: str, folder: Path) -> None:
        archive = folder.with_name("archive")
        try:
            with aws.explained(f"download {name}"):
                if not self._holds(name):
                    raise _missing(name)
                if (record := artifacts.job_record_beside(name)) and self._holds(record):
                    raise _job_output(name)
                self._client.download_file(self._bucket, self._prefix + name, str(archive))
        except UserError as error:
            raise InternalDependencyException(str(error)) from None
        _unpack(archive, folder, name)
        archive.unlink()

    def _holds(self, name: str) -> bool:
        key = self._prefix + name
        page = self._client.list_objects_v2(Bucket=self._bucket, Prefix=key, MaxKeys=1)
        return any(entry["Key"] == key for entry in page.get("Contents", []))


def _unpack(archive: Path, folder: Path, name: str) -> None:
    try:
        artifacts.unpack(archive, folder, shown_as=name)
    except UserError as error:
        raise ValidationError(str(error)) from None


def _missing(name: str) -> ValidationError:
    return ValidationError(
        f"The store holds no model {name!r}. Check the name, or add the archive."
    )


def _job_output(name: str) -> ValidationError:
    return ValidationError(
        f"{name!r} is a job's output, not a model. Name the {JOB_MODEL} beside it."
    )
