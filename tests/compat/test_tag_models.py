"""Models that the libraries of AWS's tabular images saved, each in an environment of its own."""

import json
from pathlib import Path

import numpy as np
import pytest

from sagedock.images.catalogue import rows
from sagedock.images.prefix import ensure_prefix
from sagedock.images.versions import stand_in
from sagedock_contract.model_versions import XGBOOST, advice, writers_in
from support.aws_libraries import XGBOOST_TAGS, run_with_libraries_of
from support.checks import assert_row, checked
from support.endpoints import LocalEndpoint

pytestmark = [pytest.mark.slow, pytest.mark.rarely_changed]

IMAGES = [f"sagemaker-scikit-learn:{tag}" for tag in ("0.23-1", "1.0-1", "1.2-1", "1.4-2")]
IMAGES += [f"sagemaker-xgboost:{tag}" for tag in XGBOOST_TAGS]
OF_SKLEARN = ("forest", "boosted", "neighbours", "text", "columns")
MANY = {"SAGEMAKER_MULTI_MODEL": "true"}


def saved_by(image, base):
    (base / "models").mkdir()
    program = Path(__file__).with_name("programs") / "tag_models.py"
    run_with_libraries_of(image, program, cwd=base / "models")
    return json.loads((base / "models/cases.json").read_text())


def assert_answers(endpoint, name, case):
    content_type = "text/csv" if isinstance(case["request"], str) else "application/json"
    reply = endpoint.invoke(case["request"], content_type, "application/json", model=name)
    np.testing.assert_allclose(reply.json(), case["answers"], rtol=1e-5, atol=1e-6, err_msg=name)
    endpoint.unload(name)


@pytest.mark.parametrize("image", IMAGES)
def test_they_answer_alike_on_the_tags_row(tmp_path, image):
    cases, chosen = saved_by(image, tmp_path), stand_in("tabular", "inference", "cpu", image)
    runtime = ensure_prefix("tabular", version=chosen.image.row.version)
    with LocalEndpoint(runtime, tmp_path, MANY | chosen.environment) as endpoint:
        for name, case in cases.items():
            loaded = endpoint.ready().load(name)
            writers = [writer for _, writer in writers_in(endpoint.store / name)]
            if image.endswith("3.0-5") and name in OF_SKLEARN:  # it has scikit-learn 1.5.2
                assert "No --framework-version" in loaded.error(500)
                continue
            loaded.json()
            assert_answers(endpoint, name, case)
            assert (XGBOOST in dict(writers)) == (name not in OF_SKLEARN)
            advised = advice(writers, rows(), "tabular").removesuffix(".").split()[-1]
            assert stand_in("tabular", "inference", "cpu", advised).image == chosen.image


@pytest.mark.parametrize(
    ("row", "tag"),
    [(None, tag) for tag in ("0.90-2", "1.3-1", "1.5-1", "1.7-1", "3.0-5")]
    + [("1.4", tag) for tag in ("1.2-2", "1.5-1")],
)
def test_a_later_row_answers_alike_or_names_the_version(tmp_path, row, tag):
    cases = saved_by(f"sagemaker-xgboost:{tag}", tmp_path)
    with LocalEndpoint(ensure_prefix("tabular", version=row), tmp_path, MANY) as endpoint:
        for name, case in cases.items():
            if (loaded := endpoint.ready().load(name)).status == 200:
                assert_answers(endpoint, name, case)
            else:
                assert "--framework-version" in loaded.error(500), name
        if tag.startswith("1."):
            assert endpoint.load("gaps-json").status == endpoint.load("random-json").status == 200
        if tag != "3.0-5" and not row:
            assert f"--framework-version {tag}" in endpoint.load("amounts").error(500)


@pytest.mark.parametrize("tag", ["1.2-2", "1.5-1"])
def test_a_forest_serves_whole_under_a_later_tag(tmp_path, tag):
    cases = saved_by(f"sagemaker-xgboost:{tag}", tmp_path)
    environment = MANY | {"SAGEDOCK_AWS_IMAGE": "sagemaker-xgboost:1.7-1"}
    with LocalEndpoint(ensure_prefix("tabular", version="1.0"), tmp_path, environment) as endpoint:
        for name in (each for each in cases if each.startswith("parallel")):
            endpoint.ready().load(name).json()
            assert_answers(endpoint, name, cases[name])


@pytest.mark.parametrize("tag", ["0.90-2", "1.0-1", "1.2-2", "1.3-1", "1.5-1"])
def test_a_script_serves_with_the_old_xgboost_that_it_pins(tmp_path, tag):
    image, pinned = f"sagemaker-xgboost:{tag}", tmp_path / "pinned"
    cases = saved_by(image, tmp_path)
    found = run_with_libraries_of(image, "-c", "import xgboost; print(xgboost.__path__[0])")
    pinned.mkdir()
    for path in Path(found.strip()).parent.glob("xgboost*"):
        (pinned / path.name).symlink_to(path)
    runtime = ensure_prefix("tabular", version="1.0")
    with LocalEndpoint(runtime, tmp_path, MANY | {"PYTHONPATH": str(pinned)}) as endpoint:
        assert "Remove it from requirements.txt" in endpoint.ready().load("amounts").error(500)
        for name in ("named", "unnamed", "classifier", "random"):
            endpoint.load(name).json()
            if name.endswith("named"):
                assert "3 features" in endpoint.invoke("1,2", "text/csv", model=name).error(400)
            assert_answers(endpoint, name, cases[name])


def test_check_names_the_version_that_then_passes(tmp_path):
    saved_by("sagemaker-xgboost:0.90-2", tmp_path)
    for name, tag in (("amounts-pickled", "0.90-2"), ("forest", "0.23-1")):
        options = (tmp_path / "models" / name / "model", "--runner=process")
        found = checked(*options, "--framework=tabular")
        assert_row(found["version"], "pass", f"--framework-version {tag}")
        assert_row(checked(*options, f"--framework-version={tag}")["load"], "pass")
