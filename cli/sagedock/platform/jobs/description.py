"""What a job is. Training and processing, from a command or a request, differ only in this data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Literal, NamedTuple

from sagedock.containers import ContainerOptions
from sagedock.containers.hosts import host_names
from sagedock.platform.debugger import Verdict
from sagedock.storage.job_folder import JobFolder, JobKind, JobOutput

InputMode = Literal["copy", "mount", "pipe"]


@dataclass(frozen=True)
class JobInput:
    """Data that the hosts read."""

    path: str
    """Where they find it, relative to /opt/ml."""
    location: str
    """A folder, a file or an s3:// address."""
    mode: InputMode = "copy"
    """A copy that each host may change, a read-only folder, or a named pipe for each epoch."""
    sharded: bool = False
    fills_every_shard: bool = False
    """Whether it is an error if a host would get no file."""
    is_manifest: bool = False
    archive: Path | None = None
    """The archive of an earlier job that `location` stands for. It is unpacked."""
    shuffle_seed: int | None = None
    gzipped: bool = False
    record_io: bool = False
    """These two say what a pipe does to each object: decompress it, and wrap it as a record."""


class JobHost(NamedTuple):
    """What a host's config files may depend on."""

    name: str
    base: PurePath
    """The path by which it knows /opt/ml."""
    entry_point: str | None


class RuleSet(NamedTuple):
    """The rules that one debugger evaluates."""

    rules: Sequence[str]
    stops_job: Callable[[Verdict], bool]
    """Takes each verdict, on another thread, and says whether the job stops if that rule fired."""
    writes_report: bool = False


@dataclass(frozen=True, kw_only=True)
class JobDescription:
    """A job: its hosts, its inputs and outputs, its limits and its folder."""

    kind: JobKind
    folder: JobFolder
    options: ContainerOptions
    config_files: Callable[[JobHost], Mapping[str, object]]
    """The JSON of each, by its path below /opt/ml."""
    arn: str | None = None
    """Its name in the service that runs it, if one does."""
    reuse_name: bool = False

    hosts: int = 1
    command: Sequence[str] = ("train",)
    entrypoint: str | None = None
    """The program that takes `command` as its arguments, in place of the image's own."""
    stop_signal: Literal["SIGTERM", "SIGINT"] = "SIGTERM"
    environment: Mapping[str, str] = field(default_factory=dict)
    """Variables that those of `options` override."""
    source: str | Path | None = None
    """Code for /opt/ml/code."""
    choose_entry_point: Callable[[Path], str | None] = lambda _: None
    """Takes the folder of that code."""
    hyperparameters: Mapping[str, str] = field(default_factory=dict)
    """As the record shows them."""

    inputs: Sequence[JobInput] = ()
    outputs: Sequence[JobOutput] = ()
    metrics: Mapping[str, str] = field(default_factory=dict)
    tab_in_metrics: bytes = b"\t"
    """What their patterns see in place of a tab."""
    rule_sets: Sequence[RuleSet] = ()
    max_run: float | None = None
    interrupt_after: float | None = None
    quiet: bool = False
    shell: bool = False

    @property
    def host_names(self) -> list[str]:
        return host_names(self.hosts)
