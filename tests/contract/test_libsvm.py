from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sagedock_contract import libsvm
from sagedock_contract.tables import TableError
from support.fuzzing import pieces

ROWS = st.lists(st.dictionaries(st.integers(0, 99), st.floats(width=32, allow_nan=False)))


def cells(rows):
    spans = zip(rows.starts, rows.starts[1:], strict=False)
    return [dict(zip(rows.indexes[a:b], rows.values[a:b], strict=True)) for a, b in spans]


@given(ROWS, st.sampled_from([" ", "\t", "  "]), st.sampled_from(["", "\r\n", " # note\n"]))
def test_rows_come_back_as_they_were_written(rows, gap, ending):
    lines = [gap.join(["1:2", *(f"{k}:{v}" for k, v in row.items())]) + ending for row in rows]
    found = libsvm.read(["", *lines], labelled=True)
    assert cells(found) == rows
    assert (found.labels, found.weights) == ([1] * len(rows), [2] * len(rows))


@given(pieces("1", "0", ":", " ", "qid:", "-", ".", "e9", "#", "x", "9" * 30), st.booleans())
def test_any_line_is_read_or_refused(line, labelled):
    with suppress(TableError):
        rows = libsvm.read([line], labelled=labelled)
        assert all(0 <= index < rows.width for index in rows.indexes)


@pytest.mark.parametrize(
    "line", ["1,2,3", "1 2:3 2:4", "1 -1:3", "1 999999999999:1", "1 2", "1 2:3:4 5"]
)
def test_an_error_names_its_line(line):
    with pytest.raises(TableError, match="line 2"):
        libsvm.read(["1 0:1", line], labelled=True)
