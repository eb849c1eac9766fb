"""The container's free memory, with the weights that workers share counted as taken."""

import asyncio
from pathlib import Path

from sagedock_contract.runtime import limits
from sagedock_serving.weight_files import WeightFiles


class Memory:
    def __init__(self, scratch: Path) -> None:
        self.weights = WeightFiles(scratch / "weights")
        self.weights.pool.mkdir(parents=True)
        self._on_disk = self.weights.are_on_disk()
        self._weight_bytes = 0
        self._turn = asyncio.Lock()

    @property
    def available(self) -> int:
        """The free bytes, less the weight files: dropping their pages would slow requests."""
        return max(0, limits.memory_available() - self._weight_bytes)

    async def count(self, worker: int) -> None:
        """Count the weights of a worker that has loaded."""
        if self.weights.links_of(worker).exists():
            await self._measure()

    async def release(self, worker: int) -> None:
        """Stop counting the weights of a worker that has ended."""
        if self.weights.links_of(worker).exists():
            await asyncio.shield(self._measure(without=worker))

    async def _measure(self, without: int | None = None) -> None:
        async with self._turn:
            if without:
                await asyncio.to_thread(self.weights.release, without)
            if self._on_disk:
                self._weight_bytes = await asyncio.to_thread(self.weights.size)
