import gzip
import io

import numpy as np
import pandas as pd
import pytest

from sagedock_contract.media_types import CSV, EVENTS, JSON, JSON_LINES, JSON_LINES_TYPES, NPY, TEXT
from sagedock_contract.tables import UNKNOWN_FEATURES, CsvLayout, Features
from sagedock_serving import codecs
from sagedock_serving.errors import HttpError

NAN = float("nan")
NAMED = Features(3, ("age", "height", "weight"))
TAKES_TEXT = Features(takes_text=True)


def refusal(body, content_type, features=UNKNOWN_FEATURES, file_layout=None):
    with pytest.raises(HttpError) as caught:
        codecs.decode(body, content_type, file_layout, features)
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
        b"\n1, 2.5\n \n\t\n-3 ,40\n\n",
        b"1;2.5\n-3;40",
        b"1\t2.5\n-3\t40",
        b"sep=;\r\n1;2.5\r\n-3;40",
        b'"1","2.5"\n"-3","40"',
        b"1,2.5,\n-3,40",
        b"width,height,\n1,2.5,\n-3,40,,",
        b"Sizes,\n,\n\nwidth,height\n1,2.5\n-3,40",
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


@pytest.mark.parametrize(
    ("body", "rows"),
    [
        ("70,10,\n20,90,1", [[70, 10, NAN], [20, 90, 1]]),
        ("70,10,0\n20,,", [[70, 10, 0], [20, NAN, NAN]]),
        (",1\n2,3", [[NAN, 1], [2, 3]]),
        ("a,b,c\n1,2,", [[1, 2, NAN]]),
        ("1\t\t\n2\t3\t4", [[1, NAN, NAN], [2, 3, 4]]),
        ("0,1\n1,0", [[0, 1], [1, 0]]),
        ("0,1,2", [[0, 1, 2]]),
    ],
)
def test_an_empty_cell_is_a_missing_value_and_every_row_is_kept(body, rows):
    np.testing.assert_array_equal(codecs.decode(body, CSV), np.float32(rows), strict=True)


@pytest.mark.parametrize(
    ("body", "width", "rows"),
    [
        ("8,4,", 3, [[8, 4, NAN]]),
        ("8,4,", 2, [[8, 4]]),
        ("8;;;\n7;;;", 3, [[8, NAN, NAN], [7, NAN, NAN]]),
        (",,", 3, [[NAN] * 3]),
        ("\t\t\n", 3, [[NAN] * 3]),
        ("1,2\n,\n3,4", 2, [[1, 2], [NAN, NAN], [3, 4]]),
        # What does not fit is left whole, for the model to refuse.
        ("8,4,", 1, [[8, 4, NAN]]),
        ("8,4,", 4, [[8, 4, NAN]]),
    ],
)
def test_a_models_width_settles_what_empty_cells_are(body, width, rows):
    decoded = codecs.decode(body, CSV, None, Features(width))
    np.testing.assert_array_equal(decoded, np.float32(rows), strict=True)


@pytest.mark.parametrize("body", ["0,1,2\n3,4,5", ",0,1,2\n0,8,4,1", "0,1,2,3,4\n5,5,5,5,5"])
def test_no_width_makes_a_record_of_what_pandas_may_have_written(body):
    for width in (3, 4, 5):
        assert "pandas" in refusal(body, CSV, Features(width))


@pytest.mark.parametrize(
    ("body", "content_type"),
    [
        ("1,2,3\n4,5,", CSV),
        ("age,height,weight\n1,2,3\n4,5,", CSV),
        ("weight; age ;height\r\n3;1;2\r\n;4;5", CSV),
        ("height,weight,age,\n2,3,1,\n5,,4,", CSV),
        ('[{"weight":3,"age":1,"height":2},{"height":5,"weight":null,"age":4}]', JSON),
        ('{"weight":[3,NaN],"age":[1,4],"height":[2,5]}', JSON),
        ('{"weight":3,"age":1,"height":2}\n{"height":5,"weight":null,"age":4}', JSON),
        ('{"weight":3,"age":1,"height":2}\n[4,5,NaN]', JSON_LINES),
    ],
)
def test_columns_are_matched_by_name(body, content_type):
    decoded = codecs.decode(body, content_type, None, NAMED)
    np.testing.assert_array_equal(decoded, np.float32([[1, 2, 3], [4, 5, NAN]]), strict=True)


