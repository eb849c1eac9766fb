"""Describes how a worker or the zygote ended."""

import math
import signal
import time
from dataclasses import dataclass

from sagedock_contract.runtime import limits
from sagedock_contract.runtime.children import describe_exit
from sagedock_serving.errors import HttpError
from sagedock_serving.protocol import GPU_UNUSABLE, STARTING_OVER

# One memory shortage may kill several processes, whose exits we notice one after another.
_SAME_SHORTAGE_SECONDS = 1


@dataclass(frozen=True)
class ProcessExit:
    description: str
    """Follows the name of the process in a sentence."""
    status: int = 500
    """For the requests that it held."""
    may_be_sigkill: bool = False
    is_planned: bool = False
    """Whether it left its requests to the worker that replaces it."""

    @classmethod
    def of_exit(cls, code: int | None) -> "ProcessExit":
        """Describe an exit. `code` is minus a signal's number, or None if it was not our child."""
        if code is None:
            return cls("ended with an unknown exit status", may_be_sigkill=True)
        if code == GPU_UNUSABLE:
            return cls("hit an unrecoverable CUDA error")
        if code == STARTING_OVER:
            return cls("must start over", is_planned=True)
        return cls(describe_exit(code), may_be_sigkill=code == -signal.SIGKILL)


class ProcessDied(HttpError):
    """The process that was loading died without reporting an error."""

    def __init__(self, process: str, ending: ProcessExit, advice: str = "") -> None:
        super().__init__(500, f"{process} {ending.description}. {advice}".strip())
        self.ending = ending


class OomKills:
    """Matches exits to the kernel's count of out-of-memory kills, which names no process."""

    def __init__(self) -> None:
        self._count = limits.oom_kill_count()
        self._noticed = -math.inf

    def count(self) -> int:
        if (count := limits.oom_kill_count()) > self._count:
            self._count, self._noticed = count, time.monotonic()
        return count

    def explain(self, ending: ProcessExit) -> bool:
        """Whether one caused this death. Call it for each, so that an old kill is not blamed."""
        if not ending.may_be_sigkill:
            return False
        self.count()
        return time.monotonic() - self._noticed < _SAME_SHORTAGE_SECONDS
