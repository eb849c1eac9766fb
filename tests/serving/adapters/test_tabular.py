"""Script mode in the tabular image."""

import io

import numpy as np
import pytest

from sagedock.images.prefix import ensure_prefix
from support.endpoints import LocalEndpoint

pytestmark = pytest.mark.slow

SUM = """
from sklearn.linear_model import LinearRegression

def model_fn(model_dir):
    return LinearRegression().fit([[0, 0], [1, 0], [0, 1]], [0, 1, 1])
"""
BOOSTER = """
import xgboost

def model_fn(model_dir):
    rows = xgboost.DMatrix([[1, 1], [2, 1]], [3, 5], feature_names=["a", "b"])
    return xgboost.train({"eta": 1, "lambda": 0}, rows, 1)
"""


@pytest.fixture(scope="module")
def runtime():
    return ensure_prefix("tabular")


@pytest.fixture(scope="module")
def endpoint(runtime, tmp_path_factory):
    env = {"SAGEMAKER_MULTI_MODEL": "true"}
    with LocalEndpoint(runtime, tmp_path_factory.mktemp("tabular"), env) as shared:
        yield shared.ready()


def test_model_fn_alone_serves_each_format(deploy):
    model, body = deploy(SUM), io.BytesIO()
    np.save(body, [[3, 1]])
    for request in (([[3, 1]],), ([3, 1],), ("3,1", "text/csv")):
        assert model.invoke(*request).json() == pytest.approx([4])
    answer = model.invoke(body.getvalue(), "application/x-npy", "application/x-npy")
    assert np.load(io.BytesIO(answer.body)) == pytest.approx([4])
    assert "3 features" in model.invoke([[1, 2, 3]]).error(400)


def test_predict_fn_gets_an_array(deploy):
    model = deploy(SUM + "def predict_fn(rows, model): return [type(rows).__name__, *rows.shape]")
    assert model.invoke("1,2\n3,4\n5,6", "text/csv").json() == ["ndarray", 3, 2]


def test_a_booster_gets_a_dmatrix(deploy):
    model = deploy(BOOSTER)
    for request in (("1,1\n2,1", "text/csv"), ("0:1\n9 0:2 1:1", "text/libsvm")):
        assert model.invoke(*request).json() == [3, 5]
    assert "2 features" in model.invoke("1", "text/csv").error(400)
    assert "line 2" in model.invoke("0:1\n0:x", "text/libsvm").error(400)


def test_a_workers_response_sets_the_type_status_and_headers(deploy):
    hook = """
from sagemaker_containers.beta.framework import encoders, worker

def output_fn(prediction, accept):
    body = encoders.encode(prediction.round(), "text/csv")
    return worker.Response(body, status=202, headers={"X-Rows": "1"}, mimetype="text/csv")
"""
    reply = deploy(SUM + hook).invoke([[3, 1]])
    assert (reply.status, reply.body, reply.headers["X-Rows"]) == (202, b"4.0\n", "1")
    assert reply.headers["Content-Type"].startswith("text/csv")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ("", "no model_fn"),
        ({"model.joblib": "other"}, "needs a model_fn"),
        ({".x": ""}, "no model"),
    ],
)
def test_what_cannot_load_says_what_to_add(stage, files, message):
    assert message in stage(files).load().error(500)
