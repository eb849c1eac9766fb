"""The lines that containers wrote, and the metric readings found in them."""

import heapq
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from typing import NamedTuple, Self

from sagedock.events import say, start_thread
from sagedock.service.state.database import Database
from sagedock_contract.files import is_disk_full

LATEST = 2**63 - 1
_FLUSH_SECONDS = 0.25
_PAGE_BYTES = 2**20
_EVENT_BYTES = 26  # what CloudWatch counts for each, beside its message
_BATCH_BYTES = 2**18
_KEPT_WHEN_FULL = 100
_STREAM = "SELECT id FROM log_streams WHERE log_group = ? AND name = ?"


class Line(NamedTuple):
    at: int
    """In nanoseconds. No two lines have the same, and a later line never has a smaller one."""
    message: str
    stream: str


class Logs:
    """The stored logs. Writes are batched, but a read sees every write before it."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._lines: list[tuple[str, str, int, str]] = []
        self._readings: list[tuple[str, str, int, str, float]] = []
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._last = self._pending_bytes = 0
        self._is_losing = False

    def __enter__(self) -> Self:
        self._flusher = start_thread(self._keep_flushing)
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._flusher.join()
        self.flush()

    def writer(self, group: str, stream: str) -> Callable[[str], None]:
        """Create a stream, and return what adds a line to it."""
        self._create(group, stream)

        def write(message: str) -> None:
            if message.strip():  # CloudWatch takes no empty line
                with self._lock:
                    self._lines.append((group, stream, self._now(), message))
                self._count(len(message))

        return write

    def add_reading(self, job: str, metric: str, host: str, value: float) -> None:
        with self._lock:
            self._readings.append((job, metric, self._now(), host, value))
        self._count(len(job) + len(metric))

    def flush(self) -> None:
        """Store the batch. While the disk is full, only its last lines are kept for later."""
        database = self._database
        with database.reading():  # so that batches are stored in order
            with self._lock:
                lines, readings = self._lines, self._readings
                self._lines, self._readings, self._pending_bytes = [], [], 0
            if not lines and not readings:
                return
            try:
                with database.transaction(is_bulk=True):
                    for group, stream in {line[:2] for line in lines}:
                        self._create(group, stream)  # again, if a client deleted it
                    database.write_rows(f"INSERT INTO log_events VALUES (({_STREAM}), ?, ?)", lines)
                    database.write_rows("INSERT INTO readings VALUES (?, ?, ?, ?, ?)", readings)
                self._is_losing = False
            except OSError as error:
                if not is_disk_full(error):
                    raise
                with self._lock:
                    self._lines[:0] = lines[-_KEPT_WHEN_FULL:]
                    self._readings[:0] = readings[-_KEPT_WHEN_FULL:]
                self._is_losing = True

    def delete(self, group: str, stream: str | None = None) -> None:
        """Delete a stream, or a whole group, a page at a time so that other calls go on."""
        query = self._database.query
        self.flush()
        with self._lock:  # what a full disk kept back
            now = self._now()
            self._lines = [n for n in self._lines if n[0] != group or stream not in (None, n[1])]
        for name in [stream] if stream else [name for name, *_ in self.streams(group, "")]:
            while page := self._read(group, [name], 0, now)[0]:
                statement = f"DELETE FROM log_events WHERE stream = ({_STREAM}) AND at <= ?"
                query(statement, group, name, page[-1].at)
            query(
                "DELETE FROM log_streams WHERE log_group = ? AND name = ?"
                " AND NOT EXISTS (SELECT 1 FROM log_events WHERE stream = id)",
                group,
                name,
            )
        if not stream:
            query(
                "DELETE FROM log_groups WHERE name = ?1"
                " AND NOT EXISTS (SELECT 1 FROM log_streams WHERE log_group = ?1)",
                group,
            )
        self._database.shrink()

    def groups(self, prefix: str) -> list[str]:
        statement = "SELECT name FROM log_groups WHERE instr(name, ?) = 1 ORDER BY name"
        return [name for (name,) in self._database.query(statement, prefix)]

    def streams(self, group: str, prefix: str) -> list[tuple[str, int | None, int | None]]:
        """The name of each, and the times of its first and last lines."""
        self.flush()
        return self._database.query(
            "SELECT name, (SELECT min(at) FROM log_events WHERE stream = id),"
            " (SELECT max(at) FROM log_events WHERE stream = id)"
            " FROM log_streams WHERE log_group = ? AND name BETWEEN ? AND ? ORDER BY name",
            group,
            prefix,
            prefix + "\U0010ffff",
        )

    def read(
        self,
        group: str,
        streams: Sequence[str],
        limit: int,
        *,
        first: int = 0,
        last: int = LATEST,
        from_end: bool = False,
    ) -> tuple[list[Line], bool]:
        """A page of at most 1 MiB in order of time, and whether there are more lines."""
        self.flush()
        return self._read(group, streams, min(first, LATEST), min(last, LATEST), limit, from_end)

    def readings(self, job: str, metric: str) -> list[tuple[float, str, float]]:
        """The time in seconds, the host and the value of each."""
        self.flush()
        return self._database.query(
            "SELECT at / 1e9, host, value FROM readings WHERE job = ? AND metric = ? ORDER BY at",
            job,
            metric,
        )

    def _read(
        self,
        group: str,
        streams: Sequence[str],
        first: int,
        last: int,
        limit: int = LATEST,
        from_end: bool = False,
    ) -> tuple[list[Line], bool]:
        """Merge a cursor on each stream, since one query for all would sort every line."""
        statement = (
            f"SELECT at, message, ? FROM log_events WHERE stream = ({_STREAM})"
            f" AND at BETWEEN ? AND ? ORDER BY at {'DESC' if from_end else 'ASC'}"
        )
        lines: list[Line] = []
        with self._database.reading() as connection, ExitStack() as stack:
            cursors = [
                stack.enter_context(
                    closing(connection.execute(statement, (s, group, s, first, last)))
                )
                for s in streams
            ]
            size = 0
            for line in map(Line._make, heapq.merge(*cursors, reverse=from_end)):
                size += len(line.message.encode()) + _EVENT_BYTES
                if lines and (size > _PAGE_BYTES or len(lines) == limit):
                    return sorted(lines), True
                lines.append(line)
        return sorted(lines), False

    def _create(self, group: str, stream: str) -> None:
        query = self._database.query
        with self._database.transaction():
            query("INSERT OR IGNORE INTO log_groups VALUES (?)", group)
            query("INSERT OR IGNORE INTO log_streams VALUES (NULL, ?, ?)", group, stream)

    def _now(self) -> int:
        self._last = max(time.time_ns(), self._last + 1)
        return self._last

    def _count(self, size: int) -> None:
        self._pending_bytes += size + _EVENT_BYTES
        if self._pending_bytes >= _BATCH_BYTES:
            self.flush()

    def _keep_flushing(self) -> None:
        was_losing = False
        while not self._closed.wait(_FLUSH_SECONDS):
            self.flush()
            if self._is_losing and not was_losing:
                say("The disk is full, so logs will lack lines until space is freed")
            was_losing = self._is_losing
