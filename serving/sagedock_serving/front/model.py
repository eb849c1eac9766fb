"""One model's life: its first load, the replacement of its workers, and its end."""

import asyncio
import contextlib
import itertools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from sagedock_serving.errors import HttpError
from sagedock_serving.front import loading, sizing
from sagedock_serving.front.dispatch import Dispatcher
from sagedock_serving.front.factory import WorkerFactory
from sagedock_serving.front.handler_leftovers import Leftovers
from sagedock_serving.front.metrics import ModelMetrics
from sagedock_serving.front.timeouts import timeout
from sagedock_serving.front.worker import WorkerHandle
from sagedock_serving.logs import log
from sagedock_serving.protocol import Load, Loaded, SetThreads
from sagedock_serving.settings import Settings

_PAUSES_BEFORE_ATTEMPTS = (0, 0.5, 2)
_DRAIN_POLL_SECONDS = 0.01
_numbers = itertools.count()


class HostedModel:
    def __init__(
        self,
        name: str,
        url: str,
        settings: Settings,
        factory: WorkerFactory,
        metrics: ModelMetrics,
        scratch_root: Path,
        on_lost: Callable[["HostedModel", str], None],
    ) -> None:
        self.name = name
        self.url = url
        self.dispatcher = Dispatcher(settings, metrics, factory.spare_cores)
        self.worker_count = 1
        self._settings = settings
        self._factory = factory
        self._metrics = metrics
        self._on_lost = on_lost
        self._number = next(_numbers)
        self._scratch = scratch_root / f"model-{self._number}"
        # What the single model downloads into its home outlasts a reload.
        self._home = (self._scratch if settings.multi_model else scratch_root) / "home"
        self._leftovers = Leftovers(self._scratch)
        self._planned_workers = 0
        self._threads = sizing.threads_per_worker(settings, settings.wanted_workers())
        self._turns_to_load = asyncio.Semaphore()
        self._tasks: list[asyncio.Task[None]] = []

    @property
    def can_answer(self) -> bool:
        return any(worker.usable for worker in self.dispatcher.workers)

    async def load(self) -> None:
        """Load the model in one worker. The others follow, reusing what it unpacked."""
        first_load = asyncio.create_task(self._load())
        self._tasks.append(first_load)
        await asyncio.wait([first_load])
        if first_load.cancelled():
            raise HttpError(503, "The server is stopping.")
        first_load.result()

    async def drain(self) -> None:
        while self.dispatcher.busy:
            await asyncio.sleep(_DRAIN_POLL_SECONDS)

    async def answer_callers(self, seconds: float | None) -> None:
        """Like `drain`, but with a timeout, and ignoring requests whose callers have left."""
        with contextlib.suppress(TimeoutError):
            async with timeout(seconds):
                while self.dispatcher.has_callers:
                    await asyncio.sleep(_DRAIN_POLL_SECONDS)

    async def close(self, reason: str) -> None:
        """Fail what is unanswered, and return when the model's memory and files are free."""
        self.dispatcher.fail_all(503, reason)
        await self._leftovers.survey()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await asyncio.gather(*map(self._retire, list(self.dispatcher.workers)))
        self.dispatcher.fail_all(503, reason)
        self.worker_count = self._planned_workers = 0
        self._count_workers()
        await self._leftovers.remove()

    async def _load(self) -> None:
        first, loaded = await self._start_worker(0)
        self._settings = replace(
            self._settings, workers=loaded.workers, request_timeout=loaded.request_timeout
        )
        available = self._factory.memory.available
        self.worker_count, at_once = sizing.affordable_workers(self._settings, loaded, available)
        self._turns_to_load = asyncio.Semaphore(at_once)
        self._planned_workers = self.worker_count
        threads = sizing.threads_per_worker(self._settings, self.worker_count)
        if threads != self._threads:
            self._threads = threads
            first.send(SetThreads(threads))
        if not (loaded.gpus or self._settings.threads):
            self.dispatcher.cores_to_borrow = sizing.cores_to_borrow(threads)
        self.dispatcher.batch_size = loaded.batch_size
        self.dispatcher.add(first)
        self._tasks += [
            asyncio.create_task(self._keep_filled(slot, None if slot else first))
            for slot in range(self.worker_count)
        ]
        self._count_workers()
        more = f", and is loading {self.worker_count - 1} more" if self.worker_count > 1 else ""
        log.info("Model %r is ready (workers: 1, threads each: %d)%s", self.name, threads, more)

    def _count_workers(self) -> int:
        """Bring the metrics up to date, and return how many can answer."""
        ready = sum(worker.usable for worker in self.dispatcher.workers)
        self._metrics.workers = {
            "ready": ready,
            "loading": self.worker_count - ready,
            "failed": self._planned_workers - self.worker_count,
        }
        return ready

    async def _start_worker(self, slot: int) -> tuple[WorkerHandle, Loaded]:
        order = Load(
            self.name,
            self.url,
            str(self._scratch),
            str(self._home),
            serial=self._number + slot,
            threads=self._threads,
            first=not self._planned_workers,
            tag=self._leftovers.tag,
            weights=str(self._factory.memory.weights.root),
        )
        async with self._turns_to_load:
            worker, loaded = await loading.start_worker(self._factory, order, self._settings)
        worker.module_calls = self._metrics.module_calls
        return worker, loaded

    async def _keep_filled(self, slot: int, worker: WorkerHandle | None) -> None:
        """Keep a worker in this slot, replacing it whenever it ends."""
        try:
            while True:
                worker = worker or await self._fill(slot)
                await worker.ended.wait()
                self._count_workers()
                await self._retire(worker)
                self._handle_exit(worker)
                worker = None
        except HttpError as error:
            self.worker_count -= 1
            ready = self._count_workers()
            if self.worker_count == 0:
                self._on_lost(self, error.message)
            else:
                log.warning(
                    "Model %r gave up on one of its %d workers (workers: %d)",
                    self.name,
                    self._planned_workers,
                    ready,
                )

    async def _fill(self, slot: int) -> WorkerHandle:
        for pause in _PAUSES_BEFORE_ATTEMPTS:
            await asyncio.sleep(pause)
            try:
                worker, _ = await self._start_worker(slot)
            except HttpError as error:
                log.error("A worker of model %r could not load. %s", self.name, error.message)
                failure = error
            else:
                self.dispatcher.add(worker)
                log.info("Model %r gained a worker (workers: %d)", self.name, self._count_workers())
                return worker
        raise failure

    async def _retire(self, worker: WorkerHandle) -> None:
        await worker.dismiss()
        await self._factory.release(worker)
        self.dispatcher.remove(worker)

    def _handle_exit(self, worker: WorkerHandle) -> None:
        """Log a worker's end, and fail or requeue the requests that it held."""
        ending = worker.ending
        cause = (
            "ran out of memory" if self._factory.oom_kills.explain(ending) else ending.description
        )
        log.error("Worker %d of model %r %s. Replacing it.", worker.pid, self.name, cause)
        self._metrics.restarts += 1
        # The handler never saw a request that reached a worker already dying.
        unseen = worker.left_order_unread and not worker.timed_out
        message = f"The model's worker {cause}. The request was not retried."
        shared, again = worker.assigned.shared, []
        for invocation in worker.assigned.invocations.values():
            may_repeat = shared or ending.is_planned or (unseen and not invocation.requeued)
            if invocation.call.streaming or not may_repeat:
                invocation.call.fail(ending.status, message)
            else:
                invocation.requeued = invocation.requeued or unseen
                invocation.suspect = invocation.suspect or shared
                again.append(invocation)
        worker.assigned.invocations.clear()
        self.dispatcher.requeue(again)
