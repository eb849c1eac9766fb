"""Lets other versions stand in for pins that are too old to install.

A row with a `year` takes the place of AWS's images of older Pythons, on which those pins did
install. Any other row refuses them.
"""

import bisect
import re
import shutil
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
from sagedock_contract.runtime import matrix, venvs
from sagedock_contract.runtime.installer import Installer, RequirementsError
from sagedock_contract.runtime.old_pins import (
    FIRST_WHEELS,
    HIGHEST_VERSION,
    PYTHON,
    is_below,
    lacks_wheel,
    name_of,
)

if TYPE_CHECKING:
    from packaging.requirements import Requirement

# Earlier releases install beside TensorFlow 2.14 or protobuf 4, and then fail to import.
_UNDECLARED_FLOORS = {"tensorflow-addons": "0.22.0", "tensorflow-cpu": "2.12.0"}
_LISTED_VERSIONS = re.compile(r"\(from versions: ([^)]*)\)")


def use_the_images(requirements: RequirementsFile, code_dir: Path) -> str:
    """Replace the pins that the image's own packages meet. Returns a warning, or nothing."""
    row = matrix.own_row()
    if not row or row.is_current:
        return ""
    asked = _asked(requirements, code_dir)
    requirements.replace({each: _own(name) for name, each in asked if _is_our_build(each)})
    if "year" not in row.facts:
        return ""
    too_old = {name for name, wanted in asked if lacks_wheel(wanted, PYTHON)}
    floors = _floors({_framework(row), *too_old}, asked)
    changes = {each: _own(name) for name, each in asked if _is_too_old(each, floors)}
    requirements.replace(changes)
    return _warning(changes)


def install(
    installer: Installer,
    requirements: RequirementsFile,
    editables: Path | None,
    *options: str,
    subject: str,
) -> str:
    """Install, with later releases for pins that have no build. Returns a warning, or nothing.

    `editables` is as for `RequirementsFile.stage`.
    """
    changes: dict[Requirement, str] = {}
    while True:
        listing = str(requirements.stage(installer.scratch / f"staged-{len(changes)}", editables))
        try:
            installer.install(*options, *_limits(requirements), "-r", listing, subject=subject)
        except RequirementsError as error:
            change = _later_release(installer, requirements, error)
            if not change or any(name_of(change[0]) == name_of(each) for each in changes):
                raise
            changes[change[0]] = change[1]
            requirements.replace(changes)
            if editables:
                shutil.rmtree(editables, ignore_errors=True)
        else:
            return _warning(changes)


def _framework(row: Row) -> str:
    """The package that no stand-in may replace. What a row adds to its base is easy to replace."""
    return str((row.base or row).facts["version-of"])


def _warning(changes: "dict[Requirement, str]") -> str:
    swaps = ", ".join(f"{new} for {old.name}{old.specifier}" for old, new in changes.items())
    return swaps and (
        f"some pins are too old for Python {PYTHON} or for this image's framework, so other "
        f"versions stand in: {swaps}. Results may differ. Pin those to accept them."
    )


def _later_release(
    installer: Installer, requirements: RequirementsFile, error: RequirementsError
) -> "tuple[Requirement, str] | None":
    """The pin that led to a compiled package with no build, and the oldest later one that works."""
    row, culprit = matrix.own_row(), parse_requirement(error.culprit)
    if not row or "year" not in row.facts or not culprit:
        return None
    pinned = {name_of(each): each for each in _all(requirements) if is_below(each, HIGHEST_VERSION)}
    chain = filter(None, map(parse_requirement, [error.culprit, *error.required_by]))
    pin = next((pinned[name] for name in map(name_of, chain) if name in pinned), None)
    if pin is None:
        return None
    name = f"{pin.name}[{','.join(sorted(pin.extras))}]".removesuffix("[]")
    options = [*requirements.index_options(), f"--only-binary={culprit.name},{pin.name}"]
    # The stand-in must suit the image's framework, and not bring another.
    options.append(_own(_framework(row)))
    listed = _LISTED_VERSIONS.search(installer.rehearse([*options, f"{pin.name}===0"]).stdout)
    releases = re.findall(r"(?<!\S)\d+(?:\.\d+)*(?=,|$)", listed[1] if listed else "")
    later = [each for each in releases if is_below(pin, each)]
    # A pure package that is missing is a mistake in the pin, whatever the Python.
    wheel = re.sub(r"[-_.]", "[-_.]", culprit.name)
    compiled = re.compile(rf"\b{wheel}-\S+(?<!-any)\.whl", re.IGNORECASE)

    def any_works_up_to(index: int) -> bool:
        done = installer.rehearse([*options, f"{name}>={later[0]},<={later[index]}"])
        return done.returncode == 0 and bool(compiled.search(done.stdout))

    # pip takes the newest that works. The oldest is usually near, so widen the range from there.
    low, high = 0, 0
    while low < len(later) and not any_works_up_to(high):
        low, high = high + 1, min(2 * high + 1, len(later) - 1)
    if low >= len(later):
        return None
    first = bisect.bisect_left(range(high), True, low, key=any_works_up_to)
    return pin, f"{name}=={later[first]}"