def test_a_models_names_show_a_header_that_would_be_in_doubt():
    assert codecs.decode("x\n1", CSV, None, Features(1, ("x",))).tolist() == [[1]]
    assert codecs.decode("7,1st\n2,1", CSV, None, Features(2, ("1st", "7"))).tolist() == [[1, 2]]
    assert codecs.decode("7,5\n2,1", CSV, None, Features(2, ("1st", "7"))).shape == (2, 2)
    years = Features(2, ("2025", "2026"))
    assert "header=present" in refusal("2026,2025\n2,1", CSV, years)
    assert codecs.decode("2026,2025\n2,1", f"{CSV};header=present", None, years).tolist() == [
        [1, 2]
    ]


@pytest.mark.parametrize(
    ("body", "content_type", "message"),
    [
        ("age,height\n1,2", CSV, "missing: 'weight'"),
        ("id,age,height,weight\n0,1,2,3", CSV, "unknown: 'id'"),
        ("Age,Height,Weight\n1,2,3", CSV, "unknown: 'Age'"),
        ("age,age,height,weight\n1,1,2,3", CSV, "repeated: 'age'"),
        ("age,height,weight,\n1,2,3,4", CSV, "3 names for 4 columns"),
        ('{"age":1,"height":2}', JSON, "missing: 'weight'"),
        ('[{"age":1,"height":2,"weight":3},{"age":1,"height":2,"mass":3}]', JSON, "'mass'"),
        ('[{"age":1,"height":2,"weight":3},[1,2,3]]', JSON, "mixes"),
        ('{"age":1,"height":"2","weight":3}', JSON, "a string"),
        ('{"age":{"0":1},"height":{"0":2},"weight":{"0":3}}', JSON, "an object"),
        ('{"age":[1],"height":[2],"weight":[3,4]}', JSON, "differ in length"),
        ('{"age":1e39,"height":2,"weight":3}', JSON, "too large"),
    ],
)
def test_names_that_do_not_match_are_refused(body, content_type, message):
    assert message in refusal(body, content_type, NAMED)


def test_each_slice_of_a_file_is_matched_by_the_files_header():
    layout = CsvLayout("absent", 3, ("weight", "age", "height")).to_header()
    for body in ("3,1,2", "3;1;2"):
        assert codecs.decode(body, CSV, layout, NAMED).tolist() == [[1, 2, 3]]
    assert "'height'" in refusal("3,1,2", CSV, Features(3, ("weight", "age", "x")), layout)


def test_a_header_too_long_to_send_must_be_the_models_own():
    names = tuple(f"feature {number}" for number in range(2000))
    layout, row = CsvLayout("absent", 0, names).to_header(), ",".join(["1"] * 2000)
    assert len(layout) < 200
    assert codecs.decode(row, CSV, layout, Features(2000, names)).shape == (1, 2000)
    assert "too long" in refusal(row, CSV, Features(2000, names[::-1]), layout)


def saved(array):
    body = io.BytesIO()
    np.save(body, array)
    return body.getvalue()


TEXTS = ["très bon", "bad"]


@pytest.mark.parametrize(
    ("body", "content_type"),
    [
        ('["très bon", "bad"]', JSON),
        ('"très bon"\n"bad"', JSON_LINES),
        (saved(TEXTS), NPY),
        (saved(np.array(TEXTS, ">U9")), NPY),
        (saved([text.encode() for text in TEXTS]), NPY),
    ],
    ids=["json", "lines", "npy", "big-endian", "bytes"],
)
def test_strings_reach_only_a_model_that_takes_them(body, content_type):
    assert codecs.decode(body, content_type, None, TAKES_TEXT).tolist() == TEXTS
    assert "string" in refusal(body, content_type)


