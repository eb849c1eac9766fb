"""Writes gzipped tars, which appear only when they are whole."""

import gzip
import io
import os
import tarfile
import zlib
from collections.abc import Iterable
from pathlib import Path

from isal import igzip

from sagedock import cancellation
from sagedock.storage.links import Entry, Walk
from sagedock_contract.files import published

_BUFFER_BYTES = 1 << 18
# Just after the earliest that a zip can hold, should someone repack these files. No other tool's
# fixed time has these seconds, so they also tell our archives from theirs.
_FIXED_TIME = 315619242


def pack(folder: Path, archive: Path) -> None:
    write_archive(Walk(os.path.realpath(folder), keeps_inner_links=True), archive)


def write_archive(entries: Iterable[Entry], archive: Path, *, reproducible: bool = False) -> None:
    """A reproducible one holds no times, owners or hard links, and only two modes."""
    # Weights barely compress, so a higher level would only cost time.
    with (
        published(archive) as file,
        igzip.IGzipFile("", "wb", 1, file, mtime=0) as compressed,  # type: ignore[no-untyped-call]
        tarfile.TarFile(fileobj=compressed, mode="w", copybufsize=_BUFFER_BYTES) as packed,
    ):
        packed.dereference = reproducible
        for name, path in entries:
            member = packed.gettarinfo(path, name)
            if reproducible:
                member.mode = 0o755 if member.mode & 0o100 else 0o644
                member.mtime, member.uid, member.gid = _FIXED_TIME, 0, 0
                member.uname = member.gname = ""
            if member.isreg():
                with _CancellableFile(io.FileIO(path)) as contents:
                    packed.addfile(member, contents)
            else:
                packed.addfile(member)


def is_reproducible(path: Path) -> bool:
    """Whether `write_archive` wrote it as reproducible, going by its first entry."""
    if not (path.name.endswith(".tar.gz") and path.is_file()):
        return False
    try:
        # Only its start, since tarfile would read a header of any size into memory.
        with (
            gzip.open(path) as unpacked,
            tarfile.TarFile(fileobj=io.BytesIO(unpacked.read(1 << 16))) as packed,
        ):
            first = packed.next()
    except (tarfile.TarError, OSError, EOFError, zlib.error):
        return False
    return first is not None and first.mtime == _FIXED_TIME


class _CancellableFile(io.BufferedReader):
    def read(self, size: int | None = -1) -> bytes:
        cancellation.check_cancelled()
        return super().read(size)
