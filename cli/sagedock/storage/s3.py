"""Files to and from s3:// addresses. boto3 is not even imported until one is named."""

from pathlib import Path

from sagedock.events import progress
from sagedock_contract import aws
from sagedock_contract.errors import UserError


def is_address(location: str | Path) -> bool:
    return str(location).lower().startswith("s3://")


def download(address: str, folder: Path, *, may_be_empty: bool = False) -> None:
    """Fill the folder with the object of that name, or else with everything below the prefix."""
    bucket, _ = aws.split_s3_address(address)
    folder.mkdir(parents=True, exist_ok=True)
    with progress(f"Downloading {address}"), aws.explained(f"download {address}"):
        client = aws.s3_client()
        objects = list(aws.list_objects(client, address))
        if not objects and not may_be_empty:
            raise UserError(f"There is nothing at {address}. Check the bucket and the prefix.")
        for key, name in objects:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            client.download_file(bucket, key, str(folder / name))


def upload(source: Path, address: str) -> None:
    """Put a file at the address, or a folder's files below it."""
    bucket, key = aws.split_s3_address(address)
    with progress(f"Uploading to {address}"), aws.explained(f"upload to {address}"):
        client = aws.s3_client()
        for path in [source] if source.is_file() else sorted(source.rglob("*")):
            # A link that a container left could lead to any file of this machine.
            if path.is_file() and path.resolve().is_relative_to(source.resolve()):
                below = "" if path == source else f"/{path.relative_to(source)}"
                client.upload_file(str(path), bucket, f"{key.rstrip('/')}{below}".lstrip("/"))
