"""What the user asks of a training job."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sagedock.containers import ContainerOptions
from sagedock.containers.hosts import host_names
from sagedock.platform.jobs.creation import check_name
from sagedock.platform.jobs.hyperparameters import DISTRIBUTIONS
from sagedock.storage.job_folder import DEFAULT_JOBS_FOLDER
from sagedock.wording import option
from sagedock_contract.errors import UserError


@dataclass(frozen=True, kw_only=True)
class TrainingJob(ContainerOptions):
    """A training job to run. The fields match the options of `sagedock train`."""

    source: str | Path | None = None
    """A script, or a folder or archive of code, on disk or in S3. None runs a bundled program."""
    entry_point: str | None = None
    """The script to run in `source` (train.py by default), or a bundled program."""
    channels: Mapping[str, str | Path] = field(default_factory=dict)
    """Input data by channel: a folder, a file, an s3:// prefix, JOB:model or JOB:output."""
    hyperparameters: Mapping[str, object] = field(default_factory=dict)
    """Values to pass to the script as --NAME VALUE."""
    name: str | None = None
    """The name of the job and its folder. By default it is made from the time."""
    jobs_folder: str | Path = DEFAULT_JOBS_FOLDER
    """The folder in which to create the job's folder."""
    reuse_name: bool = False
    """If a failed or stopped job has this name, rename its folder and reuse the name."""
    checkpoints: str | Path | None = None
    """A folder or s3:// prefix from which to load checkpoints, and in which to keep them."""
    upload: str | None = None
    """An s3:// prefix below which to upload model.tar.gz and output.tar.gz."""

    hosts: int = 1
    """The number of containers to train on."""
    distribution: str | None = None
    """The launcher for distributed training, such as mpi or torch_distributed."""
    processes_per_host: int | None = None
    """The processes on each host under mpirun or torchrun. By default one per GPU, or 1."""
    shard: Sequence[str] = ()
    """The channels whose files are divided among the hosts."""

    metrics: Mapping[str, str] = field(default_factory=dict)
    """For each metric, a regular expression that captures its value in the log."""
    rules: Sequence[str] = ()
    """Debugger rules to evaluate during the job, each as NAME[:KEY=VALUE,...]."""
    stop_on_rule: bool = False
    """Whether to stop the job gracefully when a rule fires."""
    hook_config: str | Path | None = None
    """A file to use as the job's debughookconfig.json."""
    max_run: float | None = None
    """Stop the job after this many seconds."""
    interrupt_after: float | None = None
    """Simulate a spot interruption after this many seconds, and restart from the checkpoints."""
    quiet: bool = False
    """Whether to write the job's output only to its log."""
    shell: bool = False
    """Whether to open a shell in the script's environment instead of running the script."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_name(self.name)
        self.limits.shared_among(len(self.host_names))
        if self.distribution and self.distribution not in DISTRIBUTIONS:
            raise UserError(
                f"There is no distribution {self.distribution!r}. "
                f"Choose from {', '.join(DISTRIBUTIONS)}."
            )
        if unknown := sorted(set(self.shard) - set(self.channels)):
            raise UserError(
                f"Cannot shard {unknown[0]!r}: there is no such channel. "
                f"Add it with {option('channels')}."
            )
        if self.hosts > 1 and (self.attach or self.shell):
            raise UserError(f"Only one host can have the terminal. Leave out {option('hosts')}.")
        if self.stop_on_rule and not self.rules:
            raise UserError(f"There is no rule to stop on. Name one with {option('rules')}.")
        if self.upload and not re.match(r"(?i)s3://[^/]", self.upload):
            raise UserError(f"Cannot upload to {self.upload!r}. Give an s3:// address.")

    @property
    def image_name(self) -> str:
        """The name of the image that the job runs in."""
        return self.image_for("training")

    @property
    def host_names(self) -> list[str]:
        """The hosts' names: algo-1, algo-2 and so on, sorted as text."""
        return host_names(self.hosts)
