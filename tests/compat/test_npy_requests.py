"""The decoders that the images offer to handlers."""

import io
import json
import os
import pickle
import subprocess

import numpy as np
import pytest

from sagedock.images.prefix import ensure_prefix
from support.endpoints import LocalEndpoint
from support.files import write_tree

pytestmark = pytest.mark.slow

NPY = "application/x-npy"
DECODERS = """
from sagemaker_containers.beta.framework import encoders, transformer
from sagemaker_inference import decoder
from sagemaker_training import encoders as training

NPY = "application/x-npy"
DECODERS = {
    "inference": lambda body: decoder.decode(body, NPY),
    "inference-reader": decoder._npy_to_numpy,
    "containers": lambda body: encoders.decode(body, NPY),
    "containers-reader": encoders.npy_to_numpy,
    "containers-hook": lambda body: transformer.default_input_fn(body, NPY),
    "training": lambda body: training.decode(body, NPY),
    "training-reader": training.npy_to_numpy,
}
"""
HANDLER = f"""{DECODERS}
def model_fn(model_dir):
    return object()

def transform_fn(model, body, content_type, accept):
    kind, _, name = content_type.partition("/")
    array = DECODERS[name](body) if kind == "by" else encoders.decode(body, content_type)
    return transformer.default_output_fn(array, accept)
"""
NAMES = [
    *("inference", "inference-reader", "training", "training-reader"),
    *("containers", "containers-reader", "containers-hook"),
]


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def npy(value):
    stream = io.BytesIO()
    np.save(stream, value)
    return stream.getvalue()


@pytest.fixture(scope="module")
def endpoint(tmp_path_factory):
    base = write_tree(tmp_path_factory.mktemp("decoders"), {"model/code/inference.py": HANDLER})
    env = {"SAGEMAKER_MODEL_SERVER_WORKERS": 1}
    with LocalEndpoint(ensure_prefix("tabular"), base, env) as started:
        yield started.ready()


@pytest.mark.parametrize("name", NAMES)
def test_a_pickle_is_refused_and_plain_arrays_are_read(endpoint, tmp_path, name):
    made = MakesFolder(tmp_path / "ran")
    for body in (npy(np.array([made])), npy(np.array([(made,)], "O,")), pickle.dumps(made)):
        assert "SAGEDOCK_ALLOW_PICKLED_REQUESTS" in endpoint.invoke(body, f"by/{name}").error(400)
    assert not (tmp_path / "ran").exists()
    for values in ([[1.5, 2]], ["a", "bc"]):
        assert endpoint.invoke(npy(values), f"by/{name}").json() == values


def test_a_setting_allows_pickles():
    prefix = ensure_prefix("tabular")
    program = f"""{DECODERS}
import json, sys
body = sys.stdin.buffer.read()
print(json.dumps([decode(body).tolist() for decode in DECODERS.values()]))
"""
    output = subprocess.check_output(
        [prefix.bin / "python", "-c", program],
        input=npy(np.array([{"a": 1}])),
        env=prefix.environment | {"SAGEDOCK_ALLOW_PICKLED_REQUESTS": "true"},
    )
    assert json.loads(output) == [[{"a": 1}]] * len(NAMES)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("1,2.5\n3,4.5", "[[1.0, 2.5], [3.0, 4.5]]"),
        ("\ufeff1,2.5\r\n\r\n3,4.5\r\n", "[[1.0, 2.5], [3.0, 4.5]]"),
        ("1,2", "[1.0, 2.0]"),
        ("1\n2", "[1.0, 2.0]"),
        ("8,4,", "[8.0, 4.0, NaN]"),
        ("1;;3\n4;5;6\n\x1a", "[[1.0, NaN, 3.0], [4.0, 5.0, 6.0]]"),
        ("2024_01,3", '["2024_01", "3"]'),
        ("39, Private", '["39", " Private"]'),
        pytest.param("a" * 140_000 + ",1", f'["{"a" * 140_000}", "1"]', id="a long cell"),
        ('"a,b",1\nc,2', '[["a,b", "1"], ["c", "2"]]'),
    ],
)
def test_csv_is_read_as_sagemaker_containers_reads_it(endpoint, body, expected):
    assert endpoint.invoke(body.encode(), "text/csv").body.decode() == expected


def test_csv_keeps_its_quotes_and_must_be_even(endpoint):
    assert endpoint.invoke('"a,b",1\nc,2', "text/csv", "text/csv").body == b'"a,b",1\nc,2\n'
    assert "length" in endpoint.invoke("1,2\n3", "text/csv").error(400)
    assert endpoint.invoke("1", "text/other").status == 415
