"""Pickles from another version of scikit-learn. pickles/make.py made them."""

import bz2
import gzip
import lzma
import pickle
import random
import subprocess
from pathlib import Path

import pytest

from sagedock.images.prefix import ensure_prefix
from sagedock_serving.handling import pickles
from support.checks import assert_row, checked
from support.endpoints import LocalEndpoint
from support.files import write_tree
from support.jobs import LocalJob

OLD = {path.name: path.read_bytes() for path in Path(__file__).with_name("pickles").glob("t*")}
ALLOW = "SAGEDOCK_ALLOW_SKLEARN_MISMATCH"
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
    return "1.2.1", shown.partition("Version: ")[2].split()[0], ALLOW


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
    assert_row(checked(*options)["load"], "fail", "text.joblib", *words)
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


@pytest.mark.parametrize("compress", [bytes, gzip.compress, bz2.compress, lzma.compress])
def test_the_version_is_found_wherever_a_pickle_has_it(tmp_path, monkeypatch, compress):
    monkeypatch.setattr(pickles, "_PIECE_BYTES", 64)
    draw, path = random.Random(0), tmp_path / "model"
    for _ in range(60):
        version = draw.choice(["0.23.2", "1.2.1", "1.10.0", "1.6.dev0"])
        state = {str(n): draw.randbytes(3) for n in range(draw.randrange(300))}
        protocol = draw.randint(2, 5)
        path.write_bytes(compress(pickle.dumps(state | {"_sklearn_version": version}, protocol)))
        assert pickles.version_in(path) == version
        path.write_bytes(compress(pickle.dumps(state, protocol))[: draw.randrange(999)])
        assert pickles.version_in(path) is None
    path.write_bytes(compress(OLD["tree.joblib"]))
    assert pickles.version_in(path) == "1.2.1"
