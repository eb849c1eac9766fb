"""Lets long steps, such as a download, notice that the work they belong to was stopped."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class Cancelled(Exception):
    pass


_signal = ContextVar[threading.Event | None]("cancellation", default=None)


@contextmanager
def cancelled_by(signal: threading.Event) -> Iterator[None]:
    token = _signal.set(signal)
    try:
        yield
    finally:
        _signal.reset(token)


def checker() -> Callable[..., None]:
    """A callback that raises Cancelled after a stop. It works in any thread, with any arguments."""
    signal = _signal.get()

    def check(*_: object) -> None:
        if signal and signal.is_set():
            raise Cancelled

    return check


def check_cancelled() -> None:
    checker()()
