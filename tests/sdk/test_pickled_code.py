"""`@remote`, `@step` and `ModelBuilder`, from a launcher that has the current row's Python."""

import json
import re
import subprocess
import uuid
from pathlib import Path

import pytest

from recipe import pypi
from sagedock.images.catalogue import Image
from sagedock.images.prefix import ensure_prefix
from sagedock.storage.cache import cached
from support.command import sagedock
from support.containers import CHECKOUT, docker
from support.sdk import launcher_variables
from support.service import SKLEARN

pytestmark = [pytest.mark.slow, pytest.mark.rarely_changed]

PYTHON = Image("tabular", "training").row.python


@pytest.fixture(scope="module")
def sdk():
    """An environment that adds SDK v2 to the row's own libraries, so that pickles agree."""
    lock, python = CHECKOUT / "tests/locks/sdk-v2.txt", ensure_prefix("tabular").bin / "python"

    def fill(folder):
        venv = [python, "-m", "venv", "--without-pip", "--system-site-packages", folder]
        subprocess.run(venv, check=True)
        listed = json.loads(pypi.uv_pip("list", "--format=json", "--python", python))
        held = {each["name"] for each in listed}
        entries = re.split(r"\n(?=\w)", lock.read_text())
        lacking = "\n".join(each for each in entries if each.partition("==")[0] not in held)
        options = ["--quiet", "--no-deps", "--require-hashes", "--python", folder / "bin/python"]
        pypi.uv_pip("install", *options, "--requirements", "-", stdin=lacking)

    return cached(f"sdk-v2-on-{python.parents[1].name}", [lock], fill)


@pytest.fixture
def images(sdk, image_of, tmp_path):
    """Ours, with the SDK that its pickles import."""
    names = {job: f"with-sdk-{job}:{uuid.uuid4().hex[:8]}" for job in ("training", "inference")}
    for job, name in names.items():
        (tmp_path / "Dockerfile").write_text(
            f"FROM {image_of('tabular', job)}\n"
            "COPY . /sdk\n"
            "RUN echo /sdk > $(python -c 'import site; print(site.getsitepackages()[0])')/sdk.pth\n"
        )
        packages = sdk / f"lib/python{PYTHON}/site-packages"
        docker("build", "--tag", name, "--file", tmp_path / "Dockerfile", packages)
    yield names
    docker("rmi", *names.values())


@pytest.fixture
def launch(sdk, tmp_path):
    def run(*parts, **images):
        variables = launcher_variables("v2", tmp_path / "bin", python=sdk / "bin/python")
        program = Path(__file__).parent / "cloud/v2_pickled.py"
        command = ["python", program, json.dumps({"parts": parts, **images})]
        done = sagedock("up", "--", *command, cwd=tmp_path, environment=variables)
        print(done.stdout, done.stderr)
        assert done.returncode == 0
        return json.loads((tmp_path / "result.json").read_text())

    return run


def test_pickled_code_runs_on_the_same_python(launch, images):
    assert launch("call_a_function", "run_steps", "build_a_model", **images) == {
        "call_a_function": [7.5, True],
        "run_steps": 10,
        "build_a_model": [7.5, 15],
    }


def test_another_python_is_explained_before_a_container_starts(launch, docker_engine):
    result = launch("call_a_function", "build_a_model", training=SKLEARN, inference=SKLEARN)
    for message in result["call_a_function"], result["build_a_model"]:
        assert f"pickled by Python {PYTHON}" in message
        assert "Run the launcher on Python 3.10, or start the service with --current-v" in message
