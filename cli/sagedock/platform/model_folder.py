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
from sagedock.storage.job_folder import JobResult
from sagedock.storage.leases import remove_folder
from sagedock.storage.links import Walk, link_or_copy
from sagedock.storage.s3 import Storage
from sagedock_contract.artifacts import read_layout

Stamp = dict[str, tuple[int, int, int]]
"""By each file's relative name, enough to tell that it has changed."""

_LOGS = (".log", "nohup.out")


class ModelFolder:
    """The folder to mount for a model. `update` fills it, and keeps it in step with edits."""

    def __init__(
        self,
        artifact: Artifact,
        job: JobResult | None,
        options: ModelOptions,
        scratch: Path,
        storage: Storage,
    ) -> None:
        self._artifact, self._job, self._options, self._scratch = artifact, job, options, scratch
        self._storage, self._location = storage, Path(artifact.location)
        source = job.folder.source if job else None
        self._code_folder = Path(options.code) if options.code else source
        self.path = scratch / "model" if self._code_folder else artifact.folder(scratch)
        self.code: Code | None = None
        self._seen: tuple[Stamp, Stamp] = ({}, {})
        # What the folder now holds of the artifact, and of the code.
        self._fetched: Stamp | None = None
        self._copied: Stamp | None = None

    @property
    def mount(self) -> Mount:
        return Mount(self.path, "model")

    @property
    def environment(self) -> dict[str, str]:
        """The variables that point an image at the code."""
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
        """Bring in what has changed. The folder itself stays, since it may be mounted."""
        self._seen = artifact_now, code_now = self._stamps()
        if self.path == self._location:
            return
        if self._fetched is None or _differ(self._fetched, artifact_now):
            self._fetched = self._copied = None
            self._fetch()
            self._fetched = artifact_now
        # Once a job's source is in code/, it would pass for the artifact's own.
        chosen = self._options.code if self._copied is None else self._code_folder
        before = self.code
        self.code = artifacts.choose_code(self.path, self._job, chosen, self._options.environment)
        if self.code is None:
            return
        copied, self._copied = self._copied, {}
        # Beside torch-model-archiver's top folder, code/ would hide the manifest.
        target = read_layout(self.path).served(separate_code=True).folder / "code"
        if not copied:
            _remove(target)
        _mirror(self.code.folder, target, copied or {}, code_now)
        self._copied = code_now
        if self.code != before:
            say(f"The handler is {self.code.folder / self.code.program}")

    def _stamps(self) -> tuple[Stamp, Stamp]:
        """The stamps of the artifact and of the code. Either folder may lie within the other."""
        if not self._code_folder:
            return stamp(self._location), {}
        return (
            stamp(self._location, self._code_folder, self._scratch),
            stamp(self._code_folder, self._location, self._scratch),
        )

    def _fetch(self) -> None:
        self.path.mkdir(exist_ok=True)
        for entry in self.path.iterdir():
            _remove(entry)
        if self._artifact.folder(self._scratch) == self.path:
            self._artifact.fetch(self._scratch, self._storage)
        else:
            self._copy_model()
        self.path.chmod(0o755)

    def _copy_model(self) -> None:
        """Copy a local folder, with what its links lead to, as for a Hugging Face snapshot."""
        apart = {each.resolve() for each in (self._code_folder, self._scratch) if each}

        def leave_out(path: Path) -> bool:
            is_bulk = artifacts.ignored_kind_at(path) in (artifacts.ENVIRONMENTS, artifacts.JOBS)
            return is_bulk or path.name == ".git" or path in apart

        for name, path in Walk(os.path.realpath(self._location), leave_out=leave_out):
            if path.is_dir():
                (self.path / name).mkdir()
            else:
                link_or_copy(path, self.path / name)


def requirements_notice(model: Path) -> str:
    """A clause for the announcement of a load, which an installation makes much slower."""
    code = read_layout(model).served(separate_code=False).code
    listed = os.path.isfile(code / "requirements.txt")
    return ", and installing what requirements.txt still needs" if listed else ""


def stamp(path: Path, *leave_out: Path) -> Stamp:
    """Stamp a file, or the files below a folder. Links are followed unless they loop."""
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
            entries = os.listdir(place)
            if name and artifacts.ignored_kind(os.path.basename(name), entries):
                return
            above |= {identity}
            for entry in entries:
                visit(f"{place}/{entry}", f"{name}/{entry}" if name else entry, above)

    known = (each.stat() for each in leave_out if each.exists())
    visit(str(path), "", frozenset((status.st_dev, status.st_ino) for status in known))
    return stamps


def _differ(one: Stamp, other: Stamp) -> bool:
    """Whether any file has changed, other than editors' files and logs."""
    names = (name for name, _ in one.items() ^ other.items()) if one != other else ()
    return any(
        not (artifacts.ignored_kind(os.path.basename(n)) or n.endswith(_LOGS)) for n in names
    )


def _mirror(source: Path, target: Path, copied: Stamp, wanted: Stamp) -> None:
    for name in copied.keys() - wanted.keys():
        (target / name).unlink(missing_ok=True)
        with suppress(OSError):  # Python would take an empty folder for a package
            for folder in Path(name).parents[:-1]:
                (target / folder).rmdir()
    for name, _ in wanted.items() - copied.items():
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (target / name).unlink(missing_ok=True)
        with suppress(FileNotFoundError):  # it has gone since, which the next check will show
            shutil.copy(source / name, target / name)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        remove_folder(path)
    else:
        path.unlink(missing_ok=True)
