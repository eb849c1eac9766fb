"""Pins that are older than the Python. Real pip runs, with a folder of wheels for an index."""

import json
import subprocess
import sys

import pytest
from packaging.requirements import Requirement

from sagedock.images.prefix import ensure_prefix
from sagedock_contract.runtime import old_pins
from support.files import write_tree
from support.jobs import LocalJob
from support.packages import wheel

VERSIONS = """
import json, os
from importlib.metadata import version
found = {name: version(name) for name in os.environ["NAMES"].split()}
json.dump(found, open(os.environ["SM_MODEL_DIR"] + "/versions", "w"))
"""


def compiled(name, version, python="py3"):
    [content] = wheel(".", name, version).values()
    return {f"{name}-{version}-{python}-none-linux_x86_64.whl": content}


@pytest.fixture
def train(tmp_path):
    """Runs a job on a row, and returns its host and the versions of `names` that it saw."""

    def run(row, requirements, names="", index=(), code=()):
        files = {"train.py": VERSIONS, "requirements.txt": requirements, **dict(code)}
        env = {"NAMES": names, "PIP_FIND_LINKS": write_tree(tmp_path / "index", dict(index))}
        root = tmp_path / f"job-{len(list(tmp_path.iterdir()))}"
        with LocalJob(ensure_prefix(row[0], version=row[1]), root, files, env=env) as job:
            return job.leader, job.run() == [0] and job.leader.read_json("model/versions")

    return run


@pytest.mark.parametrize(
    ("line", "is_old"),
    [
        ("numpy==1.19.5", True),
        ("NumPy>=1.16,<1.20", True),
        ("numpy~=1.19.2", True),
        ("numpy==1.20.*", True),
        ("numpy<1.21.2", True),
        ("torch==1.8.1+cpu", True),
        ("tensorflow-gpu==2.4.1", True),
        ("numpy==1.21.*", False),
        ("numpy~=1.19", False),
        ("numpy<=1.21.2", False),
        ("numpy>=1.16", False),
        ("torch==1.11.0+cpu", False),
        ("unknown==0.1", False),
    ],
)
def test_a_pin_is_old_if_it_allows_no_release_with_a_wheel(line, is_old):
    assert old_pins.lacks_wheel(Requirement(line), "3.10") is is_old


@pytest.mark.parametrize(
    ("framework", "pin", "advice"),
    [
        ("pytorch", "torch==1.9", "--framework-version 1.13"),
        ("pytorch", "torch==2.0.1", "--framework-version 2.1"),
        ("pytorch", "numpy==1.24.4", "--framework-version 2.1"),
        ("tensorflow", "tensorflow==2.4.1", "--framework-version 2.14"),
        ("tabular", "scikit-learn==0.24.2", "--framework-version 1.0"),
        ("tabular", "scikit-learn==1.2.2", "--framework-version 1.2"),
        ("chainer", "pandas==1.1.3", "No --framework-version"),
    ],
)
def test_the_advice_names_the_row_nearest_to_the_pin(monkeypatch, framework, pin, advice):
    monkeypatch.setenv("SAGEDOCK_FRAMEWORK", framework)
    monkeypatch.setenv("SAGEDOCK_ROW", "cpu")
    monkeypatch.setattr(old_pins, "PYTHON", "3.12")
    assert advice in old_pins.fix_for(pin, "")


def test_a_current_row_refuses_an_old_pin_without_building_it(train):
    host, _ = train(("pytorch", None), "numpy==1.19.5", index={"numpy-1.19.5.tar.gz": b"source"})
    assert "Could not find a version" in host.failure()
    assert "--framework-version 1.13" in host.failure()


@pytest.mark.slow
def test_the_oldest_row_meets_old_pins_with_its_own_packages(train):
    code = {"more.txt": "scikit_learn==0.24.2 --hash=sha256:00\nPillow==8.2.0 ; os_name == 'nt'"}
    pins = "numpy==1.19.5\n-r more.txt\njoblib==0.10\ntqdm==0.1"
    index = wheel(".", "tqdm", "0.1")
    host, seen = train(("tabular", "1.0"), pins, "numpy scikit-learn tqdm", index, code)
    assert seen == {"numpy": "1.23.5", "scikit-learn": "1.0.2", "tqdm": "0.1"}
    [warning] = [line for line in host.own_lines() if "stand in" in line]
    assert "numpy==1.23.5 for numpy==1.19.5" in warning
    assert "for joblib==0.10" in warning, "scikit-learn needs a later one"
    assert "Pillow" not in warning


