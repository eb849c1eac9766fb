"""The process runner on an interpreter that the machine already has."""

import json
import subprocess
import sys
import venv

import pytest

import sagedock as api
from sagedock.images.prefix import ensure_prefix
from support.command import files_in, one_line_error, sagedock
from support.files import write_tree
from support.packages import wheel

HANDLER = """
    import json, sys, mine, other

    def model_fn(model_dir): pass

    def transform_fn(*_):
        return json.dumps([mine.VERSION, other.VERSION, "sagedock_guards" in sys.modules])
"""


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path, packages):
    """So that a prefix, which must not be needed, is not found either."""
    monkeypatch.setenv("SAGEDOCK_CACHE_DIR", str(tmp_path / "cache"))
    yield
    assert {path.name.partition("-")[0] for path in tmp_path.glob("cache/*/")} <= {"python"}


@pytest.fixture(scope="module")
def packages():
    return ensure_prefix("tabular").bin


@pytest.fixture
def python(packages, tmp_path):
    """A virtual environment, as most users have, with two packages besides the framework."""
    root = tmp_path / "own env"
    options = ["--without-pip", "--system-site-packages"]
    subprocess.run([packages / "python", "-m", "venv", *options, root], check=True)
    [site] = root.glob("lib/*/site-packages")
    write_tree(site, {"mine.py": "VERSION = 'own'", "other.py": "VERSION = 'own'"})
    before = sorted(root.rglob("*"))
    yield root / "bin/python"
    assert sorted(root.rglob("*")) == before


def test_a_model_gets_its_requirements_in_front_of_the_interpreters_packages(python, tmp_path):
    files = {"inference.py": HANDLER, "requirements.txt": "--no-index\n-f wheels\nother==2"}
    write_tree(tmp_path / "model/code", files | wheel("wheels", "other", "2"))
    options = {"framework": "tabular", "runner": "process", "python": python}
    with api.Endpoint(tmp_path / "model", **options) as endpoint:
        assert endpoint.invoke("[]").json() == ["own", "2", True]


def test_what_a_job_installs_stays_out_of_the_interpreters_environment(python, tmp_path):
    script = """
        import json, os, subprocess, mine
        subprocess.run("pip install --no-index -f wheels new", shell=True, check=True)
        import new
        with open(os.environ["SM_MODEL_DIR"] + "/seen", "w") as file:
            json.dump([mine.VERSION, new.VERSION], file)
    """
    write_tree(tmp_path / "src", {"train.py": script} | wheel("wheels", "new", "3"))
    options = ["--framework=tabular", "--runner=process", "--python", python, "--name=job"]
    done = sagedock("train", "src", *options, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    [model] = tmp_path.glob("sagedock-jobs/job/**/model.tar.gz")
    assert json.loads(files_in(model)["seen"]) == ["own", "3"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--runner=process --python=bare/bin/python", "pip install httptools msgspec numpy"),
        ("--runner=process --python=bare/bin/python --framework=tensorflow", "tensorflow psutil"),
        ("--runner=process --python=missing", "There is no program missing"),
        ("--runner=process --python=true", "does not run as Python 3"),
        (f"--python={sys.executable}", "needs --runner process"),
        ("--runner=process --python=python3 --framework-version=2.1", "its own versions"),
    ],
    ids=range(6),
)
def test_an_interpreter_that_will_not_do_is_refused(tmp_path, options, words):
    venv.create(tmp_path / "bare", symlinks=True)
    write_tree(tmp_path, {"model/code/inference.py": HANDLER})
    done = sagedock("serve", "model", "--port=0", *options.split(), cwd=tmp_path)
    assert words in one_line_error(done)
