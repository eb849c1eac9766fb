"""The few calls to AWS that a container makes, with boto3 imported only when one is made."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import quote, urlsplit

from sagedock_contract.errors import UserError

_REPOSITORY_ARN = re.compile(r"arn:[^:]+:codeartifact:([^:]+):([^:]+):repository/([^/]+)/(.+)")


def split_s3_address(address: str) -> tuple[str, str]:
    """The bucket and the key. Not a URL parser's job, since keys may hold `?` and `#`."""
    bucket, _, key = address.partition("://")[2].partition("/")
    return bucket, key


def s3_client() -> Any:
    import boto3

    return boto3.client(
        "s3",
        region_name=os.environ.get("AWS_REGION") or os.environ.get("SAGEMAKER_REGION") or None,
        endpoint_url=os.environ.get("S3_ENDPOINT_URL") or None,
    )


@contextmanager
def explained(action: str) -> Iterator[None]:
    """Turn boto3's errors into one that says what was being done."""
    from boto3.exceptions import Boto3Error
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        yield
    except (Boto3Error, BotoCoreError, ClientError) as error:
        raise UserError(
            f"Cannot {action}: {str(error).rstrip('.')}. "
            "Check the address, the region and the role's permissions."
        ) from error


def split_s3_folder(address: str) -> tuple[str, str]:
    """The bucket, and what the keys below the address begin with."""
    bucket, prefix = split_s3_address(address)
    return bucket, f"{prefix.rstrip('/')}/" if prefix else ""


def list_objects(
    client: Any, address: str, *, as_prefix: bool = False
) -> Iterator[tuple[str, PurePosixPath]]:
    """The key of each object that the address names, and a safe relative name for it.

    The address names one object or a folder. With `as_prefix` it matches any key that starts
    with it, as a channel's address does.
    """
    bucket, prefix = split_s3_address(address)
    _, folder = split_s3_folder(address)
    for page in client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix):
        for key in (entry["Key"] for entry in page.get("Contents", [])):
            if key.endswith("/"):  # the console's marker for a folder
                continue
            if key.startswith(folder):
                yield key, safe_name(key.removeprefix(folder), address)
            elif key == prefix or as_prefix:
                yield key, safe_name(key[prefix.rfind("/") + 1 :], address)
                if not as_prefix:
                    return


def safe_name(name: str, address: str) -> PurePosixPath:
    path = PurePosixPath(name.lstrip("/"))
    if ".." in path.parts or not path.parts:
        raise UserError(f"{address} holds {name!r}, which cannot be a file's name. Rename it.")
    return path


def codeartifact_index(arn: str) -> str:
    """The address of a CodeArtifact repository's Python index. It holds a secret token."""
    import boto3

    match = _REPOSITORY_ARN.fullmatch(arn)
    if not match:
        raise UserError(
            f"CA_REPOSITORY_ARN is {arn!r}. It must look like "
            "arn:aws:codeartifact:REGION:ACCOUNT:repository/DOMAIN/REPOSITORY."
        )
    region, owner, domain, repository = match.groups()
    with explained(f"sign in to {arn}"):
        client = boto3.client("codeartifact", region_name=region)
        grant = client.get_authorization_token(domain=domain, domainOwner=owner)
        endpoint = client.get_repository_endpoint(
            domain=domain, domainOwner=owner, repository=repository, format="pypi"
        )
    url = urlsplit(endpoint["repositoryEndpoint"])
    token = quote(grant["authorizationToken"], safe="")
    return f"{url.scheme}://aws:{token}@{url.netloc}{url.path.rstrip('/')}/simple/"
