"""Splitting files into records, and gathering records into requests."""

import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sagedock.platform.transforms import records
from sagedock_contract.errors import UserError


def rows_of(data, longest=1000, skip=0, notes=None, separator=","):
    note = (set() if notes is None else notes).add
    lines = records.text_lines(io.BufferedReader(io.BytesIO(data)), longest, skip, note)
    rows = records.csv_rows(lines, separator, skip + 1, longest, note)
    return [(row.line, row.text.encode(errors=records.UNDECODABLE)) for row in rows]


@given(st.lists(st.sampled_from([b"a", b"\n", b"\r", b"\xff", b'"', b" "])), st.booleans())
def test_batches_hold_every_byte_in_order_and_are_as_full_as_allowed(pieces, single):
    data = b"".join(pieces)
    lines = list(io.BytesIO(data))
    payload = max(map(len, lines), default=0) + 2
    batches = list(
        records.batches(records.raw_lines(io.BytesIO(data), payload, 0), payload, single)
    )
    assert b"".join(batch.body for batch in batches) == data
    for batch in batches:
        assert batch.body == b"".join(lines[number - 1] for number in batch.lines)
        assert len(batch.body) <= payload
        if single:
            assert batch.records == 1
        elif batch.lines[-1] < len(lines):
            assert len(batch.body) + len(lines[batch.lines[-1]]) > payload


@given(
    st.lists(st.lists(st.text('a1é,;" \n', max_size=6), min_size=2, max_size=4), max_size=6),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
    st.sampled_from(["\n", "\r\n", "\r\n\r\n"]),
    st.sampled_from(",;\t"),
)
def test_each_record_is_one_row_of_the_csv_however_it_was_saved(table, encoding, ending, mark):
    text = io.StringIO()
    csv.writer(text, delimiter=mark, lineterminator=ending, quoting=csv.QUOTE_ALL).writerows(table)
    found = [row.decode() for _, row in rows_of(text.getvalue().encode(encoding), separator=mark)]
    assert [list(csv.reader(io.StringIO(row), delimiter=mark)) for row in found] == [
        [row] for row in table
    ]


def test_lines_keep_their_numbers_and_each_change_is_noted():
    notes = set()
    data = b'\xef\xbb\xbfname\r\r5" nail,1\r"two\rlines",caf\xe9\rlast'
    assert rows_of(data, skip=1, notes=notes) == [
        (3, b'5" nail,1\n'),
        (4, b'"two\nlines",caf\xe9\n'),
        (6, b"last"),
    ]
    assert len(notes) == 4


def test_a_clean_file_needs_no_note():
    notes = set()
    assert len(rows_of(b'1,"a"\n2,"b"\n', notes=notes)) == 2
    assert not notes


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"1\n" + b"2" * 1001, "Line 2 is longer than the payload limit"),
        (b'1\n2,"open\n3\n', "line 2 cannot be read: a quote opens"),
        (b'"open\n' + b"1\n" * 1000 + b'"\n', "quote opens on or after line 1"),
        ("1,2\n".encode("utf-16")[:-1], "Save it as UTF-8"),
    ],
    ids=["long", "open", "long-open", "cut"],
)
def test_what_cannot_be_split_is_explained(data, message):
    with pytest.raises(UserError, match=message):
        rows_of(data)


@given(
    st.lists(st.sampled_from(["1,2\n"] * 12 + ["é\n", " \n", '"a\nb"\n', "\x1a\n", "sep=,\n"])),
    st.sampled_from(["", "3,4"]),
    st.integers(8, 40),
    st.booleans(),
    st.booleans(),
)
def test_runs_make_the_same_batches_as_single_rows(pieces, last, payload, single, is_csv):
    lines, notes = "".join([*pieces, last]).splitlines(keepends=True), set()

    def one_by_one(rest, start):
        if is_csv:
            rows = records.csv_rows(rest, ",", start, 1000, notes.add)
        else:
            rows = records.json_rows(rest, start, notes.add)
        return ((row.line, row.text.encode(), b"", 1) for row in rows)

    expected, said = list(records.batches(one_by_one(lines, 1), payload, single)), set(notes)
    notes.clear()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(records, "_RUN_CHARACTERS", 14)
        found = records.runs(iter(lines), 1, is_csv, one_by_one)
        assert (list(records.batches(found, payload, single)), notes) == (expected, said)
