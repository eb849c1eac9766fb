"""Guesses a payload's media type, for when the user names none."""

from pathlib import PurePath

CSV, JSON, JSON_LINES = "text/csv", "application/json", "application/jsonlines"
_NPY, _PNG, _JPEG = "application/x-npy", "image/png", "image/jpeg"

_BY_SUFFIX = {
    ".csv": CSV,
    ".json": JSON,
    ".jsonl": JSON_LINES,
    ".ndjson": JSON_LINES,
    ".npy": _NPY,
    ".png": _PNG,
    ".jpg": _JPEG,
    ".jpeg": _JPEG,
}
_BY_START = {b"\x93NUMPY": _NPY, b"\x89PNG": _PNG, b"\xff\xd8\xff": _JPEG, b"[": JSON, b"{": JSON}


def by_name(name: str) -> str | None:
    return _BY_SUFFIX.get(PurePath(name).suffix.lower())


def by_content(body: bytes) -> str | None:
    start = body[:1024].removeprefix(b"\xef\xbb\xbf").lstrip()
    known = next((kind for mark, kind in _BY_START.items() if start.startswith(mark)), None)
    return known or (CSV if start and start[:1] in b"0123456789+-." else None)
