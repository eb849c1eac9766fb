"""Times calls in CPU seconds, which a busy machine disturbs the least."""

import statistics
import time
from collections.abc import Callable, Sequence

from sagedock_serving.optimization.guarded import FIRST_CHECKS

_ROUNDS, _ROUND_SECONDS = 5, 0.02


def race(runners: Sequence[Callable[[], object]]) -> list[float]:
    """The CPU seconds of each. They take turns, so that a busy machine slows them alike."""
    for run in [*runners] * (FIRST_CHECKS + 1):
        run()
    rounds = [list(map(_seconds_for, runners)) for _ in range(_ROUNDS)]
    return list(map(statistics.median, zip(*rounds, strict=True)))


def _seconds_for(run: Callable[[], object]) -> float:
    count, start = 0, time.process_time()
    while (spent := time.process_time() - start) < _ROUND_SECONDS or not count:
        run()
        count += 1
    return spent / count
