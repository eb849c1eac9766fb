"""The queue in which jobs wait for their share of the machine."""

import os
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from sagedock.cancellation import check_cancelled

_POLL_SECONDS = 0.2


class Slots:
    """Slots that jobs take in order of arrival. A job that needs more than exist runs alone."""

    def __init__(self, total: int | None) -> None:
        self.total = self._free = total or max(2, (os.cpu_count() or 1) // 2)
        self._waiting: deque[object] = deque()
        self._changed = threading.Condition()

    def join(self) -> object:
        """A place in the queue. Its holder must pass it to `turn` or `leave`."""
        with self._changed:
            self._waiting.append(place := object())
        return place

    def leave(self, place: object) -> None:
        with self._changed:
            self._waiting.remove(place)
            self._changed.notify_all()

    @contextmanager
    def turn(self, place: object, wanted: int) -> Iterator[None]:
        count = min(wanted, self.total)
        with self._changed:
            try:
                check_cancelled()
                while self._waiting[0] is not place or self._free < count:
                    self._changed.wait(_POLL_SECONDS)
                    check_cancelled()
                self._free -= count
            finally:
                self.leave(place)
        try:
            yield
        finally:
            with self._changed:
                self._free += count
                self._changed.notify_all()
