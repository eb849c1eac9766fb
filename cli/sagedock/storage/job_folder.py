"""The job folder: what a job leaves behind, and the record of how it ended."""

import json
import time
import uuid
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from sagedock_contract.errors import UserError

FORMAT = 1
JOB_RECORD = "job.json"
JOB_MODEL = "model.tar.gz"
JOB_OUTPUT = "output.tar.gz"
JOB_LOG = "train.log"

Status = Literal["Completed", "Failed", "Stopped"]


@dataclass(frozen=True)
class JobFolder:
    path: Path

    @classmethod
    def create(cls, jobs_folder: str | Path, name: str | None) -> "JobFolder":
        name = name or f"job-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"
        path = Path(jobs_folder).expanduser().absolute() / name
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            path.mkdir()
        except FileExistsError:
            raise UserError(f"{path} exists already. Choose another --name.") from None
        return cls(path)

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
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def tensors(self) -> Path:
        return self.path / "tensors"

    @property
    def scratch(self) -> Path:
        """Holds the hosts' /opt/ml while the job runs, and afterwards only if packing failed."""
        return self.path / "running"


@dataclass(frozen=True)
class JobResult:
    folder: JobFolder
    status: Status
    reason: str
    """Why the job failed or was stopped."""
    exit_codes: dict[str, int]
    """By host."""
    metrics: dict[str, float]
    """The last value of each."""
    image: str
    runner: str

    def save(self) -> None:
        record = {"format": FORMAT, **asdict(self)}
        del record["folder"]
        (self.folder.path / JOB_RECORD).write_text(json.dumps(record, indent=2) + "\n")

    @classmethod
    def load(cls, folder: str | Path) -> "JobResult":
        path = Path(folder) / JOB_RECORD
        try:
            record = json.loads(path.read_bytes())
            if record.pop("format") > FORMAT:
                raise UserError(f"{path} was written by a newer sagedock. Upgrade this one.")
            return cls(JobFolder(Path(folder).absolute()), **record)
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise UserError(
                f"Cannot read {path} ({error}). Name a folder that `sagedock train` made."
            ) from None
