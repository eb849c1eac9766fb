"""Script mode in the tabular image."""

import io
import subprocess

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
NAMED = """
import numpy, pandas
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from xgboost import XGBRegressor

rows = pandas.DataFrame({"tens": [0, 1, 0, 1] * 2, "ones": [0, 0, 1, 1] * 2})
labels = rows.tens * 10 + rows.ones
picker = make_column_transformer(("passthrough", ["ones", "tens"]))
by_name = make_pipeline(picker, LinearRegression())

def model_fn(model_dir):
    return MODEL.fit(rows, labels)
"""
TEXT = """
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

def model_fn(model_dir):
    pipeline = make_pipeline(TfidfVectorizer(), LogisticRegression())
    return pipeline.fit(["a fine film", "a dull film"], ["good", "bad"])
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


def test_a_binary_body_is_a_bytearray_among_many_models(deploy):
    model = deploy(SUM + "def transform_fn(model, body, kind, accept): return type(body).__name__")
    assert model.invoke(b"1", "a/b").body == b"bytearray"


def test_a_booster_gets_a_dmatrix(deploy):
    model = deploy(BOOSTER)
    for request in (("1,1\n2,1", "text/csv"), ("0:1\n9 0:2 1:1", "text/libsvm")):
        assert model.invoke(*request).json() == [3, 5]
    assert "2 features" in model.invoke("1", "text/csv").error(400)
    assert "line 2" in model.invoke("0:1\n0:x", "text/libsvm").error(400)


def test_a_booster_knows_its_width_and_names(deploy):
    model = deploy(BOOSTER)
    assert model.invoke("1,\n2,", "text/csv").json() == [3, 5]
    assert model.invoke("b,a\n2,1\n1,2", "text/csv").json() == [3, 5]
    assert model.invoke([{"b": 2, "a": 1}, {"a": 2, "b": None}]).json() == [3, 5]
    assert "missing: 'b'" in model.invoke("a,c\n1,1", "text/csv").error(400)


@pytest.mark.parametrize(
    "estimator",
    [
        "LinearRegression()",
        "XGBRegressor(n_estimators=1, learning_rate=1, reg_lambda=0)",
        "GridSearchCV(by_name, {}, cv=2)",
    ],
)
def test_an_estimators_columns_are_matched_by_name(deploy, estimator):
    model = deploy(NAMED.replace("MODEL", estimator))
    for request in (
        ("1,0,", "text/csv"),
        ("ones,tens\n0,1", "text/csv"),
        ({"ones": 0, "tens": 1},),
        ([[1, 0]],),
    ):
        assert model.invoke(*request).json() == pytest.approx([10], abs=1e-4)
    assert "unknown: 'id'" in model.invoke({"id": 7, "ones": 0, "tens": 1}).error(400)
    for misfit in ([[1, 0, 0]], {"ones": "many", "tens": 1}):
        assert "does not take" in model.invoke(misfit).error(400)


def test_a_pipeline_takes_strings_beside_numbers(deploy):
    script = (
        NAMED
        + """
rows["tens"] = rows.tens.map({0: "no", 1: "yes"})
columns = make_column_transformer((OneHotEncoder(), ["tens"]), remainder="passthrough")
MODEL = make_pipeline(columns, LinearRegression())
"""
    )
    model = deploy(script)
    for request in ({"ones": 3, "tens": "yes"}, [["yes", 3]]):
        assert model.invoke(request).json() == pytest.approx([13])
    assert "unknown categories" in model.invoke([["perhaps", 3]]).error(400)


@pytest.mark.parametrize("rows", ["rows", "rows.values"])
def test_a_category_that_float32_cannot_hold_is_recognized(deploy, rows):
    script = f"""{NAMED}
rows["tens"] = rows.tens.map({{0: 20240117, 1: 20240115}})
rows["ones"] = rows.ones.map({{0: 1.6, 1: 2.4}})
rows, MODEL = {rows}, make_pipeline(OneHotEncoder(handle_unknown="ignore"), LinearRegression())
"""
    model = deploy(script)
    for request in (
        ("20240115,2.4", "text/csv"),
        ("20240115;2.4", "text/csv"),
        ([[20240115, 2.4]],),
        ("[20240115, 2.4]", "application/jsonlines"),
        *[({"ones": 2.4, "tens": 20240115},)] * (rows == "rows"),
    ):
        assert model.invoke(*request).json() == pytest.approx([11])


def test_a_text_pipeline_needs_only_model_fn(deploy):
    model, texts, body = deploy(TEXT), ["so dull", "fine"], io.BytesIO()
    np.save(body, texts)
    for request in ((texts,), (body.getvalue(), "application/x-npy")):
        assert model.invoke(*request).json() == ["bad", "good"]
    assert "does not take" in model.invoke([[1, 2]]).error(400)


def test_an_ensemble_must_agree_on_its_columns(stage, deploy, runtime, tmp_path):
    script = """if True:
        import xgboost
        for names in ("ab", "ba"):
            rows = xgboost.DMatrix([[1, 1], [2, 1]], [3, 5], feature_names=list(names))
            xgboost.train({"eta": 1, "lambda": 0}, rows, 1).save_model(f"{names}.json")
    """
    command = [runtime.bin / "python", "-c", script]
    subprocess.run(command, cwd=tmp_path, env=runtime.environment, check=True)
    files = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert "features" in stage(files).load().error(500)
    model = deploy({"one": files["ab.json"], "two": files["ab.json"]})
    assert model.invoke("b,a\n2,1\n,2", "text/csv").body == b"3.0,5.0"
    assert model.invoke("2,", "text/csv").body == b"5.0"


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


@pytest.mark.rarely_changed
def test_one_row_of_csv_has_one_dimension_in_a_hook_for_a_scikit_learn_tag(single):
    tag = {"SAGEDOCK_AWS_IMAGE": "sagemaker-scikit-learn:1.2-1"}
    with single(SUM + "def predict_fn(rows, model): return rows.shape", **tag) as endpoint:
        ask = endpoint.ready().invoke
        shapes = [ask(body, "text/csv").json() for body in ("1,2", "1,2\n3,4")]
        assert shapes == [[2], [2, 2]]
    with single(SUM, **tag) as endpoint:
        assert endpoint.ready().invoke("3,1", "text/csv").json() == pytest.approx([4])
        assert "one dimension" in endpoint.log()
