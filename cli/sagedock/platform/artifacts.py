"""Tells one artifact from a store of them, on disk or in S3."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from sagedock.events import progress
from sagedock.images.catalogue import model_suffixes
from sagedock.storage import s3
from sagedock.storage.job_folder import JOB_LOG, JOB_MODEL, JOB_OUTPUT, JOB_RECORD
from sagedock_contract import archives, aws
from sagedock_contract.errors import UserError

# At the top of a folder, these mark an unpacked model even if it also holds archives.
_MODEL_PARTS = ("code", "MAR-INF", "inference.py")


@dataclass(frozen=True)
class Artifact:
    location: str
    packed: bool

    def __str__(self) -> str:
        return f"{self.location} as one {'artifact' if self.packed else 'unpacked artifact'}"

    def folder(self, scratch: Path) -> Path:
        """Where `fetch` leaves the model. A local folder is used where it is."""
        in_place = not self.packed and not s3.is_address(self.location)
        return Path(self.location) if in_place else scratch / "model"

    def fetch(self, scratch: Path) -> None:
        archive = Path(self.location)
        if s3.is_address(self.location):
            s3.download(self.location, scratch / "archive" if self.packed else self.folder(scratch))
            archive = scratch / "archive" / archive.name
        if self.packed:
            with progress(f"Unpacking {self.location}"):
                unpack(archive, self.folder(scratch), shown_as=self.location)


@dataclass(frozen=True)
class StoreListing:
    location: str
    models: list[str]

    def __str__(self) -> str:
        count = f"{len(self.models):,} artifact{'' if len(self.models) == 1 else 's'}"
        example = f", such as {self.models[0]}" if self.models else ""
        return f"{self.location} as a store of {count}{example}"


def identify(path: str | Path, store: bool | None = None) -> Artifact | StoreListing:
    """What is at the path. `store` settles it; otherwise the names of its files do."""
    location = str(path)
    names = _names_in_s3(location) if s3.is_address(location) else _names_on_disk(Path(path))
    if names is None:
        if store:
            raise UserError(f"{location} is one file, not a store. Give the folder that holds it.")
        if not is_archive_name(location):
            raise UserError(
                f"{location} is not named like an archive ({', '.join(archives.SUFFIXES)}). "
                "If it is part of a model, give the model's folder."
            )
        return Artifact(location, packed=True)
    if not names and not store and (store is False or s3.is_address(location)):
        raise UserError(f"There is nothing in {location}. Check the path.")
    models = sorted(name for name in names if _is_model(name, names))
    if store:
        return StoreListing(location, models)
    if JOB_RECORD in names and JOB_MODEL in names:
        return Artifact(f"{location.rstrip('/')}/{JOB_MODEL}", packed=True)
    if JOB_RECORD in names and JOB_LOG in names:
        raise UserError(f"The job in {location} left no {JOB_MODEL}. Its {JOB_LOG} says why.")
    if store is False or (names and not models) or any(map(_marks_a_model, names)):
        return Artifact(location, packed=False)
    return StoreListing(location, models)


def is_archive_name(name: str) -> bool:
    return name.lower().endswith(archives.SUFFIXES)


def job_record_beside(name: str) -> str | None:
    """The file whose presence would make this one a job's output, and so no model."""
    path = PurePosixPath(name)
    return str(path.with_name(JOB_RECORD)) if path.name == JOB_OUTPUT else None


def unpack(archive: Path, folder: Path, shown_as: str) -> archives.Oddities:
    try:
        return archives.unpack(archive, folder)
    except UserError as error:
        raise UserError(str(error).replace(str(archive), shown_as, 1)) from None


def visible_files(folder: Path) -> Iterator[str]:
    """Relative names, less what editors, Python and version control leave about."""
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name[0] != "." and name != "__pycache__"]
        for name in files:
            if name[0] != "." and name[-1] != "~":
                yield os.path.relpath(os.path.join(parent, name), folder)


def _is_model(name: str, names: set[str]) -> bool:
    return is_archive_name(name) and job_record_beside(name) not in names


def _marks_a_model(name: str) -> bool:
    top = name.partition("/")[0]
    return top in _MODEL_PARTS or top.lower().endswith(model_suffixes())


def _names_on_disk(path: Path) -> set[str] | None:
    """The files below the path, or None if it is itself a file."""
    if not path.exists():
        raise UserError(f"There is nothing at {path}. Give an artifact, or a folder.")
    return set(visible_files(path)) if path.is_dir() else None


def _names_in_s3(address: str) -> set[str] | None:
    with aws.explained(f"list {address}"):
        objects = dict(aws.list_objects(aws.s3_client(), address))
    return None if aws.split_s3_address(address)[1] in objects else set(map(str, objects.values()))
