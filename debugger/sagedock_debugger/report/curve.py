"""A curve that stays the same size however long the job runs."""

import numpy as np
from numpy.typing import ArrayLike

from sagedock_debugger.trial import Array

MAX_POINTS = 400


class ThinnedSeries:
    """A series of bounded length.

    When it is full, neighbours are averaged. A NaN survives that, and so stays visible.
    """

    def __init__(self) -> None:
        self._sums: list[Array] = []
        self._width = 1

    def add(self, step: int, values: ArrayLike) -> None:
        point = np.concatenate([[1.0, step], np.ravel(values)])
        if self._sums and self._sums[-1][0] < self._width:
            self._sums[-1] += point
            return
        if len(self._sums) == MAX_POINTS:
            self._sums = [a + b for a, b in zip(self._sums[::2], self._sums[1::2], strict=True)]
            self._width *= 2
        self._sums.append(point)

    def points(self) -> tuple[Array, Array]:
        """The steps, and a row of values for each."""
        sums = np.array(self._sums)
        means = sums[:, 1:] / sums[:, :1]
        return means[:, 0], means[:, 1:]
