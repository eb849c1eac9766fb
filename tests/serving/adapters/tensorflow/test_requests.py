"""From a body to tensors, and back. None of this needs TensorFlow."""

import contextlib
import json
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from sagedock_serving.adapters.tensorflow import methods, shaping, tensors
from sagedock_serving.adapters.tensorflow.api import Target
from sagedock_serving.adapters.tensorflow.signatures import InputSpec, ModelSignature, SavedModel
from sagedock_serving.codecs import json_codec
from sagedock_serving.errors import HttpError
from sagedock_serving.handling.handler import run_alone

JSON, LINES, CSV = "application/json", "application/jsonlines", "text/csv"


def spec(dtype="float32", shape=None):
    return InputSpec("x", np.dtype(dtype), shape)


def model_of(run, wanted):
    signatures = {"serving_default": ModelSignature({"x": wanted}, run)}
    return SavedModel(signatures, {}, lambda features: repr(features).encode())


@pytest.mark.parametrize(
    ("body", "content_type", "wanted", "instances"),
    [
        ('{"instances": [1, 2]}', JSON, None, [1, 2]),
        ("[[1, 2],\n [3, 4]]", None, None, [[1, 2], [3, 4]]),
        ("[1, 2, 3]", JSON, None, [[1, 2, 3]]),
        ('"instances"', JSON, None, ["instances"]),
        ('{"a": 1}', JSON, None, [{"a": 1}]),
        ('\ufeff{"a": 1}\r\n\r\n{"a": 2}\r\n', LINES, None, [{"a": 1}, {"a": 2}]),
        ('"a\u2028b"\n"c"', "application/jsons", None, ["a\u2028b", "c"]),
        ("[[1], [2]]\n[[3], [4]]", JSON, None, [[[1], [2]], [[3], [4]]]),
        ("[[1], [2]]\n", LINES, spec(shape=(-1, 2, 1)), [[[1], [2]]]),
        ("1,2\n3,4.5", CSV, None, [[1, 2], [3, 4.5]]),
        ("\ufeffa;b\r\n1;2\r\n\r\n", "Text/CSV; charset=utf-8", None, [[1, 2]]),
        ("1\n2", CSV, spec(shape=(-1,)), [1, 2]),
        ("1\n2", CSV, spec(shape=(-1, 1)), [[1], [2]]),
        ("1,2,", CSV, spec(shape=(-1, 2)), [[1, 2]]),
        ("-9007199254740993", CSV, spec("int64"), [-9007199254740993]),
        ('007\n"a, b"\nc; d', CSV, spec("object", (-1,)), ["007", "a, b", "c; d"]),
        ("a,b\nc,d", CSV, spec("object"), [["a", "b"], ["c", "d"]]),
        ("a,b\nc,d", f"{CSV}; header=present", spec("object"), [["c", "d"]]),
    ],
)
def test_bodies_become_instances(body, content_type, wanted, instances):
    request = shaping.to_request(body.encode(), content_type, wanted)
    assert json.loads(json_codec.encode(request)) == {"instances": instances}


CELLS = st.one_of(
    st.integers(-300, 300).map(str),
    st.integers(-(2**65), 2**65).map(str),
    st.floats().map(repr),
    st.sampled_from(["", "1e39", "3.0", " 7", "x", str(2**53 + 1)]),
)


@given(
    st.integers(1, 3).flatmap(lambda n: st.lists(st.lists(CELLS, min_size=n, max_size=n))),
    st.sampled_from(["float16", "float32", "float64", "uint8", "int32", "int64", "uint64"]),
    st.sampled_from([None, (-1,), (-1, 2)]),
)
def test_csv_read_as_one_array_is_what_its_rows_give(rows, dtype, shape):
    wanted, body = spec(dtype, shape), "\n".join(map(",".join, rows))
    quick = echoed(body, CSV, wanted)
    with mock.patch.object(shaping, "_csv_table", return_value=None):
        assert quick == echoed(body, CSV, wanted)


@settings(max_examples=300)
@given(
    st.lists(
        st.lists(st.floats(width=32).map(repr) | st.just("16777217"), min_size=2, max_size=2)
        | st.lists(CELLS | st.sampled_from(["true", "false", "null", "[1]"]), max_size=2),
        max_size=3,
    ),
    st.sampled_from(["\n", "\n", "\r\n", "\n\n", "\r"]),
    st.sampled_from(["float32", "float32", "float64", "int32"]),
    st.sampled_from([None, (-1,), (-1, 2)]),
)
def test_json_lines_read_as_one_array_are_what_their_rows_give(rows, line_end, dtype, shape):
    wanted, body = spec(dtype, shape), "".join(f"[{','.join(row)}]{line_end}" for row in rows)
    quick = echoed(body, LINES, wanted)
    with mock.patch.object(json_codec, "plain_lines", return_value=None):
        assert quick == echoed(body, LINES, wanted)


