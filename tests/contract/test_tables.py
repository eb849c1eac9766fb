"""What only transforms use of the CSV reader. The server's codecs test the rest."""

import csv
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sagedock_contract import tables


def test_a_cell_may_be_longer_than_the_csv_module_allows():
    cell = "a,\n" * csv.field_size_limit()
    lines = f'1,"{cell}"\n'.splitlines(keepends=True)
    assert [row.cells for row in tables.rows(lines, ",")] == [["1", cell]]


def test_the_callers_limit_on_a_cell_stays_as_it_was():
    script = "import csv; csv.field_size_limit(7); import tables; print(csv.field_size_limit())"
    folder = tables.__file__.removesuffix("tables.py")
    command = [sys.executable, "-Bc", f"import sys; sys.path.append({folder!r}); {script}"]
    assert subprocess.check_output(command) == b"7\n"


@pytest.mark.parametrize(
    ("text", "columns"),
    [("1,2\n3,4,", 2), ("1,2,\n3,4", 2), ("1,2,\n3,4,5", 3), ("1,2,\n3,4,", 0), ("", 0)],
)
def test_only_rows_that_settle_their_width_have_one(text, columns):
    assert tables.count_columns(tables.rows(text.splitlines(), ",")) == columns


@given(st.lists(st.text('a ,;="%é\n', min_size=1).filter(str.strip)), st.integers(0, 9))
def test_a_layout_survives_an_http_header(names, columns):
    sent = tables.CsvLayout("present", columns, tuple(names)).to_header()
    assert sent.isascii()
    assert sent.isprintable()
    expected = tables.CsvLayout("present", columns, tuple(map(str.strip, names)), is_slice=True)
    assert tables.CsvLayout.from_header(sent) == expected
