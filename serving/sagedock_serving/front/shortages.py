"""When memory runs out, extra workers go, so that what failed can be tried again."""

import asyncio
import math
import time
from collections.abc import Sequence
from typing import Protocol

from sagedock_serving.front.worker import WorkerHandle

# A worker that is to go first finishes what it has, and a stream may have no end.
_LONGEST_WAIT_SECONDS = 20
_SECONDS_WITHOUT_GROWTH = 60


class HasExtras(Protocol):
    def halve_extras(self, culprit: WorkerHandle | None) -> Sequence[asyncio.Task[None]]:
        """Send half of the extra workers away. Each task ends when its worker has."""


class Shortages:
    """One for the container, since one model's extra workers take another's memory too."""

    def __init__(self) -> None:
        self.pools: set[HasExtras] = set()
        self._relief: asyncio.Task[None] | None = None
        self._relieved_at = self._last = -math.inf

    @property
    def is_recent(self) -> bool:
        return time.monotonic() - self._last < _SECONDS_WITHOUT_GROWTH

    def note(self) -> None:
        self._last = time.monotonic()

    def relieve(
        self, began: float, culprit: WorkerHandle | None = None
    ) -> asyncio.Task[None] | None:
        """Make room for work that began then and ran out. None if no extra worker is to blame.

        Several workers usually run out together, and that is one shortage.
        """
        if self._relief and began < self._relieved_at:
            return self._relief
        leaving = [task for pool in self.pools for task in pool.halve_extras(culprit)]
        if not leaving:
            return None
        self.note()
        self._relieved_at = math.inf
        self._relief = asyncio.create_task(self._await(leaving))
        return self._relief

    async def _await(self, leaving: list[asyncio.Task[None]]) -> None:
        await asyncio.wait(leaving, timeout=_LONGEST_WAIT_SECONDS)
        self._relieved_at = time.monotonic()
