"""What work reports while it runs. Nothing here prints: whoever starts the work listens."""

import contextvars
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

HEARTBEAT_SECONDS = 30
BACKLOG_BYTES = 64 * 2**20
_EVENT_BYTES = 200


@dataclass(frozen=True, slots=True)
class Notice:
    """A message from sagedock about its own work."""

    text: str
    """The message."""


@dataclass(frozen=True, slots=True)
class Output:
    """Output from a container. With several hosts, each line starts with its host's name."""

    stream: Literal["stdout", "stderr"]
    """The stream that the container wrote to."""
    data: bytes
    """The bytes that it wrote."""


@dataclass(frozen=True, slots=True)
class StatusChange:
    """A change in the status of a job, an endpoint or a transform."""

    status: str
    """The new status, such as InProgress, Stopping, Completed, Failed or Stopped."""


Event = Notice | Output | StatusChange
Listener = Callable[[Event], object]

_listeners = contextvars.ContextVar[tuple[Listener, ...]]("listeners", default=())


def listeners() -> tuple[Listener, ...]:
    return _listeners.get()


@contextmanager
def listening(*chosen: Listener) -> Iterator[None]:
    """Replace the listeners of this thread, and of the tasks and threads that it starts."""
    token = _listeners.set(chosen)
    try:
        yield
    finally:
        _listeners.reset(token)


def emit(event: Event) -> None:
    for listener in listeners():
        listener(event)


def say(text: str) -> None:
    emit(Notice(text))


def start_thread(work: Callable[[], object], *, daemon: bool = True) -> threading.Thread:
    """A thread that reports to the same listeners as this one."""
    thread = threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=daemon)
    thread.start()
    return thread


class ThreadPool(ThreadPoolExecutor):
    """A pool whose tasks report to the listeners of whoever submits them.

    The standard pool refuses work once the main thread has ended, when a job in the background
    may still have to upload. This one derives from it only because asyncio accepts no other.
    """

    def __init__(self, max_workers: int = 32) -> None:
        self._size, self._lock = max_workers, threading.Lock()
        self._tasks = queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None]()
        self._workers: list[threading.Thread] = []
        self._idle = threading.Semaphore(0)
        self._is_closed = False

    def submit(
        self,
        work: Callable[Arguments, Result],
        /,
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Future[Result]:
        future, task = Future[Result](), partial(work, *args, **kwargs)
        with self._lock:
            if self._is_closed:
                raise RuntimeError("The pool has been shut down.")
            self._tasks.put((future, partial(contextvars.copy_context().run, task)))
            if not self._idle.acquire(blocking=False) and len(self._workers) < self._size:
                self._workers.append(start_thread(self._work))
        return future

    def shutdown(self, wait: bool = True) -> None:  # type: ignore[override]
        with self._lock:
            self._is_closed = True
        for _ in self._workers:
            self._tasks.put(None)
        for worker in self._workers if wait else ():
            worker.join()

    def _work(self) -> None:
        while task := self._tasks.get():
            _settle(*task)
            del task  # it may hold a large body
            self._idle.release()


def _settle(future: Future[Result], work: Callable[[], Result]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)


@contextmanager
def progress(activity: str) -> Iterator[None]:
    """Announce long work, and keep showing that it is alive."""
    started = time.monotonic()
    finished = threading.Event()

    def beat() -> None:
        while not finished.wait(HEARTBEAT_SECONDS):
            say(f"{activity} ({time.monotonic() - started:.0f} s so far)")

    say(activity)
    start_thread(beat)
    try:
        yield
    finally:
        finished.set()


class BufferedListener:
    """Calls a listener from a thread of its own, so that it can neither stall nor fail the work.

    A listener that falls BACKLOG_BYTES behind misses output and notices, and is told so.
    """

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._backlog: deque[Event] = deque()
        self._bytes = 0
        self._missed = self._delivering = False
        self._changed = threading.Condition()

    def __call__(self, event: Event) -> None:
        with self._changed:
            if self._bytes > BACKLOG_BYTES and not isinstance(event, StatusChange):
                if self._missed:
                    return
                self._missed, event = True, Notice("Output is left out here: it came too fast.")
            self._backlog.append(event)
            self._bytes += _size(event)
            self._changed.notify_all()
            if not self._delivering:
                self._delivering = True
                threading.Thread(target=self._deliver, daemon=True).start()

    def flush(self, seconds: float | None = None) -> bool:
        """Wait until the listener has received every event so far. False on timeout."""
        with self._changed:
            return self._changed.wait_for(lambda: not self._backlog, seconds)

    def _deliver(self) -> None:
        while True:
            with self._changed:
                self._delivering = bool(self._changed.wait_for(lambda: self._backlog, timeout=1))
                if not self._delivering:
                    return
            with suppress(BaseException):
                self._listener(self._backlog[0])
            with self._changed:
                self._bytes -= _size(self._backlog.popleft())
                self._missed &= bool(self._backlog)
                self._changed.notify_all()


def _size(event: Event) -> int:
    return _EVENT_BYTES + (len(event.data) if isinstance(event, Output) else 0)
