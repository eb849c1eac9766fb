"""Checks the Python packages in the images' locks against an OSV vulnerability database.

Exits with 0 if all is well, 1 for a finding or a bad exception, and 2 if nothing could be checked.
"""

import argparse
import itertools
import json
import re
import subprocess
import sys
import tempfile
import tomllib
from collections import defaultdict
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from packaging.utils import canonicalize_name

TOOLS = Path(__file__).parent
DOCKER = TOOLS.parent / "docker"
OSV = "https://api.osv.dev/v1/query"

# A proxy that answers every question with "nothing known" must not pass for a clean result.
CANARY = ("jinja2", "2.10")
# None marks a conda package that only points to another.
PYPI_NAMES = {"pytorch": "torch", "pytorch-cpu": None}

Pin = tuple[str, str]


class NoDatabaseError(Exception):
    pass


@dataclass(frozen=True)
class Finding:
    pin: Pin
    names: tuple[str, ...]
    fixed_in: tuple[str, ...]


@dataclass(frozen=True)
class Exemption:
    package: str
    id: str
    reason: str
    expires: date

    def covers(self, finding: Finding) -> bool:
        return canonicalize_name(self.package) == finding.pin[0] and self.id in finding.names


def locked_pins(docker: Path) -> dict[Pin, set[str]]:
    """Each Python package and version, with the images that hold it."""
    holders: dict[Pin, set[str]] = defaultdict(set)
    for lock in docker.glob("*/*.pypi.txt"):
        tag = lock.name.removesuffix(".pypi.txt")
        pins = re.findall(r"(?m)^([\w.-]+)==(\S+)", lock.read_text())
        conda = lock.with_name(f"{tag}.conda.txt")
        # A row that extends another framework's has only what it adds, and the rest is its base's.
        for line in conda.read_text().splitlines() if conda.exists() else ():
            name, version, build = line.split()[0].partition("/")[2].rsplit("-", 2)
            is_python = line.endswith("  python") or re.search(r"py3\d", build)
            if is_python and (pypi_name := PYPI_NAMES.get(name, name)):
                pins.append((pypi_name, version))
        for name, version in pins:
            holders[canonicalize_name(name), version].add(f"{lock.parent.name}:{tag}")
    return holders


def read_exemptions(path: Path) -> list[Exemption]:
    try:
        entries = tomllib.loads(path.read_text()).get("exceptions", [])
    except (OSError, ValueError) as error:
        raise SystemExit(f"Cannot read {path}: {error}") from None
    kinds = {"package": str, "id": str, "reason": str, "expires": date}
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise SystemExit(f"Each exception in {path} must begin with [[exceptions]].")
    for number, entry in enumerate(entries, 1):
        found = {key: type(value) for key, value in entry.items() if str(value).strip()}
        if found != kinds:
            raise SystemExit(
                f"Exception {number} in {path} needs a package, an id, a reason and a date "
                "without quotes, such as expires = 2000-01-31, and nothing else."
            )
    return [Exemption(**entry) for entry in entries]


def look_up(pins: list[Pin], url: str) -> list[Finding]:
    if not _ask([CANARY], url):
        raise NoDatabaseError(f"it knows of no fault in {' '.join(CANARY)}, which has several")
    # pip-audit takes one version of a package at a time.
    versions = [list(group) for _, group in itertools.groupby(sorted(pins), lambda pin: pin[0])]
    rounds = [list(filter(None, batch)) for batch in itertools.zip_longest(*versions)]
    return [finding for batch in rounds for finding in _ask(batch, url)]


def _ask(pins: list[Pin], url: str) -> list[Finding]:
    with tempfile.TemporaryDirectory() as folder:
        listing = Path(folder, "pins.txt")
        listing.write_text("".join(f"{name}=={version}\n" for name, version in pins))
        command = [
            *(sys.executable, "-m", "pip_audit", "--vulnerability-service=osv", f"--osv-url={url}"),
            *(f"--requirement={listing}", "--no-deps", "--disable-pip", "--strict"),
            *("--format=json", "--progress-spinner=off", f"--cache-dir={folder}"),
        ]
        done = subprocess.run(command, capture_output=True, text=True)
    if not done.stdout.strip():
        raise NoDatabaseError(_cause(done.stderr))
    return [
        Finding(
            (package["name"], package["version"]),
            (vulnerability["id"], *sorted(vulnerability["aliases"])),
            tuple(vulnerability["fix_versions"]),
        )
        for package in json.loads(done.stdout)["dependencies"]
        for vulnerability in package["vulns"]
    ]


def _cause(log: str) -> str:
    """The first exception in pip-audit's log, which is the one nearest the cause."""
    causes = re.findall(r"(?m)^[\w.]*(?:[eE]rror|Timeout): (.+)", log)
    return str(causes[0]) if causes else log.strip().rpartition("\n")[2]


def report(findings: list[Finding], exemptions: list[Exemption], pins: dict[Pin, set[str]]) -> int:
    """Prints each finding, and returns how many have no exception in force."""
    failures = 0
    for finding in findings:
        covering = [exemption for exemption in exemptions if exemption.covers(finding)]
        latest = max(covering, key=lambda exemption: exemption.expires, default=None)
        if latest and latest.expires >= date.today():
            verdict = f"Excepted until {latest.expires}: {latest.reason}"
        elif all(re.search(r":\d", holder) for holder in pins[finding.pin]):
            verdict = "Only older rows hold it, for the code of its time."
        else:
            failures += 1
            verdict = f"Fixed in {', '.join(finding.fixed_in)}." if finding.fixed_in else "No fix."
            verdict += f" Its exception expired on {latest.expires}." if latest else ""
        images = ", ".join(sorted(pins[finding.pin]))
        print(f"{' '.join(finding.pin)} ({images}): {', '.join(finding.names)}. {verdict}")
    for exemption in exemptions:
        if not any(map(exemption.covers, findings)):
            print(f"The exception for {exemption.id} in {exemption.package} can be removed.")
    return failures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", default=OSV, help="an OSV query address (default: %(default)s)")
    parser.add_argument("--exceptions", type=Path, default=TOOLS / "audit-exceptions.toml")
    options = parser.parse_args()
    exemptions = read_exemptions(options.exceptions)
    pins = locked_pins(DOCKER)
    try:
        findings = look_up(list(pins), options.url)
    except NoDatabaseError as error:
        print(
            f"Nothing was audited: no vulnerability database answers at {options.url} ({error}). "
            "Run this where one is reachable, or name a mirror with --url.",
            file=sys.stderr,
        )
        return 2
    failures = report(findings, exemptions, pins)
    print(f"Checked {len(pins)} package versions. Vulnerabilities with no exception: {failures}.")
    if failures:
        print(
            f"Run `make lock LOCK_OPTIONS=--upgrade`, or add an exception to {options.exceptions}."
        )
    return 1 if failures else 0


if __name__ == "__main__":
    raise SystemExit(main())
