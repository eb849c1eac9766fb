"""sagedock installed away from the checkout, as a user installs it.

tests/examples takes real projects through an installed wheel.
"""

import json
import os
import sys

import pytest

from support.containers import CHECKOUT
from support.files import write_tree
from support.installation import git_address, install, run, wheel

pytestmark = [pytest.mark.slow, pytest.mark.rarely_changed]

PROJECT = {
    "train.py": """
        import os, torch
        torch.jit.script(torch.nn.ReLU()).save(os.environ["SM_MODEL_DIR"] + "/model.pt")
    """,
    "client.py": """
        import sagedock
        with sagedock.Endpoint("sagedock-jobs/job/model.tar.gz", port=0) as endpoint:
            print(endpoint.invoke("[[-1, 2]]", content_type="application/json").json())
    """,
}


@pytest.fixture(scope="module", params=[wheel, git_address])
def installed(request, tmp_path_factory):
    return install(request.param, tmp_path_factory.mktemp("install"))


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_it_brings_the_whole_build_context(installed, tmp_path):
    script = """
import pathlib, sys
from sagedock.images import catalogue, context
from sagedock.images.building import dockerfile
row = catalogue.rows("pytorch")[0]
files = [*context.code_files(row), *context.builder_files(row)]
folder = context.stage(files, pathlib.Path(sys.argv[1]))
(folder / "Dockerfile").write_text(dockerfile.render("pytorch"))
"""
    run(installed / "python", "-c", script, tmp_path / "installed")
    run(sys.executable, "-c", script, tmp_path / "checkout")
    assert contents(tmp_path / "installed") == contents(tmp_path / "checkout")


def test_it_brings_nothing_that_is_meant_for_an_image(installed):
    script = "import json, pkgutil; print(json.dumps([m.name for m in pkgutil.iter_modules()]))"
    importable = set(json.loads(run(installed / "python", "-I", "-c", script)))
    assert {name for name in importable if "sage" in name} == {"sagedock", "sagedock_contract"}
    assert not importable & {"torch", "xgboost", *os.listdir(CHECKOUT / "compat")}


def test_it_builds_trains_and_serves(installed, tmp_path, pytorch_inference_image):
    write_tree(tmp_path, PROJECT)
    assert pytorch_inference_image in run(installed / "sagedock", "build", "pytorch", cwd=tmp_path)
    run(installed / "sagedock", "train", "train.py", "--name=job", cwd=tmp_path)
    assert run(installed / "python", "client.py", cwd=tmp_path).endswith("[[0.0, 2.0]]\n")
