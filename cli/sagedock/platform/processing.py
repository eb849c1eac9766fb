"""A processing job: any program, with its inputs and outputs below /opt/ml/processing."""

import json
import math
import os
import posixpath
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from sagedock.cancellation import Cancelled, cancelled_by, check_cancelled
from sagedock.containers import ContainerOptions, Launch
from sagedock.events import progress, say
from sagedock.platform.handle import Handle
from sagedock.platform.jobs.channels import deal
from sagedock.platform.jobs.hosts import GRACE_SECONDS, TOO_LONG, host_names, started_hosts
from sagedock.storage import s3
from sagedock.storage.job_folder import Status
from sagedock.storage.leases import temporary_folder
from sagedock.storage.links import Walk
from sagedock.storage.mirror import Mirror, mirroring
from sagedock_contract.errors import UserError
from sagedock_contract.paths import DEFAULT_BASE

ROOT = PurePosixPath(DEFAULT_BASE, "processing")
_MESSAGE_BYTES = 1024


@dataclass(frozen=True)
class Data:
    """An input or an output."""

    path: str
    """Its folder in the container."""
    location: str
    """A folder or an s3:// prefix. An input may also be one file."""
    sharded: bool = False
    is_manifest: bool = False
    continuous: bool = False

    def __post_init__(self) -> None:
        if "\0" in self.path or ROOT not in PurePosixPath(posixpath.normpath(self.path)).parents:
            raise UserError(f"{self.path!r} is not below {ROOT}/. Choose a folder there.")
        object.__setattr__(self, "location", os.path.expanduser(self.location))

    def folder_in(self, base: Path) -> Path:
        return base / posixpath.relpath(self.path, DEFAULT_BASE)


@dataclass(frozen=True, kw_only=True)
class ProcessingJob(ContainerOptions):
    entrypoint: Sequence[str] = ()
    arguments: Sequence[str] = ()
    inputs: Sequence[Data] = ()
    outputs: Sequence[Data] = ()
    hosts: int = 1
    max_run: float | None = None
    description: Mapping[str, object] = field(default_factory=dict)
    """What processingjobconfig.json holds."""


@dataclass(frozen=True)
class ProcessingResult:
    status: Status
    reason: str = ""
    message: str = ""
    """What the program left in /opt/ml/output/message."""
    exit_code: int = 0


class ProcessingHandle(Handle[ProcessingResult]):
    """Outputs are kept however the job ends. `wait` raises if it cannot start or save."""

    def __init__(
        self,
        job: ProcessingJob,
        scratch: Path | None = None,
        on_line: Callable[[str, bytes], None] | None = None,
    ) -> None:
        """Its files go below `scratch`. `on_line` takes each host's lines, in place of events."""
        super().__init__()
        self._on_line, self._echo = on_line or (lambda *_: None), not on_line
        self._job, self._scratch, self._hosts = job, scratch, host_names(job.hosts)
        for data in job.inputs:
            if not (s3.is_address(data.location) or Path(data.location).exists()):
                raise UserError(f"There is nothing at {data.location}. Check the path.")
        for data in job.outputs:
            _require_writable(data.location)
        self._runner = job.make_runner("training")

    def _run(self) -> ProcessingResult:
        self._announce("InProgress")
        with temporary_folder(self._scratch) as scratch:
            bases = {host: scratch / host for host in self._hosts}
            try:
                with cancelled_by(self._stopped):
                    self._lay_out(bases)
                    check_cancelled()
                result = self._process(bases)
            except Cancelled:
                result = ProcessingResult("Stopped", self.stop_reason)
        self._announce(result.status)
        return result

    def _lay_out(self, bases: Mapping[str, Path]) -> None:
        """Inputs may nest and be written to, so each host gets one tree of copies."""
        for host, base in bases.items():
            for folder in (base / "config", base / "output"):
                folder.mkdir(parents=True)
            resources = {"current_host": host, "hosts": self._hosts}
            (base / "config/resourceconfig.json").write_text(json.dumps(resources))
            (base / "config/processingjobconfig.json").write_text(json.dumps(self._job.description))
            for output in self._job.outputs:
                output.folder_in(base).mkdir(parents=True, exist_ok=True)
        for data in self._job.inputs:
            with progress(f"Copying {data.location} to {data.path}"):
                _stage(data, [data.folder_in(base) for base in bases.values()])

    def _process(self, bases: Mapping[str, Path]) -> ProcessingResult:
        job = self._job
        launches = {
            host: Launch(
                [*job.entrypoint[1:], *job.arguments],
                base,
                limits=limits,
                entrypoint=job.entrypoint[0] if job.entrypoint else None,
                stop_signal="SIGINT",
            )
            for (host, base), limits in zip(
                bases.items(), job.limits.shared_among(job.hosts), strict=True
            )
        }
        outputs = [
            (output, Mirror(output.folder_in(base), output.location, within=base))
            for output in job.outputs
            for base in bases.values()
        ]
        deadline = time.monotonic() + (job.max_run or math.inf)

        def must_stop() -> bool:
            if time.monotonic() > deadline:
                self.stop(f"{TOO_LONG}, {job.max_run or 0:g} s")
            return self._stopped.is_set()

        say(f"Processing with {self._runner.image}")
        with (
            mirroring([mirror for output, mirror in outputs if output.continuous]),
            started_hosts(self._runner, launches, on_line=self._on_line, echo=self._echo) as hosts,
        ):
            ended = hosts.wait(until=must_stop)
            stopping = f"Stopping the job, which has {GRACE_SECONDS} s to save its work."
            hosts.stop(self._killed.is_set, lambda: say(stopping))
        for output, mirror in outputs:
            with progress(f"Copying {output.path} to {output.location}"):
                try:
                    mirror.update()
                except (OSError, UserError) as error:
                    scratch = bases[self._hosts[0]].parent
                    kept = scratch.rename(f"{scratch}-kept")
                    raise UserError(
                        f"Cannot write to {output.location}, so the job's files are kept in "
                        f"{kept}. {error}"
                    ) from None
        failed = {host: code for host, code in hosts.exit_codes.items() if code}
        message = next(filter(None, (_message(bases[host]) for host in (*failed, *bases))), "")
        if not ended:
            return ProcessingResult("Stopped", self.stop_reason, message)
        for host, code in failed.items():
            return ProcessingResult("Failed", f"{host} exited with code {code}", message, code)
        return ProcessingResult("Completed", "", message)


def _require_writable(location: str) -> None:
    if s3.is_address(location):
        return
    path = Path(location).absolute()
    nearest = next(each for each in (path, *path.parents) if each.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise UserError(f"{nearest} is not a folder that you can write to. Choose another output.")


def _stage(data: Data, folders: list[Path]) -> None:
    if s3.is_address(data.location):
        objects = s3.find_input(data.location, is_manifest=data.is_manifest)
        for folder, share in zip(folders, deal(objects, len(folders), data.sharded), strict=True):
            s3.download_objects(share, folder)
        return
    source = Path(data.location)
    entries = Walk(os.path.realpath(source)) if source.is_dir() else [(source.name, source)]
    files = [(name, path) for name, path in entries if path.is_file()]
    for folder, part in zip(folders, deal(files, len(folders), data.sharded), strict=True):
        folder.mkdir(parents=True, exist_ok=True)
        for name, path in part:
            check_cancelled()
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, folder / name)


def _message(base: Path) -> str:
    path = base / "output/message"
    with suppress(OSError):
        if path.is_file() and path.resolve() == base.resolve() / "output/message":
            with path.open("rb") as file:
                return file.read(_MESSAGE_BYTES).decode(errors="ignore")
    return ""
