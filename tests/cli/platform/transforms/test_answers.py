"""Counting a container's answers."""

import io
import json
import tracemalloc

import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sagedock.platform.transforms import answers, json_counts
from sagedock.platform.transforms.sender import Answer

JSON, LINES, CSV = "application/json", "application/jsonlines", "text/csv"
TEXT = st.text('\\"[]{},:1Pé \n') | st.just("predictions")
VALUES = st.recursive(
    st.none() | st.floats() | TEXT,
    lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner),
    max_leaves=6,
)


def count(body, kind, expected):
    return answers.count(Answer(io.BytesIO(body), kind), expected)


@given(st.lists(VALUES, max_size=5), VALUES, st.integers(1, 20), st.sampled_from([None, 1]))
def test_json_is_counted_wherever_it_is_cut(items, other, size, indent):
    for value in (items, {"a": other, "predictions": items, "z": other}, {"a": {"b": items}}):
        text = json.dumps(value, indent=indent).encode()
        pieces = (text[start : start + size] for start in range(0, len(text), size))
        assert json_counts.count(pieces, 3) == len(items)


@pytest.mark.parametrize(
    ("body", "kind", "counted"),
    [
        (b"[1, 2]", JSON, 2),
        (b"\xef\xbb\xbf [[1, 2, 3], [4, 5, 6]]", "text/html", 2),
        (b"[1, 2]\n", LINES, 2),
        (b"[1]\n[2]\n", JSON, 2),
        (b"1\n2\n", JSON, 2),
        (b"0.5", JSON, 1),
        (b'"cat"', JSON, 1),
        (b"", JSON, 0),
        (b'{"label": "cat", "score": 0.5, "rank": 1}', JSON, 1),
        (b'{"labels": [1, 2], "scores": [3, 4], "model": "a"}', JSON, 2),
        (b'{"labels": [1, 2, 3], "classes": [1, 2, 3, 4]}', JSON, 3),
        (b'{"predictions": [1, 2], "classes": [1, 2, 3]}', JSON, 2),
        (b'{"score": {"0": 1, "1": 2}}', JSON, 2),
        (b'{"note": "[a]", "predictions": [1, 2]}', JSON, 2),
        (b'{"body": "[1, 2, 3]"}', JSON, None),
        (b'"[1, 2, 3]"', JSON, None),
        (b"[1 2 3]", JSON, None),
        (b'{"columns": ["a", "b", "c"], "data": [[1, 2, 3], [4, 5, 6]]}', JSON, 2),
        (b"label,score\ncat,0.5\ndog,0.25\n", CSV, 2),
        (b"cat,0.5\ncat,0.5\ndog,0.25\n", CSV, 3),
        (b"1,2,3", CSV, None),
        (b"1,2,3,4", CSV, 1),
        (b"1\n\n3\n", CSV, 3),
        (b'"two\nlines"\nb\n', CSV, 2),
    ],
)
def test_what_answers_three_records(body, kind, counted):
    assert count(body, kind, 3) == counted


def test_a_lone_record_may_get_a_list_but_not_an_empty_one():
    assert (count(b"[0.1, 0.9]", JSON, 1), count(b"[]", JSON, 1)) == (None, 0)


def test_npy_is_counted_by_its_rows():
    numpy.save(saved := io.BytesIO(), numpy.zeros((2, 3)))
    assert count(saved.getvalue(), "application/x-npy", 3) == 2


@pytest.mark.parametrize(
    ("item", "times"),
    [(b"0.123456", 3_000_000), (b'"%s"' % (b"," * 10**7), 3)],
    ids=["many", "long"],
)
def test_large_json_is_counted_in_little_memory(item, times):
    body = b'{"predictions": [%s]}' % b",".join([item] * times)
    tracemalloc.start()
    try:
        assert count(body, JSON, times + 1) == times
        assert tracemalloc.get_traced_memory()[1] < len(body) / 5
    finally:
        tracemalloc.stop()
