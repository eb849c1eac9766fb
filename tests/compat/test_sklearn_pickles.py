"""Pickles from another version of scikit-learn. pickles/make.py made them."""

import json
import subprocess
from pathlib import Path

import pytest

from sagedock.images.prefix import ensure_prefix
from support.aws_libraries import run_with_libraries_of
from support.checks import assert_row, checked
from support.endpoints import LocalEndpoint
from support.files import write_tree
from support.jobs import LocalJob

OLD = {path.name: path.read_bytes() for path in Path(__file__).with_name("pickles").glob("t*")}
ALLOW = "SAGEDOCK_ALLOW_SKLEARN_MISMATCH"
ADVICE = "--framework-version 1.2-1"
START = "import joblib, pickle, warnings\nwarnings.simplefilter('ignore')\n"
EAGER = f"{START}def model_fn(folder): return pickle.load(open(folder + '/text.pkl', 'rb'))"
# A tree's class has changed, so this one fails before its version is read.
TREE = f"{START}def model_fn(folder): return joblib.load(folder + '/tree.joblib')"
LAZY = f"""{START}
def model_fn(folder): return folder
def predict_fn(rows, folder): return joblib.load(folder + "/text.joblib").predict(["awful"])
"""


@pytest.fixture(scope="module")
def runtime():
    return ensure_prefix("tabular")


@pytest.fixture(scope="module")
def words(runtime):
    """What every refusal must name."""
    command = [runtime.bin / "python", "-m", "pip", "show", "scikit-learn"]
    shown = subprocess.check_output(command, env=runtime.environment, text=True)
    return "1.2.1", shown.partition("Version: ")[2].split()[0], ALLOW, ADVICE


@pytest.mark.slow
def test_serve_refuses_them_in_any_hook(runtime, words, tmp_path):
    for name, handler in (("eager", EAGER), ("tree", TREE), ("lazy", LAZY)):
        write_tree(tmp_path / "models" / name / "model", {"code/inference.py": handler, **OLD})
    with LocalEndpoint(runtime, tmp_path, {"SAGEMAKER_MULTI_MODEL": "true"}) as endpoint:
        endpoint.ready().load("lazy").json()
        for reply in (*map(endpoint.load, ("eager", "tree")), endpoint.invoke([[1]], model="lazy")):
            assert all(word in reply.error(500) for word in words)


@pytest.mark.slow
def test_check_fails_even_before_a_request_would_load_one(runtime, words, tmp_path):
    write_tree(tmp_path, {"code/inference.py": LAZY, "text.joblib": OLD["text.joblib"]})
    options = (tmp_path, "--runner=process", "--framework=tabular")
    rows = checked(*options)
    assert_row(rows["version"], "pass", "text.joblib", "scikit-learn 1.2.1", ADVICE)
    assert_row(rows["load"], "fail", "text.joblib", *words)
    assert_row(checked(*options, "-e", f"{ALLOW}=true")["load"], "pass")


@pytest.mark.slow
def test_a_script_loads_only_its_own_version_unless_told(runtime, words, tmp_path):
    script = f"""{START}
from sklearn.dummy import DummyRegressor
print(pickle.loads(pickle.dumps(DummyRegressor().fit([[0]], [7]))).predict([[0]]))
print(joblib.load("text.joblib").classes_)
"""
    with LocalJob(runtime, tmp_path, {"train.py": script, **OLD}) as job:
        assert job.run() == [1]
        assert job.leader.stdout() == "[7.]\n"
        assert all(word in job.leader.failure() for word in words)
    # As a processing job runs it, with no `train`.
    command, environment = [runtime.bin / "python", "train.py"], runtime.environment
    options = {"cwd": job.leader.tree / "code", "capture_output": True, "text": True}
    assert "1.2.1" in subprocess.run(command, env=environment, **options).stderr
    allowed = subprocess.run(command, env=environment | {ALLOW: "true"}, **options)
    assert allowed.stdout == "[7.]\n[0 1]\n"


@pytest.mark.slow
@pytest.mark.rarely_changed
@pytest.mark.parametrize(
    ("image", "refused"),
    [
        ("sagemaker-scikit-learn:0.23-1", 14),
        ("sagemaker-xgboost:1.3-1", 4),
        ("scikit-learn:1.0", 1),  # no tag has these two
        ("scikit-learn:1.0.1", 1),
    ],
)
def test_each_estimator_from_before_1_0_2_answers_alike_or_is_refused(tmp_path, image, refused):
    program, row = Path(__file__).with_name("programs") / "sklearn_estimators.py", "1.0"
    printed = run_with_libraries_of(image, program, "write", cwd=tmp_path).splitlines()
    assert [line for line in printed if line.isidentifier()] == ["PatchExtractor"]  # takes images
    runtime = ensure_prefix("tabular", version=row)
    command = [runtime.bin / "python", "-W", "ignore", program, "read"]
    subprocess.run(command, cwd=tmp_path, env=runtime.environment, check=True)
    outcomes = json.loads((tmp_path / "outcomes.json").read_text())
    assert [each for each in outcomes if each[2].startswith(("differs", "fails"))] == []
    assert len({name for name, _, outcome in outcomes if outcome.startswith("refused")}) == refused
    assert len({name for name, _, outcome in outcomes if outcome == "alike"}) > 140
