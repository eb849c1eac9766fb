import contextlib
import io
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from sagedock_serving import codecs
from sagedock_serving.errors import HttpError
from sagedock_serving.media_types import CSV, JSON, NPY


def refusal(body, content_type):
    with pytest.raises(HttpError) as caught:
        codecs.decode(body, content_type)
    assert caught.value.status == 400
    assert "\n" not in caught.value.message
    return caught.value.message


def npy_with_header(header, data=b""):
    return b"\x93NUMPY\x01\x00" + len(header).to_bytes(2, "little") + header.encode() + data


@pytest.mark.parametrize(
    "body",
    [
        b"1,2.5\n-3,40",
        b"\xef\xbb\xbf1,2.5\r\n-3,40\r\n",
        b"1,2.5\r-3,4E+01\r",
        b"\n1, 2.5\n \n,\n-3 ,40\n\n",
        b"1;2.5\n-3;40",
        b"1\t2.5\n-3\t40",
        b"sep=;\r\n1;2.5\r\n-3;40",
        b'"1","2.5"\n"-3","40"',
        b"1,2.5,\n-3,40,,",
        b"width,height\n1,2.5\n-3,40",
        b'"width; cm","height | m"\n1,2.5\n-3,40',
        b"1,2.5\n-3,40\n\x1a",
        "1,2.5\n-3,40".encode("utf-16"),
    ],
)
def test_csv_as_people_save_it(body):
    assert codecs.decode(body, CSV).tolist() == [[1, 2.5], [-3, 40]]


def test_csv_is_always_rows_by_columns():
    shapes = [codecs.decode(text, CSV).shape for text in ("1", "1,2", "1\n2")]
    assert shapes == [(1, 1), (1, 2), (2, 1)]


def test_the_header_parameter_settles_a_doubt():
    assert codecs.decode("0,1\n5,6", f"{CSV}; header=present").tolist() == [[5, 6]]
    assert "line 1" in refusal("a,b\n5,6", f"{CSV}; header=absent")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("1,2\n\n3", "line 3 has 1 values, but line 1 has 2"),
        ("1,5;2,5", "decimals with a point"),
        ("1,,2", "missing value as nan"),
        ("NA,NA\n1,2", "missing value as nan"),
        ("x\n1", "header=present"),
        ("cat,1\n2,3", "column 1: 'cat'"),
        ("1e39", "too large for float32"),
        ("a,b", "no numbers"),
        ("1" * 200_000, "cannot be read"),
        (b"\xff1", "not valid utf-8 at byte 0"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_csv_that_is_in_doubt_is_refused(body, message):
    assert message in refusal(body, CSV)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("", "not valid JSON"),
        ('{"inputs": [1]}', "an object"),
        ('["1"]', "a string"),
        ("[1, null]", "null"),
        ("[[1], [2, 3]]", "differ in length"),
        ("[[]]", "no numbers"),
        ("[1e39]", "too large"),
        ("[1" + "0" * 400 + "]", "too large"),
        ("[" * 40 + "1" + "]" * 40, "nested"),
        ("[" * 100_000 + "]" * 100_000, "nested"),
    ],
    ids=lambda value: value[:20],
)
def test_json_that_is_no_array_of_numbers_is_refused(body, message):
    assert message in refusal(body, JSON)


def test_json_keeps_nan_and_null_apart():
    assert codecs.encode([np.float32([np.nan, -np.inf]), None], JSON) == b"[[NaN,-Infinity],null]"


@pytest.mark.parametrize(
    ("descr", "shape", "data"),
    [
        ("'<f4'", "(1000000000000,)", b""),
        ("'<f4'", "(-1, -1)", b"1234"),
        ("'<f4'", "(1,)", b"12345"),
        ("'<f4'", f"(0, {10**30})", b""),
        ("'<U1'", "(1,)", b"1234"),
        ("'|O'", "(1,)", b"12345678"),
        ("(" * 500, "(1,)", b""),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_an_npy_header_is_not_believed(descr, shape, data):
    header = f"{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}}}"
    assert "NPY" in refusal(npy_with_header(header, data), NPY)


@given(
    arrays.arrays(
        arrays.integer_dtypes() | arrays.floating_dtypes() | arrays.boolean_dtypes(),
        arrays.array_shapes(min_dims=0),
    ),
    st.sampled_from("CF"),
)
def test_npy_agrees_with_numpy(array, order):
    body = io.BytesIO()
    np.save(body, array.copy(order))
    decoded = codecs.decode(body.getvalue(), NPY)
    assert decoded.dtype == array.dtype.newbyteorder("=")
    assert decoded.flags.writeable
    np.testing.assert_array_equal(decoded, array.astype(decoded.dtype), strict=True)


@given(arrays.arrays("f4", arrays.array_shapes(min_dims=2, max_dims=2)))
def test_each_format_reads_back_what_it_wrote(table):
    for media_type in (JSON, CSV, NPY):
        decoded = codecs.decode(codecs.encode(table, media_type), media_type)
        np.testing.assert_array_equal(decoded, table, strict=True)


@given(
    st.binary()
    | st.text('01.e-,;\t\n\r"[] nax').map(str.encode)
    | st.recursive(st.floats() | st.integers(), st.lists).map(lambda v: json.dumps(v).encode())
    | st.text("{}(),:'01<f4").map(npy_with_header)
)
def test_any_body_gives_numbers_or_a_client_error(body):
    for media_type in (JSON, CSV, NPY):
        with contextlib.suppress(HttpError):
            assert codecs.decode(body, media_type).dtype.kind == "f"
