import contextlib
import gzip
import json

import numpy as np
import pytest
from common import pixels, text_formats
from common.errors import InputError
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

ROWS = [[9, 8.5, 7], [0, 255, 3]]
CSV_FORMS = {
    "plain": b"9,8.5,7\n0,255,3",
    "excel": b"\xef\xbb\xbf9,8.5,7\r\n0,255,3\r\n\r\n",
    "utf-16 with tabs": "9\t8.5\t7\r\n0\t255\t3\r\n".encode("utf-16"),
    "decimal comma": b"sep=;\n9;8,5;7\n0;255;3\n",
    "title and header": b"Shirts\n\npixel1,pixel2,pixel3\n9,8.5,7\n\n0,255,3\n",
    "names by row and column": b"1x1,1x2,1x3\n9,8.5,7\n0,255,3",
    "quoted and padded": b'"9", "8.5", "7",\n 0 , 255 , 3 ,\n',
    "numpy.savetxt": b"9.0e+00 8.5e+00 7.0e+00\n0.0e+00 2.55e+02 3.0e+00\n",
}


@pytest.mark.parametrize("content", CSV_FORMS.values(), ids=CSV_FORMS)
def test_csv_as_people_save_it(content):
    assert text_formats.read_csv(text_formats.decode(content, None), width=3).tolist() == ROWS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows of numbers"),
        ("9,8,7\n9,8", "line 2 has 2 values, but line 1 has 3"),
        ("9,,7\n9,8,7", "line 1, column 2: ''"),
        ("9,8,7\ncat,8,7", "line 2, column 1: 'cat'"),
        ("NA,NA,NA\n9,8,7", "line 1, column 1: 'NA'"),
        ("p1,p10,p2\n9,8,7", "line 1 .*out of order"),
        ("0,1,2\n9,8,7", "line 1 .*column numbers"),
        ("9,8,7\n,,\n9,8,7", "line 2 has no values"),
        ("#DIV/0!,#VALUE!,#REF!\n9,8,7", "line 1, column 1: '#DIV/0!'"),
        ("ERROR\n9,8,7", "line 1, column 1: 'ERROR'"),
        ("9,8,\n9,8,", "line 1, column 3: ''"),
        (",a,b\n0,9,8", "pandas' index"),
    ],
)
def test_bad_csv_names_the_line(text, message):
    with pytest.raises(InputError, match=message):
        text_formats.read_csv(text, width=3)


@pytest.mark.parametrize("value", [ROWS, {"instances": ROWS}, {"inputs": ROWS}])
def test_json_forms(value):
    assert text_formats.read_json(json.dumps(value)).tolist() == ROWS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[1,", "not JSON"),
        ("[" * 100_000, "not JSON"),
        ("[" * 99 + "]" * 99, "uneven"),
        ('{"image": [1]}', "no list of pixels"),
        ("[[1], [1, 2]]", "uneven"),
        ('[1, "2", null]', "more than numbers"),
        (f"[{10**400}]", "too large"),
    ],
    ids=["cut", "endless", "deep", "object", "ragged", "text", "huge"],
)
def test_bad_json(text, message):
    with pytest.raises(InputError, match=message):
        text_formats.read_json(text)


@pytest.mark.parametrize(("content", "charset"), [(b"\xff", None), (b"1", "klingon")])
def test_undecodable_text(content, charset):
    with pytest.raises(InputError, match="Send it as UTF-8"):
        text_formats.decode(content, charset)


def test_gzip_is_named():
    with pytest.raises(InputError, match="gzip"):
        text_formats.decode(gzip.compress(b"9,8,7"), None)


@given(
    rows=arrays(np.uint8, array_shapes(min_dims=2, max_dims=2), elements=st.integers(1, 255)),
    delimiter=st.sampled_from(",;\t| "),
    newline=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
)
def test_csv_round_trip(rows, delimiter, newline):
    text = newline.join(delimiter.join(map(str, row)) for row in rows)
    assert text_formats.read_csv(text).tolist() == rows.tolist()


NESTED = st.recursive(st.none() | st.integers() | st.floats() | st.text(max_size=2), st.lists)


@given(st.text('019.,;"\t\n -eninf[]\0') | NESTED.map(json.dumps))
def test_any_text_gives_images_or_a_message(text):
    for read in (text_formats.read_csv, text_formats.read_json):
        with contextlib.suppress(InputError):
            images = pixels.to_bytes(pixels.to_batch(read(text), pixels.Shape(1, 2, 1)))
            assert (images.dtype, images.shape[1:]) == (np.uint8, (1, 2, 1))
