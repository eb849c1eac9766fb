"""What the user asks of a training job."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sagedock.containers import ContainerOptions
from sagedock.platform.jobs.hosts import host_names
from sagedock.platform.jobs.hyperparameters import DISTRIBUTIONS
from sagedock.spelling import option
from sagedock.storage.job_folder import DEFAULT_JOBS_FOLDER
from sagedock_contract.errors import UserError


@dataclass(frozen=True, kw_only=True)
class TrainingJob(ContainerOptions):
    """Each field is the `sagedock train` option of the same name."""

    source: str | Path | None = None
    entry_point: str | None = None
    channels: Mapping[str, str | Path] = field(default_factory=dict)
    hyperparameters: Mapping[str, object] = field(default_factory=dict)
    name: str | None = None
    jobs_folder: str | Path = DEFAULT_JOBS_FOLDER
    reuse_name: bool = False
    checkpoints: str | Path | None = None
    upload: str | None = None

    hosts: int = 1
    distribution: str | None = None
    processes_per_host: int | None = None
    shard: Sequence[str] = ()

    metrics: Mapping[str, str] = field(default_factory=dict)
    rules: Sequence[str] = ()
    stop_on_rule: bool = False
    hook_config: str | Path | None = None
    max_run: float | None = None
    interrupt_after: float | None = None
    quiet: bool = False
    shell: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.name and not re.fullmatch(
            r"[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?", self.name
        ):
            raise UserError(
                f"{self.name!r} cannot name a job. Use up to 63 letters, digits and inner hyphens."
            )
        self.limits.shared_among(len(self.host_names))
        if self.distribution and self.distribution not in DISTRIBUTIONS:
            raise UserError(
                f"There is no distribution {self.distribution!r}. "
                f"Choose from {', '.join(DISTRIBUTIONS)}."
            )
        if unknown := sorted(set(self.shard) - set(self.channels)):
            raise UserError(
                f"Cannot shard {unknown[0]!r}: it is no channel. Add it with {option('channels')}."
            )
        if self.hosts > 1 and (self.attach or self.shell):
            raise UserError(f"Only one host can have the terminal. Leave out {option('hosts')}.")
        if self.stop_on_rule and not self.rules:
            raise UserError(f"There is no rule to stop on. Name one with {option('rules')}.")
        if self.upload and not re.match(r"(?i)s3://[^/]", self.upload):
            raise UserError(f"Cannot upload to {self.upload!r}. Give an s3:// address.")

    @property
    def image_name(self) -> str:
        return self.image_for("training")

    @property
    def host_names(self) -> list[str]:
        return host_names(self.hosts)
