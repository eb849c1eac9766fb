"""Prints events and handles signals, for the commands and for the blocking API."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from sagedock.events import Event, Notice, Output, listening
from sagedock.handle import Handle
from sagedock_contract.text import printable

Result = TypeVar("Result")

stalled = threading.Event()
"""Set while a write that we have given up on still waits for its reader."""
_writing = threading.Lock()
_STALL_SECONDS = 3
_READER_SECONDS = 10


def show(event: Event) -> None:
    if isinstance(event, Notice):
        event = Output("stderr", f"sagedock: {printable(event.text)}\n".encode())
    if not isinstance(event, Output) or stalled.is_set():
        return
    stream = getattr(sys, event.stream)
    # Losing the terminal, or the reader of a pipe, must change nothing.
    with _writing, suppress(OSError, ValueError, AttributeError):
        if hasattr(stream, "buffer"):
            stream.buffer.write(event.data)
        else:  # a notebook's streams take only text
            stream.write(event.data.decode(errors="replace"))
        stream.flush()
    stalled.clear()


@contextmanager
def printing() -> Iterator[None]:
    with listening(show):
        yield


def hang_up(*_: object) -> None:
    """Interrupts once, though a closing terminal and its shell each send a SIGHUP."""
    signal.signal(signal.SIGHUP, lambda *_: None)
    raise KeyboardInterrupt


def end(handle: Handle[Result]) -> None:
    """Stop the work, and wait for its end and its last events. Ctrl-C kills it."""
    try:
        handle.__exit__()
    except KeyboardInterrupt:
        handle.kill()
        handle.__exit__()
        raise
    handle.flush(_READER_SECONDS)


def run_to_end(handle: Handle[Result]) -> Result:
    """Start the work and print its events. Ctrl-C stops it, and each further one kills."""
    interrupted = False

    def interrupt(number: int, _: object) -> None:
        nonlocal interrupted
        is_first, interrupted = not interrupted, True
        handle.stop()
        # Only SIGINT escalates. `timeout` and a closing session often send the others twice.
        if number == signal.SIGINT and is_first:
            handle.tell("Ending gracefully. Ctrl-C again ends it at once.")
        elif number == signal.SIGINT:
            handle.kill()

    # Replace only handlers that raise KeyboardInterrupt, so that the program keeps its own.
    taken = {
        number: signal.getsignal(number)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        if signal.getsignal(number) in (signal.default_int_handler, hang_up)
        and threading.current_thread() is threading.main_thread()
    }
    for number in taken:
        signal.signal(number, interrupt)
    try:
        with printing(), handle.start():
            return handle.wait()
    finally:
        # The work is saved by now, so after a signal there is no need to wait for a stalled reader.
        while not handle.flush(_STALL_SECONDS):
            if interrupted and _writing.locked():
                stalled.set()
                break
        for number, handler in taken.items():
            signal.signal(number, handler)
