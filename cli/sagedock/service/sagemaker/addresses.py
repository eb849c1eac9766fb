"""Checks the S3 addresses in a request. Any other kind could name a file of this machine."""

import re
from urllib.parse import unquote

from sagedock.service.errors import invalid
from sagedock.storage import s3
from sagedock_contract import aws

_HTTPS = re.compile(
    r"https://(?:([^/]+)\.)?s3(?:[.-][a-z0-9.-]+)?\.amazonaws\.com(?:\.cn)?(?:/|\Z)(.*)", re.DOTALL
)


def as_s3(address: str) -> str:
    """The s3:// form of an https:// address in S3. Any other stays as it is."""
    if not (match := _HTTPS.fullmatch(address)):
        return address
    return f"s3://{f'{match[1]}/' if match[1] else ''}{unquote(match[2])}"


def require_bucket(address: str, storage: s3.Storage) -> None:
    first_key(address, storage)


def require_objects(address: str, storage: s3.Storage) -> None:
    if first_key(address, storage) is None:
        raise invalid(f"No S3 objects found under {address}. Check the bucket and the prefix.")


def require_object(address: str, storage: s3.Storage) -> None:
    if first_key(address, storage) != aws.split_s3_address(address)[1]:
        raise invalid(f"Could not find model data at {address}. Check the bucket and the key.")


def first_key(address: str, storage: s3.Storage) -> str | None:
    if not re.match("s3://[^/]", address):
        raise invalid(f"{address!r} is not an address in S3. Write s3://BUCKET/KEY.")
    bucket, prefix = aws.split_s3_address(address)
    with aws.explained(f"list {address}"):
        page = storage.client.list_objects_v2(Bucket=bucket, Prefix=prefix, MaxKeys=1)
    return next((str(each["Key"]) for each in page.get("Contents", [])), None)
