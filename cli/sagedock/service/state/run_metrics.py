"""The values that clients logged for the metrics of experiments' runs."""

from collections.abc import Iterable
from typing import NamedTuple

from sagedock.service.state.database import Database


class Point(NamedTuple):
    at: float
    """In seconds."""
    step: int | None
    value: float


class RunMetrics:
    """The stored points, by the name of their trial component."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, component: str, points: Iterable[tuple[str, Point]]) -> None:
        """Store points, each with the name of its metric."""
        self._database.require_room()
        rows = [(component, metric, *point) for metric, point in points]
        self._database.write_rows("INSERT INTO run_metrics VALUES (NULL, ?, ?, ?, ?, ?)", rows)

    def names(self, component: str) -> list[str]:
        statement = "SELECT DISTINCT metric FROM run_metrics WHERE component = ? ORDER BY metric"
        return [name for (name,) in self._database.query(statement, component)]

    def points(self, component: str, metric: str) -> list[Point]:
        """In order of time, and then of arrival, since the SDK sends whole seconds."""
        rows = self._database.query(
            "SELECT at, step, value FROM run_metrics WHERE component = ? AND metric = ?"
            " ORDER BY at, id",
            component,
            metric,
        )
        return list(map(Point._make, rows))

    def delete(self, component: str) -> None:
        self._database.query("DELETE FROM run_metrics WHERE component = ?", component)
