"""Reads a requirements file: the local files that it refers to, and the versions that it pins.

`packaging` parses each requirement, but not pip's options and paths around it. It is imported
where it is used, so that a job with no requirements does not wait for it.
"""

import hashlib
import os
import re
import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal
from urllib.parse import unquote

from sagedock_contract import archives
from sagedock_contract.code import copy_folder
from sagedock_contract.errors import UserError
from sagedock_contract.text import decode

if TYPE_CHECKING:
    from packaging.requirements import Requirement

_ReferenceKind = Literal["include", "links", "project"]

_COMMENT = re.compile(r"(^|\s)#.*")
_VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")
_OPTION_PATTERNS: dict[_ReferenceKind, re.Pattern[str]] = {
    "include": re.compile(r"(-[rc]\s*|--(?:requirement|constraint)[=\s]\s*)(.+)()"),
    "links": re.compile(r"(-f\s*|--find-links[=\s]\s*)(.+)()"),
}
# An optional `-e` or `name @`, a path, then extras, a marker or options.
_PROJECT = re.compile(
    r"((?:-e\s*|--editable[=\s]\s*)?(?:[\w.\[\],-]+\s*@\s*)?)"
    r"([^\s\[;#]+(?: [^\s\[;#-][^\s\[;#]*)*)(.*)"
)
_EDITABLE = re.compile(r"^(-e\s*|--editable[=\s]\s*)")
_INDEX_OPTION = re.compile(
    r"-[if]|--(index-url|extra-index-url|no-index|find-links|trusted-host|(no|only|prefer)-binary)"
)
_PACKAGES = (".whl", ".zip", ".tar.gz")
_LINKED = (*_PACKAGES, ".tgz", ".tar", ".tar.bz2", ".tar.xz", ".html")
_FIXED_ADDRESS = re.compile(r"@[0-9a-f]{40}\b|#sha256=|\.(whl|zip|tar\.gz)\b")
_UNHASHED_FOLDERS = {"__pycache__", ".git"}


@dataclass(frozen=True)
class _Reference:
    """A line that names something on this machine."""

    kind: _ReferenceKind
    before: str
    path: Path
    after: str
    included: "RequirementsFile | None"

    def paths(self) -> list[Path]:
        """What it names: for a --find-links folder, the files that pip would look at."""
        if self.kind == "links" and self.path.is_dir():
            return sorted(path for path in self.path.iterdir() if path.name.endswith(_LINKED))
        return [self.path]


