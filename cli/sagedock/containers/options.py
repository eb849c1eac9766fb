"""The options that every job and endpoint has: which image runs, how, and with what."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from sagedock.containers.resources import ResourceLimits, parse_gpus
from sagedock.images.catalogue import Image
from sagedock_contract.errors import UserError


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

    def __post_init__(self) -> None:
        parse_gpus(self.gpus)
        if self.device and self.image:
            raise UserError("--device chooses among our images. Give that or --image.")

    @property
    def limits(self) -> ResourceLimits:
        return ResourceLimits(self.memory, self.cpus, parse_gpus(self.gpus))

    allowance = limits  # its name in the first release

    def image_for(self, job: str) -> str:
        device = self.device or ("gpu" if self.gpus else "cpu")
        return self.image or Image(self.framework, job, device).name