@pytest.mark.parametrize("word", ["true", "false"])
def test_json_lines_take_no_truth_value_for_a_number(word):
    assert "true or false" in echoed(f"[1, 2]\n[3, {word}]", LINES, spec("float32"))


def echoed(body, content_type, wanted):
    model = model_of(lambda feeds: {"y": feeds["x"]}, wanted)
    try:
        request = shaping.to_request(body.encode(), content_type, wanted)
        return json.dumps(run_alone(methods.predict(model, request)))
    except HttpError as error:
        return error.message


@pytest.mark.parametrize(
    ("body", "content_type", "status", "words"),
    [
        ("", JSON, 400, "not valid JSON"),
        ("[1]\n\n[2", LINES, 400, "JSON line 3"),
        ("[" * 100_000, JSON, 400, "nested too deeply"),
        ("1,2\n3", CSV, 400, "line 2 has 1 values"),
        ("1,x", CSV, 400, "column 2"),
        ("1", "application/x-npy", 415, "input_handler"),
    ],
    ids=range(6),
)
def test_bad_bodies_are_refused(body, content_type, status, words):
    with pytest.raises(HttpError, match=words) as caught:
        shaping.to_request(body.encode(), content_type, None)
    assert caught.value.status == status


@pytest.mark.parametrize(
    ("value", "dtype", "words"),
    [
        (["1"], "float32", "a string"),
        ([None], "float32", "null"),
        ([True], "float32", "true or false"),
        ([1e39], "float32", "out of range"),
        ([1.5], "int32", "not whole"),
        ([float("nan")], "int32", "not whole"),
        ([10**400], "float64", "out of range"),
        ([70000], "float16", "out of range"),
        ([256], "uint8", "out of range"),
        ([-1], "uint8", "out of range"),
        ([1], "bool", "a number"),
        ([1], "object", "a number"),
        ([{"b64": "*"}], "object", "base64"),
        ([{"b64": 1}], "object", "base64"),
        ([[1], [2, 3]], "float32", "differ in length"),
        ([[1], 2], "float32", "differ in length"),
        (json.loads("[" * 33 + "]" * 33), "float32", "nested"),
    ],
)
def test_values_that_the_dtype_cannot_hold_are_refused(value, dtype, words):
    with pytest.raises(HttpError, match=words):
        tensors.from_json(value, spec(dtype))


@given(arrays(st.sampled_from(["bool", "uint8", "int64", "float32"]), array_shapes(min_dims=0)))
def test_numbers_survive_the_round_trip(array):
    back = tensors.from_json(tensors.to_json("y", array), spec(array.dtype))
    np.testing.assert_array_equal(back, array, strict=True)


@given(st.lists(st.binary()), st.sampled_from(["y", "y_bytes"]))
def test_strings_survive_the_round_trip(strings, name):
    written = tensors.to_json(name, np.array(strings, object))
    assert tensors.from_json(written, spec("object")).tolist() == strings


KEYS = st.sampled_from(["instances", "inputs", "examples", "context", "signature_name", "x", "b64"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=8,
)


@given(
    st.dictionaries(KEYS, VALUES, max_size=2).map(json.dumps) | st.text('[]{}",\n1-.e a'),
    st.sampled_from([JSON, CSV]),
    st.sampled_from(["float32", "int32", "bool", "object"]),
)
def test_any_request_gets_an_answer_or_a_client_error(body, content_type, dtype):
    model = model_of(lambda feeds: {"y": feeds["x"]}, spec(dtype))
    for method in methods.METHODS.values():
        with contextlib.suppress(HttpError):
            request = shaping.to_request(body.encode(), content_type, spec(dtype))
            reply = run_alone(method(model, request))
            assert json.loads(json.dumps(reply)).keys() <= {"predictions", "outputs"}


def test_outputs_with_no_rows_need_the_columnar_form():
    model = model_of(lambda feeds: {"y": feeds["x"], "sum": np.asarray(feeds["x"].sum())}, spec())
    assert run_alone(methods.predict(model, {"inputs": [1, 2]})) == {
        "outputs": {"y": [1, 2], "sum": 3}
    }
    with pytest.raises(HttpError, match='Send "inputs"'):
        run_alone(methods.predict(model, {"instances": [1, 2]}))


def test_a_context_cannot_multiply_into_any_size():
    model = model_of(lambda feeds: {}, spec("object"))
    with pytest.raises(HttpError, match="256 MiB"):
        run_alone(methods.regress(model, {"context": {"a": "x" * 10**5}, "examples": [{}] * 10**4}))


def test_attributes_are_picked_out_from_among_others():
    text = "trace=1, tfs-model-name=a/b ,not-tfs-model-version=9,tfs-method=Regress"
    assert Target.from_attributes(text).path == "/v1/models/a%2Fb:regress"
    assert Target.from_attributes("") == Target(None, None, "predict")
    with pytest.raises(HttpError, match="predict, classify, regress"):
        Target.from_attributes("tfs-method=explain")
