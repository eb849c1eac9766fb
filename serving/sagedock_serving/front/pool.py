"""One model's workers: each has a slot, in which it is replaced whenever it ends.

A worker is extra if the model can do without it. It goes when memory runs out.
"""

import asyncio
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from sagedock_serving.errors import HttpError
from sagedock_serving.front.assignment import QueuedCall
from sagedock_serving.front.dispatch import Dispatcher
from sagedock_serving.front.factory import WorkerFactory
from sagedock_serving.front.metrics import ModelMetrics
from sagedock_serving.front.worker import WorkerHandle
from sagedock_serving.logs import log

_PAUSES_BEFORE_ATTEMPTS = (0, 0.5, 2)


@dataclass(eq=False)
class Slot:
    gpu: int
    is_extra: bool
    worker: WorkerHandle | None
    """None while it loads."""
    task: asyncio.Task[None] = field(init=False)


class WorkerPool:
    def __init__(
        self,
        name: str,
        dispatcher: Dispatcher,
        factory: WorkerFactory,
        metrics: ModelMetrics,
        start_worker: Callable[[int], Awaitable[WorkerHandle]],
        on_lost: Callable[[str], None],
    ) -> None:
        self.slots: list[Slot] = []
        """Not those whose workers are leaving."""
        self.most_extras: float = math.inf
        """Lowered for good once more of them have done harm that a second try cannot mend."""
        self.on_gain: Callable[[], None] = lambda: None
        self._name = name
        self._dispatcher = dispatcher
        self._factory = factory
        self._metrics = metrics
        self._start_worker = start_worker
        self._on_lost = on_lost
        self._failed = 0
        self._tasks: set[asyncio.Task[None]] = set()
        factory.shortages.pools.add(self)

    @property
    def extras(self) -> list[Slot]:
        return [slot for slot in self.slots if slot.is_extra]

    def add(self, gpu: int, *, is_extra: bool = False, worker: WorkerHandle | None = None) -> None:
        slot = Slot(gpu, is_extra, None)
        self.slots.append(slot)
        slot.task = asyncio.create_task(self._keep_filled(slot))
        self._tasks.add(slot.task)
        slot.task.add_done_callback(self._tasks.discard)
        if worker:
            self._seat(slot, worker)
        self._count()

    def remove(self, slots: list[Slot], reason: str) -> None:
        """Let these workers go, once they have finished what they hold."""
        self.slots = [slot for slot in self.slots if slot not in slots]
        for slot in slots:
            if slot.worker:
                self._dispatcher.release(slot.worker)
            else:
                slot.task.cancel()
        if slots:
            message = "Model %r let %d of its workers go, %s (workers: %d)"
            log.info(message, self._name, len(slots), reason, self._count())

    async def empty(self, reason: str, seconds: float) -> None:
        """Let all workers go, and wait for that, though not for ever: a stream may have no end."""
        self.remove(self.slots, reason)
        self._failed, self.most_extras = 0, math.inf
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=seconds)

    def halve_extras(self, culprit: WorkerHandle | None) -> list[asyncio.Task[None]]:
        def delay(slot: Slot) -> tuple[bool, ...]:
            if not slot.worker or slot.worker is culprit:
                return ()
            return slot.worker.assigned.streaming, bool(slot.worker.assigned.invocations)

        leaving = sorted(self.extras, key=delay)[: math.ceil(len(self.extras) / 2)]
        self.remove(leaving, "as memory ran out")
        return [slot.task for slot in leaving]

    async def close(self) -> None:
        self._factory.shortages.pools.discard(self)
        # The tasks of workers that are leaving end by themselves, unless those are still busy.
        slots, self.slots, self._failed = self.slots, [], 0
        for slot in slots:
            slot.task.cancel()
        await asyncio.gather(*(slot.task for slot in slots), return_exceptions=True)
        await asyncio.gather(*map(self._retire, list(self._dispatcher.workers)))
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self._count()

    def _count(self) -> int:
        """Bring the metrics up to date, and return how many can answer."""
        ready = sum(bool(slot.worker and slot.worker.usable) for slot in self.slots)
        loading = len(self.slots) - ready
        self._metrics.workers = {"ready": ready, "loading": loading, "failed": self._failed}
        return ready

    async def _keep_filled(self, slot: Slot) -> None:
        try:
            while worker := slot.worker or await self._fill(slot):
                await worker.ended.wait()
                self._count()
                await self._retire(worker)
                if not worker.is_dismissed:
                    self._handle_exit(worker)
                slot.worker = None
        except HttpError as error:
            self._give_up(slot, error)

    async def _fill(self, slot: Slot) -> WorkerHandle | None:
        """A new worker for the slot, or None if that is no longer wanted."""
        for pause in _PAUSES_BEFORE_ATTEMPTS:
            await asyncio.sleep(pause)
            if slot not in self.slots:
                return None
            try:
                worker = await self._start_worker(slot.gpu)
            except HttpError as error:
                if slot.is_extra and error.status == 507:
                    self._factory.shortages.note()
                    self.slots = [other for other in self.slots if other is not slot]
                    message = "Model %r has no room for another worker (workers: %d). %s"
                    log.info(message, self._name, self._count(), error.message)
                    return None
                log.error("A worker of model %r could not load. %s", self._name, error.message)
                failure = error
            else:
                self._seat(slot, worker)
                log.info("Model %r gained a worker (workers: %d)", self._name, self._count())
                self.on_gain()
                return worker
        raise failure

    def _seat(self, slot: Slot, worker: WorkerHandle) -> None:
        slot.worker = worker
        worker.assigned.on_shortage = lambda invocation: self._make_room(worker, [invocation])
        self._dispatcher.add(worker)
        if slot not in self.slots:
            # It was cancelled just as its load ended.
            self._dispatcher.release(worker)

    def _give_up(self, slot: Slot, error: HttpError) -> None:
        if slot not in self.slots:
            return
        planned = len(self.slots) + self._failed
        self.slots.remove(slot)
        self._failed += 1
        if not slot.is_extra and self.extras:
            min(self.extras, key=lambda extra: extra.gpu != slot.gpu).is_extra = False
        self.most_extras = len(self.extras)
        ready = self._count()
        if self.slots:
            message = "Model %r gave up on one of its %d workers (workers: %d)"
            log.warning(message, self._name, planned, ready)
        else:
            self._on_lost(error.message)

    async def _retire(self, worker: WorkerHandle) -> None:
        await worker.dismiss()
        await self._factory.release(worker)
        self._dispatcher.remove(worker)

    def _make_room(self, worker: WorkerHandle, invocations: list[QueuedCall]) -> bool:
        """Whether extra workers go for requests that ran out of memory, which then run again."""
        relief = self._factory.shortages.relieve(worker.assigned.started, worker)
        if relief is None:
            return False
        for invocation in invocations:
            if invocation.call.streaming:
                # Its caller has heard a part of it, so it is lost. No other should be.
                self.most_extras = len(self.extras)
            else:
                self._dispatcher.requeue_after(relief, invocation)
        return True

    def _handle_exit(self, worker: WorkerHandle) -> None:
        """Log a worker's end, and fail or requeue the requests that it held."""
        ending = worker.ending
        ran_out = self._factory.oom_kills.explain(ending)
        cause = "ran out of memory" if ran_out else ending.description
        log.error("Worker %d of model %r %s. Replacing it.", worker.pid, self._name, cause)
        self._metrics.restarts += 1
        held = list(worker.assigned.invocations.values())
        worker.assigned.invocations.clear()
        if ran_out and self._make_room(worker, held):
            held = [invocation for invocation in held if invocation.call.streaming]
        # The handler never saw a request that reached a worker already dying.
        unseen = worker.left_order_unread and not worker.timed_out
        message = f"The model's worker {cause}. The request was not retried."
        shared, again = worker.assigned.shared, []
        for invocation in held:
            may_repeat = shared or ending.is_planned or (unseen and not invocation.requeued)
            if invocation.call.streaming or not may_repeat:
                invocation.call.fail(ending.status, message)
            else:
                invocation.requeued = invocation.requeued or unseen
                invocation.suspect = invocation.suspect or shared
                again.append(invocation)
        self._dispatcher.requeue(again)
