"""Makes workers. A multi-model endpoint keeps a spare, since forking is half of a load's time."""

import asyncio

from sagedock_serving.errors import HttpError
from sagedock_serving.front.cards import Cards
from sagedock_serving.front.derived_zygotes import DerivedZygotes
from sagedock_serving.front.exits import OomKills
from sagedock_serving.front.memory import Memory
from sagedock_serving.front.shortages import Shortages
from sagedock_serving.front.spare_cores import SpareCores
from sagedock_serving.front.worker import WorkerHandle
from sagedock_serving.front.zygote import Zygote


class WorkerFactory:
    def __init__(
        self, zygote: Zygote, derived: DerivedZygotes, memory: Memory, *, keep_spare: bool
    ) -> None:
        self.oom_kills = OomKills()
        self.spare_cores = SpareCores()
        self.cards = Cards()
        self.shortages = Shortages()
        self.derived = derived
        self.memory = memory
        self._zygote = zygote
        self._keep_spare = keep_spare
        self._spare: asyncio.Task[WorkerHandle | None] | None = None

    async def start(self) -> None:
        """Start the zygote, and return once it has imported the framework."""
        await self._zygote.start()
        if spare := self._replenish():
            await asyncio.wait([spare])

    async def take(self) -> WorkerHandle:
        spare, self._spare = self._spare, None
        worker = await spare if spare else None
        if not (worker and worker.usable):
            worker = await self._zygote.fork()
        self._replenish()
        return worker

    async def release(self, worker: WorkerHandle) -> None:
        """Free what a worker that has ended shared with others."""
        self.cards.loaded.pop(worker, None)
        await self.memory.release(worker.pid)
        await self.derived.release(worker)

    async def stop(self) -> None:
        self._keep_spare = False
        if spare := self._spare:
            spare.cancel()
            await asyncio.wait([spare])
            if not spare.cancelled() and (worker := spare.result()) and worker.usable:
                await worker.stop()
        await self.derived.stop()
        await self._zygote.stop()

    def _replenish(self) -> asyncio.Task[WorkerHandle | None] | None:
        if self._keep_spare and not self._spare:
            self._spare = asyncio.create_task(self._fork_spare())
        return self._spare

    async def _fork_spare(self) -> WorkerHandle | None:
        try:
            return await self._zygote.fork()
        except (HttpError, OSError):
            # The load that next needs a worker tries again, and reports any error.
            return None
