"""Where results go. A `<name>.out` appears only when it is whole."""

import os
import uuid
from pathlib import Path, PurePosixPath
from typing import Protocol

from sagedock.events import say
from sagedock.platform.transforms.inputs import SUFFIX
from sagedock.storage import s3
from sagedock_contract import aws, files
from sagedock_contract.errors import UserError


class OutputPlace(Protocol):
    def draft(self) -> Path:
        """A new place to gather one output."""

    def publish(self, draft: Path, name: str) -> str:
        """Make the draft the named input's output, and say where that is.

        An earlier output that was set aside goes, as it would have by being replaced.
        """

    def holds(self, name: str) -> bool:
        """Whether an earlier run left an output for the named input."""

    def rename(self, name: str, new_name: str) -> None:
        """Move the named input's output to another path below the destination."""


def set_aside(destination: OutputPlace, name: str) -> None:
    """Keep an earlier run's output where nobody takes it for this run's.

    Hidden, since whatever reads a whole folder or prefix would take any other name for an output.
    """
    if not destination.holds(name):
        return
    output, hidden = f"{name}{SUFFIX}", _hidden(name)
    try:
        destination.rename(name, hidden)
    except (UserError, OSError) as error:
        say(f"{output} is from an earlier run, and cannot be moved away: {error}")
    else:
        say(f"Moved an earlier run's {output} to {hidden}")


def _hidden(name: str) -> str:
    output = PurePosixPath(f"{name}{SUFFIX}")
    return str(output.with_name(f".{output.name}.earlier"))


def open_destination(location: str, scratch: Path, storage: s3.Storage) -> OutputPlace:
    if s3.is_address(location):
        return _Prefix(location, scratch, storage)
    return _Folder(Path(location))


class _Folder:
    def __init__(self, root: Path) -> None:
        self._root = root
        try:
            root.mkdir(parents=True, exist_ok=True)
            probe = self.draft()
            probe.touch()
            probe.unlink()
        except OSError as error:
            raise UserError(
                f"Cannot write in {root}: {error.strerror}. Name another output folder."
            ) from None

    def draft(self) -> Path:
        return files.draft_in(self._root)

    def publish(self, draft: Path, name: str) -> str:
        path = self._root / f"{name}{SUFFIX}"
        path.parent.mkdir(parents=True, exist_ok=True)
        files.publish(draft, path)
        if os.path.isfile(hidden := self._root / _hidden(name)):
            hidden.unlink()
        return str(path)

    def holds(self, name: str) -> bool:
        return os.path.isfile(self._root / f"{name}{SUFFIX}")

    def rename(self, name: str, new_name: str) -> None:
        (self._root / f"{name}{SUFFIX}").replace(self._root / new_name)


class _Prefix:
    def __init__(self, address: str, scratch: Path, storage: s3.Storage) -> None:
        self._bucket, self._prefix = aws.split_s3_folder(address)
        self._scratch, self._storage = scratch, storage
        with aws.explained(f"list {address}"):
            self._earlier = {key for key, _ in aws.list_objects(storage.client, address)}

    def draft(self) -> Path:
        return self._scratch / uuid.uuid4().hex

    def publish(self, draft: Path, name: str) -> str:
        address = f"s3://{self._bucket}/{self._key(name)}"
        with aws.explained(f"upload to {address}"):
            self._storage.upload_file(draft, self._bucket, self._key(name))
            if (hidden := self._prefix + _hidden(name)) in self._earlier:
                self._storage.client.delete_object(Bucket=self._bucket, Key=hidden)
        return address

    def holds(self, name: str) -> bool:
        return self._key(name) in self._earlier

    def rename(self, name: str, new_name: str) -> None:
        from boto3.s3.transfer import TransferConfig

        # Threads of boto3's own would refuse work once the main thread has ended.
        client, config = self._storage.client, TransferConfig(use_threads=False)
        old = {"Bucket": self._bucket, "Key": self._key(name)}
        with aws.explained(f"move s3://{self._bucket}/{self._key(name)}"):
            client.copy(old, self._bucket, f"{self._prefix}{new_name}", Config=config)
            client.delete_object(**old)
        self._earlier.discard(self._key(name))

    def _key(self, name: str) -> str:
        return f"{self._prefix}{name}{SUFFIX}"
