import gc
import tracemalloc

import pytest

from sagedock_contract.media_types import CSV, JSON, NPY
from sagedock_serving.errors import HttpError
from sagedock_serving.negotiation import MediaType, acceptable, decode_text, parse


@pytest.mark.parametrize(
    ("accept", "ranked"),
    [
        ("", (JSON, CSV, NPY)),
        ("*/*, Text/CSV", ("Text/CSV", JSON, NPY)),
        ("text/*", (CSV,)),
        ("image/*", ("image/*",)),
        ("a/b;q=0.1, c/d; Q=0.7, e/f", ("e/f", "c/d", "a/b")),
        ("*/*, application/json;q=0", (CSV, NPY)),
        ("application/*;q=0, */*", (CSV,)),
        ("text/csv; charset=utf-8", ("text/csv; charset=utf-8",)),
        ("application/json;verbose;q=0.5, a/b;V=1", ("a/b;V=1", "application/json;verbose")),
        ("json", ("json",)),
        ('a/b; note="x,y;q=0"', ('a/b; note="x,y;q=0"',)),
        ("text/html, *; q=.2, */*; q=.2", ("text/html", JSON, CSV, NPY)),
    ],
)
def test_accept_is_ranked(accept, ranked):
    assert acceptable(accept, JSON) == ranked


@pytest.mark.parametrize(
    "accept",
    ["*/*;q=0", "a/b," * 300, " " * 2000],
    ids=lambda accept: accept[:12],
)
def test_an_accept_that_allows_nothing_is_refused(accept):
    with pytest.raises(HttpError) as caught:
        acceptable(accept, JSON)
    assert caught.value.status == 406


@pytest.mark.parametrize("charset", ["klingon", "zlib", "punycode", "a\0b"])
def test_only_real_charsets_are_decoded(charset):
    with pytest.raises(HttpError) as caught:
        decode_text(b"1", parse(f"text/csv; charset={charset}"))
    assert caught.value.status == 415


@pytest.mark.parametrize("charset", ["windows-1252", "ISO_8859-1:1987", "Latin1", '"UTF-16LE"'])
def test_a_charset_may_go_by_any_of_its_names(charset):
    body = "caf\xe9".encode(charset.strip('"'))
    assert decode_text(body, parse(f"text/csv; charset={charset}")) == "caf\xe9"


def test_made_up_charsets_are_not_remembered():
    def send(numbers):
        for number in numbers:
            with pytest.raises(HttpError):
                decode_text(b"1", MediaType(CSV, (("charset", f"{number:x>900}"),)))

    send([0])
    tracemalloc.start()
    send(range(500))
    gc.collect()
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < 500 * 900 / 4


def test_a_type_too_long_to_parse_again_is_refused_at_once():
    with pytest.raises(HttpError, match="longer than 1024"):
        parse("a/b" + ";c=d" * 250)
