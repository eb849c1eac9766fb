"""Work that goes on by itself, and that any thread can watch, wait for and stop."""

import threading
from abc import ABC, abstractmethod
from concurrent.futures import Future, wait
from typing import Generic, Self, TypeVar
from weakref import WeakSet

from sagedock import events
from sagedock.events import BufferedListener, Listener, StatusChange

Result = TypeVar("Result")

_SIGNAL_SECONDS = 0.2
_threads: WeakSet[threading.Thread] = WeakSet()


@threading._register_atexit  # type: ignore[attr-defined,untyped-decorator]
def _await_work() -> None:
    """Python would join these only after closing its thread pools, which an upload needs."""
    for thread in list(_threads):
        thread.join()


class Handle(ABC, Generic[Result]):
    """Leaving a `with` block stops the work if it still runs, and waits for its end."""

    def __init__(self) -> None:
        self.status = "Pending"
        self.stop_reason = ""
        self._stopped, self._killed = threading.Event(), threading.Event()
        self._outcome: Future[Result] = Future()
        self._listeners: list[BufferedListener] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._await_end()

    def start(self, *listeners: Listener) -> Self:
        """These hear its events, and so do those who listen to the calling thread."""
        self._listeners = [BufferedListener(each) for each in (*events.listeners(), *listeners)]
        with events.listening(*self._listeners):
            # Not a daemon: a program that ends first must not take unsaved work with it.
            _threads.add(events.start_thread(self._see_through, daemon=False))
        return self

    @property
    def done(self) -> bool:
        return self._outcome.done()

    def wait(self, seconds: float | None = None) -> Result:
        """Raises what kept the work from running, or TimeoutError if it still runs by then."""
        if seconds is None:
            self._await_end()
        return self._outcome.result(seconds)

    def stop(self, reason: str = "Stopped by the user") -> None:
        """Ask it to end gracefully, and return at once. The first reason stands."""
        self.stop_reason = self.stop_reason or reason
        self._stopped.set()

    def kill(self) -> None:
        """Stop it with no grace."""
        self.stop()
        self._killed.set()

    def flush(self, seconds: float | None = None) -> bool:
        """Wait until the listeners have had every event so far. False if one still has not."""
        return all(listener.flush(seconds) for listener in self._listeners)

    def tell(self, text: str) -> None:
        """Add a notice to its events. This never blocks."""
        with events.listening(*self._listeners):
            events.say(text)

    @abstractmethod
    def _run(self) -> Result:
        """The work, which watches `_stopped` and `_killed`, and announces how it ended."""

    def _await_end(self) -> None:
        """In slices, since a signal that reaches another thread does not wake this one."""
        while not self.done:
            wait([self._outcome], _SIGNAL_SECONDS)

    def _announce(self, status: str) -> None:
        self.status = status
        events.emit(StatusChange(status))

    def _see_through(self) -> None:
        try:
            self._outcome.set_result(self._run())
        except BaseException as error:
            self._announce("Failed")
            self._outcome.set_exception(error)
