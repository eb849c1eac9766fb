"""One model's bounded queue, which hands its requests to idle workers."""

import asyncio
import math
from collections import deque
from collections.abc import Callable

from sagedock_serving.errors import HttpError
from sagedock_serving.front.admission import Admission
from sagedock_serving.front.assignment import START_WINDOW_SECONDS, AssignedCalls, QueuedCall
from sagedock_serving.front.http.call import HttpCall
from sagedock_serving.front.metrics import ModelMetrics
from sagedock_serving.front.spare_cores import SpareCores
from sagedock_serving.front.worker import WorkerHandle
from sagedock_serving.protocol import EXECUTOR_PATIENCE
from sagedock_serving.settings import Settings

_LONGEST_SERIAL_BATCH = 8
# A serial batch should fit in its start window with time to spare.
_SERIAL_BATCH_SECONDS = START_WINDOW_SECONDS / 2


class Dispatcher:
    def __init__(self, settings: Settings, metrics: ModelMetrics, cores: SpareCores) -> None:
        self.workers: set[WorkerHandle] = set()
        self.batch_size = 1
        self.cores_to_borrow = 0
        self.uses_executor = False
        self.run_at_once: float = math.inf
        """How many busy workers get full speed. Any more take turns, at cores or an executor."""
        self.admission: Admission | None = None
        """Without one, every idle worker may be given requests."""
        self.on_wait: Callable[[], None] = lambda: None
        """Called when a request finds no idle worker."""
        self._cores = cores
        self._settings = settings
        self._metrics = metrics
        self._loop = asyncio.get_running_loop()
        self._idle: list[WorkerHandle] = []
        self._queue: deque[QueuedCall] = deque()
        self._postponed: set[QueuedCall] = set()
        metrics.queue = self._queue

    @property
    def waiting(self) -> int:
        return len(self._queue)

    @property
    def lacks_workers(self) -> bool:
        return bool(self._queue) and not self._idle

    @property
    def busy(self) -> bool:
        return bool(self._unfinished())

    @property
    def has_callers(self) -> bool:
        """Whether somebody still awaits a request that is queued or running."""
        return not all(each.call.done for each in self._unfinished())

    def submit(self, call: HttpCall) -> None:
        if len(self._queue) >= self._settings.max_queued:
            self._dispatch()
        if len(self._queue) >= self._settings.max_queued:
            raise HttpError(
                503,
                f"{len(self._queue)} requests are already waiting for this model. "
                "Retry later, or raise SAGEDOCK_MAX_QUEUED_REQUESTS.",
            )
        invocation = QueuedCall(call)
        call.on_leave = lambda: self._withdraw(invocation)
        self._queue.append(invocation)
        if len(self._queue) > len(self._idle):
            self.on_wait()
        if self.batch_size == 1:
            self._dispatch()
        elif self._idle:
            # Requests that arrived with this one are already ahead of this call in the loop.
            self._loop.call_soon(self._dispatch)

    def requeue(self, invocations: list[QueuedCall]) -> None:
        self._queue.extendleft(each for each in reversed(invocations) if not each.call.done)
        self._dispatch()

    def requeue_after(self, relief: asyncio.Task[None], invocation: QueuedCall) -> None:
        def requeue(_: object) -> None:
            self._postponed.remove(invocation)
            self.requeue([invocation])

        self._postponed.add(invocation)
        relief.add_done_callback(requeue)

    def add(self, worker: WorkerHandle) -> None:
        self.workers.add(worker)
        worker.assigned.on_idle = lambda: self._offer(worker)
        # Streams are not to wait for one another.
        worker.assigned.on_stream = lambda: self._admit_in_place_of(worker)
        worker.assigned.on_return = self.requeue
        self._offer(worker)

    def release(self, worker: WorkerHandle) -> None:
        """Give it no more requests, and have it exit once it is idle."""
        worker.assigned.on_idle = worker.ask_to_exit
        worker.ask_to_exit()

    def remove(self, worker: WorkerHandle) -> None:
        self.workers.discard(worker)
        self._idle = [other for other in self._idle if other is not worker]
        self._admit_in_place_of(worker)

    def fail_all(self, status: int, message: str) -> None:
        for invocation in self._unfinished():
            invocation.call.fail(status, message)
        self._queue.clear()

    def _unfinished(self) -> list[QueuedCall]:
        running = (each for worker in self.workers for each in worker.assigned.invocations.values())
        return [*self._queue, *self._postponed, *running]

    def _withdraw(self, invocation: QueuedCall) -> None:
        """Take an invocation out of the queue. One that has started is left to finish."""
        if invocation in self._queue:
            self._queue.remove(invocation)

    def _offer(self, worker: WorkerHandle) -> None:
        self._idle.append(worker)
        if self.admission:
            self.admission.end(worker, others_wait=bool(self._queue))
        self._dispatch()

    def _admit_in_place_of(self, worker: WorkerHandle) -> None:
        if self.admission:
            self.admission.forget(worker)
            self._dispatch()

    def _room(self) -> int:
        """How many idle workers may be given requests now."""
        if self.admission and self._idle:
            return min(len(self._idle), self.admission.room(len(self._queue[0].call.body)))
        return len(self._idle)

    def _dispatch(self) -> None:
        while self._queue and (room := self._room()) > 0:
            # The worker that ran last has the warmest caches.
            worker = self._idle.pop()
            if worker.usable:
                # A batch takes the waiting requests along, but leaves some to idle workers.
                others_wait = len(self._queue) > (1 if room > 1 else self.batch_size)
                self._cores.allot(worker, self.cores_to_borrow, others_wait)
                if self.batch_size > 1:
                    self._give_batch(worker.assigned, room)
                else:
                    self._give_serial_batch(worker.assigned)
                if self.admission:
                    given = worker.assigned.invocations.values()
                    self.admission.begin(worker, sum(len(each.call.body) for each in given))
                if self.uses_executor:
                    self._stretch_timeouts()

    def _stretch_timeouts(self) -> None:
        """Taking turns is queueing, which is not timed. Nor is a wait for a hung executor.

        Slow requests still take turns on a GPU, or if they were admitted among quick ones.
        """
        busy = [worker.assigned for worker in self.workers if worker.assigned.invocations]
        stretch = max(1, len(busy) / self.run_at_once) + EXECUTOR_PATIENCE
        for assigned in busy:
            if assigned.stretch < stretch:
                assigned.stretch = stretch

    def _give_batch(self, assigned: AssignedCalls, room: int) -> None:
        fair_share = math.ceil(len(self._queue) / room)
        invocations = self._take(min(self.batch_size, fair_share))
        self._metrics.batch_sizes.observe(len(invocations))
        assigned.run_batch(invocations)

    def _give_serial_batch(self, assigned: AssignedCalls) -> None:
        fair_share = math.ceil(len(self._queue) / len(self.workers))
        in_time = int(_SERIAL_BATCH_SECONDS / max(assigned.seconds_each, 1e-6))
        invocations = self._take(min(_LONGEST_SERIAL_BATCH, fair_share, in_time))
        for _ in invocations:
            self._metrics.batch_sizes.observe(1)
        # One request needs no start window.
        (assigned.run_batch if len(invocations) == 1 else assigned.run_serially)(invocations)

    def _take(self, most: int) -> list[QueuedCall]:
        """Take at least one invocation, and more while their bodies fit the payload limit."""
        queue = self._queue
        invocations = [queue.popleft()]
        room = self._settings.max_payload - len(invocations[0].call.body)
        while len(invocations) < most and not (invocations[0].suspect or queue[0].suspect):
            room -= len(queue[0].call.body)
            if room < 0:
                break
            invocations.append(queue.popleft())
        return invocations
