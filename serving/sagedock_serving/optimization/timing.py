"""Times calls in CPU seconds, which a busy machine disturbs the least."""

import operator
import statistics
import time
from collections.abc import Callable, Sequence

Times = Sequence[float]
"""One runner's seconds for a call, in each round of a race."""
_ROUNDS, _ROUND_SECONDS = 12, 0.02
# Of two equally fast runners, one wins this many rounds in 2% of races.
_CLEAR_WINS = 10


def race(runners: Sequence[Callable[[], object]], rounds: int = _ROUNDS) -> list[Times]:
    """Time the runners in turns, in both orders, so that a busy machine slows them alike."""
    times: list[list[float]] = [[] for _ in runners]
    order = list(zip(runners, times, strict=True))
    for _ in range(rounds):
        for run, seconds in order:
            seconds.append(_seconds_for(run))
        order.reverse()
    return list(times)


def speedup(before: Times, after: Times) -> float:
    """The speed-up in the median round, which a drift or a few disturbed rounds do not move."""
    return float(statistics.median(map(operator.truediv, before, after)))


def is_clearly_faster(before: Times, after: Times, factor: float) -> bool:
    return speedup(before, after) >= factor and sum(map(operator.gt, before, after)) >= _CLEAR_WINS


def _seconds_for(run: Callable[[], object]) -> float:
    count, start = 0, time.process_time()
    while (spent := time.process_time() - start) < _ROUND_SECONDS or not count:
        run()
        count += 1
    return spent / count