class RequirementsFile:
    """A file in pip's format, with the files that it includes.

    Paths are relative to `code_dir`, or in options to the file that holds them.
    Absolute paths are looked up under `root`, for files that were copied from another machine.
    """

    def __init__(
        self, path: Path, code_dir: Path, root: Path = Path("/"), including: tuple[Path, ...] = ()
    ) -> None:
        self._path, self._code_dir, self._root = path, code_dir, root
        if path.resolve() in including:
            raise UserError(f"{path} includes itself. Remove the -r or -c line that leads back.")
        self._including = (*including, path.resolve())
        self._written = list(_logical_lines(path))
        self._lines = [self._reference(line) or line for line in self._written]

    def __bool__(self) -> bool:
        return bool(self._lines)

    def fingerprint(self) -> str:
        """A digest of the text and all that it refers to, but not of the folder that holds it."""
        digest = hashlib.sha256()
        for line in self._lines:
            if isinstance(line, _Reference):
                inner = line.included
                content = inner.fingerprint() if inner else " ".join(map(fingerprint, line.paths()))
                line = f"{line.before} {content} {line.after}"
            digest.update(os.fsencode(line) + b"\n")
        return digest.hexdigest()

    def local_paths(self) -> Iterator[Path]:
        """This file, and all that it refers to on this machine."""
        yield self._path
        for line in self._lines:
            if isinstance(line, _Reference):
                yield from line.included.local_paths() if line.included else line.paths()

    def variables(self) -> set[str]:
        """The names of the environment variables that pip will expand."""
        names = set(_VARIABLE.findall("\n".join(self._written)))
        for line in self._lines:
            if isinstance(line, _Reference) and line.included:
                names |= line.included.variables()
        return names

    def remote_lines(self) -> Iterator[str]:
        """The lines that name nothing on this machine, as pip reads them, with those included."""
        for line in self._lines:
            if isinstance(line, str):
                yield _expanded(line)
            elif line.included is not None:
                yield from line.included.remote_lines()

    def editables(self) -> Iterator[Path | str]:
        """The folder or the line of each editable requirement, with those included."""
        for line in self._lines:
            if isinstance(line, str):
                yield from [_expanded(line)] if _EDITABLE.match(line) else []
            elif line.included is not None:
                yield from line.included.editables()
            elif _EDITABLE.match(line.before):
                yield line.path

    def index_options(self) -> Iterator[str]:
        """The lines that say where packages come from, here and in the files that it includes."""
        for line in self._lines:
            if isinstance(line, str):
                yield from [line] if _INDEX_OPTION.match(line) else []
            elif line.included is not None:
                yield from line.included.index_options()
            elif line.kind == "links":
                yield f"--find-links {shlex.quote(str(line.path))}"

    def replace(self, changes: "Mapping[Requirement, str]") -> None:
        """Put other lines in the place of these requirements, here and in what it includes."""
        for number, line in enumerate(self._lines):
            if isinstance(line, str) and (wanted := parse_requirement(_expanded(line))):
                self._lines[number] = changes.get(wanted, line)
            elif isinstance(line, _Reference) and line.included is not None:
                line.included.replace(changes)

    def stage(self, folder: Path, editables: Path | None = None) -> Path:
        """Write an equivalent file in `folder`, with copies of the projects that pip must build.

        pip builds a project inside its own folder, which may be read-only or in use by others.
        Editable projects are copied to `editables`. Without that, they become ordinary ones.
        """
        folder.mkdir(parents=True)
        lines = [
            (line if editables else _EDITABLE.sub("", line))
            if isinstance(line, str)
            else _staged_line(line, folder / str(number), editables and editables / str(number))
            for number, line in enumerate(self._lines)
        ]
        staged = folder / self._path.name
        staged.write_text("\n".join(lines) + "\n", encoding="utf-8-sig")
        return staged

    def _reference(self, line: str) -> _Reference | None:
        for kind, pattern in _OPTION_PATTERNS.items():
            if match := pattern.fullmatch(line):
                return self._local(kind, match, self._path.parent, self._code_dir)
        match = _PROJECT.fullmatch(line)
        return self._local("project", match, self._code_dir) if match else None

    def _local(self, kind: _ReferenceKind, match: re.Match[str], *bases: Path) -> _Reference | None:
        before, text, after = match.groups()
        text = _expanded(text.strip("'\""))
        if text.startswith("file:"):
            text = unquote(text.removeprefix("file:").removeprefix("//"))
        elif kind == "project" and not before and not _looks_like_path(text):
            return None
        if os.path.isabs(text):
            bases, text = (self._root,), text.lstrip("/")
        path = next((base / text for base in bases if os.path.exists(base / text)), None)
        if path is None:
            return None
        included = None
        if kind == "include":
            included = RequirementsFile(path, self._code_dir, self._root, self._including)
        return _Reference(kind, before, path.absolute(), after, included)


def wheels_in(code_dir: Path) -> list[Path]:
    """The wheels that pip is offered before any index."""
    return sorted([*code_dir.glob("*.whl"), *code_dir.glob("*/*.whl")])


def normalized(name: str) -> str:
    """A distribution's name as an index spells it."""
    from packaging.utils import canonicalize_name

    return canonicalize_name(name)


