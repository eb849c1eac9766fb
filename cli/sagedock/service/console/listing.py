"""Searches, sorts and pages a list."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from sagedock.service.console.summaries import RecordSummary
from sagedock.service.errors import invalid

_PAGE_ROWS, _METRIC_COLUMNS = 50, 4
_FIELDS = ("name", "status", "created", "duration")
_METRIC = "metric:"


class Listing(NamedTuple):
    rows: list[RecordSummary]
    metrics: list[str]
    """Those that get a column."""
    start: int
    size: int
    total: int
    sort: str
    """A field, or `metric:` and a name. A minus before it puts the largest first."""


def listing(
    summaries: Iterable[RecordSummary], query: Mapping[str, str], size: int = _PAGE_ROWS
) -> Listing:
    """The rows from `start`, by `sort`, whose name or status has each word of `search`."""
    found = [each for each in summaries if not each.stands_for]
    found.sort(key=lambda each: each.created, reverse=True)
    for word in set(query.get("search", "").lower().split()):
        found = [each for each in found if word in f"{each.name} {each.status}".lower()]
    counts = Counter(name for each in found[:size] for name in each.metrics)
    metrics = [name for name, _ in counts.most_common(_METRIC_COLUMNS)]
    sort = query.get("sort", "-created")
    column = sort.removeprefix("-")
    if column.startswith(_METRIC):
        metrics = list(dict.fromkeys([*metrics, column.removeprefix(_METRIC)]))
    elif column not in _FIELDS:
        raise invalid(f"Sort by {', '.join(_FIELDS)} or {_METRIC}NAME.")
    keyed = [(_value(each, column), each) for each in found]
    present = [pair for pair in keyed if pair[0] is not None]
    present.sort(key=lambda pair: pair[0], reverse=sort != column)
    rows = [each for _, each in present] + [each for key, each in keyed if key is None]
    start = whole_number(query, "start", 0)
    return Listing(rows[start : start + size], metrics, start, size, len(rows), sort)


def whole_number(query: Mapping[str, str], name: str, default: int) -> int:
    text = query.get(name, str(default))
    if not (text.isascii() and text.isdecimal() and len(text) < 20):
        raise invalid(f"In the address, `{name}` must be a whole number.")
    return int(text)


def _value(summary: RecordSummary, column: str) -> Any:
    """What it is sorted by. Those with None come last."""
    if column.startswith(_METRIC):
        value = summary.metrics.get(column.removeprefix(_METRIC), math.nan)
        return None if math.isnan(value) else value
    return summary.name.lower() if column == "name" else getattr(summary, column)
