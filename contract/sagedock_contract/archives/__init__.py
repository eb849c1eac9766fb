"""Tar and zip archives: nothing unpacks outside the target, or past the limits."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

from sagedock_contract.archives import members, tar, xz
from sagedock_contract.archives.extraction import UnportableMembers, extract
from sagedock_contract.archives.members import Budget, Member, Refused
from sagedock_contract.errors import UserError
from sagedock_contract.text import GZIP

__all__ = [
    "SUFFIXES",
    "UnportableMembers",
    "check_zip",
    "copy_within_limit",
    "is_archive",
    "is_gzipped",
    "unpack",
]

SUFFIXES = (".tar.gz", ".tgz", ".tar", ".tar.bz2", ".tar.xz", ".zip", ".mar")

_ZIP = (b"PK\x03\x04", b"PK\x05\x06")
_DECOMPRESSORS: dict[tuple[bytes, ...], Callable[[io.BufferedReader], Any]] = {
    (GZIP,): gzip.open,
    tuple(b"BZh%d1AY&SY" % level for level in range(1, 10)): bz2.open,
    (b"\xfd7zXZ\0", b"\x5d\0\0\x80"): xz.Reader,
}
# zipfile unpacks a piece of any other method whole, and a few bytes of those can hold gigabytes.
_BOUNDED_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_METHOD_NAMES = {9: "Deflate64", 12: "bzip2", 14: "LZMA", 93: "Zstandard", 95: "xz", 98: "PPMd"}
_BUFFER_BYTES = 1 << 18
_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, ValueError)


def is_archive(path: Path) -> bool:
    """Whether it is named like an archive. Content cannot tell: torch's model files are zips."""
    return path.name.lower().endswith(SUFFIXES) and path.is_file()


def is_gzipped(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(GZIP)) == GZIP


def check_zip(path: Path) -> None:
    """Refuse a wheel or zip that pip could not unpack in bounded memory. Any other file passes."""
    if path.suffix.lower() in (".whl", ".zip"):
        try:
            with suppress(*_DAMAGE, OSError), zipfile.ZipFile(path) as zipped:
                _require_bounded(zipped)
        except Refused as refusal:
            raise UserError(f"{path} {refusal}") from None


def copy_within_limit(unpacked: IO[bytes], target: IO[bytes]) -> None:
    """Copy from a decompressor, up to the size that an archive may unpack to."""
    budget = Budget()
    try:
        while chunk := unpacked.read(_BUFFER_BYTES):
            budget.charge_bytes(len(chunk))
            target.write(chunk)
    except Refused as refusal:
        raise UserError(f"It {refusal}") from None


def unpack(archive: Path, target: Path) -> UnportableMembers:
    """Unpack a zip, or a tar of any compression. Owners and special mode bits are dropped."""
    budget = Budget()
    target.mkdir(parents=True, exist_ok=True)
    try:
        with archive.open("rb") as file, ExitStack() as stack:
            return extract(_members(file, budget, stack), target.resolve(), budget)
    except Refused as refusal:
        raise UserError(f"{archive} {refusal}") from None
    except (*_DAMAGE, OSError, OverflowError, MemoryError) as error:
        if isinstance(error, OSError) and error.errno:
            raise UserError(f"Cannot unpack {archive}: {error}. Check paths and space.") from None
        reason = str(error).splitlines()[0] if str(error) else type(error).__name__
        raise UserError(
            f"{archive} is not a whole tar or zip archive ({reason.rstrip(':')}). "
            "Copy it again, or make it with: tar -czf ARCHIVE -C FOLDER ."
        ) from None


def _members(file: io.BufferedReader, budget: Budget, stack: ExitStack) -> Iterator[Member]:
    # zipfile.is_zipfile looks at the end, and so mistakes a plain tar of torch files.
    start = file.peek(16)
    if start.startswith(_ZIP):
        return _zip_members(stack.enter_context(zipfile.ZipFile(file)))
    for signatures, decompressor in _DECOMPRESSORS.items():
        if start.startswith(signatures):
            file = stack.enter_context(
                closing(io.BufferedReader(decompressor(file), _BUFFER_BYTES))
            )
    if not file.peek(1):
        raise EOFError("it is empty")
    return tar.read_members(file, budget)


def _require_bounded(zipped: zipfile.ZipFile) -> None:
    for info in zipped.infolist():
        if info.compress_type not in _BOUNDED_METHODS and not info.is_dir():
            method = _METHOD_NAMES.get(info.compress_type, f"method {info.compress_type}")
            raise Refused(
                f"holds {info.filename!r} compressed with {method}, which cannot be unpacked in "
                "bounded memory. Pack it again with Deflate, as `zip -r` does."
            )


def _zip_members(zipped: zipfile.ZipFile) -> Iterator[Member]:
    def copy(info: zipfile.ZipInfo, descriptor: int) -> None:
        with zipped.open(info) as source:
            members.copy(source, info.file_size, descriptor)

    _require_bounded(zipped)
    for info in zipped.infolist():
        yield Member(
            info.filename,
            "folder" if info.is_dir() else "file",
            info.file_size,
            info.external_attr >> 16,
            "",
            partial(copy, info),
        )
