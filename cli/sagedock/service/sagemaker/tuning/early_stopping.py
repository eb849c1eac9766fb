"""The median rule, by which SageMaker stops a trial that is unlikely to beat the earlier ones."""

import statistics
from collections.abc import Iterable
from itertools import accumulate

from sagedock.service.state.logs import Logs
from sagedock.service.state.records import Record


class MedianRule:
    """Takes each value that a trial logs of the objective for the end of an epoch."""

    def __init__(self, logs: Logs, objective: Record) -> None:
        self._logs, self._metric = logs, objective["MetricName"]
        self._sign = 1 if objective["Type"] == "Maximize" else -1
        self._sums: dict[str, list[float]] = {}
        """The running sums of each completed trial, which no longer change."""

    def stops(self, job: str, completed: Iterable[str]) -> bool:
        """Whether its latest score is below the median of the others' averages by that epoch."""
        scores = self._scores(job)
        epochs = len(scores)
        # A trial in its last epoch is left to save its model.
        longer = [sums for sums in map(self._sums_of, completed) if len(sums) > epochs]
        if not scores or not longer:
            return False
        return scores[-1] < statistics.median(sums[epochs - 1] / epochs for sums in longer)

    def _sums_of(self, job: str) -> list[float]:
        if job not in self._sums:
            self._sums[job] = list(accumulate(self._scores(job)))
        return self._sums[job]

    def _scores(self, job: str) -> list[float]:
        """Those of the host that reported first. A higher score is better."""
        readings = self._logs.readings(job, self._metric)
        return [self._sign * value for _, host, value in readings if host == readings[0][1]]
