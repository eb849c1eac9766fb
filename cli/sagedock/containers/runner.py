"""What jobs and endpoints ask of a runner."""

import io
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import IO, Literal, Self

from sagedock.containers.resources import ResourceLimits
from sagedock.containers.volumes import Volume
from sagedock.storage.links import Mounts


@dataclass(frozen=True)
class Mount:
    """A file or folder of the host's, seen at `target` below /opt/ml."""

    source: Path
    target: str
    writable: bool = False


@dataclass(frozen=True)
class Launch:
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


class Instance(ABC):
    """A started program. The caller must keep reading both streams, or it will stall."""

    address = "127.0.0.1"
    port: int | None = None

    def __init__(
        self,
        command: Sequence[str | Path],
        environment: Mapping[str, str],
        launch: Launch,
        resources: ExitStack,
    ) -> None:
        """Once started, it takes over what `resources` holds, until it is closed."""
        self._key = launch.key
        relayed = launch.streams != "terminal"
        self._process = subprocess.Popen(
            command,
            env=environment,
            cwd=launch.base,
            bufsize=0,
            stdin=None if launch.streams else subprocess.DEVNULL,
            stdout=subprocess.PIPE if relayed else None,
            stderr=subprocess.PIPE if relayed else None,
            # So that Ctrl-C reaches us alone, and we decide what follows.
            start_new_session=relayed,
        )
        self._resources = resources.pop_all()
        self.stdout: IO[bytes] = self._process.stdout or io.BytesIO()
        self.stderr: IO[bytes] = self._process.stderr or io.BytesIO()

    @property
    def url(self) -> str:
        """It holds the server's key, so it must not be shown or stored."""
        key = f"{self._key}@" if self._key else ""
        return f"http://{key}{self.address}:{self.port or 0}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def wait(self, seconds: float | None = None) -> int | None:
        """The exit code (128 + N after signal N), or None if it is still running by then."""
        try:
            code = self._process.wait(seconds)
        except subprocess.TimeoutExpired:
            return None
        return code if code >= 0 else 128 - code

    def stop(self, grace_seconds: float) -> None:
        """End it as the platform does: SIGTERM, and SIGKILL when the grace is over."""
        self.terminate()
        if self.wait(grace_seconds) is None:
            self.kill()
            self.wait()

    @abstractmethod
    def terminate(self) -> None:
        """Send the launch's stop signal to the program."""

    @abstractmethod
    def kill(self) -> None:
        """End the program and all that it started."""

    def close(self) -> None:
        """Kill it if needed, remove what the runner made, and give its files to the caller."""
        self._resources.close()
        self.wait()


class Runner(ABC):
    def __init__(self, image: str, complete: Callable[[Launch], Launch]) -> None:
        """`complete` adds the user's options to a launch."""
        self.image, self._complete = image, complete

    @property
    def image_id(self) -> str | None:
        return None

    @abstractmethod
    def start(self, launch: Launch) -> Instance: ...

    def make_writable(self, folder: Path) -> None:  # noqa: B027
        """Let the program write in a folder of ours, which must lie within a private one."""

    @abstractmethod
    def base_as_seen(self, base: Path) -> PurePath:
        """The path by which the program knows `Launch.base`."""

    @abstractmethod
    def mounts_of(self, launch: Launch) -> Mounts:
        """What the program sees of this machine, and so where a link that it makes can lead."""

    @abstractmethod
    def private_network(self) -> AbstractContextManager[str]:
        """A network for the hosts of one job."""
