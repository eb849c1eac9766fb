"""How many of a joined model's workers may be busy at once.

They outnumber the cores, so slow requests would take turns and all end late, past SageMaker's 60 s.
A request's cost is unknown until it ends. So beyond a plain model's workers, no more is put in hand
than was lately answered in a short time, both in requests and in bytes.
"""

import itertools
import time
from collections import deque
from typing import NamedTuple

_QUICK_SECONDS = 2


class _Work(NamedTuple):
    time: float
    size: int


class Admission:
    def __init__(self, least: int) -> None:
        """`least` workers may always be busy."""
        self._least = least
        self._in_hand: dict[object, _Work] = {}
        """By worker, the oldest first."""
        self._answered: deque[_Work] = deque()
        self._answered_bytes = 0

    def room(self, size: int) -> int:
        """How many more workers may begin, if the next request has this many bytes."""
        long_ago, in_hand = time.monotonic() - _QUICK_SECONDS, self._in_hand.values()
        while self._answered and self._answered[0].time < long_ago:
            self._answered_bytes -= self._answered.popleft().size
        fits = size + sum(work.size for work in in_hand) <= self._answered_bytes
        last_of_least = next(itertools.islice(in_hand, self._least - 1, None), None)
        are_slow = last_of_least and last_of_least.time < long_ago
        proven = len(self._answered) if fits and not are_slow else 0
        return max(self._least, proven) - len(in_hand)

    def begin(self, worker: object, size: int) -> None:
        self._in_hand[worker] = _Work(time.monotonic(), size)

    def end(self, worker: object, others_wait: bool) -> None:
        # Light traffic must not open the way for a burst of another kind.
        is_crowded = others_wait or len(self._in_hand) > self._least
        now, work = time.monotonic(), self._in_hand.pop(worker, None)
        if work and is_crowded and now - work.time < _QUICK_SECONDS:
            self._answered.append(_Work(now, work.size))
            self._answered_bytes += work.size

    def forget(self, worker: object) -> None:
        self._in_hand.pop(worker, None)
