"""Whether a SIGKILL was the kernel's doing. It counts its kills for memory, but names no victim."""

import math
import time

from sagedock_contract.runtime import limits

# One shortage may take several processes, whose ends we notice one after another.
_SAME_SHORTAGE_SECONDS = 1


class OomKills:
    def __init__(self) -> None:
        self._count = limits.oom_kill_count()
        self._noticed = -math.inf

    def just_happened(self) -> bool:
        """Ask at every death by SIGKILL, so that no kill is blamed for a later one."""
        if (count := limits.oom_kill_count()) > self._count:
            self._count, self._noticed = count, time.monotonic()
        return time.monotonic() - self._noticed < _SAME_SHORTAGE_SECONDS
