"""Runs pip in an environment: without the network if it can, and explaining a failure."""

import os
import re
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path

from sagedock_contract import archives, aws
from sagedock_contract.errors import UserError
from sagedock_contract.requirement_files import wheels_in
from sagedock_contract.runtime import old_pins
from sagedock_contract.secrets import without_credentials

_SHOWN_LINES, _LINE_CHARACTERS = 12, 300
# These would send packages somewhere other than the environment.
_IGNORED_VARIABLES = ("PIP_USER", "PIP_TARGET", "PIP_PREFIX", "PIP_ROOT", "PYTHONPATH")
_CULPRITS = [
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        r"^ERROR: No matching distribution found for (.+)",
        r"^ERROR: Invalid requirement: ['\"](.+?)['\"](?::| \(from|$)",
        r"^ERROR: Cannot install (.+?) because",
        r"^ERROR: (\S+) is not a supported wheel",
        r"^\s*ERROR: Failed building wheel for (\S+)",
        r"^(?:Collecting|Processing|Obtaining) (.+?)(?: \(from .*)?$",
    )
]
_ERROR_LINE = re.compile(r"^\s*(?:ERROR: (?!Ignored)(.+)|([\w.]*(?:Error|Exception): .+))", re.M)
_NATIVE_WHEEL = re.compile(r"Created wheel for \S+ filename=\S+(?<!-any)\.whl")
# All but the newest three of the versions that the index has.
_OLD_VERSIONS = re.compile(r"(?<=\(from versions: )(?:[^\s,]+, )+(?=[^\s,]+, [^\s,]+, [^\s,]+\))")
# Progress, and what only says again that something failed.
_CHATTER = re.compile(
    r"\s*(Collecting |Downloading |Using cached |Processing |Obtaining |Looking in |Requirement al"
    r"|(Preparing|Installing|Getting|Checking|Building) .*(started|finished with status|\.\.\.)"
    r"|WARNING: Retrying |ERROR: (Ignored the following|No matching distribution)|(note|hint): "
    r"|error: (subprocess-exited-with-error|metadata-generation-failed)|exit code: |\[\d+ lines of"
    r"|\[end of output|[\u00d7\u2500-\u257f]|[\s~^]*$)"
)


class RequirementsError(UserError):
    """Something that the code asks for could not be installed. The first line says what."""

    culprit = ""
    """The requirement that failed, if pip named one."""
    required_by: Sequence[str] = ()
    """What led to it, the nearest first."""


