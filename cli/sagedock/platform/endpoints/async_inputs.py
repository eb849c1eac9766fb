"""What an asynchronous invocation may read. It is read with the user's rights, not the caller's."""

import os
import shutil
from pathlib import Path
from typing import IO

from sagedock.containers import quotas
from sagedock.platform.endpoints.errors import ValidationError
from sagedock.storage import s3
from sagedock.wording import option
from sagedock_contract import aws
from sagedock_contract.errors import UserError

ALL_OF_S3 = "s3://"
"""For an endpoint whose callers are authenticated."""
NO_TYPE = "binary/octet-stream"
"""What S3 says of an object that was given no type."""


def permitted(location: str, root: str) -> str:
    """The object, or the file's real path. Raises ValidationError unless it is below the root."""
    if not root:
        raise ValidationError(
            "This endpoint reads no InputLocation. Send a Body, or start it with "
            f"{option('async_input')} and the folder or s3:// prefix that callers may read."
        )
    if s3.is_address(root):
        bucket, key = aws.split_s3_address(location)
        own_bucket, prefix = aws.split_s3_folder(root)
        is_below = root == ALL_OF_S3 or (bucket == own_bucket and key.startswith(prefix))
        if s3.is_address(location) and is_below:
            return location
    elif os.path.isabs(location) and is_within(found := os.path.realpath(location), root):
        return found
    raise ValidationError(
        f"InputLocation must be below {root.removesuffix('/')}/, which is all that this endpoint "
        "may read. Put the input itself there."
    )


def is_within(place: str, folder: str | Path) -> bool:
    """Whether the place is below the folder, once links are followed."""
    return Path(os.path.realpath(place)).is_relative_to(os.path.realpath(folder))


def fetch(location: str, root: str, file: IO[bytes], storage: s3.Storage) -> str | None:
    """Copy the input into the file. Returns its content type, if it was given one."""
    content_type = NO_TYPE
    if s3.is_address(location):
        bucket, key = aws.split_s3_address(location)
        with aws.explained(f"download {location}"):
            found = storage.client.get_object(Bucket=bucket, Key=key)
            with found["Body"] as body:
                _copy(location, body, found["ContentLength"], file)
        content_type = found.get("ContentType", NO_TYPE)
    elif os.path.isfile(location):
        with open(location, "rb") as source:
            # A link may have taken its place since it was accepted, so check what was opened.
            opened = os.fstat(source.fileno())
            if not os.path.samestat(opened, os.lstat(permitted(location, root))):
                raise UserError(f"{location} was replaced while it was opened. Call again.")
            _copy(location, source, opened.st_size, file)
    else:
        raise UserError(f"There is no file {location}. Check InputLocation.")
    return None if content_type == NO_TYPE else content_type


def _copy(location: str, source: IO[bytes], size: int, file: IO[bytes]) -> None:
    if size > quotas.ASYNC_PAYLOAD_BYTES:
        raise UserError(f"{location} is larger than 1 GB. Split it.")
    shutil.copyfileobj(source, file)
    file.seek(0)
