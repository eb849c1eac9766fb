"""Guesses a payload's media type, for when the user names none."""

from pathlib import PurePath

from sagedock_contract.media_types import CSV, JSON, JSON_LINES, NPY
from sagedock_contract.text import decode

_PNG, _JPEG = "image/png", "image/jpeg"

_BY_SUFFIX = {
    ".csv": CSV,
    ".json": JSON,
    ".jsonl": JSON_LINES,
    ".ndjson": JSON_LINES,
    ".npy": NPY,
    ".png": _PNG,
    ".jpg": _JPEG,
    ".jpeg": _JPEG,
}
_BY_MAGIC = {b"\x93NUMPY": NPY, b"\x89PNG": _PNG, b"\xff\xd8\xff": _JPEG}
_BY_FIRST_CHARACTER = dict.fromkeys("[{", JSON) | dict.fromkeys("0123456789+-.", CSV)


def by_name(name: str) -> str | None:
    return _BY_SUFFIX.get(PurePath(name).suffix.lower())


def by_content(body: bytes) -> str | None:
    known = next((kind for mark, kind in _BY_MAGIC.items() if body.startswith(mark)), None)
    return known or _BY_FIRST_CHARACTER.get(decode(body[:1024], errors="replace").lstrip()[:1])
