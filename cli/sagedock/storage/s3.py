"""Files to and from s3:// addresses. boto3 is not even imported until one is named."""

from pathlib import Path, PurePosixPath

from sagedock import cancellation
from sagedock.events import progress, say
from sagedock.storage.links import some_of
from sagedock_contract import aws
from sagedock_contract.errors import UserError


def is_address(location: str | Path) -> bool:
    return str(location).lower().startswith("s3://")


def download(
    address: str, folder: Path, *, may_be_empty: bool = False, as_prefix: bool = False
) -> None:
    """Fill the folder with the objects that `aws.list_objects` finds."""
    bucket, _ = aws.split_s3_address(address)
    check = cancellation.checker()
    folder.mkdir(parents=True, exist_ok=True)
    with progress(f"Downloading {address}"), aws.explained(f"download {address}"):
        client = aws.s3_client()
        objects = list(aws.list_objects(client, address, as_prefix=as_prefix))
        if not objects and not may_be_empty:
            raise UserError(f"There is nothing at {address}. Check the bucket and the prefix.")
        _check_names(address, objects)
        for key, name in objects:
            check()
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            client.download_file(bucket, key, str(folder / name), Callback=check)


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
        client = aws.s3_client()
        for path in [source] if source.is_file() else sorted(source.rglob("*")):
            # A link that a container left could lead to any file of this machine.
            if path.is_file() and path.resolve().is_relative_to(source.resolve()):
                below = "" if path == source else f"/{path.relative_to(source)}"
                target = f"{key.rstrip('/')}{below}".lstrip("/")
                client.upload_file(str(path), bucket, target, Callback=check)