def parse_requirement(line: str) -> "Requirement | None":
    """What a line requires of this Python, if it names anything."""
    from packaging.requirements import Requirement

    # Options and bare addresses name nothing, and pip reports what is invalid.
    with suppress(ValueError, KeyError):
        wanted = Requirement(re.split(r"\s-", _EDITABLE.sub("", line))[0].strip())
        if not wanted.marker or wanted.marker.evaluate():
            return wanted
    return None


def pins(lines: Iterable[str]) -> dict[str, bool]:
    """For each name that these lines require of this Python, whether any fixes its version."""
    found: dict[str, bool] = {}
    for wanted in filter(None, map(parse_requirement, lines)):
        name = normalized(wanted.name)
        is_exact = any(
            each.operator in ("==", "===") and "*" not in each.version for each in wanted.specifier
        )
        is_fixed = is_exact or bool(_FIXED_ADDRESS.search(wanted.url or ""))
        found[name] = found.get(name, False) or is_fixed
    return found


def release_of(package: Path) -> tuple[str, str] | None:
    """The normalized name and version in the name of a wheel or a source archive."""
    from packaging.utils import parse_sdist_filename, parse_wheel_filename

    parse = parse_wheel_filename if package.suffix == ".whl" else parse_sdist_filename
    with suppress(ValueError):
        name, version, *_ = parse(package.name)
        return name, str(version)
    return None


def fingerprint(path: Path) -> str:
    """A digest of a file's name and bytes, or of those of every file in a folder."""
    digest = hashlib.sha256()
    for name, file in sorted(files_in(path) if path.is_dir() else [(path.name, path)]):
        if file.is_file():
            content = hashlib.sha256()
            with file.open("rb") as stream:
                while chunk := stream.read(1 << 18):
                    content.update(chunk)
            digest.update(os.fsencode(name) + content.digest())
    return digest.hexdigest()


def files_in(
    folder: Path, leave_out: Collection[str] = _UNHASHED_FOLDERS, above: tuple[Path, ...] = ()
) -> Iterator[tuple[str, Path]]:
    """The name and path of each file that a copy of the folder would hold, links followed."""
    above = (*above, folder.resolve())
    for path in folder.iterdir() if os.access(folder, os.R_OK | os.X_OK) else ():
        if path.is_file():
            yield path.name, path
        elif path.is_dir() and path.name not in leave_out:
            real = path.resolve()
            if real not in above and not above[-1].is_relative_to(real):  # a link back up
                for name, file in files_in(path, leave_out, above):
                    yield f"{path.name}/{name}", file


def _expanded(text: str) -> str:
    return _VARIABLE.sub(lambda name: os.environ.get(name[1], name[0]), text)


def _looks_like_path(text: str) -> bool:
    return "/" in text or text.startswith(".") or text.endswith(_PACKAGES)


def _staged_line(line: _Reference, folder: Path, editables: Path | None) -> str:
    line = line if editables else replace(line, before=_EDITABLE.sub("", line.before))
    path = line.path
    if line.included is not None:
        path = line.included.stage(folder, editables)
    elif line.kind == "project" and path.is_dir():
        place = editables if editables and _EDITABLE.match(line.before) else folder
        path = place / path.resolve().name
        copy_folder(line.path, path)
    else:
        for package in line.paths():
            archives.check_zip(package)
    if line.before.rstrip().endswith("@"):
        return f"{line.before}{path.as_uri()}{line.after}"
    # pip splits an option as a shell would, and takes a requirement as it stands.
    return f"{line.before}{shlex.quote(str(path)) if line.before else path}{line.after}"


def _logical_lines(path: Path) -> list[str]:
    # PowerShell's `pip freeze > requirements.txt` writes UTF-16.
    text = decode(path.read_bytes(), errors="replace")
    uncommented = "\n".join(_COMMENT.sub("", line) for line in text.splitlines())
    lines = (line.strip() for line in f"{uncommented}\n".replace("\\\n", "").splitlines())
    return [line for line in lines if line]
