"""docker/matrix.toml, as the code in an image finds it."""

import functools
import os
import sys
from pathlib import Path
from typing import Any

from sagedock_contract.rows import Row, read_rows


@functools.cache
def read() -> dict[str, Any]:
    # Most starts need nothing of it.
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    matrix: dict[str, Any] = tomllib.loads(
        (Path(__file__).parents[3] / "docker/matrix.toml").read_text()
    )
    return matrix


@functools.cache
def all_rows() -> list[Row]:
    return read_rows(read())


def rows() -> list[Row]:
    """Those of this image's framework, with the current ones first and the oldest last."""
    framework = os.environ.get("SAGEDOCK_FRAMEWORK")
    return [row for row in all_rows() if row.framework == framework]


def own_row() -> Row | None:
    return next((row for row in rows() if row.tag == os.environ.get("SAGEDOCK_ROW")), None)
