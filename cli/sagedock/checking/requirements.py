"""Warns of requirements that install here today, but may not on the endpoint's next start."""

import re
from collections.abc import Iterator
from pathlib import Path

from sagedock.checking.report import Finding
from sagedock.spelling import command, some_of
from sagedock_contract.errors import UserError
from sagedock_contract.requirement_files import RequirementsFile, wheels_in
from sagedock_contract.text import decode

_REQUIREMENT = re.compile(r"(?:-e\s+)?([A-Za-z0-9][\w.-]*)\s*(?:\[[^\]]*\])?\s*([<>=!~@;].*)?")
_PINNED = re.compile(r"==(?!.*\*)|@[0-9a-f]{40}\b|#sha256=|\.(whl|zip|tar\.gz)\b")
# Matches the "Installed NAME VERSION, ..." that sagedock_serving.inspection reports.
_INSTALLED = re.compile(r"([\w.-]+) \d\S*(?:, |\.$)")


def check_requirements(code: Path, outcome: Finding) -> Iterator[Finding]:
    """`outcome` is the image's finding about installing the requirements."""
    listing = code / "requirements.txt"
    installed = {_normal(name) for name in _INSTALLED.findall(outcome.detail)}
    if (
        outcome.status == "fail"
        or not listing.is_file()
        or (outcome.status, installed) == ("pass", set())
    ):
        return
    try:
        paths = [*RequirementsFile(listing, code).local_paths(), *wheels_in(code)]
    except (UserError, OSError):
        return
    pins = _pins([path for path in paths if path.suffix in (".txt", ".in") and path.is_file()])
    carried = {_normal(re.split(r"-\d", path.name)[0]) for path in paths}
    # A warning about replaced packages does not list everything that was installed.
    fetched = sorted((installed if outcome.status == "pass" else set(pins)) - carried)
    fetched.sort(key=lambda name: name not in pins)  # direct requirements first
    remedies = (
        f"Pack them with the model ({command('pack', wheels=True)}), or bake them into an image "
        f"({command('build', requirements='FILE')})."
    )
    if loose := [name for name in fetched if pins.get(name) is False]:
        risk = "so a later start may get another version. Pin with ==."
        detail = f"No exact version is given for {some_of(loose)}, {risk}"
        yield Finding("requirements", "warn", detail)
    if fetched:
        risk = "which is slow, and fails under network isolation."
        detail = f"Every start fetches {some_of(fetched)} from an index, {risk} {remedies}"
        yield Finding("requirements", "warn", detail)


def _pins(files: list[Path]) -> dict[str, bool]:
    """Whether any line pins it, for each requirement that has a name."""
    pins: dict[str, bool] = {}
    for file in files:
        for line in decode(file.read_bytes(), errors="replace").splitlines():
            line = re.split(r"(?:^|\s)(?:#|--hash|\\$)", line)[0].strip()
            if match := _REQUIREMENT.fullmatch(line):
                name, version = _normal(match[1]), (match[2] or "").partition(";")[0]
                pins[name] = pins.get(name, False) or bool(_PINNED.search(version))
    return pins


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()
