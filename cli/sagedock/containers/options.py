"""The options that every job and endpoint has: which image runs, how, and with what."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from sagedock.containers.docker import DockerRunner
from sagedock.containers.process import ProcessRunner
from sagedock.containers.resources import ResourceLimits, parse_gpus
from sagedock.containers.runner import Launch, Runner
from sagedock.containers.volumes import Volume
from sagedock.images.catalogue import Image
from sagedock.spelling import option
from sagedock_contract.errors import UserError

RUNNERS: dict[str, type[Runner]] = {"docker": DockerRunner, "process": ProcessRunner}


@dataclass(frozen=True, kw_only=True)
class ContainerOptions:
    framework: str = "pytorch"
    image: str | None = None
    runner: str = "docker"
    environment: Mapping[str, str] = field(default_factory=dict)
    memory: int | None = None
    """In bytes."""
    cpus: float | None = None
    gpus: str | int | None = None
    device: str | None = None
    """A row of the matrix. By default gpu with `gpus`, and otherwise cpu."""
    volumes: Sequence[str] = ()
    """Each is FOLDER[:TARGET][:ro]."""
    network: str | None = None
    """With "none", a container reaches only the other hosts of its job."""
    cache: bool = True
    attach: bool = False
    """Whether the user's code reads our standard input, as `breakpoint()` needs to."""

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
        return ResourceLimits(self.memory, self.cpus, parse_gpus(self.gpus))

    allowance = limits  # its name in the first release

    def image_for(self, job: str) -> str:
        device = self.device or ("gpu" if self.gpus else "cpu")
        return self.image or Image(self.framework, job, device).name

    def make_runner(self, role: str) -> Runner:
        """One that applies these options to each launch, or an error that says what is missing."""
        if self.runner not in RUNNERS:
            raise UserError(f"There is no runner {self.runner!r}. Choose docker or process.")
        volumes = [self.volumes] if isinstance(self.volumes, str) else self.volumes
        parsed = [Volume.parse(text) for text in volumes]

        def complete(launch: Launch) -> Launch:
            attached = {"SAGEDOCK_ATTACH": "true"} if self.attach else {}
            return replace(
                launch,
                environment={**attached, **self.environment, **launch.environment},
                limits=self.limits if launch.limits == ResourceLimits() else launch.limits,
                volumes=[*parsed, *launch.volumes],
                isolated=bool(self.network),
                # What was fetched earlier would hide that it cannot be fetched.
                cached=self.cache and not self.network,
                streams=launch.streams or ("input" if self.attach else None),
            )

        return RUNNERS[self.runner](self.image_for(role), complete)
