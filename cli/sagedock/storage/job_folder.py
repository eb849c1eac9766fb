"""The job folder: a job's files, and the record of its progress."""

import fcntl
import json
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from sagedock.storage.links import Mounts
from sagedock_contract.errors import UserError
from sagedock_contract.files import published

FORMAT = 3
JOB_RECORD = "job.json"
JOB_MODEL = "model.tar.gz"
JOB_OUTPUT = "output.tar.gz"
JOB_LOG = "train.log"
JOB_SOURCE = "source"
JOB_REPORT = "report.html"
DEFAULT_JOBS_FOLDER = "sagedock-jobs"
GATHERED = "outputs"
PROCESSING_SUFFIX = ".processing"
"""On a folder in a service's home, where a training job may have the same name."""

Status = Literal["InProgress", "Completed", "Failed", "Stopped"]
Step = Literal["run", "pack", "upload"]
JobKind = Literal["training", "processing"]


@dataclass(frozen=True)
class JobFolder:
    """The paths in a job's folder."""

    path: Path

    @property
    def name(self) -> str:
        return self.path.name.removesuffix(PROCESSING_SUFFIX)

    @property
    def model(self) -> Path:
        return self.path / JOB_MODEL

    @property
    def output(self) -> Path:
        return self.path / JOB_OUTPUT

    @property
    def log(self) -> Path:
        return self.path / JOB_LOG

    @property
    def source(self) -> Path:
        return self.path / JOB_SOURCE

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.csv"

    @property
    def collisions(self) -> Path:
        return self.path / "collisions"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def tensors(self) -> Path:
        return self.path / "tensors"

    @property
    def report(self) -> Path:
        return self.path / JOB_REPORT

    @property
    def gathered(self) -> Path:
        """Holds the outputs that are not archives, until they have been delivered."""
        return self.path / GATHERED

    @property
    def scratch(self) -> Path:
        """Holds the hosts' /opt/ml until the job is packed."""
        return self.path / "running"

    @property
    def reserve(self) -> Path:
        """Holds room on the disk for the record, in case the job fills the rest."""
        return self.scratch / "reserve"

    @contextmanager
    def locked(self, *, wait: bool = False) -> Iterator[bool]:
        """Lock the folder, as whoever runs or finishes the job does. Gives whether we got it."""
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            except BlockingIOError:
                taken = False
            else:
                taken = True
            yield taken
        finally:
            os.close(descriptor)


@dataclass(frozen=True)
class JobOutput:
    """Something that a job leaves, and where it goes."""

    name: str
    """Where in the job's folder it is gathered. A name that ends in .tar.gz is an archive."""
    path: str = ""
    """The folder that the hosts write, from /opt/ml. Empty for what sagedock itself writes."""
    destination: str | None = None
    """An s3:// address, or an absolute folder."""
    shared: str | None = None
    """The one folder, from the job's, that all the hosts see at `path`."""
    continuous: bool = False
    """Whether it is also delivered while the job runs."""
    restored: bool = False
    """Whether the shared folder starts with what the destination holds."""
    ignored: Sequence[str] = ()
    """Patterns of the relative names that are no part of it."""

    @property
    def is_archive(self) -> bool:
        return self.name in (JOB_MODEL, JOB_OUTPUT)

    @property
    def holds_tensors(self) -> bool:
        return self.shared == "tensors"


ARCHIVES = (JobOutput(JOB_MODEL, "model"), JobOutput(JOB_OUTPUT, "output/data"))
# SageMaker synchronizes the rest, such as TensorBoard's logs, rather than packing it.
OTHER_OUTPUT = JobOutput("output", "output", ignored=("data", "tensors", "failure", "success"))


def shared_output(name: str, path: str, destination: str | None = None) -> JobOutput:
    """A folder of the job's that all its hosts write, and that is synchronized while they run."""
    drafts = ("*.tmp",) if name == "tensors" else ()
    return JobOutput(f"{GATHERED}/{name}", path, destination, name, True, ignored=drafts)


@dataclass(frozen=True)
class Unfinished:
    """All that another process needs in order to finish a job."""

    steps: list[Step]
    status: Status = "InProgress"
    reason: str = ""
    """These two say how the hosts ended. They are the job's own once the steps are done."""
    bases: dict[str, str] = field(default_factory=dict)
    """For each host, the path by which it knew its tree."""
    mounts: dict[str, Mounts] = field(default_factory=dict)
    """For each host, where its links can lead."""
    outputs: list[JobOutput] = field(default_factory=list)

    @classmethod
    def from_record(cls, fields: dict[str, Any]) -> "Unfinished":
        if "uploads" not in fields:
            stored = [JobOutput(**each) for each in fields.pop("outputs")]
            return cls(**fields, outputs=stored)
        # Format 2 knew only training, and listed just the addresses of its outputs.
        uploads = fields.pop("uploads")
        outputs = (shared_output("checkpoints", "checkpoints"), *ARCHIVES, OTHER_OUTPUT)
        if "pack" not in fields["steps"]:
            outputs = (JobOutput("checkpoints"), *outputs[1:])
        fields["steps"] = ["run" if step == "train" else step for step in fields["steps"]]
        addressed = [replace(o, destination=uploads.get(o.shared or o.name)) for o in outputs]
        return cls(**fields, outputs=addressed)


