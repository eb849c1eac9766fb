"""One model's life: its first load, which decides how many workers it gets, and its end."""

import asyncio
import contextlib
import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from sagedock_serving.errors import HttpError
from sagedock_serving.executor import addresses
from sagedock_serving.front import loading, sizing
from sagedock_serving.front.admission import Admission
from sagedock_serving.front.dispatch import Dispatcher
from sagedock_serving.front.factory import WorkerFactory
from sagedock_serving.front.handler_leftovers import Leftovers
from sagedock_serving.front.metrics import ModelMetrics
from sagedock_serving.front.pool import WorkerPool
from sagedock_serving.front.scaling import Scaler
from sagedock_serving.front.sizing import Footprint
from sagedock_serving.front.timeouts import timeout
from sagedock_serving.front.worker import WorkerHandle
from sagedock_serving.logs import log
from sagedock_serving.protocol import ORDINARY_WAY, Load, Loaded, SetThreads
from sagedock_serving.settings import MIB, Settings

_DRAIN_POLL_SECONDS = 0.01
_EXECUTOR_EXIT_SECONDS = 5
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
        """How many it is to have, apart from those for streams."""
        self.gpu: int | None = None
        """Where its first worker is, if that card can be read."""
        self._settings = settings
        self._factory = factory
        self._metrics = metrics
        self._lose = functools.partial(on_lost, self)
        self._pool = WorkerPool(
            name, self.dispatcher, factory, metrics, self._start_another, self._lose
        )
        self._scaler: Scaler | None = None
        self._hides_gpus = False
        self._gpu_bytes = 0
        self._new_start: asyncio.Task[None] | None = None
        self._scratch = scratch_root / f"model-{next(_numbers)}"
        # What the single model downloads into its home outlasts a reload.
        self._home = (self._scratch if settings.multi_model else scratch_root) / "home"
        self._leftovers = Leftovers(self._scratch)
        self._threads = sizing.threads_per_worker(settings, settings.wanted_workers())
        self._turns_to_load = asyncio.Semaphore()
        self._first_loads: list[asyncio.Task[None]] = []

    @property
    def can_answer(self) -> bool:
        """Also while it starts over, which is no fault: its requests wait, and are answered."""
        if any(worker.usable for worker in self.dispatcher.workers):
            return True
        return not self._new_start.done() if self._new_start else self._is_missized

    @property
    def _is_missized(self) -> bool:
        """Whether workers that were counted as needing no GPU would now each take it."""
        return self._hides_gpus and (self._scratch / ORDINARY_WAY).exists()

    async def load(self) -> None:
        """Load the model in one worker. The others follow, reusing what it unpacked."""
        first_load = asyncio.create_task(self._load())
        self._first_loads.append(first_load)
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
        self._hides_gpus = False  # so that it does not start over now
        self.dispatcher.fail_all(503, reason)
        await self._leftovers.survey()
        for task in self._first_loads:
            task.cancel()
        await asyncio.gather(*self._first_loads, return_exceptions=True)
        await self._pool.close()
        self.dispatcher.fail_all(503, reason)
        await self._leftovers.remove()

    async def _load(self) -> None:
        cards = self._factory.cards
        gpu, before = cards.choose([]), cards.read()
        first, loaded = await self._start_worker(gpu, first=True)
        settings = replace(
            self._settings, workers=loaded.workers, request_timeout=loaded.request_timeout
        )
        is_measured = loaded.gpus == len(before) > 0 and all(card.total for card in before)
        footprint = Footprint.of(loaded, cards.taken_since(before) if is_measured else None)
        self._settings, self.gpu = settings, gpu if is_measured else None
        needed, extra, at_once = sizing.affordable_workers(
            settings, loaded.gpus, footprint, self._factory.memory.available, cards.read()
        )
        self._turns_to_load = asyncio.Semaphore(at_once)
        self.worker_count = needed + extra
        self._divide_cores(first)
        self.dispatcher.batch_size = loaded.batch_size
        self.dispatcher.uses_executor = loaded.uses_executor
        # A GPU runs one batch at a time.
        at_full_speed = 1 if loaded.hides_gpus else needed
        take_turns = loaded.joins and extra
        self.dispatcher.run_at_once = at_full_speed if take_turns else math.inf
        self.dispatcher.admission = Admission(needed) if take_turns else None
        self._hides_gpus = loaded.hides_gpus
        self._gpu_bytes = cards.loaded[first] = footprint.gpu
        self._pool.add(gpu, worker=first)
        for _ in range(needed - 1):
            self._pool.add(cards.choose([slot.gpu for slot in self._pool.slots]))
        if is_measured:
            log.info("Model %r counts as %d MiB on GPU %d", self.name, footprint.gpu // MIB, gpu)
        more = f", and is loading {self.worker_count - 1} more" if self.worker_count > 1 else ""
        message = "Model %r is ready (workers: 1, threads each: %d)%s"
        log.info(message, self.name, self._threads, more)
        if not settings.workers and (is_measured or not loaded.gpus):
            self._scaler = Scaler(self._pool, self.dispatcher, self._factory, footprint, extra)

    def _check_sizing(self) -> asyncio.Task[None] | None:
        """Start over, once, if that is needed."""
        if not self._is_missized:
            return None
        if not self._new_start:
            self._new_start = asyncio.create_task(self._start_over())
            self._first_loads.append(self._new_start)
        return self._new_start

    async def _start_over(self) -> None:
        """Load and measure the model again. Its requests wait in the queue."""
        if self._scaler:
            self._scaler.stop()
        await self._pool.empty("to be measured with its GPU", self._settings.request_timeout)
        # Memory that an executor gave back during the load would make the model seem smaller.
        with contextlib.suppress(TimeoutError):
            async with timeout(_EXECUTOR_EXIT_SECONDS):
                while addresses.is_any_running(self._scratch.parent):
                    await asyncio.sleep(_DRAIN_POLL_SECONDS)
        self._hides_gpus = False
        try:
            await self._load()
        except HttpError as error:
            self._lose(error.message)

    def _divide_cores(self, first: WorkerHandle) -> None:
        threads = sizing.threads_per_worker(self._settings, self.worker_count)
        if threads != self._threads:
            self._threads = threads
            first.send(SetThreads(threads))
        if not self._settings.threads:
            self.dispatcher.cores_to_borrow = sizing.cores_to_borrow(threads)

    async def _start_another(self, gpu: int) -> WorkerHandle:
        worker, _ = await self._start_worker(gpu, first=False)
        self._factory.cards.loaded[worker] = self._gpu_bytes
        return worker

    async def _start_worker(self, gpu: int, first: bool) -> tuple[WorkerHandle, Loaded]:
        order = Load(
            self.name,
            self.url,
            str(self._scratch),
            str(self._home),
            serial=gpu,
            threads=self._threads,
            first=first,
            tag=self._leftovers.tag,
            weights=str(self._factory.memory.weights.root),
        )
        async with self._turns_to_load:
            if new_start := self._check_sizing():
                # That cancels this load.
                await asyncio.wait([new_start])
            try:
                worker, loaded = await loading.start_worker(self._factory, order, self._settings)
            finally:
                self._check_sizing()
        worker.module_calls = self._metrics.module_calls
        return worker, loaded
