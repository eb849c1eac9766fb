"""Two ways to run an image's program behind one interface: a container, or a plain process."""

from sagedock.containers.docker import DockerRunner
from sagedock.containers.options import ContainerOptions
from sagedock.containers.process import ProcessRunner
from sagedock.containers.resources import ResourceLimits
from sagedock.containers.runner import Instance, Launch, Mount, Runner
from sagedock_contract.errors import UserError

__all__ = [
    "ContainerOptions",
    "Instance",
    "Launch",
    "Mount",
    "ResourceLimits",
    "Runner",
    "make_runner",
]


def make_runner(kind: str, image: str, limits: ResourceLimits | None = None) -> Runner:
    """A runner that is ready to start this image, or an error that says what is missing."""
    if kind == "docker":
        return DockerRunner(image)
    if kind == "process":
        return ProcessRunner(image, limits or ResourceLimits())
    raise UserError(f"There is no runner {kind!r}. Choose docker or process.")