@dataclass(frozen=True)
class JobResult:
    """The outcome of a job, as recorded in its job.json."""

    folder: JobFolder
    """The job's folder, with paths such as `path`, `model`, `output` and `log`."""
    status: Status
    """InProgress, Completed, Failed or Stopped."""
    reason: str
    """Why the job failed or was stopped."""
    exit_codes: dict[str, int]
    """Each host's exit code. The host that failed first comes before the other failures."""
    metrics: dict[str, float]
    """The last value of each metric."""
    image: str
    """The name of the image that the job ran in."""
    runner: str
    """The runner that ran the job: docker or process."""
    image_id: str | None = None
    """The image's ID, or None with the process runner."""
    source: str | None = None
    """Where the job's code came from, or None for a program in the image."""
    entry_point: str | None = None
    """The script or bundled program that the job ran, if one was chosen."""
    hyperparameters: dict[str, str] = field(default_factory=dict)
    """The hyperparameters as text, with the values of secrets hidden."""
    channels: dict[str, str] = field(default_factory=dict)
    """Where each channel, or each input of a processing job, came from."""
    packages: dict[str, str] = field(default_factory=dict)
    """The version of each package that the job's requirements installed."""
    times: dict[str, str] = field(default_factory=dict)
    """The job's `created`, `script_started` and `ended` times, in ISO 8601."""
    unfinished: Unfinished | None = None
    """The steps that are still to do, or None once the job is finished."""
    kind: JobKind = "training"
    """Either training or processing."""
    arn: str | None = None
    """The job's ARN, if `sagedock up` ran it."""
    message: str = ""
    """The first 1 KB of what the program left in /opt/ml/output/message."""
    warnings: list[str] = field(default_factory=list)
    """What did not reach an output as it was: links, and files that differ between hosts."""
    row: str | None = None
    """The version of sagedock's row that the image is, or is built on, such as 1.13."""
    aws_image: str | None = None
    """The image of AWS's that the image stood in for, if a version was asked for."""

    @property
    def exit_code(self) -> int:
        """The first nonzero exit code. Otherwise 1 if the job failed, and 0 if it did not."""
        return next(filter(None, self.exit_codes.values()), int(self.status == "Failed"))

    def as_record(self) -> dict[str, object]:
        """The contents of job.json."""
        record = {"format": FORMAT, **asdict(self)}
        del record["folder"]
        # JSON has no such numbers, so they are spelled as text.
        record["metrics"] = {
            name: value if math.isfinite(value) else json.dumps(value)
            for name, value in self.metrics.items()
        }
        return record

    def save(self) -> None:
        """Write job.json. If the disk is full, free the reserved space and try once more."""
        text = json.dumps(self.as_record(), indent=2) + "\n"
        for is_last_try in (False, True):
            try:
                with published(self.folder.path / JOB_RECORD) as file:
                    file.write(text.encode())
                return
            except OSError:
                if is_last_try:
                    raise
                self.folder.reserve.unlink(missing_ok=True)

    @classmethod
    def load(cls, folder: str | Path) -> "JobResult":
        """Read the result from a job's folder. Raises UserError if it cannot be read."""
        path = Path(folder) / JOB_RECORD
        try:
            record = json.loads(path.read_bytes())
            if record.pop("format") > FORMAT:
                raise UserError(f"{path} was written by a newer sagedock. Upgrade this one.")
            record["metrics"] = {name: float(value) for name, value in record["metrics"].items()}
            if record.get("unfinished"):
                record["unfinished"] = Unfinished.from_record(record["unfinished"])
            return cls(JobFolder(Path(folder).absolute()), **record)
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise UserError(
                f"Cannot read {path} ({error}). Name a folder that `sagedock train` made."
            ) from None


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")


def is_job_folder(path: Path) -> bool:
    """Whether a command's job made the folder. Other things have a job.json too."""
    return (path / JOB_RECORD).is_file() and (path / JOB_LOG).is_file()


def jobs_in(jobs_folder: str | Path) -> list[Path]:
    records = Path(jobs_folder).expanduser().absolute().glob(f"*/{JOB_RECORD}")
    return sorted(record.parent for record in records)


def find_job(name: str | Path, *jobs_folders: str | Path) -> Path:
    """The folder of the job that has this name, or this path."""
    ends = ("", PROCESSING_SUFFIX)
    named = [Path(each, f"{name}{end}") for each in jobs_folders for end in ends]
    for folder in map(Path.expanduser, (*named, Path(name))):
        if (folder / JOB_RECORD).is_file():
            return folder.absolute()
    raise UserError(
        f"There is no job {name}, in {jobs_folders[0]} or at that path. Check the name."
    )
