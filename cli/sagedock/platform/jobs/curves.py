"""A metric's values over time, in memory that does not grow with their number."""

import math
from dataclasses import dataclass, field
from operator import itemgetter

Point = tuple[float, float]

_MOST_SPANS = 512
_value = itemgetter(1)


@dataclass
class Curve:
    """Keeps the lowest and highest point of each span of readings, so that no spike is lost."""

    count: int = 0
    last: float = math.nan
    _spans: list[tuple[Point, Point]] = field(default_factory=list)
    _span_length: int = 1
    _room: int = 0
    _end: Point | None = None

    def add(self, seconds: float, value: float) -> None:
        self.count, self.last = self.count + 1, value
        if not math.isfinite(value):
            return
        point = self._end = (seconds, value)
        if not self._room:
            if len(self._spans) == _MOST_SPANS:
                pairs = zip(self._spans[::2], self._spans[1::2], strict=True)
                self._spans = [_extremes(*first, *second) for first, second in pairs]
                self._span_length *= 2
            self._spans.append((point, point))
            self._room = self._span_length
        low, high = self._spans[-1]
        if not low[1] <= value <= high[1]:
            self._spans[-1] = _extremes(low, high, point)
        self._room -= 1

    @property
    def points(self) -> list[Point]:
        """The finite points that were kept, in order of time."""
        points = [point for span in self._spans for point in sorted(set(span))]
        return points if self._end is None or points[-1] == self._end else [*points, self._end]


def _extremes(*points: Point) -> tuple[Point, Point]:
    return min(points, key=_value), max(points, key=_value)
