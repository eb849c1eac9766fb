"""What an asynchronous invocation may read. It is read with the user's rights, not the caller's."""

import os
from pathlib import Path

from sagedock.platform.endpoints.errors import ValidationError
from sagedock.spelling import option
from sagedock.storage import s3
from sagedock_contract import aws

ALL_OF_S3 = "s3://"
"""For an endpoint whose callers are authenticated."""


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
    """Whether it is, once links are followed."""
    return Path(os.path.realpath(place)).is_relative_to(os.path.realpath(folder))