def _all(requirements: RequirementsFile) -> "list[Requirement]":
    return [*filter(None, map(parse_requirement, requirements.remote_lines()))]


def _limits(requirements: RequirementsFile) -> list[str]:
    """Arguments that refuse a pin with no wheel at once, and keep the image working."""
    asked = _all(requirements)
    arguments = [f"--only-binary={each.name}" for each in asked if lacks_wheel(each, PYTHON)]
    numpy = _in_image("numpy")
    # Otherwise an unpinned package could bring NumPy 2, for which the image's were not compiled.
    if numpy and numpy.version.startswith("1.") and "numpy" not in map(name_of, asked):
        arguments.append("numpy<2")
    return arguments


def _asked(requirements: RequirementsFile, code_dir: Path) -> "list[tuple[str, Requirement]]":
    """The requirements by name, but not those for which the code brings its own package."""
    files = [*wheels_in(code_dir), *requirements.local_paths()]
    carried = {release[0] for release in map(release_of, files) if release}
    wanted = _all(requirements)
    return [(name_of(each), each) for each in wanted if normalized(each.name) not in carried]


def _own(name: str) -> str:
    """A pin of the image's version or, if it has none, of the first that works here."""
    held = _in_image(name)
    version = held.version if held else _UNDECLARED_FLOORS.get(name)
    return f"{name}=={version or FIRST_WHEELS[name][PYTHON]}"


def _is_our_build(wanted: "Requirement") -> bool:
    """Whether the image has this release under a name that pip would not take for it.

    conda-forge's torch 2.1.2 is 2.1.2.post104, for one. PyPI's would bring gigabytes of CUDA.
    """
    from packaging.specifiers import SpecifierSet
    from packaging.version import Version

    if (
        wanted.url
        or name_of(wanted) not in FIRST_WHEELS
        or not (held := _in_image(name_of(wanted)))
    ):
        return False
    releases = SpecifierSet(re.sub(r"\+[^,]*", "", str(wanted.specifier)))
    is_met = normalized(wanted.name) == name_of(wanted) and held.version in wanted.specifier
    return not is_met and Version(held.version).base_version in releases


def _is_too_old(wanted: "Requirement", floors: dict[str, str]) -> bool:
    return lacks_wheel(wanted, PYTHON) or is_below(wanted, floors.get(name_of(wanted), "0"))


def _floors(roots: Iterable[str], asked: "list[tuple[str, Requirement]]") -> dict[str, str]:
    """The oldest version of each package with which the image's `roots` can run.

    What the requirements replace is not followed, since the replacement has its own needs.
    """
    floors = dict(_UNDECLARED_FLOORS)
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
            if _in_image(needed := name_of(need)):
                floors[needed] = max(floors.get(needed, "0"), *_lowest(need), key=version_key)
                pending.append(needed)
    return floors


def _lowest(need: "Requirement") -> Iterator[str]:
    yield "0"
    for each in need.specifier:
        if each.operator in ("==", "~=", ">=", ">"):
            yield each.version.removesuffix(".*")


def _in_image(name: str) -> metadata.Distribution | None:
    found = metadata.distributions(name=name, path=[str(venvs.site_packages(venvs.IMAGE))])
    return next(iter(found), None)
