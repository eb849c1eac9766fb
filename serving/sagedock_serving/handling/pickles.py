"""Finds an artifact's pickles from another version of scikit-learn, without running them.

Unpickling refuses those too. But a handler may load one only at a request, and an old pickle can
fail on a class that has changed before its version is read.
"""

import bz2
import gzip
import lzma
import pickle
import re
import zlib
from importlib import metadata
from pathlib import Path
from typing import Any

from sagedock_contract.runtime.sklearn_versions import VERSION_KEY, require_same
from sagedock_contract.text import is_gzip

# After the key: perhaps a memo and a new frame, then a string with its length.
_VERSION = re.compile(
    VERSION_KEY.encode() + rb"(?:\x94|q.|r.{4})?(?:\x95.{8})?(?:\x8c(.)|X(.)\0\0\0)(.{2,40})",
    re.DOTALL,
)
_PIECE_BYTES, _OVERLAP_BYTES = 1 << 20, 128


def require_own_version(folder: Path) -> None:
    for path in sorted(filter(Path.is_file, folder.rglob("*"))):
        if version := version_in(path):
            require_same(str(path.relative_to(folder)), version, metadata.version("scikit-learn"))


def version_in(path: Path) -> str | None:
    """The scikit-learn version of the first estimator, if the file is a pickle that has one."""
    try:
        with _open(path) as stream:
            window = stream.read(1)
            if window != pickle.PROTO:
                return None
            while True:
                piece = stream.read(_PIECE_BYTES)
                window = window[-_OVERLAP_BYTES:] + piece
                if found := _VERSION.search(window):
                    length = (found[1] or found[2])[0]
                    if len(found[3]) >= length:
                        return str(found[3][:length].decode("ascii", "replace"))
                if not piece:
                    return None
    except (OSError, EOFError, zlib.error, lzma.LZMAError):
        return None


def _open(path: Path) -> Any:
    """Open the file, decompressing it if it has one of joblib's compressions."""
    with path.open("rb") as file:
        start = file.read(6)
    if start.startswith(b"x"):
        from joblib.compressor import BinaryZlibFile  # type: ignore[import-not-found]

        return BinaryZlibFile(str(path))
    if start.startswith((b"\xfd7zXZ", b"]\0")):
        return lzma.open(path)
    if start.startswith(b"BZh"):
        return bz2.open(path)
    return gzip.open(path) if is_gzip(start) else path.open("rb")
