"""What a container sees at /opt/ml/model: an artifact, with any code of its own put in code/.

That is where the SageMaker SDK puts it when it deploys. The user's files are never changed.
"""

import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path

from sagedock.containers import Mount
from sagedock.events import say
from sagedock.platform import artifacts
from sagedock.platform.artifacts import Artifact, Code, ModelOptions
from sagedock.storage.job_folder import JOB_RECORD, JobResult
from sagedock.storage.leases import remove_folder

Stamp = dict[str, tuple[int, int, int]]
"""By each file's relative name, enough to tell that it has changed."""

_NOT_CODE = {"pyvenv.cfg", JOB_RECORD}
"""These mark a subfolder as a virtual environment, or as a job."""
_NOT_EDITS = ("~", ".log", "nohup.out")


class ModelFolder:
    def __init__(
        self, artifact: Artifact, job: JobResult | None, options: ModelOptions, scratch: Path
    ) -> None:
        """It is filled by `update`."""
        self._artifact, self._job, self._options, self._scratch = artifact, job, options, scratch
        self._location = Path(artifact.location)
        self._code_folder = Path(options.code) if options.code else job and job.folder.source
        self.path = scratch / "model" if self._code_folder else artifact.folder(scratch)
        self.code: Code | None = None
        self._seen: tuple[Stamp, Stamp] = ({}, {})
        self._is_whole = False

    @property
    def mount(self) -> Mount:
        return Mount(self.path, "model")

    @property
    def environment(self) -> dict[str, str]:
        """What tells an image of the code."""
        if self.code is None:
            return {}
        folder = str(artifacts.DEPLOYED_CODE)
        return {artifacts.PROGRAM: self.code.program, artifacts.SUBMIT_DIRECTORY: folder}

    @property
    def sources(self) -> list[Path]:
        """The files and folders that it is made from."""
        return [path for path in (self._location, self._code_folder) if path and path.exists()]

    def is_stale(self) -> bool:
        return any(map(_differ, self._seen, self._stamps()))

    def update(self) -> None:
        """The folder itself stays, since a container may have it mounted."""
        (artifact_before, copied), self._seen = self._seen, self._stamps()
        artifact_now, code_now = self._seen
        if self.path == self._location:
            return
        chosen, before = self._options.code, self.code
        keeps_artifact = self._is_whole and not _differ(artifact_before, artifact_now)
        self._is_whole = False
        if keeps_artifact and self.code:
            chosen = self.code.folder
        elif not keeps_artifact:
            self._fetch()
        self.code = artifacts.choose_code(self.path, self._job, chosen, self._options.environment)
        if self.code and not (keeps_artifact and before):
            _remove(self.path / "code")
            copied = {}
        if self.code:
            _mirror(self.code.folder, self.path / "code", copied, code_now)
            if self.code != before:
                say(f"The handler is {self.code.folder / self.code.program}")
        self._is_whole = True

    def _stamps(self) -> tuple[Stamp, Stamp]:
        code = stamp(self._code_folder, self._location, self._scratch) if self._code_folder else {}
        return stamp(self._location), code

    def _fetch(self) -> None:
        self.path.mkdir(exist_ok=True)
        for entry in self.path.iterdir():
            _remove(entry)
        if self._artifact.folder(self._scratch) == self.path:
            self._artifact.fetch(self._scratch)
        else:
            shutil.copytree(
                self._location, self.path, symlinks=True, copy_function=_link, dirs_exist_ok=True
            )
        self.path.chmod(0o755)


def requirements_notice(model: Path) -> str:
    """A clause for the announcement of a load, which an installation makes much slower."""
    listed = os.path.isfile(model / "code/requirements.txt")
    return ", and installing what requirements.txt still needs" if listed else ""


def stamp(path: Path, *leave_out: Path) -> Stamp:
    """Of a file, or of the files below a folder. Links are followed, short of a loop."""
    stamps = {}

    def visit(place: str, name: str, above: frozenset[tuple[int, int]]) -> None:
        with suppress(OSError):  # editors save by removing and renaming
            status = os.stat(place)
            identity = (status.st_dev, status.st_ino)
            if name and identity in above:
                return
            if stat.S_ISREG(status.st_mode):
                stamps[name] = (status.st_ino, status.st_size, status.st_mtime_ns)
                return
            entries, last = os.listdir(place), name.rpartition("/")[2]
            if name and (last[0] == "." or last == "__pycache__" or _NOT_CODE & set(entries)):
                return
            above |= {identity}
            for entry in entries:
                visit(f"{place}/{entry}", f"{name}/{entry}" if name else entry, above)

    known = (each.stat() for each in leave_out if each.exists())
    visit(str(path), "", frozenset((status.st_dev, status.st_ino) for status in known))
    return stamps


def _differ(one: Stamp, other: Stamp) -> bool:
    """Editors and logs do not count."""
    names = (name for name, _ in one.items() ^ other.items()) if one != other else ()
    return any(not (os.path.basename(n).startswith(".") or n.endswith(_NOT_EDITS)) for n in names)


def _mirror(source: Path, target: Path, copied: Stamp, wanted: Stamp) -> None:
    for name in copied.keys() - wanted.keys():
        (target / name).unlink(missing_ok=True)
        with suppress(OSError):  # Python would take an empty folder for a package
            for folder in Path(name).parents[:-1]:
                (target / folder).rmdir()
    for name, _ in wanted.items() - copied.items():
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (target / name).unlink(missing_ok=True)
        with suppress(FileNotFoundError):  # it has gone since, which the next look will show
            shutil.copy(source / name, target / name)


def _link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        remove_folder(path)
    else:
        path.unlink(missing_ok=True)
