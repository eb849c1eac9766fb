"""Pins from before this Python, for which no wheel exists.

A row with a `year` takes the place of AWS's images of older Pythons, so its own packages take the
place of such pins. Any other row refuses them, and names the row that would not.
"""

import re
import sys
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING

from sagedock_contract.requirement_files import (
    RequirementsFile,
    normalized,
    parse_requirement,
    release_of,
    wheels_in,
)
from sagedock_contract.rows import Row, version_key
from sagedock_contract.runtime import matrix, other_rows, venvs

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
_PYTHON = "{}.{}".format(*sys.version_info)
_NEEDS_ANOTHER_PYTHON = re.compile(
    r"Failed building wheel|subprocess-exited-with-error|requires a different Python"
    r"|No matching distribution found for \S+[=<]\d"
)


def stand_in(requirements: RequirementsFile, code_dir: Path) -> str:
    """Replace the pins that this row meets with other versions, and return a warning if any."""
    row = matrix.own_row()
    if not row or row.is_current:
        return ""
    asked = _asked(requirements, code_dir)
    requirements.replace({each: _own(name) for name, each in asked if _is_our_build(each)})
    if "year" not in row.facts:
        return ""
    too_old = {name for name, wanted in asked if _lacks_wheel(wanted, _PYTHON)}
    floors = _floors({row.facts["version-of"], *too_old}, asked)
    changes = {each: _own(name) for name, each in asked if _is_too_old(each, floors)}
    if not changes:
        return ""
    requirements.replace(changes)
    swaps = ", ".join(f"{new} for {old.name}{old.specifier}" for old, new in changes.items())
    return (
        f"some pins are too old for Python {_PYTHON} or for this image's framework, so other "
        f"versions stand in: {swaps}. Results may differ. Pin those to accept them."
    )


def pip_arguments(requirements: RequirementsFile) -> list[str]:
    """These make pip refuse a pin with no wheel at once, and keep the image's packages working."""
    asked = [*filter(None, map(parse_requirement, requirements.remote_lines()))]
    arguments = [f"--only-binary={each.name}" for each in asked if _lacks_wheel(each, _PYTHON)]
    numpy = _in_image("numpy")
    # Otherwise an unpinned package could bring NumPy 2, for which the image's were not compiled.
    if numpy and numpy.version.startswith("1.") and "numpy" not in map(_name, asked):
        arguments.append("numpy<2")
    return arguments


def fix_for(culprit: str, output: str) -> str | None:
    """What to do about a requirement that pip could not install, if its age may be why."""
    wanted = parse_requirement(culprit)
    if wanted and _lacks_wheel(wanted, _PYTHON):
        first = FIRST_WHEELS[_name(wanted)][_PYTHON]
        lack = f"{wanted.name} has no build for Python {_PYTHON} before {first}."
        if (row := _row_for(wanted)) and row != matrix.own_row():
            return f"{lack} {other_rows.recommend(row)} Or raise the pin."
        return f"{lack} No --framework-version offers an older one, so raise the pin."
    if not _NEEDS_ANOTHER_PYTHON.search(output):
        return None
    doubt = f"If that release is older than Python {_PYTHON}, pin a later one."
    if row := other_rows.newest_before("python", _PYTHON):
        return f"{doubt} For Python {row.python}, give --framework-version {row.version} or older."
    return doubt


def _asked(requirements: RequirementsFile, code_dir: Path) -> "list[tuple[str, Requirement]]":
    """The requirements by name, but not those for which the code brings its own package."""
    files = [*wheels_in(code_dir), *requirements.local_paths()]
    carried = {release[0] for release in map(release_of, files) if release}
    wanted = filter(None, map(parse_requirement, requirements.remote_lines()))
    return [(_name(each), each) for each in wanted if normalized(each.name) not in carried]


def _own(name: str) -> str:
    """A pin of the image's version or, if it has none, of the first with a wheel."""
    held = _in_image(name)
    return f"{name}=={held.version if held else FIRST_WHEELS[name][_PYTHON]}"


def _is_our_build(wanted: "Requirement") -> bool:
    """Whether the image has this release under a name that pip would not take for it.

    conda-forge's torch 2.1.2 is 2.1.2.post104, for one. PyPI's would bring gigabytes of CUDA.
    """
    from packaging.specifiers import SpecifierSet
    from packaging.version import Version

    if wanted.url or _name(wanted) not in FIRST_WHEELS or not (held := _in_image(_name(wanted))):
        return False
    releases = SpecifierSet(re.sub(r"\+[^,]*", "", str(wanted.specifier)))
    is_met = normalized(wanted.name) == _name(wanted) and held.version in wanted.specifier
    return not is_met and Version(held.version).base_version in releases


def _is_too_old(wanted: "Requirement", floors: dict[str, str]) -> bool:
    return _lacks_wheel(wanted, _PYTHON) or _is_below(wanted, floors.get(_name(wanted), "0"))


def _floors(roots: Iterable[str], asked: "list[tuple[str, Requirement]]") -> dict[str, str]:
    """The oldest version of each package with which the image's `roots` can run.

    What the requirements replace is not followed, since the replacement has its own needs.
    """
    floors: dict[str, str] = {}
    pending, seen = list(roots), set()
    while pending:
        name = pending.pop()
        if name in seen or not (held := _in_image(name)):
            continue
        kept = [each for key, each in asked if key == name and not _is_too_old(each, floors)]
        if not all(each.specifier.contains(held.version, prereleases=True) for each in kept):
            continue
        seen.add(name)
        for need in filter(None, map(parse_requirement, held.requires or ())):
            if _in_image(needed := _name(need)):
                floors[needed] = max(floors.get(needed, "0"), *_lowest(need), key=version_key)
                pending.append(needed)
    return floors


def _row_for(wanted: "Requirement") -> Row | None:
    """The oldest row that can meet a pin, and whose own version is of its series or later."""
    name = _name(wanted).removesuffix("-cpu")
    series = max(version_key(each.version)[:2] for each in wanted.specifier)
    able = [
        row for row in matrix.rows() if "year" in row.facts or not _lacks_wheel(wanted, row.python)
    ]
    close = [row for row in able if version_key(row.pin(name) or "999")[:2] >= series]
    return close[-1] if close else next(iter(able), None)


def _lacks_wheel(wanted: "Requirement", python: str) -> bool:
    return _is_below(wanted, FIRST_WHEELS.get(_name(wanted), {}).get(python, "0"))


def _is_below(wanted: "Requirement", version: str) -> bool:
    """Whether it allows only releases before this one."""
    from packaging.version import Version

    return any(
        each.operator in ("==", "~=", "<", "<=")
        and Version(each.version.removesuffix(".*")) <= Version(version)
        and not each.contains(version, prereleases=True)
        for each in wanted.specifier
    )


def _lowest(need: "Requirement") -> Iterator[str]:
    yield "0"
    for each in need.specifier:
        if each.operator in ("==", "~=", ">=", ">"):
            yield each.version.removesuffix(".*")


def _name(wanted: "Requirement") -> str:
    name = normalized(wanted.name)
    return _OWN_BUILDS.get(name, name)


def _in_image(name: str) -> metadata.Distribution | None:
    found = metadata.distributions(name=name, path=[str(venvs.site_packages(venvs.IMAGE))])
    return next(iter(found), None)