@pytest.mark.parametrize(
    ("body", "content_type", "message"),
    [
        ('["a", null]', JSON, "null"),
        ('[["a"], ["b", "c"]]', JSON, "differ in length"),
        ('{"text": "a"}', JSON, "an object"),
        (saved(np.array(TEXTS, object)), NPY, "astype(str)"),
        (saved([b"\xff"]), NPY, "not Unicode"),
        (saved(["a"])[:-4] + b"\xff" * 4, NPY, "not Unicode"),
    ],
    ids=["null", "ragged", "object", "pickle", "latin-1", "beyond Unicode"],
)
def test_what_is_no_array_of_strings_is_refused(body, content_type, message):
    assert message in refusal(body, content_type, TAKES_TEXT)


def test_nothing_is_guessed_from_a_slice_of_a_file():
    assert codecs.decode("1,2,", CSV, "").shape == codecs.decode("1,2,", f"{CSV};columns=3").shape
    assert codecs.decode("1,2,", CSV, "").shape == (1, 3)
    assert codecs.decode("0,1,2\n3,4,5", CSV, "").shape == (2, 3)
    with pytest.raises(HttpError, match="line 1, column 1"):
        codecs.decode("bad,row\n1,2", CSV, "")
    assert codecs.decode("a,b,\n1,2,", CSV, "header=present; columns=2").tolist() == [[1, 2]]


@pytest.mark.parametrize("content_type", [*JSON_LINES_TYPES, JSON])
def test_each_line_of_json_is_a_row(content_type):
    assert codecs.decode(b"[1, 2]\r\n\r\n[3, 4]\n", content_type).tolist() == [[1, 2], [3, 4]]
    assert "JSON line 3 has the shape [1]" in refusal("[1, 2]\n\n[3]", content_type)
    assert "JSON line 2: " in refusal("[1]\n[x]", content_type)


FRAME = pd.DataFrame({"label": ["a,b", None], "count": [1, 2], "score": [0.5, 0.25]})


