"""Which scikit-learn or XGBoost saved a model, and which row loads it. No pickle is run."""

import bz2
import gzip
import io
import lzma
import pickle
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from sagedock_contract.rows import Row, version_key
from sagedock_contract.text import is_gzip

SKLEARN, XGBOOST = "scikit-learn", "XGBoost"
SKLEARN_KEY = "_sklearn_version"
"""Where scikit-learn notes its version in an estimator's state. Private, until it has an API."""
SKLEARN_FOR_OLDER = "1.0.2"
"""It also loads the pickles of 0.23 to 1.0.1, which have no build for Python 3.10."""
UNNUMBERED_XGBOOST = "0.90"
"""The last version that did not write its number."""

# After the key: perhaps a memo and a new frame, then a string with its length.
_SKLEARN = re.compile(
    SKLEARN_KEY.encode() + rb"(?:\x94|q.|r.{4})?(?:\x95.{8})?(?:\x8c(.)|X(.)\0\0\0)(.{2,40})", re.S
)
_JSON = re.compile(rb'\},\s*"version":\s*\[\s*(\d{1,3}),\s*(\d{1,3}),\s*(\d{1,3})\s*\]\s*\}')
_UBJSON = re.compile(rb"\x07version\[#L\0{7}\x03i(.)i(.)i(.)\}", re.S)
# The binary format begins with 136 bytes of parameters, then the objective and the booster.
_BINARY = re.compile(rb":[a-z]{3,20}[\x04\x06\x08]\0{7}(?:gbtree|gblinear|dart)")
_PARAMETER_BYTES, _MAJOR, _MINOR = 136, 20, 24
_BEGINS_AS_JSON = re.compile(rb'\{(\s*"|L\0{7}\x07)learner')
_PIECE_BYTES, _OVERLAP_BYTES = 1 << 20, 256


class Writer(NamedTuple):
    library: str
    version: str

    def __str__(self) -> str:
        is_vague = self == (XGBOOST, UNNUMBERED_XGBOOST)
        return f"{self.library} {self.version}{' or earlier' * is_vague}"

    def loads_in(self, running: str) -> bool:
        """Whether that version of the library is sure to answer alike."""
        saved, reader = version_key(self.version)[:2], version_key(running)[:2]
        if self.library == SKLEARN:
            is_adopted = running == SKLEARN_FOR_OLDER and (0, 23) <= saved <= (1, 0)
            return self.version == running or is_adopted
        return saved <= reader and (saved < (2,)) == (reader < (2,))


def writers_in(folder: Path) -> Iterator[tuple[str, Writer]]:
    """Each model's file below a folder, with the libraries that saved it."""
    for path in sorted(filter(Path.is_file, folder.rglob("*"))):
        yield from ((str(path.relative_to(folder)), each) for each in writers_of(path))


def writers_of(path: Path) -> list[Writer]:
    found: dict[str, str] = {}
    with suppress(OSError, EOFError, zlib.error, lzma.LZMAError):
        window, has_booster = b"", False
        for piece in filter(None, _pieces(path)):
            if not window:
                has_booster = bool(_BEGINS_AS_JSON.match(piece) or binary_header(piece[:256]))
                if not (has_booster or piece.startswith(pickle.PROTO)):
                    break
            window = window[-_OVERLAP_BYTES:] + piece
            has_booster = has_booster or b"xgboost.core" in window
            if SKLEARN not in found and (version := _sklearn_version(window)):
                found[SKLEARN] = version
            if has_booster and XGBOOST not in found and (version := xgboost_version(window)):
                found[XGBOOST] = version
    return [Writer(*each) for each in found.items()]


def xgboost_version(content: bytes) -> str | None:
    if header := binary_header(content):
        return f"{header[_MAJOR]}.{header[_MINOR]}" if header[_MAJOR] else UNNUMBERED_XGBOOST
    if found := _JSON.search(content):
        return b".".join(found.groups()).decode()
    found = _UBJSON.search(content)
    return ".".join(str(ord(each)) for each in found.groups()) if found else None


def binary_header(content: bytes) -> bytes | None:
    """The parameters of a model in XGBoost's binary format. The first is its base_score."""
    if not (found := _BINARY.search(content)):
        return None
    end = content.rfind(b"\0" * 7, 0, found.start()) - 1  # at the length of the objective's name
    return content[end - _PARAMETER_BYTES : end] if end >= _PARAMETER_BYTES else None


def fitting_row(writers: Iterable[Writer], rows: Sequence[Row], framework: str) -> Row | None:
    """The oldest of a framework's rows that loads all that these saved."""
    writers = list(writers)
    fitting = (
        row
        for row in rows
        if row.framework == framework
        and all(each.loads_in(version_in(row, each.library, rows)) for each in writers)
    )
    return min(fitting, key=lambda row: version_key(row.version), default=None)


def version_in(row: Row, library: str, rows: Sequence[Row]) -> str:
    """A row's version of a library, or nothing. The current rows share a scikit-learn."""
    if library == SKLEARN and row.is_current:
        row = next(each for each in rows if each.is_current and each.pin(SKLEARN))
    return row.pin(library.lower()) or ""


def advice(writers: Iterable[Writer], rows: Sequence[Row], framework: str) -> str:
    """The sentence that names the version to run, or says that there is none."""
    writers = sorted(writers, key=lambda each: each.library != SKLEARN)
    if not (row := fitting_row(writers, rows, framework)):
        return f"No --framework-version of {framework} loads that."
    if row.is_current:
        return "The current images load that, with no --framework-version."
    library, saved = writers[0].library.lower(), version_key(writers[0].version)[:2]
    tags = row.serves.get(library, ())
    same = [tag for tag in tags if version_key(tag)[:2] == saved]
    tag = same[-1] if same else next((t for t in tags if version_key(t) > saved), row.version)
    return f"Use --framework {framework} --framework-version {tag}."


def _sklearn_version(window: bytes) -> str | None:
    if (found := _SKLEARN.search(window)) and len(found[3]) >= (
        length := ord(found[1] or found[2])
    ):
        return found[3][:length].decode("ascii", "replace")
    return None


def _pieces(path: Path) -> Iterator[bytes]:
    """The file's content, decompressed if it has one of joblib's compressions."""
    with path.open("rb") as file:
        start = file.peek(6)
        stream: io.BufferedIOBase = file
        if binary_header(start[:256]):  # whose first bytes may be anything
            pass
        elif start.startswith(b"x"):
            unpacker = zlib.decompressobj()
            while packed := unpacker.unconsumed_tail or file.read(_PIECE_BYTES):
                yield unpacker.decompress(packed, _PIECE_BYTES)
            yield unpacker.flush()
        elif start.startswith((b"\xfd7zXZ", b"]\0")):
            stream = lzma.LZMAFile(file)  # noqa: SIM115 (`file` is what needs closing)
        elif start.startswith(b"BZh"):
            stream = bz2.BZ2File(file)
        elif is_gzip(start):
            stream = gzip.GzipFile(fileobj=file)
        yield from iter(lambda: stream.read(_PIECE_BYTES), b"")
