"""The options that every job and endpoint has: which image runs, how, and with what."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from sagedock.containers.docker import DockerRunner
from sagedock.containers.process import ProcessRunner
from sagedock.containers.resources import ResourceLimits, parse_gpus
from sagedock.containers.runner import Runner, RunnerOptions
from sagedock.containers.volumes import Volume
from sagedock.events import say
from sagedock.images.versions import StandIn, choose_image, stand_in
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
    framework_version: str | None = None
    """The version to run, as AWS's tags spell it, such as 1.13.1 or 1.7-1. None is the current."""
    image: str | None = None
    """A SageMaker-compatible image to use instead of sagedock's."""
    runner: str = "docker"
    """Either "docker", or "process", which needs no Docker and has no isolation."""
    python: str | os.PathLike[str] | None = None
    """For the process runner, an interpreter with your framework, in place of sagedock's own."""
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
        for name in ("device", "framework_version"):
            if self.image and getattr(self, name):
                raise UserError(
                    f"{option(name)} chooses among our images. Give that or {option('image')}."
                )
        if self.python and self.runner != "process":
            raise UserError(f"{option('python')} needs {option('runner', 'process')}.")
        if self.python and self.framework_version:
            raise UserError(
                f"An interpreter has its own versions. "
                f"Give {option('python')} or {option('framework_version')}."
            )
        if self.network not in (None, "none"):
            raise UserError(f"Give {option('network', 'none')}, or leave {option('network')} out.")

    @property
    def limits(self) -> ResourceLimits:
        """The limits on memory, CPUs and GPUs."""
        return ResourceLimits(self.memory, self.cpus, parse_gpus(self.gpus))

    def image_for(self, job: str) -> str:
        """The name of the image to run, where `job` is "training" or "inference"."""
        choice = (self.framework, job, self._device, self.framework_version)
        return self.image or choose_image(*choice).name

    def environment_for(self, job: str) -> dict[str, str]:
        """The variables to set: `environment`, and those that the version implies."""
        chosen = self._stand_in(job)
        return {**(chosen.environment if chosen else {}), **self.environment}

    def _stand_in(self, job: str) -> StandIn | None:
        if self.framework_version is None:
            return None
        return stand_in(self.framework, job, self._device, self.framework_version)

    @property
    def _device(self) -> str:
        return self.device or ("gpu" if self.gpus else "cpu")

    def make_runner(self, role: str) -> Runner:
        """A runner that applies these options. Raises UserError if it or the image is missing."""
        runner = runner_named(self.runner)
        volumes = [self.volumes] if isinstance(self.volumes, str) else self.volumes
        attached = {"SAGEDOCK_ATTACH": "true"} if self.attach else {}
        options = RunnerOptions(
            environment={**attached, **self.environment_for(role)},
            limits=self.limits,
            volumes=[Volume.parse(text) for text in volumes],
            isolated=bool(self.network),
            # What was fetched earlier would hide that it cannot be fetched.
            cached=self.cache and not self.network,
            streams="input" if self.attach else None,
            python=os.fspath(self.python) if self.python else None,
        )
        if chosen := self._stand_in(role):
            say(str(chosen))
        return runner(self.image_for(role), options)
