"""The requests that one worker holds: their answers, their deadline and their streams.

A worker holds one request, a batch, or a serial batch: several quick requests to be run one
after another, which keeps the worker and its caches busy. So that none waits behind one that turns
out slow, the worker starts none after a short window, and we then take the rest back.
"""

import asyncio
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from sagedock_serving.front.http.call import HttpCall
from sagedock_serving.protocol import (
    Cancel,
    Chunk,
    End,
    HttpRequest,
    HttpResponse,
    JointBatch,
    Order,
    Progress,
    SerialBatch,
    Skipped,
)

START_WINDOW_SECONDS = 0.025


@dataclass(slots=True, eq=False)
class QueuedCall:
    call: HttpCall
    suspect: bool = False
    """Its batch lost a worker, so it now runs alone."""
    requeued: bool = False


class WorkerControl(Protocol):
    def send(self, order: Order) -> None: ...
    def has_unread(self) -> bool: ...
    def set_reading(self, reading: bool) -> None: ...
    def time_out(self) -> None: ...


class AssignedCalls:
    """The calls that one worker has been given and has not finished."""

    on_idle: Callable[[], None]
    on_stream: Callable[[], None]
    on_return: Callable[[list[QueuedCall]], None]
    """Given invocations that the worker has not started, and never will."""
    on_shortage: Callable[[QueuedCall], bool]
    """Given an invocation that ran out of GPU memory. Says whether it will run again."""

    def __init__(self, worker: WorkerControl, timeout: float) -> None:
        self.invocations: dict[str, QueuedCall] = {}
        """Those not yet finished, in order, by request id."""
        self.shared = False
        """Whether they are, or are what is left of, a batch of several."""
        self.seconds_each = math.inf
        """What a request took last time."""
        self._worker = worker
        self.timeout = timeout
        self.stretch = 1.0
        """How many times the timeout its present requests may take, as others delay them."""
        self._loop = asyncio.get_running_loop()
        self.started = self._last_progress = time.monotonic()
        self._count = 0
        self._start_by: float | None = None
        self._window_timer: asyncio.TimerHandle | None = None
        self._watchdog: asyncio.TimerHandle | None = None
        self._held_back = False

    @property
    def streaming(self) -> bool:
        return any(invocation.call.streaming for invocation in self.invocations.values())

    @property
    def idle_for(self) -> float:
        return 0 if self.invocations else time.monotonic() - self._last_progress

    def run_batch(self, invocations: list[QueuedCall]) -> None:
        self.shared = len(invocations) > 1
        self._worker.send(JointBatch(self._begin(invocations)))

    def run_serially(self, invocations: list[QueuedCall]) -> None:
        self.shared = False
        requests = self._begin(invocations)
        self._start_by = self.started + START_WINDOW_SECONDS
        self._window_timer = self._loop.call_later(START_WINDOW_SECONDS, self._check_window)
        self._worker.send(SerialBatch(requests, self._start_by))

    def deliver(self, message: Progress) -> None:
        self._last_progress = time.monotonic()
        if isinstance(message, Skipped):
            if message.start_by == self._start_by:
                self._end_serial_batch(keep=0)
        elif (invocation := self.invocations.get(message.id)) is None:
            return
        elif isinstance(message, Chunk):
            invocation.call.send_chunk(message.body)
        elif isinstance(message, End):
            if message.gpu_ran_out:
                self.on_shortage(invocation)
            invocation.call.end_stream(message.failure)
            self._finish(invocation)
            self._pace()
        elif message.streams:
            self._begin_stream(invocation.call, message.response)
        else:
            if not (message.gpu_ran_out and self.on_shortage(invocation)):
                invocation.call.reply(message.response)
            self._finish(invocation)

    def close(self) -> None:
        """Stop the timers, once the worker is dead and all that it wrote has been read."""
        if self._watchdog:
            self._watchdog.cancel()
        self._end_serial_batch(keep=1)

    def _begin(self, invocations: list[QueuedCall]) -> list[HttpRequest]:
        self.invocations = {each.call.id: each for each in invocations}
        self._count, self.stretch = len(invocations), 1
        self.started = self._last_progress = time.monotonic()
        # One timer that checks the last progress is much cheaper than one for each request.
        self._watchdog = self._watchdog or self._loop.call_later(self.timeout, self._check_time)
        return [
            HttpRequest(each.call.id, each.call.headers, each.call.body) for each in invocations
        ]

    def _finish(self, invocation: QueuedCall) -> None:
        del self.invocations[invocation.call.id]
        if not self.invocations:
            self._become_idle()

    def _become_idle(self) -> None:
        if self._window_timer:
            self._window_timer.cancel()
        self._window_timer = self._start_by = None
        self.seconds_each = (self._last_progress - self.started) / max(self._count, 1)
        self.on_idle()

    def _check_window(self) -> None:
        """Take back the requests that were not started within the window.

        The worker answers each request before it reads the clock for the next.

        So once the window is over and we have read all, only the first unanswered can have started.
        """
        if self._start_by and time.monotonic() > self._start_by and not self._worker.has_unread():
            self._end_serial_batch(keep=1)
        elif self._start_by:
            self._window_timer = self._loop.call_later(0.002, self._check_window)

    def _end_serial_batch(self, keep: int) -> None:
        if self._start_by is None:
            return
        returned = list(map(self.invocations.pop, list(self.invocations)[keep:]))
        self._count -= len(returned)
        self.on_return(returned)
        if not self.invocations:
            self._become_idle()

    def _begin_stream(self, call: HttpCall, first: HttpResponse) -> None:
        def cancel() -> None:
            self._worker.send(Cancel(call.id))
            self._pace()

        # A stream ends a serial batch on the worker's side too.
        self._end_serial_batch(keep=1)
        if call.done:
            cancel()
        else:
            call.on_leave, call.on_backlog = cancel, self._pace
            call.begin_stream(first)
        self.on_stream()

    def _pace(self) -> None:
        """Stop reading while a caller is behind. That blocks the worker, so its timeout pauses."""
        held_back = any(invocation.call.backed_up for invocation in self.invocations.values())
        if held_back != self._held_back:
            self._held_back, self._last_progress = held_back, time.monotonic()
            self._worker.set_reading(not held_back)

    def _check_time(self) -> None:
        self._watchdog = None
        if not self.invocations:
            return
        spent = 0 if self._held_back else time.monotonic() - self._last_progress
        if (left := self.timeout * self.stretch - spent) > 0:
            # The timer may outlast these requests, and the next may have less time.
            self._watchdog = self._loop.call_later(min(left, self.timeout), self._check_time)
        else:
            self._worker.time_out()
