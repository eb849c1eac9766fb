"""Finds the row on which code or a model would work, for the messages that lead to it."""

import os

from sagedock_contract.errors import UserError
from sagedock_contract.rows import Row, package_of, version_key
from sagedock_contract.runtime import matrix


def newest_before(package: str, version: str) -> Row | None:
    """The newest row whose version of a package, or of `python`, is below this one."""
    for row in matrix.rows():
        held = row.python if package == "python" else row.pin(package)
        if held and version_key(held) < version_key(version):
            return row
    return None


def none_has(package: str) -> bool:
    """Whether a package can only have come from the requirements."""
    rows = matrix.rows()
    listed = {"python", *(package_of(line) for row in rows for line in row.requirements)}
    return bool(rows) and package not in listed and not any(row.pin(package) for row in rows)


def recommend(row: Row, verb: str = "Use") -> str:
    """The sentence that sends a user to a row."""
    own = matrix.own_row()
    limit = ", which are for CPUs only" if own and own.device != row.device else ""
    images = f"the {row.facts['title']} {row.version} images"
    return f"{verb} {images}{limit}: --framework-version {row.version}."


def lacks(ability: str) -> bool:
    row = _older_row()
    return bool(row and ability in row.lacks)


def require(ability: str) -> None:
    if lacks(ability):
        able = next(row for row in matrix.rows() if ability not in row.lacks)
        raise UserError(f"{describe_lacks()} {recommend(able)}")


def describe_lacks() -> str:
    """What this image's libraries are too old for, as a line for the log. Empty if nothing."""
    row = _older_row()
    if not row or not row.lacks:
        return ""
    return f"{row.facts['title']} {row.version} is too old for: {', '.join(row.lacks)}."


def _older_row() -> Row | None:
    """Its own, unless that is a current one, whose start should not wait for the matrix."""
    return matrix.own_row() if os.environ.get("SAGEDOCK_ROW", "")[:1].isdigit() else None
