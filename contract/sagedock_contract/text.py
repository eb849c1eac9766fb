"""Users' text, on its way in from bytes and out to a terminal."""

import json
from collections.abc import Sequence

GZIP = b"\x1f\x8b"

detect_encoding = json.detect_encoding
"""The Unicode encoding that a text's first four bytes show, and otherwise UTF-8."""


def decode(data: bytes, charset: str = "", errors: str = "strict") -> str:
    return data.decode(charset or detect_encoding(data), errors).removeprefix("\ufeff")


def is_gzip(data: bytes) -> bool:
    return data.startswith(GZIP)


def printable(text: str) -> str:
    """One line, with control characters spelled out, so that they cannot steer the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def some_of(names: Sequence[str], shown: int = 3) -> str:
    """The first few names, and how many more there are."""
    more = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return ", ".join(names[:shown]) + more
