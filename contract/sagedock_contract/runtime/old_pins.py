"""Pins from before this Python, for which no wheel exists, and the rows that can meet them."""

import re
import sys
from typing import TYPE_CHECKING

from sagedock_contract.requirement_files import normalized, parse_requirement
from sagedock_contract.rows import Row, version_key
from sagedock_contract.runtime import matrix, other_rows

if TYPE_CHECKING:
    from packaging.requirements import Requirement

# The first release with a Linux wheel. Building an earlier one takes minutes and seldom works.
FIRST_WHEELS = {
    "grpcio": {"3.10": "1.41.0", "3.12": "1.59.0"},
    "h5py": {"3.10": "3.6.0", "3.12": "3.10.0"},
    "matplotlib": {"3.10": "3.5.0", "3.12": "3.7.3"},
    "numpy": {"3.10": "1.21.2", "3.12": "1.26.0"},
    "opencv-python-headless": {"3.10": "4.5.4.58", "3.12": "4.5.5.64"},
    "pandas": {"3.10": "1.3.3", "3.12": "2.1.1"},
    "pillow": {"3.10": "8.3.2", "3.12": "10.0.0"},
    "pyarrow": {"3.10": "6.0.0", "3.12": "14.0.0"},
    "pyyaml": {"3.10": "6.0", "3.12": "6.0.1"},
    "scikit-learn": {"3.10": "1.0.2", "3.12": "1.3.1"},
    "scipy": {"3.10": "1.7.2", "3.12": "1.11.2"},
    "tensorflow-cpu": {"3.10": "2.8.0", "3.12": "2.16.1"},
    "torch": {"3.10": "1.11.0", "3.12": "2.2.0"},
    "torchaudio": {"3.10": "0.11.0", "3.12": "2.2.0"},
    "torchvision": {"3.10": "0.12.0", "3.12": "0.17.0"},
}
_OWN_BUILDS = {
    "opencv-python": "opencv-python-headless",
    "tensorflow": "tensorflow-cpu",
    "tensorflow-gpu": "tensorflow-cpu",
}
PYTHON = "{}.{}".format(*sys.version_info)
HIGHEST_VERSION = "9999999999"
"""Only a requirement with no upper bound allows this one."""
_NEEDS_ANOTHER_PYTHON = re.compile(
    r"Failed building wheel|subprocess-exited-with-error|requires a different Python"
    r"|No matching distribution found"
)
_NEWEST_LISTED = re.compile(r"\(from versions: [^)]*?(\d+(?:\.\d+)*)[a-z\d]*\)")


def fix_for(culprit: str, output: str) -> str | None:
    """What to do about a requirement that pip could not install, if its age may be why."""
    wanted = parse_requirement(culprit)
    if wanted and lacks_wheel(wanted, PYTHON):
        first = FIRST_WHEELS[name_of(wanted)][PYTHON]
        lack = f"{wanted.name} has no build for Python {PYTHON} before {first}."
        if (row := row_for(wanted)) and row != matrix.own_row():
            return f"{lack} {other_rows.recommend(row)} Or raise the pin."
        return f"{lack} No --framework-version offers an older one, so raise the pin."
    newest = _NEWEST_LISTED.search(output)
    if not (wanted and is_below(wanted, newest[1] if newest else HIGHEST_VERSION)):
        return None
    if not _NEEDS_ANOTHER_PYTHON.search(output):
        return None
    doubt = f"If that release is older than Python {PYTHON}, pin a later one."
    rows = matrix.rows()
    if rows and "year" in rows[-1].facts and rows[-1] != matrix.own_row():
        return f"{doubt} {other_rows.recommend(rows[-1], 'Or use')}"
    return doubt


def lacks_wheel(wanted: "Requirement", python: str) -> bool:
    return is_below(wanted, FIRST_WHEELS.get(name_of(wanted), {}).get(python, "0"))


def is_below(wanted: "Requirement", version: str) -> bool:
    """Whether it allows only releases before this one."""
    from packaging.version import Version

    return any(
        each.operator in ("==", "~=", "<", "<=")
        and Version(each.version.removesuffix(".*")) <= Version(version)
        and not each.contains(version, prereleases=True)
        for each in wanted.specifier
    )


def name_of(wanted: "Requirement") -> str:
    name = normalized(wanted.name)
    return _OWN_BUILDS.get(name, name)


def row_for(wanted: "Requirement") -> Row | None:
    """The oldest row that can meet a pin, and whose own version is of its series or later."""
    name = name_of(wanted).removesuffix("-cpu")
    series = max(version_key(each.version)[:2] for each in wanted.specifier)
    able = [
        row for row in matrix.rows() if "year" in row.facts or not lacks_wheel(wanted, row.python)
    ]
    close = [row for row in able if version_key(row.pin(name) or "999")[:2] >= series]
    return close[-1] if close else next(iter(able), None)
