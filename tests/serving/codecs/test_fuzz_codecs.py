"""The default formats, each compared with a slower reader or writer that is not ours."""

import contextlib
import io
import json
import math
from unittest import mock

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from sagedock_contract.media_types import CSV, JSON, JSON_LINES, NPY
from sagedock_contract.tables import CsvLayout, Features
from sagedock_serving import codecs
from sagedock_serving.codecs import csv_codec
from sagedock_serving.errors import HttpError
from support.fuzzing import damaged, pieces

NUMERALS = st.builds(
    "{}{}{}{}".format,
    st.sampled_from(["", "", "-"]),
    st.integers(0, 10**25) | st.integers(0, 9),
    st.sampled_from(["", "", ".0", ".1", ".000000000000000000001", ".4028235677973366"]),
    st.sampled_from(["", "", "", "e1", "E-50", "e+38", "e39", "e999"]),
)
ODD_CELLS = ["", " ", "nan", "-inf", "+1", ".5", "01", "1_0", "1 2", "true", "[1]", "a", '"1"', "e"]
ODD_VALUES = ["NaN", "-Infinity", "true", "null", '"1"', '""', "{}", '{"1":1}', "[]"]
NUMBER_ARRAYS = arrays.arrays(
    arrays.integer_dtypes()
    | arrays.unsigned_integer_dtypes()
    | arrays.floating_dtypes()
    | arrays.complex_number_dtypes()
    | arrays.boolean_dtypes(),
    arrays.array_shapes(min_dims=0),
)


def outcome(body, content_type, *features):
    """The array, or None after a refusal that is fit to send."""
    try:
        return codecs.decode(body, content_type, None, Features(*features))
    except HttpError as error:
        status, message = error.status, error.message
    assert status == 400
    assert message.isprintable()
    assert len(message) < 1000
    return None


def assert_same(found, expected):
    assert (found is None) == (expected is None)
    if expected is not None:
        np.testing.assert_array_equal(found, expected, strict=True)


def saved(array):
    body = io.BytesIO()
    np.save(body, array)
    return body.getvalue()


def tables(cells):
    return st.integers(1, 3).flatmap(
        lambda width: st.lists(st.lists(cells, min_size=width, max_size=width), min_size=1)
    )


def float32_of(numeral):
    """None for a finite number that float32 cannot hold."""
    with np.errstate(over="ignore"):
        number = np.float32(float(numeral))
    return None if math.isinf(number) else number


@given(
    st.recursive(
        NUMERALS | st.sampled_from(ODD_VALUES),
        lambda items: st.lists(items, max_size=3).map(lambda row: f"[{','.join(row)}]"),
        max_leaves=8,
    )
    | tables(NUMERALS).map(lambda rows: json.dumps(rows).replace('"', ""))
)
def test_json_agrees_with_the_standard_library(text):
    cells = np.array(json.loads(text, parse_float=float32_of, parse_int=float32_of), dtype=object)
    numeric = cells.size and all(isinstance(cell, float | np.float32 | bool) for cell in cells.flat)
    assert_same(outcome(text, JSON), cells.astype("f4") if numeric else None)


@given(tables(NUMERALS), st.sampled_from([",", ", ", ";", "\t"]), st.sampled_from(["\n", "\r\n"]))
def test_csv_gives_each_number_in_its_place(rows, separator, line_end):
    numbers = [[float32_of(cell) for cell in row] for row in rows]
    expected = None if any(None in row for row in numbers) else np.float32(numbers)
    assert_same(
        outcome(line_end.join(map(separator.join, rows)), f"{CSV}; header=absent"), expected
    )


@given(
    tables(NUMERALS | st.sampled_from(ODD_CELLS)).map(lambda t: "\n".join(map(",".join, t)))
    | pieces("1", "2.5", "-3", ",", ",", "\n", "\r", "\r\n", " ", "e", "-")
)
def test_csv_is_read_alike_whether_or_not_it_is_plain(text):
    # A blank first line changes nothing, except that the general reader must do the work.
    assert_same(outcome(text, CSV), outcome(f"\t\n{text}", CSV))


