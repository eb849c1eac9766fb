"""Passes a process's output through unaltered, and keeps its end to explain a failure."""

import os
import select
import threading
import time
from contextlib import suppress

TAIL_BYTES = 64 * 1024
_CHUNK_BYTES = 64 * 1024
_PARTIAL_LINE_SECONDS = 0.2


class Outlet:
    """One of our own output streams, shared by several threads."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._lock = threading.RLock()
        self._in_mid_line = False

    def write(self, data: bytes) -> None:
        # A log that nobody reads any more is no reason to lose the job.
        with self._lock, suppress(OSError):
            rest = memoryview(data)
            while rest:
                try:
                    rest = rest[os.write(self._descriptor, rest) :]
                except BlockingIOError:
                    select.select([], [self._descriptor], [])
            self._in_mid_line = not data.endswith(b"\n")

    def write_line(self, line: bytes) -> None:
        with self._lock:
            self.write(b"\n" * self._in_mid_line + line + b"\n")


STDOUT, STDERR = Outlet(1), Outlet(2)


class StreamRelay:
    """A pipe into an outlet. With `whole_lines`, it does not break into another relay's lines."""

    def __init__(self, outlet: Outlet, *, whole_lines: bool) -> None:
        self._source, self.inlet = os.pipe()
        self._outlet, self._whole_lines = outlet, whole_lines
        self._tail = b""
        self._reading = threading.Lock()
        self._thread = threading.Thread(target=self._copy, daemon=True)
        self._thread.start()

    def tail(self) -> str:
        """The end of what was written. Children may keep the pipe open, and may keep writing."""
        deadline = time.monotonic() + 5
        while self._thread.is_alive() and self._readable(0) and time.monotonic() < deadline:
            self._thread.join(0.01)
        with self._reading:
            return self._tail.decode(errors="replace")

    def finish(self) -> None:
        """Wait for the last byte to be passed on. Every writer must have ended."""
        self._thread.join()
        os.close(self._source)

    def _copy(self) -> None:
        held = b""
        while True:
            if not self._readable(_PARTIAL_LINE_SECONDS if held else None):
                self._outlet.write(held)
                held = b""
                continue
            with self._reading:
                chunk = os.read(self._source, _CHUNK_BYTES)
                self._tail = (self._tail + chunk)[-TAIL_BYTES:]
            data, held = held + chunk, b""
            if self._whole_lines and chunk:
                end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
                if len(data) - end < _CHUNK_BYTES:
                    data, held = data[:end], data[end:]
            if data:
                self._outlet.write(data)
            if not chunk:
                return

    def _readable(self, seconds: float | None) -> bool:
        return bool(select.select([self._source], [], [], seconds)[0])
