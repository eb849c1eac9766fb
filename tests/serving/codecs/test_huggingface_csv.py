"""CSV for a pipeline: each row gets its own text's answer, or the request is refused."""

import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sagedock_serving.codecs.huggingface import decode_csv
from sagedock_serving.errors import HttpError


@pytest.mark.parametrize(
    "text",
    [
        '\ufeffinputs\r\n good\r\n"bad, é"\r\n',
        'inputs\r good\r"bad, é"\r\x1a',
        '\ninputs\n\n good\n \n"bad, é"\n\n',
        'sep=,\nid,inputs,,\n1, good,,\n2,"bad, é"',
    ],
)
def test_files_are_read_as_they_were_saved(text):
    assert decode_csv(text) == {"inputs": [" good", "bad, é"]}


def test_a_document_fits_in_a_cell():
    assert decode_csv("inputs\n" + "a" * 200_000) == {"inputs": ["a" * 200_000]}


def test_a_slice_loses_no_row_to_the_header():
    assert decode_csv("1,A question,,\n2,b,,", ("id", "inputs")) == {"inputs": ["A question", "b"]}


@pytest.mark.parametrize(
    ("text", "names", "words"),
    [
        ('inputs\n"Great film\nawful\nfine\n', (), "line 2 .* quote"),
        ("inputs\ngood\ngood, but bad", (), "line 3 has more"),
        ("good, but bad", ("inputs",), "line 1 has more"),
        ("id,inputs\n1", (), "line 2 has fewer"),
        ("good;1", ("inputs", "id"), "line 1 has fewer"),
        ("good\nbad", (), "needs a header"),
        ("inputs\n\n", (), "only a header"),
    ],
)
def test_a_row_that_would_be_misread_is_refused(text, names, words):
    with pytest.raises(HttpError) as raised:
        decode_csv(text, names)
    assert raised.value.status == 400
    raised.match(words)


@given(st.lists(st.text('aé ,;"\r\n'), min_size=1))
def test_what_python_writes_comes_back(texts):
    written = io.StringIO()
    csv.writer(written).writerows([("id", "inputs"), *enumerate(texts)])
    assert decode_csv(written.getvalue()) == {"inputs": texts}
