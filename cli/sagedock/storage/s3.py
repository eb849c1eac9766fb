"""Files to and from s3:// addresses. boto3 is not even imported until one is named."""

import errno
import json
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from sagedock import cancellation
from sagedock.events import ThreadPool, progress, say
from sagedock_contract import aws
from sagedock_contract.errors import UserError
from sagedock_contract.text import some_of

MAX_MANIFEST_BYTES = 100 * 2**20
_ABOUT_THE_NAME = (errno.ENAMETOOLONG, errno.EEXIST, errno.EISDIR, errno.ENOTDIR, errno.EILSEQ)


class S3Object(NamedTuple):
    bucket: str
    key: str
    name: PurePosixPath
    """Relative, and safe to give a file."""


def is_address(location: str | Path) -> bool:
    return str(location).lower().startswith("s3://")


class Storage:
    """One S3: the user's, or that of a service. Any thread may use it.

    It is always passed, and never a default, so that a service's work cannot reach the user's.
    """

    def __init__(self, make_client: Callable[[], Any]) -> None:
        self._make_client, self._client, self._lock = make_client, None, threading.Lock()

    @property
    def client(self) -> Any:
        """boto3's client, made on first use."""
        with self._lock:
            self._client = self._client or self._make_client()
            return self._client

    def download_file(self, bucket: str, key: str, path: Path) -> None:
        """Fetch one object. The caller explains boto3's errors."""
        with self._transfer() as transfer:
            transfer.download_file(bucket, key, str(path), callback=cancellation.checker())

    def upload_file(
        self, path: Path, bucket: str, key: str, metadata: Mapping[str, str] | None = None
    ) -> None:
        """Store one file. The caller explains boto3's errors."""
        extra = {"Metadata": dict(metadata or {})}
        with self._transfer() as transfer:
            transfer.upload_file(str(path), bucket, key, cancellation.checker(), extra)

    def _transfer(self) -> Any:
        """What the client's own methods use, but on threads that outlast the main one."""
        from boto3.s3.transfer import S3Transfer, TransferConfig
        from s3transfer.manager import TransferManager

        manager = TransferManager(self.client, TransferConfig(), executor_cls=ThreadPool)
        return S3Transfer(manager=manager)

    def download(
        self, address: str, folder: Path, *, may_be_empty: bool = False, as_prefix: bool = False
    ) -> None:
        """Fill the folder with the objects that `find` gives."""
        with progress(f"Downloading {address}"):
            found = self.find(address, may_be_empty=may_be_empty, as_prefix=as_prefix)
            self.download_objects(found, folder)

    def find(
        self, address: str, *, may_be_empty: bool = False, as_prefix: bool = False
    ) -> list[S3Object]:
        """List the objects that the address names, by the rules of `aws.list_objects`."""
        with aws.explained(f"download {address}"):
            objects = list(aws.list_objects(self.client, address, as_prefix=as_prefix))
        if not objects and not may_be_empty:
            raise UserError(f"There is nothing at {address}. Check the bucket and the prefix.")
        _check_names(address, objects)
        return [S3Object(aws.split_s3_address(address)[0], key, name) for key, name in objects]

    def find_input(self, address: str, *, is_manifest: bool) -> list[S3Object]:
        """List the objects that a job's input names."""
        if is_manifest:
            return self._find_in_manifest(address)
        return self.find(address, as_prefix=True)

    def _find_in_manifest(self, address: str) -> list[S3Object]:
        """List a manifest's objects. It is a JSON list of {"prefix": ADDRESS} and then keys."""
        try:
            [head, *names] = json.loads(self.read(address, MAX_MANIFEST_BYTES))
            bucket, key = aws.split_s3_address(head["prefix"])
            if not bucket or not names:
                raise ValueError
            found = [S3Object(bucket, key + name, aws.safe_name(name, address)) for name in names]
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            raise UserError(
                f"{address} is not a manifest. "
                'Write [{"prefix": "s3://BUCKET/FOLDER/"}, "KEY", ...].'
            ) from None
        _check_names(address, [(each.key, each.name) for each in found])
        return found

    def read(self, address: str, limit: int) -> bytes:
        """Fetch a small object, whole."""
        bucket, key = aws.split_s3_address(address)
        with aws.explained(f"download {address}"):
            found = self.client.get_object(Bucket=bucket, Key=key)
            with closing(found["Body"]) as body:
                if found["ContentLength"] > limit:
                    raise UserError(f"{address} is larger than {limit:,} bytes. Make it smaller.")
                return bytes(body.read())

    def download_objects(self, objects: Iterable[S3Object], folder: Path) -> None:
        """Fetch objects into a folder. A key that cannot name a file there is the user's error."""
        with _as_file_name(folder.name):
            folder.mkdir(parents=True, exist_ok=True)
        for bucket, key, name in objects:
            cancellation.check_cancelled()
            with _as_file_name(key), aws.explained(f"download s3://{bucket}/{key}"):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                self.download_file(bucket, key, folder / name)

    def upload(self, source: Path, address: str) -> None:
        """Put a file at the address."""
        with progress(f"Uploading to {address}"), aws.explained(f"upload to {address}"):
            self.upload_file(source, *aws.split_s3_address(address))


def users_storage() -> Storage:
    """The S3 that this process's credentials and settings lead to. Only entry points call this."""
    return Storage(aws.s3_client)


@contextmanager
def _as_file_name(key: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:  # the second is for a NUL, or text that is not Unicode
        if isinstance(error, OSError) and error.errno not in _ABOUT_THE_NAME:
            raise
        cause = getattr(error, "strerror", error)
        raise UserError(f"The key {key!r} cannot be a file's name: {cause}. Rename it.") from None


def _check_names(address: str, objects: list[tuple[str, PurePosixPath]]) -> None:
    _, inside = aws.split_s3_folder(address)
    beside = [key for key, _ in objects if not key.startswith(inside)]
    if beside and len(objects) > len(beside):
        say(
            f"{address} is a prefix of keys, as on SageMaker, so it also takes {some_of(beside)}. "
            "End it with / for the folder alone."
        )
    keys: dict[PurePosixPath, str] = {}
    folders = {parent for _, name in objects for parent in name.parents}
    for key, name in objects:
        if keys.setdefault(name, key) != key or name in folders:
            raise UserError(
                f"{address} takes two things that would both be {name}, of which one is {key}. "
                "Rename one, or end the address with / for the folder alone."
            )
