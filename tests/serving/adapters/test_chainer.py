"""Chainer's defaults, and code that the SDK does not repack."""

import io

import numpy as np
import pytest

from sagedock.images.prefix import ensure_prefix
from sagedock.storage.packing import pack
from support.endpoints import PUPPET, LocalEndpoint
from support.files import write_tree

pytestmark = [pytest.mark.slow, pytest.mark.rarely_changed]
NPY = "application/x-npy"

# (a, b) to (a + b, a - b). Dropout would spoil that in training mode.
NETWORK = """
import chainer, numpy

class Network(chainer.Chain):
    def __init__(self):
        super().__init__()
        with self.init_scope():
            self.layer = chainer.links.Linear(2, 2, initialW=numpy.array([[1, 1], [1, -1]]))

    def forward(self, x):
        assert not chainer.config.enable_backprop
        return chainer.functions.dropout(self.layer(x))

def model_fn(model_dir):
    return Network()
"""


@pytest.fixture(scope="module")
def runtime():
    return ensure_prefix("chainer")


@pytest.fixture(scope="module")
def endpoint(runtime, tmp_path_factory):
    env = {"SAGEMAKER_MULTI_MODEL": "true"}
    with LocalEndpoint(runtime, tmp_path_factory.mktemp("chainer"), env) as shared:
        yield shared.ready()


def npy(rows, dtype):
    body = io.BytesIO()
    np.save(body, np.array(rows, dtype))
    return body.getvalue()


def test_json_and_csv_run_in_test_mode(deploy):
    model = deploy(NETWORK)
    assert model.invoke([[3, 1]] * 20).json() == [[4, 2]] * 20
    assert model.invoke([[3, 1]], content_type=None).json() == [[4, 2]]
    assert model.invoke("3,1", "text/csv", "text/csv").body == b"4.0,2.0\n"


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_npy_floats_take_the_precision_of_the_weights(deploy, dtype):
    result = np.load(io.BytesIO(deploy(NETWORK).invoke(npy([[3, 1]], dtype), NPY, NPY).body))
    assert (result.tolist(), result.dtype) == ([[4, 2]], np.float32)


def test_npy_integers_stay_integers(deploy):
    model = deploy("""
        import chainer, numpy
        def model_fn(model_dir):
            return chainer.links.EmbedID(3, 1, initialW=numpy.array([[5], [6], [7]]))
    """)
    assert model.invoke(npy([2, 0], "int32"), NPY).json() == [[7], [5]]


def test_a_callers_mistakes_are_told_apart(deploy):
    model = deploy(NETWORK)
    assert "float32 of shape [1, 3]" in model.invoke([[1, 2, 3]]).error(400)
    assert "uint8" in model.invoke(npy([[3, 1]], "uint8"), NPY).error(400)
    assert "Content-Type" in model.invoke("<a/>", "text/xml").error(415)
    assert "Accept" in model.invoke([[3, 1]], accept="text/xml").error(406)


def test_own_hooks_mix_with_the_defaults(deploy):
    output = "def output_fn(prediction, accept): return type(prediction).__name__"
    assert deploy(NETWORK + output).invoke([[3, 1]]).body == b"ndarray"
    predict = "def predict_fn(data, model): return {'y': model.layer(data)}"
    assert deploy(NETWORK + predict).invoke([[3, 1]]).json() == {"y": [[4, 2]]}


def test_model_fn_is_required(stage):
    assert "needs a model_fn" in stage({"model.npz": b""}).load().error(500)


@pytest.mark.parametrize("place", ["folder", "s3"])
def test_code_comes_from_the_submit_directory(single, bucket, tmp_path, place):
    script = "from network import model_fn\nif __name__ == '__main__': raise SystemExit('trained')"
    source = write_tree(tmp_path / "source", {"train.py": script, "network.py": NETWORK})
    env = {"SAGEMAKER_PROGRAM": "train.py", "SAGEMAKER_SUBMIT_DIRECTORY": source}
    if place == "s3":
        pack(source, tmp_path / "sourcedir.tar.gz")
        bucket.upload_file(str(tmp_path / "sourcedir.tar.gz"), "job/sourcedir.tar.gz")
        env["SAGEMAKER_SUBMIT_DIRECTORY"] = f"s3://{bucket.name}/job/sourcedir.tar.gz"
        env["AWS_ENDPOINT_URL"] = bucket.meta.client.meta.endpoint_url
    with single({"model.npz": b""}, **env) as endpoint:
        assert endpoint.ready().invoke([[3, 1]]).json() == [[4, 2]]


def test_a_submit_directory_that_is_not_there_is_named(single, tmp_path):
    env = {"SAGEMAKER_PROGRAM": "train.py", "SAGEMAKER_SUBMIT_DIRECTORY": tmp_path / "gone"}
    with single({"model.npz": b""}, **env) as endpoint:
        assert endpoint.wait() == 1
        assert f"({tmp_path / 'gone'}) does not exist" in endpoint.log()


def test_weights_are_shared_and_stay_tied_to_their_views(deploy, endpoint):
    code = """
        import chainer, numpy
        plain, viewed = (chainer.links.Linear(256, 256, initialW=n) for n in (1, 2))
        row = viewed.W.array[0]
    """
    writer, other = (deploy({"code/inference.py": PUPPET, "on_load.py": code}) for _ in "ab")
    (file,) = endpoint.temp.glob("sagedock-serve-*/weights/pool/*")
    assert file.stat().st_nlink == 3
    writer.evaluate("plain.W.array.fill(7), row.fill(7)").json()
    sums = "[float(link(numpy.ones((1, 256), 'f')).array[0, 0]) for link in (plain, viewed)]"
    assert writer.evaluate(sums).json() == [7 * 256, 7 * 256]
    assert other.evaluate(sums).json() == [256, 2 * 256]
