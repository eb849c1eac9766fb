"""Brings a user's code into a folder, from wherever the job or the endpoint says it is."""

import os
import shutil
import stat
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sagedock_contract import archives, aws
from sagedock_contract.errors import UserError


def fetch_code(location: str, target: Path) -> None:
    """Fill `target` from an s3:// or file:// address, a folder, an archive or a single file."""
    scheme, separator, rest = location.partition("://")
    try:
        if not separator:
            _fetch_local(Path(location), target)
        elif scheme.lower() == "file":
            _fetch_local(Path(rest), target)
        elif scheme.lower() == "s3":
            _fetch_from_s3(location, target)
        else:
            raise UserError(
                f"Cannot fetch code from a {scheme}:// address. "
                "Give an s3:// or file:// address, or a path."
            )
    except OSError as error:
        raise UserError(
            f"Cannot copy the code from {location} to {target}: {error}. "
            "The source must be readable and the target writable."
        ) from error


def is_code_archive(path: Path) -> bool:
    """Whether to unpack it. AWS unpacks the code whatever its name, and no script is gzipped."""
    return path.is_file() and (archives.is_archive(path) or archives.is_gzipped(path))


def copy_folder(
    source: Path, target: Path, leave_out: Callable[[Path], bool] = lambda path: False
) -> None:
    """Copy a folder so that the copy is writable, however the original was mounted."""
    target = target.resolve()

    def is_wanted(path: Path) -> bool:
        return (
            (path.is_file() or path.is_dir())  # not a pipe, a socket or a dangling link
            and path.resolve() != target
            and not path.parent.resolve().is_relative_to(path.resolve())  # a link back up
            and not leave_out(path)
        )

    shutil.copytree(
        source,
        target,
        ignore=lambda folder, names: [name for name in names if not is_wanted(Path(folder, name))],
        dirs_exist_ok=True,
    )
    for path in (target, *target.rglob("*")):
        path.chmod(path.stat().st_mode | stat.S_IWUSR)


def _fetch_local(source: Path, target: Path) -> None:
    if not source.exists():
        raise UserError(
            f"There is no code at {source}. Mount it there, or correct the submit directory."
        )
    target.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        if not source.samefile(target):
            copy_folder(source, target)
    elif is_code_archive(source):
        archives.unpack(source, target)
    else:
        shutil.copy(source, target)


def _fetch_from_s3(address: str, target: Path) -> None:
    bucket, key = aws.split_s3_address(address)
    if not key:
        raise UserError(f"{address} names no file. Name the archive or the script itself.")
    with aws.explained(f"download the code from {address}"):
        client = aws.s3_client()
        if not key.endswith("/"):
            with tempfile.TemporaryDirectory(prefix="sagedock-code-") as folder:
                download = Path(folder, os.path.basename(key))
                _download(client, bucket, key, download)
                _fetch_local(download, target)
        elif objects := list(aws.list_objects(client, address)):
            for key, name in objects:
                (target / name).parent.mkdir(parents=True, exist_ok=True)
                _download(client, bucket, key, target / name)
        else:
            raise UserError(f"There is no code at {address}. Check the bucket and the prefix.")


def _download(client: Any, bucket: str, key: str, path: Path) -> None:
    """Download one object, trying again when the connection drops."""
    from boto3.s3.transfer import TransferConfig

    # Threads would keep a stopped job alive until they time out.
    client.download_file(bucket, key, str(path), Config=TransferConfig(use_threads=False))
