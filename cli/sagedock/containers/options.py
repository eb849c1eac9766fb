"""The options that every job and endpoint has: which image runs, how, and with what."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from sagedock.containers.docker import DockerRunner
from sagedock.containers.process import ProcessRunner
from sagedock.containers.resources import ResourceLimits, parse_gpus
from sagedock.containers.runner import Runner, RunnerOptions
from sagedock.containers.volumes import Volume
from sagedock.images.catalogue import Image
from sagedock.wording import option
from sagedock_contract.errors import UserError

RUNNERS: dict[str, type[Runner]] = {"docker": DockerRunner, "process": ProcessRunner}


def runner_named(name: str) -> type[Runner]:
    """The runner that an option or a job's record names."""
    if name not in RUNNERS:
        raise UserError(f"There is no runner {name!r}. Choose {' or '.join(RUNNERS)}.")
    return RUNNERS[name]


@dataclass(frozen=True, kw_only=True)
class ContainerOptions:
    """The options that choose an image and say how to run it."""

    framework: str = "pytorch"
    """The framework whose sagedock image to use."""
    image: str | None = None
    """A SageMaker-compatible image to use instead of sagedock's."""
    runner: str = "docker"
    """Either "docker", or "process", which needs no Docker and has no isolation."""
    environment: Mapping[str, str] = field(default_factory=dict)
    """Variables to set in the container."""
    memory: int | None = None
    """The memory limit, in bytes."""
    cpus: float | None = None
    """The CPU limit, in cores."""
    gpus: str | int | None = None
    """The GPUs to use: "all", a count, or a string such as "device=0,2"."""
    device: str | None = None
    """Which of the framework's images to use. The default is gpu with `gpus`, or else cpu."""
    volumes: Sequence[str] = ()
    """Folders to mount in the container, each as FOLDER[:TARGET][:ro]."""
    network: str | None = None
    """Give "none" for network isolation: a container reaches only its job's other hosts."""
    cache: bool = True
    """Whether to reuse installed requirements and downloaded models between runs."""
    attach: bool = False
    """Whether to connect standard input to your code, for `breakpoint()`."""

    def __post_init__(self) -> None:
        parse_gpus(self.gpus)
        if self.device and self.image:
            raise UserError(
                f"{option('device')} chooses among our images. Give that or {option('image')}."
            )
        if self.network not in (None, "none"):
            raise UserError(f"Give {option('network', 'none')}, or leave {option('network')} out.")

    @property
    def limits(self) -> ResourceLimits:
        """The limits on memory, CPUs and GPUs."""
        return ResourceLimits(self.memory, self.cpus, parse_gpus(self.gpus))

    def image_for(self, job: str) -> str:
        """The name of the image to run, where `job` is "training" or "inference"."""
        device = self.device or ("gpu" if self.gpus else "cpu")
        return self.image or Image(self.framework, job, device).name

    def make_runner(self, role: str) -> Runner:
        """A runner that applies these options. Raises UserError if it or the image is missing."""
        runner = runner_named(self.runner)
        volumes = [self.volumes] if isinstance(self.volumes, str) else self.volumes
        attached = {"SAGEDOCK_ATTACH": "true"} if self.attach else {}
        options = RunnerOptions(
            environment={**attached, **self.environment},
            limits=self.limits,
            volumes=[Volume.parse(text) for text in volumes],
            isolated=bool(self.network),
            # What was fetched earlier would hide that it cannot be fetched.
            cached=self.cache and not self.network,
            streams="input" if self.attach else None,
        )
        return runner(self.image_for(role), options)