@pytest.mark.slow
@pytest.mark.rarely_changed
def test_the_oldest_later_release_stands_in_for_one_with_no_build(train):
    index = compiled("fast", "1", "cp37") | compiled("core", "1", "cp37")
    for version in "234":
        index |= compiled("fast", version) | compiled("core", version)
    for version, core in enumerate("111112234", 1):
        index |= wheel(".", "front", str(version), requires=[f"core=={core}"])
    host, seen = train(("tabular", "1.0"), "fast==1\nfront==1", "fast front core", index)
    assert seen == {"fast": "2", "front": "6", "core": "2"}
    assert "fast==2 for fast==1, front==6 for front==1" in host.stderr()


@pytest.mark.slow
@pytest.mark.rarely_changed
@pytest.mark.parametrize(
    ("row", "index"),
    [(("tabular", "1.0"), wheel(".", "lib", "2")), (("tabular", "1.4"), compiled("lib", "2"))],
    ids=["a pure package", "a row whose Python is AWS's"],
)
def test_nothing_else_is_replaced(train, row, index):
    host, seen = train(row, "lib==1", "lib", index)
    assert not seen
    assert host.failure().startswith("Cannot install lib==1")
    assert ("--framework-version 1.0" in host.failure()) is (row[1] == "1.4")


@pytest.mark.slow
@pytest.mark.rarely_changed
def test_a_wheel_that_comes_with_the_code_is_used(train):
    _, seen = train(("tabular", "1.0"), "h5py==2.10", "h5py", code=wheel(".", "h5py", "2.10"))
    assert seen == {"h5py": "2.10"}


@pytest.mark.slow
@pytest.mark.rarely_changed
def test_an_unpinned_package_does_not_bring_numpy_2(train):
    index = wheel(".", "lib", "1", requires=["numpy>=1.24"])
    index |= wheel(".", "numpy", "1.26") | wheel(".", "numpy", "2.2")
    assert train(("tabular", "1.0"), "lib", "numpy", index)[1] == {"numpy": "1.26"}


@pytest.mark.slow
@pytest.mark.rarely_changed
@pytest.mark.parametrize(
    ("row", "pins"),
    [
        (("pytorch", "2.1"), "torch==2.1.2+cu118\ntorchvision==0.16.1"),
        (("pytorch", "1.13"), "torch==1.13.1\ntorchvision==0.14.1"),
        (("tensorflow", "2.14"), "tensorflow==2.14.1"),
    ],
)
def test_a_pin_of_the_rows_own_release_needs_nothing(train, row, pins):
    host, _ = train(row, pins)
    assert "already has all" in host.stderr()
    assert "stand in" not in host.stderr()


@pytest.mark.slow
@pytest.mark.rarely_changed
@pytest.mark.parametrize("pin", ["tensorflow-cpu==2.8.0", "tensorflow==2.11.1\nkeras==2.11.0"])
def test_the_image_stands_in_for_a_tensorflow_that_cannot_import_beside_its_protobuf(train, pin):
    host, seen = train(("tensorflow", "2.14"), pin, "tensorflow-cpu keras")
    assert seen == {"tensorflow-cpu": "2.14.1", "keras": "2.14.0"}
    assert f"tensorflow-cpu==2.14.1 for {pin.split()[0]}" in host.stderr()


@pytest.mark.slow
@pytest.mark.rarely_changed
def test_check_warns_of_stand_ins(tmp_path):
    files = {"code/inference.py": "model_fn = lambda _: sum", "code/requirements.txt": "pandas<1.2"}
    command = [sys.executable, "-m", "sagedock", "check", write_tree(tmp_path, files), "--json"]
    command += ["--runner=process", "--framework=tabular", "--framework-version=1.0"]
    report = subprocess.run(command, capture_output=True, text=True).stdout
    assert "pandas==1.5.3 for pandas<1.2" in json.dumps(json.loads(report))
