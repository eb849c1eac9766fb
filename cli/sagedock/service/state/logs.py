"""The lines that containers wrote, and the metric readings found in them."""

import json
import sqlite3
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple, Self

from sagedock.events import start_thread
from sagedock.service.state.database import Database

LATEST = 2**63 - 1
_FLUSH_SECONDS = 0.25
_LARGEST_BATCH = 2000


class Line(NamedTuple):
    at: int
    """In nanoseconds. No two lines have the same, and a later line never has a smaller one."""
    message: str
    stream: str


class Logs:
    """Writes are gathered into batches. A read sees every write that came before it."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._lines: list[tuple[int, int, str]] = []
        self._readings: list[tuple[str, str, int, str, float]] = []
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._last = 0

    def __enter__(self) -> Self:
        self._flusher = start_thread(self._keep_flushing)
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._flusher.join()
        self.flush()

    def writer(self, group: str, stream: str) -> Callable[[str], None]:
        query = self._database.query
        query("INSERT OR IGNORE INTO log_streams VALUES (NULL, ?, ?)", group, stream)
        [(number,)] = query(
            "SELECT id FROM log_streams WHERE log_group = ? AND name = ?", group, stream
        )

        def write(message: str) -> None:
            if message.strip():  # CloudWatch takes no empty line
                with self._lock:
                    self._lines.append((number, self._now(), message))
                self._flush_if_full()

        return write

    def add_reading(self, job: str, metric: str, host: str, value: float) -> None:
        with self._lock:
            self._readings.append((job, metric, self._now(), host, value))
        self._flush_if_full()

    def flush(self) -> None:
        with self._database.transaction() as connection:
            with self._lock:
                lines, readings = self._lines, self._readings
                self._lines, self._readings = [], []
            connection.executemany("INSERT INTO log_events VALUES (?, ?, ?)", lines)
            connection.executemany("INSERT INTO readings VALUES (?, ?, ?, ?, ?)", readings)

    def groups(self, prefix: str) -> list[str]:
        rows = self._database.query(
            "SELECT DISTINCT log_group FROM log_streams WHERE instr(log_group, ?) = 1 ORDER BY 1",
            prefix,
        )
        return [name for (name,) in rows]

    def streams(self, group: str, prefix: str) -> list[tuple[str, int | None, int | None]]:
        """The name of each, and the times of its first and last lines."""
        self.flush()
        return self._database.query(
            "SELECT name, (SELECT min(at) FROM log_events WHERE stream = id),"
            " (SELECT max(at) FROM log_events WHERE stream = id)"
            " FROM log_streams WHERE log_group = ? AND name BETWEEN ? AND ? ORDER BY name",
            *(group, prefix, prefix + "\U0010ffff"),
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
    ) -> list[Line]:
        """In order of time."""
        self.flush()
        rows = self._database.query(
            "SELECT at, message, name FROM log_streams JOIN log_events ON stream = id"
            " WHERE log_group = ? AND name IN (SELECT value FROM json_each(?))"
            f" AND at BETWEEN ? AND ? ORDER BY at {'DESC' if from_end else 'ASC'} LIMIT ?",
            *(group, json.dumps(streams), min(first, LATEST), min(last, LATEST), limit),
        )
        return sorted(map(Line._make, rows))

    def readings(self, job: str, metric: str) -> list[tuple[float, str, float]]:
        """The time in seconds, the host and the value of each."""
        self.flush()
        return self._database.query(
            "SELECT at / 1e9, host, value FROM readings WHERE job = ? AND metric = ? ORDER BY at",
            *(job, metric),
        )

    def _now(self) -> int:
        self._last = max(time.time_ns(), self._last + 1)
        return self._last

    def _flush_if_full(self) -> None:
        if len(self._lines) + len(self._readings) >= _LARGEST_BATCH:
            with suppress(sqlite3.OperationalError):
                self.flush()

    def _keep_flushing(self) -> None:
        while not self._closed.wait(_FLUSH_SECONDS):
            # A full disk costs these lines, and must not cost the later ones.
            with suppress(sqlite3.OperationalError):
                self.flush()
