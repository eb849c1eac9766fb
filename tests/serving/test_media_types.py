import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sagedock_serving.errors import HttpError
from sagedock_serving.media_types import CSV, JSON, NPY, acceptable, decode_text, parse


@pytest.mark.parametrize(
    ("accept", "ranked"),
    [
        ("", (JSON, CSV, NPY)),
        ("*/*, Text/CSV", (CSV, JSON, NPY)),
        ("text/*", (CSV,)),
        ("image/*", ("image/*",)),
        ("a/b;q=0.1, c/d; Q=0.7, e/f", ("e/f", "c/d", "a/b")),
        ("*/*, application/json;q=0", (CSV, NPY)),
        ("application/*;q=0, */*", (CSV,)),
        ("text/csv; charset=utf-8", (CSV,)),
        ('a/b; note="x,y;q=0"', ('a/b; note="x,y;q=0"',)),
        ("text/html, *; q=.2, */*; q=.2", ("text/html", JSON, CSV, NPY)),
    ],
)
def test_accept_is_ranked(accept, ranked):
    assert acceptable(accept, JSON) == ranked


@pytest.mark.parametrize("accept", ["json", "*/*;q=0", "a/b;q=nan", "a/b," * 300])
def test_an_accept_that_allows_nothing_is_refused(accept):
    with pytest.raises(HttpError) as caught:
        acceptable(accept, JSON)
    assert caught.value.status == 406


@pytest.mark.parametrize("charset", ["klingon", "zlib", "punycode", "a\0b"])
def test_only_real_charsets_are_decoded(charset):
    with pytest.raises(HttpError) as caught:
        decode_text(b"1", parse(f"text/csv; charset={charset}"))
    assert caught.value.status == 415


@given(st.text() | st.text('ab/*;=,q"\\ 0.1').map("a/b".__add__))
def test_whatever_is_ranked_parses_to_itself(header):
    with contextlib.suppress(HttpError):
        for candidate in acceptable(header, JSON):
            assert str(parse(candidate)) == candidate
