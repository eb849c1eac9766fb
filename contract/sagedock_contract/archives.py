"""Tar and zip archives: nothing unpacks outside the target, or past the limits."""

import lzma
import os
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Literal

from sagedock_contract.errors import UserError
from sagedock_contract.settings import read_float

SUFFIXES = (".tar.gz", ".tgz", ".tar", ".tar.bz2", ".tar.xz", ".zip", ".mar")
MAX_MEMBERS = 1_000_000
SIZE_SETTING = "SAGEDOCK_MAX_UNPACKED_GB"
DEFAULT_MAX_GB = 64

_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError)


class _Refused(Exception):
    """Says what an archive holds that we will not unpack, and what to do about it."""


@dataclass(frozen=True)
class _Member:
    name: str
    kind: Literal["file", "folder", "symlink", "hardlink", "special"]
    size: int
    mode: int
    link: str
    open: Callable[[], IO[bytes] | None]


def is_archive(path: Path) -> bool:
    """Judged by name, because torch's own model files are zips too."""
    return path.name.lower().endswith(SUFFIXES) and path.is_file()


def pack(folder: Path, archive: Path) -> None:
    """Write the folder's contents as a gzipped tar, which appears only when it is whole."""
    partial_archive = archive.with_name(f".{archive.name}.partial")
    try:
        # Weights barely compress, so a higher level would only cost time.
        with tarfile.open(partial_archive, "w:gz", compresslevel=1) as tar:
            for entry in sorted(folder.iterdir()):
                tar.add(entry, entry.name)
        partial_archive.replace(archive)
    finally:
        partial_archive.unlink(missing_ok=True)


def unpack(archive: Path, target: Path) -> None:
    """Unpack a zip, or a tar of any compression. Owners and special mode bits are dropped."""
    limit = read_float(SIZE_SETTING, DEFAULT_MAX_GB)
    target.mkdir(parents=True, exist_ok=True)
    try:
        _extract_all(_members(archive), target.resolve(), limit)
    except _Refused as refusal:
        raise UserError(f"{archive} {refusal}") from None
    except (*_DAMAGE, OSError, NotImplementedError, RuntimeError, ValueError) as error:
        if isinstance(error, OSError) and error.errno:
            raise UserError(f"Cannot unpack {archive}: {error}. Check paths and space.") from None
        reason = str(error).splitlines()[0] if str(error) else type(error).__name__
        raise UserError(
            f"{archive} is not a whole tar or zip archive ({reason.rstrip(':')}). "
            "Copy it again, or make it with: tar -czf ARCHIVE -C FOLDER ."
        ) from None


def _members(archive: Path) -> Iterator[_Member]:
    with archive.open("rb") as file:
        # zipfile.is_zipfile looks at the end, and so mistakes a plain tar of torch files.
        is_zip = file.read(4) in (b"PK\x03\x04", b"PK\x05\x06")
    return _zip_members(archive) if is_zip else _tar_members(archive)


def _tar_members(archive: Path) -> Iterator[_Member]:
    kinds: dict[bytes, Literal["folder", "symlink", "hardlink"]] = {
        tarfile.DIRTYPE: "folder",
        tarfile.SYMTYPE: "symlink",
        tarfile.LNKTYPE: "hardlink",
    }
    with tarfile.open(archive) as tar:
        for info in tar:
            yield _Member(
                info.name,
                "file" if info.isreg() else kinds.get(info.type, "special"),
                info.size,
                info.mode,
                info.linkname,
                partial(tar.extractfile, info),
            )
        # The checksum follows the padding, which tarfile does not read.
        if tar.fileobj is not None:
            tar.fileobj.read(1 << 20)


def _zip_members(archive: Path) -> Iterator[_Member]:
    with zipfile.ZipFile(archive) as zipped:
        for info in zipped.infolist():
            yield _Member(
                info.filename,
                "folder" if info.is_dir() else "file",
                info.file_size,
                info.external_attr >> 16,
                "",
                partial(zipped.open, info),
            )


def _extract_all(members: Iterator[_Member], target: Path, limit_gb: float) -> None:
    total = 0
    links: list[Path] = []
    try:
        for count, member in enumerate(members, 1):
            total += member.size
            if total > limit_gb * 2**30:
                raise _Refused(
                    f"unpacks to more than {limit_gb:g} GB. Raise {SIZE_SETTING} to allow it."
                )
            if count > MAX_MEMBERS:
                raise _Refused(f"holds more than {MAX_MEMBERS:,} entries. Pack fewer files.")
            path = _destination(member.name, target)
            if path != target:
                _extract(member, path, target)
            if member.kind == "symlink":
                links.append(path)
    finally:
        # Where a link leads can change with each later link, so judge them at the end.
        strays = [link for link in links if not Path(os.path.realpath(link)).is_relative_to(target)]
        for link in strays:
            link.unlink(missing_ok=True)
    if strays:
        raise _Refused(
            f"holds the link {str(strays[0].relative_to(target))!r}, which leads outside it. "
            "Pack the file itself, with: tar --dereference"
        )


def _destination(name: str, target: Path) -> Path:
    """Where a member goes. As with GNU tar, a leading slash is dropped."""
    parts = PurePosixPath(name.lstrip("/")).parts
    if not parts:
        return target
    path = target.joinpath(*parts)
    if ".." in parts or not Path(os.path.realpath(path.parent)).is_relative_to(target):
        raise _Refused(
            f"holds {name!r}, which would land outside the target folder. "
            "Pack it again from inside its folder: tar -czf ARCHIVE -C FOLDER ."
        )
    return path


def _extract(member: _Member, path: Path, target: Path) -> None:
    if member.kind == "special":
        raise _Refused(f"holds {member.name!r}, a device or pipe. Pack only files and folders.")
    # Writing to an earlier member of the same name could write through a link.
    if path.is_symlink() or path.is_file():
        path.unlink()
    path.parent.mkdir(parents=True, exist_ok=True)
    if member.kind == "folder":
        path.mkdir(exist_ok=True)
    elif member.kind == "symlink":
        path.symlink_to(member.link)
    elif member.kind == "hardlink":
        original = _destination(member.link, target)
        if original.is_symlink() or not original.is_file():
            raise _Refused(
                f"holds {member.name!r}, a hard link to something other than one of its files. "
                "Pack the file itself, with: tar --hard-dereference"
            )
        os.link(original, path)
    else:
        _write_file(member, path)


def _write_file(member: _Member, path: Path) -> None:
    source = member.open()
    assert source is not None, "a regular member always has contents"
    with source, path.open("xb") as file:
        shutil.copyfileobj(source, file, 1 << 20)
    path.chmod(0o755 if member.mode & stat.S_IXUSR else 0o644)