@given(
    pieces(*ODD_CELLS, *',;|\t\r\n"\0\x1a\ufeff\u0661\u00b2\ud800', "sep=;", "1", "9" * 30),
    st.sampled_from(["", "present", "absent"]),
)
def test_any_text_gives_a_table_or_a_client_error(text, header):
    table = outcome(text, f"{CSV}; header={header}")
    assert table is None or (table.ndim, table.dtype) == (2, "f4")
    with contextlib.suppress(HttpError):
        rows = csv_codec.number_rows(text, CsvLayout(header), Features(2))
        assert len(set(map(len, rows))) <= 1
    with contextlib.suppress(HttpError):
        assert all(csv_codec.text_rows(text, CsvLayout(header)))


@given(
    st.lists(st.lists(st.none() | st.integers(3, 9), min_size=3, max_size=3), min_size=1),
    st.permutations(range(3)),
    st.sampled_from(["", ",", ",,"]),
)
def test_no_order_of_names_or_padding_moves_a_value(rows, order, padding):
    names, expected = ("a", "b", "c"), np.array(rows, "f4")
    table = [[row[place] for place in order] for row in (names, *rows)]
    text = "".join(",".join(str(cell or "") for cell in row) + f"{padding}\n" for row in table)
    objects = json.dumps([dict(zip(table[0], row, strict=True)) for row in table[1:]])
    assert_same(outcome(text, CSV, 3, names), expected)
    assert_same(outcome(objects, JSON, 3, names), expected)
    assert_same(outcome(text.partition("\n")[2], CSV, 3), expected[:, order])


@given(
    st.recursive(
        st.none() | st.integers() | st.floats() | st.sampled_from(["a", ""]),
        lambda items: st.lists(items) | st.dictionaries(st.sampled_from("ab "), items),
        max_leaves=6,
    ),
    st.sampled_from([(), ("a",), ("a", "b")]),
    st.sampled_from([JSON, JSON_LINES]),
)
def test_any_json_gives_numbers_and_strings_or_a_client_error(value, names, media_type):
    decoded = outcome(json.dumps(value), media_type, len(names), names, False, True)
    assert decoded is None or set(map(type, decoded.ravel().tolist())) <= {int, float, str}


@given(NUMBER_ARRAYS, st.sampled_from("CF"))
def test_npy_agrees_with_numpy(array, order):
    decoded = outcome(saved(array.copy(order)), NPY)
    assert decoded.flags.writeable
    assert_same(decoded, array.astype(array.dtype.newbyteorder("=")))


@given(NUMBER_ARRAYS | arrays.arrays(arrays.scalar_dtypes(), st.sampled_from([(), (2, 0), (2, 3)])))
def test_numpy_reads_the_npy_that_we_write(array):
    for view in (array, array.T, np.flip(array)):
        assert_same(np.load(io.BytesIO(codecs.encode(view, NPY))), np.asarray(view))


def npy_of(version, descr, order, shape, size):
    header = f"{{'descr': {descr}, 'fortran_order': {order}, 'shape': {shape}}}".encode()
    length = len(header).to_bytes(2 if version == 1 else 4, "little")
    return b"\x93NUMPY" + bytes([version, 0]) + length + header + b"\1" * size


@given(
    damaged(NUMBER_ARRAYS.map(saved))
    | st.builds(
        npy_of,
        st.sampled_from([1, 1, 2, 3, 0, 4]),
        st.sampled_from(["'<f8'", "'>i4'", "'Q'", "'O'", "'2f4'", "('<i8', 'f4,f4')", "[]", "1"]),
        st.sampled_from([False, True, 1]),
        st.lists(st.sampled_from([1, 1, 2, 0, -1, True, 2**63, 1.0]), max_size=2).map(tuple),
        st.sampled_from([8, 8, 16, 4, 0]),
    )
)
def test_whatever_passes_as_npy_is_plain_numbers_that_numpy_reads_alike(body):
    if (decoded := outcome(body, NPY)) is not None:
        plain = np.dtype(f"{decoded.dtype.kind}{decoded.itemsize}")
        assert (decoded.dtype.char, decoded.dtype.fields) == (plain.char, None)
        assert_same(decoded, np.load(io.BytesIO(body)).astype(plain))


