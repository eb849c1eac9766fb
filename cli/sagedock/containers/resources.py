"""How much of this machine a container gets."""

import re
from dataclasses import dataclass, replace

from sagedock.wording import option
from sagedock_contract.errors import UserError

ALL_GPUS = "all"
MAX_GPUS = 64

_DEVICE = re.compile(r"0|[1-9][0-9]?|(GPU|MIG)-[0-9a-f-]+")


@dataclass(frozen=True)
class ResourceLimits:
    memory: int | None = None
    """In bytes."""
    cpus: float | None = None
    gpus: tuple[str, ...] = ()
    """Their indexes or UUIDs, or ALL_GPUS alone."""

    def shared_among(self, hosts: int) -> list["ResourceLimits"]:
        """Give each host the same limits, and GPUs of its own: NCCL refuses to share one."""
        if hosts > 1 and (self.gpus == (ALL_GPUS,) or len(self.gpus) % hosts):
            raise UserError(
                f"Each of the {hosts} hosts needs as many GPUs of its own as the others. "
                f"Give {option('gpus')} a count such as {hosts}, or a list of that length."
            )
        each = len(self.gpus) // hosts
        return [replace(self, gpus=self.gpus[n * each : (n + 1) * each]) for n in range(hosts)]


def parse_gpus(request: str | int | None) -> tuple[str, ...]:
    """Read what `docker run --gpus` takes: all, a count, or device= and a list."""
    if request is None:
        return ()
    # Docker needs a list in quotes of its own, so people are used to typing them.
    text = str(request).strip().strip('"')
    if text.lower() == ALL_GPUS:
        return (ALL_GPUS,)
    if re.fullmatch("[0-9]{1,2}", text) and 1 <= int(text) <= MAX_GPUS:
        return tuple(map(str, range(int(text))))
    key, _, listed = text.partition("=")
    devices = tuple(device.strip() for device in listed.split(","))
    if key != "device" or not all(map(_DEVICE.fullmatch, devices)):
        raise UserError(
            f"{option('gpus')} cannot be {text[:80]!r}. "
            f"Give all, a count from 1 to {MAX_GPUS}, or a list such as device=0,2."
        )
    if len(set(devices)) < len(devices):
        raise UserError(f"{option('gpus')} names a GPU twice in {text[:80]!r}. Name each once.")
    return devices
