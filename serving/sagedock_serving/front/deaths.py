"""How a worker or the zygote came to its end."""

import math
import signal
import time
from dataclasses import dataclass

from sagedock_contract.runtime import limits
from sagedock_contract.runtime.children import describe_exit
from sagedock_serving.errors import HttpError
from sagedock_serving.protocol import GPU_SPOILED

# One shortage may take several processes, whose ends we notice one after another.
_SAME_SHORTAGE_SECONDS = 1


@dataclass(frozen=True)
class Death:
    description: str
    """Follows the name of the process in a sentence."""
    status: int = 500
    """For the requests that it held."""
    may_be_sigkill: bool = False

    @classmethod
    def of_exit(cls, code: int | None) -> "Death":
        """`code` is minus a signal's number, or None for a process that was not our child."""
        if code is None:
            return cls("ended, by SIGKILL or otherwise", may_be_sigkill=True)
        if code == GPU_SPOILED:
            return cls("met a lasting CUDA error")
        return cls(describe_exit(code), may_be_sigkill=code == -signal.SIGKILL)


class ProcessDied(HttpError):
    """A load failed with no word from the process that was making it."""

    def __init__(self, process: str, death: Death, advice: str = "") -> None:
        super().__init__(500, f"{process} {death.description}. {advice}".strip())
        self.death = death


class OomKills:
    """The kernel counts its kills for memory, but names no victim."""

    def __init__(self) -> None:
        self._count = limits.oom_kill_count()
        self._noticed = -math.inf

    def count(self) -> int:
        if (count := limits.oom_kill_count()) > self._count:
            self._count, self._noticed = count, time.monotonic()
        return count

    def explain(self, death: Death) -> bool:
        """Ask at every death, so that no kill is blamed for a later one."""
        if not death.may_be_sigkill:
            return False
        self.count()
        return time.monotonic() - self._noticed < _SAME_SHORTAGE_SECONDS
