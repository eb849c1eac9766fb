"""What jobs and endpoints ask of a runner."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath
from typing import IO, ClassVar, Literal, NamedTuple, Self

from sagedock.containers.resources import ResourceLimits
from sagedock.containers.volumes import Volume
from sagedock.images.catalogue import Image
from sagedock.storage.leases import Lease
from sagedock.storage.links import Mounts


@dataclass(frozen=True)
class Mount:
    """A file or folder of the host's, seen at `target` below /opt/ml."""

    source: Path
    target: str
    writable: bool = False


@dataclass(frozen=True)
class Launch:
    """One program for a runner to start."""

    command: Sequence[str]
    base: Path
    """What the program sees as /opt/ml: a scratch folder of its own, within a private one."""
    mounts: Sequence[Mount] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    listens: bool = False
    """Whether to make the serving port reachable on loopback, at `Instance.port`."""
    limits: ResourceLimits = field(default_factory=ResourceLimits)
    network: str | None = None
    """From `Runner.private_network`, on which the others know this one as `host_name`."""
    host_name: str | None = None
    volumes: Sequence[Volume] = ()
    isolated: bool = False
    """Whether it is cut off from all but its private network."""
    cached: bool = False
    """Whether it may use what earlier runs installed and downloaded."""
    streams: Literal["input", "terminal"] | None = None
    """Give it our standard input, or the whole terminal, whose output is then not relayed."""
    entrypoint: str | None = None
    """The program that takes `command` as its arguments, in place of the image's own."""
    stop_signal: Literal["SIGTERM", "SIGINT"] = "SIGTERM"
    key: str | None = field(default=None, repr=False)
    """The USER:PASSWORD that its server requires. The runner makes it."""


@dataclass(frozen=True)
class RunnerOptions:
    """What the user's options add to every launch of a runner. A launch's own values win."""

    environment: Mapping[str, str]
    limits: ResourceLimits
    volumes: Sequence[Volume]
    isolated: bool
    cached: bool
    streams: Literal["input"] | None
    python: str | None = None
    """An interpreter of this machine's, in place of the image's."""

    def added_to(self, launch: Launch) -> Launch:
        return replace(
            launch,
            environment={**self.environment, **launch.environment},
            limits=self.limits if launch.limits == ResourceLimits() else launch.limits,
            volumes=[*self.volumes, *launch.volumes],
            isolated=self.isolated,
            cached=self.cached,
            streams=launch.streams or self.streams,
        )


class FoundImage(NamedTuple):
    """An image that a runner can run."""

    sagedock_image: Image | None
    """The row of the catalogue that it is, or is built on."""
    labels: Mapping[str, str]


class Instance(ABC):
    """A started program. The caller must keep reading both streams, or it will stall."""

    stdout: IO[bytes]
    stderr: IO[bytes]
    address = "127.0.0.1"
    port: int | None = None
    key: str | None = None

    @property
    def url(self) -> str:
        """Where its server listens. This holds the key, so it must not be shown or stored."""
        key = f"{self.key}@" if self.key else ""
        return f"http://{key}{self.address}:{self.port or 0}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def wait(self, seconds: float | None = None) -> int | None:
        """The exit code (128 + N after signal N), or None if it is still running by then."""

    @abstractmethod
    def terminate(self) -> None:
        """Send the launch's stop signal to the program."""

    @abstractmethod
    def kill(self) -> None:
        """End the program and all that it started."""

    @abstractmethod
    def close(self) -> None:
        """Kill it if needed, remove what the runner made, and give its files to the caller."""


class Runner(ABC):
    """Starts an image's programs, and ends those that a dead command left.

    The class answers what holds for every image. Its defaults are those of a program that sees
    this machine as we do.
    """

    lease_kinds: ClassVar[tuple[str, ...]]
    """The kinds of the leases that it takes."""
    inherits_variables: ClassVar[bool] = True
    """Whether a program starts with this process's environment."""
    can_limit: ClassVar[bool] = False
    """Whether it can limit memory and CPUs."""
    follows_links: ClassVar[bool] = True
    """Whether a program can follow a link that leads out of a mount."""
    missing_image_advice: ClassVar[str]
    """What to tell a user when `find_image` finds nothing."""

    image_id: str | None = None

    def __init__(self, image: str, options: RunnerOptions) -> None:
        self.image, self._options = image, options

    @abstractmethod
    def start(self, launch: Launch) -> Instance: ...

    @abstractmethod
    def private_network(self) -> AbstractContextManager[str]:
        """A network for the hosts of one job."""

    def make_writable(self, folder: Path) -> None:  # noqa: B027
        """Let the program write in a folder of ours, which must lie within a private one."""

    @abstractmethod
    def base_as_seen(self, base: Path) -> PurePath:
        """The path by which the program knows `Launch.base`."""

    @abstractmethod
    def mounts_of(self, launch: Launch) -> Mounts:
        """What the program sees of this machine, and so where a link that it makes can lead."""

    @classmethod
    def problem(cls) -> str | None:
        """Why it can start nothing now, if that is so."""
        return None

    @classmethod
    @abstractmethod
    def find_image(cls, name: str) -> FoundImage | None:
        """Look for an image to run. Raises UserError if there is a `problem`."""

    @classmethod
    @abstractmethod
    def provide(cls, image: Image) -> None:
        """Make one of our images ready to run, if it is not. A stop cuts that short."""

    @classmethod
    def volume_as_seen(cls, folder: Path, wanted: PurePath) -> PurePath:
        """Where a program can be shown a folder: at `wanted`, if the runner can arrange that."""
        return folder

    @classmethod
    def url_as_seen(cls, url: str, listen_on: Callable[[str], str]) -> str:
        """The URL by which a program reaches a server on our loopback.

        `listen_on` makes the server listen on a further IP address, and returns that URL.
        """
        return url

    @classmethod  # noqa: B027
    def require_within_reach(cls, abandoned: Sequence[Lease]) -> None:
        """Raise UserError unless what these leases name can be ended from here."""

    @classmethod
    @abstractmethod
    def is_running(cls, lease: Lease) -> bool: ...

    @classmethod
    @abstractmethod
    def end(cls, lease: Lease, grace_seconds: int) -> int | None:
        """Stop and remove what an abandoned lease names. Returns its exit code, if known."""

    @classmethod
    @abstractmethod
    def users_of(cls, base: str) -> list[str]:
        """Name the programs, under anyone's lease, whose /opt/ml is this folder."""