@given(arrays.arrays("f4", arrays.array_shapes(min_dims=2, max_dims=2)))
def test_each_format_reads_back_what_it_wrote(table):
    for media_type in (JSON, CSV, NPY):
        assert_same(outcome(codecs.encode(table, media_type), media_type), table)


@given(st.binary() | damaged(st.sampled_from([b"[[1.5, -2], [NaN, 4e1]]", b'a,b\r\n"1",2\r\n'])))
def test_any_bytes_give_numbers_or_a_client_error(body):
    for media_type in (JSON, CSV, NPY):
        decoded = outcome(body, media_type)
        assert decoded is None or decoded.dtype == "f4"


@given(
    st.recursive(
        st.integers(-9, 9) | st.booleans() | st.text(',:" \\a[', max_size=5),
        lambda inner: st.lists(inner) | st.dictionaries(st.text(',:"a', max_size=3), inner),
        max_leaves=8,
    )
)
def test_json_is_written_with_the_spaces_that_the_standard_library_writes(value):
    assert codecs.encode(value, JSON).decode() == json.dumps(value)


@settings(max_examples=300)
@given(
    st.lists(
        st.lists(st.sampled_from(["", "", "0", "1", "2", "2.5", " "]), min_size=3, max_size=3),
        min_size=1,
    ),
    st.sampled_from(["\n", "\n", "\r\n", "\n\n", ",\n", "\r"]),
    st.integers(0, 4),
)
def test_empty_cells_are_read_alike_whether_or_not_the_rest_is_plain(rows, line_end, width):
    text, found = line_end.join(map(",".join, rows)), []
    for body in (text, f"\t\n{text}"):
        try:
            found.append(repr(codecs.decode(body, CSV, None, Features(width)).tolist()))
        except HttpError:
            found.append(None)
    assert found[0] == found[1]


@given(
    tables(NUMERALS | st.sampled_from(["", "", "", "-0", "-0 ", "-0.0", "0", ".5", "+1", "01"])),
    st.integers(0, 12),
    st.booleans(),
)
def test_csv_gives_the_same_bits_wherever_it_is_cut_into_blocks(rows, block_bytes, is_wide):
    text, found = "\n".join(map(",".join, rows)), []
    features = (len(rows[0]), (), False, False, is_wide)
    for change in ({"_BLOCK_BYTES": block_bytes}, {"_plain_table": lambda *_: None}):
        with mock.patch.multiple(csv_codec, **change):
            table = outcome(text, f"{CSV}; header=absent", *features)
        found.append(table is not None and (table.shape, table.tobytes()))
    assert found[0] == found[1]


@given(arrays.arrays(arrays.floating_dtypes(), st.integers(1, 4)))
def test_a_large_array_is_written_as_its_list_would_be(row):
    table = np.tile(row, (101, 2))
    for view in (table, table.T, table[::-1, 0], np.ma.masked_greater(table, 0)):
        assert codecs.encode(view, JSON) == codecs.encode(view.tolist(), JSON)
        assert codecs.encode({"a": view}, JSON) == codecs.encode({"a": view.tolist()}, JSON)


@given(pieces("[1,2]", "[3, 4.5]", "[true,1e39]", "[", "]", "1", '"ab"', "{}", "\n", "\r\n", "\r"))
def test_json_lines_are_read_alike_whether_or_not_they_are_plain(text):
    assert_same(outcome(text, JSON_LINES), outcome(f"\n{text}", JSON_LINES))