@pytest.mark.parametrize(
    ("prediction", "media_type", "body"),
    [
        (np.array(["cat", "a,b", ""], object), CSV, 'cat\n"a,b"\n""\n'),
        (pd.Series(["cat", "dog"]), CSV, "cat\ndog\n"),
        (np.array([b"cat"]), CSV, "cat\n"),
        (FRAME[["count", "score"]], CSV, "1,0.5\n2,0.25\n"),
        (FRAME.astype({"label": "string"}), CSV, '"a,b",1,0.5\n,2,0.25\n'),
        (FRAME[:1], JSON, '[{"label": "a,b", "count": 1, "score": 0.5}]'),
        (pd.DataFrame([[1, 2]]), JSON, "[[1, 2]]"),
        ({"on": pd.DataFrame({"day": [pd.NaT]})}, JSON, '{"on": [{"day": null}]}'),
        (pd.Series([pd.Timestamp("2026-01-02")]), JSON, '["2026-01-02T00:00:00"]'),
        (np.eye(2), JSON_LINES, "[1.0,0.0]\n[0.0,1.0]\n"),
        (FRAME[["count"]], JSON_LINES, '{"count":1}\n{"count":2}\n'),
        ({"a": np.arange(2), "b": ["x", "y"]}, JSON_LINES, '{"a":0,"b":"x"}\n{"a":1,"b":"y"}\n'),
        ({"label": "cat"}, JSON_LINES, '{"label":"cat"}\n'),
        (["cat", "dog"], TEXT, "cat\ndog\n"),
        (["two\nlines", "one"], TEXT, '"two\\nlines"\n"one"\n'),
        ("two\nlines", EVENTS, "data: two\ndata: lines\n\n"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_labels_and_tables_are_written_row_by_row(prediction, media_type, body):
    assert codecs.encode(prediction, media_type).decode() == body


def test_labels_are_written_as_npy_without_a_pickle():
    body = codecs.encode(np.array(["cat", "dog"], object), NPY)
    assert np.load(io.BytesIO(body)).tolist() == ["cat", "dog"]


def test_the_header_parameter_settles_a_doubt():
    assert codecs.decode("0,1\n5,6", f"{CSV}; header=present").tolist() == [[5, 6]]
    assert "line 1" in refusal("a,b\n5,6", f"{CSV}; header=absent")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("1,2\n\n3", "line 3 has 1 values, but line 1 has 2"),
        ("1,5;2,5", "decimals with a point"),
        ("70,10,0\n,,\n20,90,1", "line 2 has no values"),
        ("1;2\n3;4\n;\n", "line 3 has no values"),
        ("1\t2\n\t\n3\t4", "line 2 has no values"),
        ('1\n""\n2', "line 2 has no values"),
        (",\n1,2", "line 1 has no values"),
        (",0,1,2\n0,70,10,0", "column numbers that pandas writes"),
        ("#DIV/0!,#VALUE!\n1,2", "line 1, column 1"),
        ("#REF!,Err:502\n1,2", "line 1, column 1"),
        ("ERR,ERR\n1,2", "line 1, column 1"),
        ("True,False\n1,0", "line 1, column 1"),
        ("0,1,2\n70,10,0", "line 1 may be the column numbers"),
        ("0,1\r\n0.5,1.0", "line 1 may be the column numbers"),
        ('1,2\n3,"4', "line 2 cannot be read: a quote opens"),
        ("NA,NA\n1,2", "missing value as nan"),
        ("x\n1", "header=present"),
        ("cat,1\n2,3", "column 1: 'cat'"),
        ("1e39", "too large for float32"),
        ("1,1e999", "'1e999' is too large"),
        ("1,2024_01", "column 2: '2024_01' is not a number"),
        ("1,2\n3\n4,5,6", "line 2 has 1 values"),
        ("a,b", "column 1: 'a'"),
        ("\n \n", "no numbers"),
        ("1" * 200_000, "too large"),
        ("8,4,", "padding or a missing value"),
        ("1;2;;\n3;4;", "columns=2"),
        (",a,b\n0,70,10", "pandas' index"),
        (gzip.compress(b"1,2", mtime=0), "gzip"),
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
        ("[[[1], [2]], [[3]], [[4], [5], [6]]]", "differ in length"),
        ('[[[1]], "a"]', "a string"),
        ("[1e999]", "'1e999' is too large"),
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
    assert codecs.encode([np.float32([np.nan, -np.inf]), None], JSON) == b"[[NaN, -Infinity], null]"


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


def test_an_unknown_npy_version_is_not_guessed_at():
    header = b"{'descr': '<f4', 'fortran_order': False, 'shape': ()}"
    body = b"\x93NUMPY\x04\x00" + len(header).to_bytes(4, "little") + header + b"1234"
    assert "no valid NPY header" in refusal(body, NPY)
    assert codecs.decode(body.replace(b"\x04", b"\x03", 1), NPY).tobytes() == b"1234"


@pytest.mark.parametrize(("descr", "plain"), [("'Q'", np.uint64), ("('<i8', 'f4,f4')", np.int64)])
def test_an_unusual_spelling_of_a_dtype_gives_the_usual_one(descr, plain):
    header = f"{{'descr': {descr}, 'fortran_order': False, 'shape': (1,)}}"
    decoded = codecs.decode(npy_with_header(header, b"\7" + bytes(7)), NPY)
    assert (decoded.dtype.type, decoded.dtype.fields, decoded.tolist()) == (plain, None, [7])


@pytest.mark.parametrize(("body", "content_type"), [("[[1, 2]]", JSON), ("1,2", CSV)])
def test_a_model_may_change_its_input_in_place(body, content_type):
    decoded = codecs.decode(body, content_type)
    decoded += 1
    assert decoded.tolist() == [[2, 3]]
