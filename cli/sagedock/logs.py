"""Carries a program's output to our own streams, and to whoever else wants its lines."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, TextIO

from sagedock.runners import Instance

LONGEST_LINE = 1 << 16
# A process that escaped the program could hold its streams open for ever.
_PATIENCE_SECONDS = 30

_terminal = threading.Lock()


@contextmanager
def relayed(
    instance: Instance,
    *,
    prefix: str = "",
    on_line: Callable[[bytes], None] | None = None,
    echo: bool = True,
) -> Iterator[Instance]:
    """Relay the instance's streams, and close it on leaving.

    With no prefix, bytes pass as they come. With one, whole lines do, so that hosts never mix.
    """
    relays = [
        threading.Thread(
            target=_relay, args=(source, sink if echo else None, prefix, on_line), daemon=True
        )
        for source, sink in ((instance.stdout, sys.stdout), (instance.stderr, sys.stderr))
    ]
    for relay in relays:
        relay.start()
    try:
        yield instance
    finally:
        instance.close()
        for relay in relays:
            relay.join(_PATIENCE_SECONDS)


def _relay(
    source: IO[bytes], sink: TextIO | None, prefix: str, on_line: Callable[[bytes], None] | None
) -> None:
    def deliver(lines: list[bytes]) -> None:
        if prefix:
            _show(sink, b"".join(prefix.encode() + line + b"\n" for line in lines))
        if on_line:
            for line in lines:
                on_line(line)

    unfinished = b""
    with source:
        while chunk := source.read(LONGEST_LINE):
            if not prefix:
                _show(sink, chunk)
            *lines, unfinished = (unfinished + chunk).split(b"\n")
            if len(unfinished) >= LONGEST_LINE:
                lines, unfinished = [*lines, unfinished], b""
            deliver(lines)
    deliver([unfinished] if unfinished else [])


def _show(sink: TextIO | None, data: bytes) -> None:
    # Losing the terminal, or the reader of a pipe, must not stall the job.
    with _terminal, suppress(OSError, ValueError):
        if sink is None:
            return
        if hasattr(sink, "buffer"):
            sink.buffer.write(data)
        else:  # a notebook's streams take only text
            sink.write(data.decode(errors="replace"))
        sink.flush()
