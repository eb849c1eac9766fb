"""Reads a program's output as fast as it comes, into events and into lines."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, Literal

from sagedock.containers.runner import Instance
from sagedock.events import Output, emit, start_thread

LONGEST_REDRAWN_LINE = 1 << 16
LONGEST_LINE = 1 << 20
# A process that escaped the program could hold its streams open for ever.
_JOIN_TIMEOUT_SECONDS = 30
_LAST_SPACE = re.compile(rb".*\s", re.DOTALL)


@contextmanager
def relayed(
    instance: Instance,
    *,
    prefix: str = "",
    on_line: Callable[[bytes], None] | None = None,
    echo: bool = True,
) -> Iterator[Instance]:
    """Relay the instance's streams, and close it on leaving. `on_line` must not block.

    With no prefix, bytes pass as they come. With one, whole lines do, so that hosts never mix.
    """

    def relay(source: IO[bytes], stream: Literal["stdout", "stderr"]) -> None:
        splitter, chunk = LineSplitter(), None
        with source:
            while chunk != b"":
                chunk = source.read(LONGEST_REDRAWN_LINE)
                lines = splitter.feed(chunk)
                labelled = (prefix.encode() + line + b"\n" for line in lines)
                if echo and (shown := b"".join(labelled) if prefix else chunk):
                    emit(Output(stream, shown))
                if on_line:
                    for line in lines:
                        on_line(line)

    relays = [
        start_thread(partial(relay, instance.stdout, "stdout")),
        start_thread(partial(relay, instance.stderr, "stderr")),
    ]
    try:
        yield instance
    finally:
        instance.close()
        for thread in relays:
            thread.join(_JOIN_TIMEOUT_SECONDS)


class LineSplitter:
    """Cuts a line that is too long where a progress bar redraws it, or else between words."""

    def __init__(self) -> None:
        self._unfinished = bytearray()
        self._redraws = False

    def feed(self, chunk: bytes) -> list[bytes]:
        """The lines that the chunk completes. An empty one marks the end."""
        if not chunk:
            return self._cut(len(self._unfinished)) if self._unfinished else []
        *lines, rest = chunk.split(b"\n")
        if lines:
            lines[0] = self._cut(len(self._unfinished))[0] + lines[0]
        self._unfinished += rest
        self._redraws |= b"\r" in rest
        if self._redraws and len(self._unfinished) >= LONGEST_REDRAWN_LINE:
            lines += self._cut(self._unfinished.rindex(b"\r") + 1)
        if len(self._unfinished) >= LONGEST_LINE:
            words = _LAST_SPACE.match(bytes(self._unfinished))
            lines += self._cut(words.end() if words else len(self._unfinished))
        return lines

    def _cut(self, length: int) -> list[bytes]:
        line = bytes(self._unfinished[:length])
        del self._unfinished[:length]
        self._redraws = False
        return [line]
