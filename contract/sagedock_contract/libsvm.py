"""LIBSVM text as XGBoost reads it: LABEL[:WEIGHT] [qid:GROUP] INDEX:VALUE ...

scikit-learn's reader takes no weights and no row without a label, and names no line in an error.
"""

from array import array
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import repeat
from operator import contains

from sagedock_contract.tables import TableError

LARGEST_INDEX = 2**27


@dataclass
class SparseRows:
    """Compressed sparse rows. An index is a column's number as it stands, counted from 0."""

    values: "array[float]" = field(default_factory=lambda: array("f"))
    indexes: "array[int]" = field(default_factory=lambda: array("i"))
    starts: "array[int]" = field(default_factory=lambda: array("q", [0]))
    labels: list[float] = field(default_factory=list)
    weights: list[float] = field(default_factory=list)
    groups: list[int] = field(default_factory=list)
    width: int = 0


def read(lines: Iterable[str], *, labelled: bool) -> SparseRows:
    """Parse the text. Unless the rows are `labelled`, a label is optional, and is dropped."""
    rows = SparseRows()
    for number, line in enumerate(lines, 1):
        if not (words := line.partition("#")[0].replace("\x1a", "").split()):
            continue
        try:
            _add(rows, words, labelled)
        except (ValueError, OverflowError):
            raise TableError(
                f"LIBSVM line {number} is {line.strip()[:60]!r}. Write LABEL INDEX:VALUE ..., "
                f"with each index once and below {LARGEST_INDEX:,}, or name another content type."
            ) from None
    return rows


def _add(rows: SparseRows, words: list[str], labelled: bool) -> None:
    if labelled or ":" not in words[0]:
        label, separator, weight = words.pop(0).partition(":")
        rows.labels.append(float(label))
        rows.weights.append(float(weight) if separator else 1)
    if words and words[0].startswith("qid:"):
        rows.groups.append(int(words.pop(0)[4:]))
    # With no loop over the words in Python, which would take twice as long.
    parts = ":".join(words).split(":") if words else []
    if len(parts) != 2 * len(words) or not all(map(contains, words, repeat(":"))):
        raise ValueError
    indexes, values = list(map(int, parts[::2])), list(map(float, parts[1::2]))
    if indexes != (ordered := sorted(set(indexes))):
        if len(ordered) < len(indexes):
            raise ValueError
        values = [value for _, value in sorted(zip(indexes, values, strict=True))]
    if ordered and not 0 <= ordered[0] <= ordered[-1] < LARGEST_INDEX:
        raise ValueError
    rows.indexes.fromlist(ordered)
    rows.values.fromlist(values)
    rows.starts.append(len(rows.values))
    rows.width = max(rows.width, ordered[-1] + 1 if ordered else 0)
