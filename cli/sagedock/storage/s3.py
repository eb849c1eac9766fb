"""Files to and from s3:// addresses. boto3 is not even imported until one is named."""

import json
from collections.abc import Callable, Iterable
from contextlib import closing
from contextvars import ContextVar
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from sagedock import cancellation
from sagedock.events import progress, say
from sagedock.spelling import some_of
from sagedock_contract import aws
from sagedock_contract.errors import UserError

MAX_MANIFEST_BYTES = 100 * 2**20
client_factory = ContextVar[Callable[[], Any]]("client_factory", default=aws.s3_client)
"""The service sets its own, since this process's credentials are not for its S3."""


class Object(NamedTuple):
    bucket: str
    key: str
    name: PurePosixPath
    """Relative, and safe to give a file."""


def client() -> Any:
    return client_factory.get()()


def is_address(location: str | Path) -> bool:
    return str(location).lower().startswith("s3://")


def download(
    address: str, folder: Path, *, may_be_empty: bool = False, as_prefix: bool = False
) -> None:
    """Fill the folder with the objects that `aws.list_objects` finds."""
    with progress(f"Downloading {address}"):
        download_objects(find(address, may_be_empty=may_be_empty, as_prefix=as_prefix), folder)


def find(address: str, *, may_be_empty: bool = False, as_prefix: bool = False) -> list[Object]:
    with aws.explained(f"download {address}"):
        objects = list(aws.list_objects(client(), address, as_prefix=as_prefix))
    if not objects and not may_be_empty:
        raise UserError(f"There is nothing at {address}. Check the bucket and the prefix.")
    _check_names(address, objects)
    return [Object(aws.split_s3_address(address)[0], key, name) for key, name in objects]


def find_input(address: str, *, is_manifest: bool) -> list[Object]:
    """What a job's input names."""
    return _find_in_manifest(address) if is_manifest else find(address, as_prefix=True)


def _find_in_manifest(address: str) -> list[Object]:
    """A manifest is a JSON list: {"prefix": ADDRESS}, and then keys that follow that prefix."""
    try:
        [head, *names] = json.loads(read(address, MAX_MANIFEST_BYTES))
        bucket, key = aws.split_s3_address(head["prefix"])
        if not bucket or not names:
            raise ValueError
        objects = [Object(bucket, key + name, aws.safe_name(name, address)) for name in names]
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        raise UserError(
            f'{address} is not a manifest. Write [{{"prefix": "s3://BUCKET/FOLDER/"}}, "KEY", ...].'
        ) from None
    _check_names(address, [(each.key, each.name) for each in objects])
    return objects


def read(address: str, limit: int) -> bytes:
    """A small object, whole."""
    bucket, key = aws.split_s3_address(address)
    with aws.explained(f"download {address}"):
        found = client().get_object(Bucket=bucket, Key=key)
        with closing(found["Body"]) as body:
            if found["ContentLength"] > limit:
                raise UserError(f"{address} is larger than {limit:,} bytes. Make it smaller.")
            return bytes(body.read())


def download_objects(objects: Iterable[Object], folder: Path) -> None:
    check, s3 = cancellation.checker(), client()
    folder.mkdir(parents=True, exist_ok=True)
    for bucket, key, name in objects:
        check()
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with aws.explained(f"download s3://{bucket}/{key}"):
            s3.download_file(bucket, key, str(folder / name), Callback=check)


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


def upload(source: Path, address: str) -> None:
    """Put a file at the address, or a folder's files below it."""
    bucket, key = aws.split_s3_address(address)
    check = cancellation.checker()
    with progress(f"Uploading to {address}"), aws.explained(f"upload to {address}"):
        s3 = client()
        for path in [source] if source.is_file() else sorted(source.rglob("*")):
            # A link that a container left could lead to any file of this machine.
            if path.is_file() and path.resolve().is_relative_to(source.resolve()):
                below = "" if path == source else f"/{path.relative_to(source)}"
                target = f"{key.rstrip('/')}{below}".lstrip("/")
                s3.upload_file(str(path), bucket, target, Callback=check)
