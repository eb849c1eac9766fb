"""Two ways to run an image's program behind one interface: a container, or a plain process."""

from sagedock.containers.options import ContainerOptions
from sagedock.containers.resources import ResourceLimits
from sagedock.containers.runner import Instance, Launch, Mount, Runner

__all__ = ["ContainerOptions", "Instance", "Launch", "Mount", "ResourceLimits", "Runner"]


def make_runner(kind: str, image: str, limits: ResourceLimits | None = None) -> Runner:
    gpus = f"device={','.join(limits.gpus)}" if limits and limits.gpus else None
    gpus = "all" if gpus == "device=all" else gpus
    return ContainerOptions(runner=kind, image=image, gpus=gpus).make_runner("inference")