class Installer:
    def __init__(
        self, python: Path, code_dir: Path, scratch: Path, more_wheel_folders: Sequence[Path] = ()
    ) -> None:
        self._python, self._code_dir, self.scratch = python, code_dir, scratch
        wheels = wheels_in(code_dir)
        for wheel in wheels:
            archives.check_zip(wheel)
        folders = [*sorted({wheel.parent for wheel in wheels}), *more_wheel_folders]
        self._links = [f"--find-links={folder}" for folder in folders]
        self.has_compiled = False
        """Whether pip has built a wheel that is not pure Python."""
        self.used_index = False

    def install(self, *arguments: str, subject: str) -> None:
        """Install from what the image and the code folder hold, or else from the index."""
        install = ["install", *self._links, *arguments]
        offline = self._pip([*install, "--no-index", "--no-build-isolation"])
        online = self._pip(install, _index_variables()) if offline.returncode else offline
        if online.returncode == 0:
            self.used_index |= online is not offline
            self.has_compiled |= bool(_NATIVE_WHEEL.search(online.stdout))
            return
        # With no index pip cannot fetch even the build tools, which hides what is really wrong.
        lacks_tools = "Installing build dependencies: finished with status 'error'" in online.stdout
        # But the offline error misleads if it only lacked a package that the index may have.
        has_index = not (_is_unreachable(online.stdout) or os.environ.get("PIP_NO_INDEX"))
        needed_index = has_index and "No matching distribution" in offline.stdout
        output = offline.stdout if lacks_tools and not needed_index else online.stdout
        raise _explain(output, subject, _is_unreachable(online.stdout))

    def install_alone(self, lines: Iterable[str]) -> None:
        """Install what these requirement lines name, without dependencies."""
        self.install("--no-deps", "-r", self._write_listing(lines), subject="requirements.txt")

    def rehearse(self, lines: Iterable[str]) -> subprocess.CompletedProcess[str]:
        """Have pip resolve these requirement lines, and install nothing."""
        arguments = ["install", "--dry-run", *self._links, "-r", self._write_listing(lines)]
        return self._pip(arguments, _index_variables())

    def make_wheels(self, lines: Iterable[str], target: Path) -> None:
        """Download or build a wheel for each requirement line, without dependencies."""
        arguments = ["wheel", "--no-deps", *self._links, f"--wheel-dir={target}"]
        arguments += ["-r", self._write_listing(lines)]
        done = self._pip(arguments, _index_variables())
        if done.returncode:
            unreachable = _is_unreachable(done.stdout)
            raise _explain(done.stdout, "requirements.txt", unreachable)

    def uninstall(self, name: str) -> None:
        done = self._pip(["uninstall", "--yes", name])
        if done.returncode:
            raise RequirementsError(f"Cannot remove {name}.\n{done.stdout}")

    def _write_listing(self, lines: Iterable[str]) -> str:
        listing = self.scratch / "wanted.txt"
        listing.write_text("\n".join(lines), encoding="utf-8-sig")
        return str(listing)

    def _pip(
        self, arguments: list[str], variables: dict[str, str] | None = None
    ) -> subprocess.CompletedProcess[str]:
        inherited = {k: v for k, v in os.environ.items() if k not in _IGNORED_VARIABLES}
        options = ["--no-input", "--no-color", "--disable-pip-version-check"]
        # A warm pool keeps that folder between jobs. Anywhere else a cache only takes room.
        if not os.environ.get("PIP_CACHE_DIR"):
            options.append("--no-cache-dir")
        # -I keeps the user's modules, which are in the working folder, out of pip's own imports.
        return subprocess.run(
            [self._python, "-I", "-m", "pip", *arguments, *options],
            cwd=self._code_dir,
            env=inherited | {"TMPDIR": str(self.scratch)} | (variables or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            check=False,
        )


def _index_variables() -> dict[str, str]:
    arn = os.environ.get("CA_REPOSITORY_ARN")
    return {"PIP_INDEX_URL": aws.codeartifact_index(arn)} if arn else {}


def _is_unreachable(output: str) -> bool:
    return "Retrying (" in output


def _explain(output: str, subject: str, index_unreachable: bool) -> RequirementsError:
    output = _OLD_VERSIONS.sub("..., ", without_credentials(output))
    found = next((names for pattern in _CULPRITS if (names := pattern.findall(output))), None)
    # A staged project is named by its copy's path, of which the user knows only the last part.
    culprit = re.sub(r"^(file://)?[./]\S*/", "", found[-1]) if found else subject
    errors = [by_pip or raised for by_pip, raised in _ERROR_LINE.findall(output)]
    cause = errors[0][:_LINE_CHARACTERS].rstrip(".") if errors else "pip failed"
    fix = f"Correct {subject}."
    if advice := old_pins.fix_for(culprit, "" if index_unreachable else output):
        fix += f" {advice}"
    elif index_unreachable:
        fix += (
            " The package index could not be reached: with no network,"
            " put the wheels in the code folder or in a folder directly inside it."
        )
    summary = f"Cannot install {culprit}: {cause}. {fix}"
    rest = [line for line in output.splitlines() if not _CHATTER.match(line) and cause not in line]
    tail = "\n".join(line[:_LINE_CHARACTERS] for line in rest[-_SHOWN_LINES:])
    error = RequirementsError(f"{summary}\n\npip also said:\n{tail}" if tail else summary)
    if found and not index_unreachable:
        error.culprit = culprit
        origin = rf"(?:Collecting|requirement) {re.escape(culprit)}\S* \(from (?!versions)([^\s)]+)"
        chains = re.findall(origin, output, re.IGNORECASE)
        error.required_by = chains[-1].split("->") if chains else ()
    return error
