"""Work that runs in the background, and that any thread can watch, wait for and stop."""

import threading
from abc import ABC, abstractmethod
from concurrent.futures import Future, wait
from typing import Generic, Self, TypeVar

from sagedock import events
from sagedock.events import BufferedListener, Listener, StatusChange

Result = TypeVar("Result")

_SIGNAL_SECONDS = 0.2


class Handle(ABC, Generic[Result]):
    """Work on a thread of its own. Leaving a `with` block stops it, and waits for its end."""

    def __init__(self) -> None:
        self.status = "Pending"
        """The latest status: Pending at first, and Completed, Failed or Stopped at the end."""
        self.stop_reason = ""
        """The reason given to the first call of `stop`."""
        self._stopped, self._killed = threading.Event(), threading.Event()
        self._outcome: Future[Result] = Future()
        self._listeners: list[BufferedListener] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._await_end()

    def start(self, *listeners: Listener) -> Self:
        """Start the work. Its events go to `listeners`, and to those of the calling thread."""
        self._listeners = [BufferedListener(each) for each in (*events.listeners(), *listeners)]
        with events.listening(*self._listeners):
            # Not a daemon: a program that ends first must not take unsaved work with it.
            events.start_thread(self._run_and_record, daemon=False)
        return self

    @property
    def done(self) -> bool:
        """Whether the work has ended."""
        return self._outcome.done()

    def wait(self, seconds: float | None = None) -> Result:
        """Return the result. Raises the error that ended the work, or TimeoutError on timeout."""
        if seconds is None:
            self._await_end()
        return self._outcome.result(seconds)

    def stop(self, reason: str = "Stopped by the user") -> None:
        """Ask the work to end gracefully, and return at once. The first reason is kept."""
        self.stop_reason = self.stop_reason or reason
        self._stopped.set()

    def kill(self) -> None:
        """Stop the work with no grace period."""
        self.stop()
        self._killed.set()

    def flush(self, seconds: float | None = None) -> bool:
        """Wait until the listeners have received every event so far. False on timeout."""
        return all(listener.flush(seconds) for listener in self._listeners)

    def tell(self, text: str) -> None:
        """Send a Notice to the listeners. This never blocks."""
        with events.listening(*self._listeners):
            events.say(text)

    @abstractmethod
    def _run(self) -> Result:
        """The work, which watches `_stopped` and `_killed`, and announces how it ended."""

    def _await_end(self) -> None:
        """Poll, since a signal that reaches another thread does not wake this one."""
        while not self.done:
            wait([self._outcome], _SIGNAL_SECONDS)

    def _announce(self, status: str) -> None:
        self.status = status
        events.emit(StatusChange(status))

    def _run_and_record(self) -> None:
        try:
            self._outcome.set_result(self._run())
        except BaseException as error:
            self._announce("Failed")
            self._outcome.set_exception(error)
