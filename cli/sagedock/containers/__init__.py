"""Two ways to run an image's program behind one interface: a container, or a plain process."""

from sagedock.containers.options import ContainerOptions, runner_named
from sagedock.containers.resources import ResourceLimits
from sagedock.containers.runner import Instance, Launch, Mount, Runner

__all__ = [
    "ContainerOptions",
    "Instance",
    "Launch",
    "Mount",
    "ResourceLimits",
    "Runner",
    "runner_named",
]
