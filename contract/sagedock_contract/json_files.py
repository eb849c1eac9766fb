"""Reads a JSON object from a file that a person may have typed."""

import json
from pathlib import Path
from typing import Any

from sagedock_contract.errors import UserError
from sagedock_contract.text import decode

MAX_BYTES = 1 << 20
MAX_DEPTH = 32


class SpelledFloat(float):
    """A number that remembers how it was written, so that 1.10 need not become 1.1."""

    def __init__(self, text: str) -> None:
        self.text = text


def read_object(path: Path) -> dict[str, Any]:
    """The file's object, or an empty one if the file is missing or blank."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Make it a readable file.") from None
    if len(data) > MAX_BYTES:
        raise UserError(f"{path} is larger than 1 MiB. Put large values in a channel.")
    try:
        text = decode(data)
        text = text if text.strip() else "{}"
        content = json.loads(text, parse_float=SpelledFloat, object_pairs_hook=_unique)
    except UnicodeDecodeError:
        raise UserError(f"{path} is not Unicode text. Save it as UTF-8.") from None
    except json.JSONDecodeError as error:
        raise UserError(
            f"{path} is not JSON at line {error.lineno}, column {error.colno}: {error.msg}. "
            "Use straight double quotes, and no comments or trailing commas."
        ) from None
    except ValueError as error:
        raise UserError(f"{path} cannot be read: {error}") from None
    except RecursionError:
        raise _too_deep(path) from None
    if not isinstance(content, dict):
        raise UserError(f'{path} must hold one JSON object, such as {{"name": "value"}}.')
    if exceeds_depth(content):
        raise _too_deep(path)
    return content


def exceeds_depth(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        collections = [item for item in level if isinstance(item, dict | list)]
        level = [x for c in collections for x in (c.values() if isinstance(c, dict) else c)]
    return bool(collections)


def _too_deep(path: Path) -> UserError:
    return UserError(f"{path} nests more than {MAX_DEPTH} levels deep. Flatten it.")


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content: dict[str, Any] = {}
    for name, value in pairs:
        if content.setdefault(name, value) is not value and content[name] != value:
            raise ValueError(f"it gives {name!r} two different values. Keep one.")
    return content
