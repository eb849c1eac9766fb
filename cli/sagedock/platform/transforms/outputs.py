"""Where results go. A `<name>.out` appears only when it is whole."""

import os
import uuid
from pathlib import Path
from typing import Protocol

from sagedock.platform.transforms.inputs import SUFFIX
from sagedock.storage import s3
from sagedock_contract import aws, files
from sagedock_contract.errors import UserError


class Destination(Protocol):
    def draft(self) -> Path:
        """A new place to gather one output."""

    def publish(self, draft: Path, name: str) -> str:
        """Make the draft the named input's output, and say where that is."""

    def holds(self, name: str) -> bool: ...


def open_destination(location: str, scratch: Path) -> Destination:
    return _Prefix(location, scratch) if s3.is_address(location) else _Folder(Path(location))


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
        return str(path)

    def holds(self, name: str) -> bool:
        return os.path.isfile(self._root / f"{name}{SUFFIX}")


class _Prefix:
    def __init__(self, address: str, scratch: Path) -> None:
        self._bucket, self._prefix = aws.split_s3_folder(address)
        self._scratch = scratch
        with aws.explained(f"list {address}"):
            self._client = s3.client()
            self._earlier = {key for key, _ in aws.list_objects(self._client, address)}

    def draft(self) -> Path:
        return self._scratch / uuid.uuid4().hex

    def publish(self, draft: Path, name: str) -> str:
        address = f"s3://{self._bucket}/{self._key(name)}"
        with aws.explained(f"upload to {address}"):
            self._client.upload_file(str(draft), self._bucket, self._key(name))
        return address

    def holds(self, name: str) -> bool:
        return self._key(name) in self._earlier

    def _key(self, name: str) -> str:
        return f"{self._prefix}{name}{SUFFIX}"
