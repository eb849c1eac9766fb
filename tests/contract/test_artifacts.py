"""The command and the image agree on what an artifact holds."""

import dataclasses
import tarfile

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from sagedock.checking.contents import examine
from sagedock.platform.artifacts import Artifact, ModelOptions, choose_code
from sagedock.platform.model_folder import ModelFolder, requirements_notice
from sagedock.platform.packaging.run import pack
from sagedock.storage.job_folder import JobFolder, JobResult
from sagedock.storage.s3 import users_storage
from sagedock_contract.scripts import SERVING_HOOKS, Script, has_hooks
from sagedock_serving.handling.artifact import open_artifact
from sagedock_serving.handling.hooks import ALL_HOOKS
from sagedock_serving.settings import Settings
from support.files import write_tree

MANIFEST = '{"model": {"handler": "handler.py"}}'
PARTS = [
    *("inference.py", "code/inference.py", "code/inference/__init__.py", "code/helper.py"),
    *("requirements.txt", "code/requirements.txt", "MAR-INF/MANIFEST.json", "MAR-INF/notes"),
]
STRAYS = ["._net.mar", ".DS_Store", "__MACOSX/net/x", "logs/.keep", "other/w.pt", "inference.py"]
LAYOUTS = st.builds(
    lambda top, parts, strays: [*(top + part for part in ("w.pt", *parts)), *strays],
    st.sampled_from(["", "net/", "a/b/", "inference/"]),
    st.lists(st.sampled_from(PARTS), max_size=3),
    st.lists(st.sampled_from(STRAYS), max_size=2),
)


def loaded(folder, scratch, **changes):
    """What the PyTorch image takes from the folder."""
    plain = dataclasses.replace(Settings.from_environment(), framework="pytorch", **changes)
    return open_artifact(folder, scratch / "image", plain)


def handler_of(artifact):
    return artifact.program and artifact.program.read_text(), artifact.manifest


@given(LAYOUTS)
@example(["net/w.pt", "net/MAR-INF/MANIFEST.json"])
@example(["net/w.pt", "net/MAR-INF/MANIFEST.json", "logs/.keep"])
@example(["net/w.pt", "net/inference.py", "net/requirements.txt"])
@example(["w.pt", "inference.py", "code/requirements.txt"])
@example(["w.pt", "._net.mar", "MAR-INF/notes"])
@settings(derandomize=True, max_examples=60, deadline=None)
def test_the_command_expects_what_the_image_loads(tmp_path_factory, names):
    root = tmp_path_factory.mktemp("layout")
    files = {name: MANIFEST if name.endswith(".json") else f"# {name}" for name in names}
    model, storage = write_tree(root / "model", files), users_storage()
    artifact, image = Artifact(str(model), packed=False), loaded(model, root)
    source = write_tree(root / "job/source", {"inference.py": "# the job's"})
    job = JobResult(JobFolder(root / "job"), "Completed", "", {}, {}, "image", "process")

    installs = (image.requirements_folder / "requirements.txt").exists()
    assert bool(requirements_notice(model)) == installs

    # A job's source is added just where the image would have no other handler.
    deployed = loaded(model, root, submit_directory=str(source))
    assert bool(choose_code(model, job)) == (handler_of(deployed) == ("# the job's", None))

    # Other code replaces the script, and leaves the manifest where the image finds it.
    scratch = write_tree(root / "scratch", {})
    folder = ModelFolder(artifact, None, ModelOptions(code=source), scratch, storage)
    folder.update()
    assert handler_of(loaded(folder.path, root)) == ("# the job's", deployed.manifest)

    # What check passes and loads is what an endpoint would load.
    contents, findings = examine(artifact, None, ModelOptions(), scratch, storage)
    if all(finding.status == "pass" for finding in findings):
        assert handler_of(loaded(contents.folder, root)) == handler_of(image)

    if image.program or image.manifest:
        with tarfile.open(pack(model, root / "packed.tar.gz")) as archive:
            archive.extractall(root / "unpacked", filter="data")
        again = loaded(root / "unpacked", root)
        assert again.folder == root / "unpacked"
        assert again.manifest == image.manifest
        # A package is reached through an added inference.py.
        assert handler_of(again) == handler_of(image) or image.program.name == "__init__.py"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("def model_fn(folder): pass", True),
        ("try:\n  from hooks import load as model_fn\nexcept ImportError: pass", True),
        ("predict_fn = Net.predict", True),
        ("def input_fn(body, request_content_type): pass", True),
        ("from pkg.hooks import *", True),
        ("def input_fn(batch_size): pass", False),
        ("# TODO: model_fn\nprint('\\d predict_fn')", False),
        ("class Net:\n  def predict_fn(self): pass", False),
        ("if __name__ == '__main__':\n  from hooks import model_fn", False),
        ("from math import *\nfrom plain import *", False),
        ("from installed import *", None),
        ("globals().update(hooks())", None),
        ("def broken(", None),
    ],
)
def test_a_script_has_the_hooks_that_importing_it_would_bind(tmp_path, text, expected):
    others = {"pkg/hooks.py": "from .more import *", "pkg/more.py": "def output_fn(a, b): pass"}
    write_tree(tmp_path, {"train.py": text, "plain.py": "from train import *", **others})
    assert has_hooks(Script(tmp_path, "train.py")) is expected


def test_the_image_calls_every_hook_that_marks_a_handler():
    assert SERVING_HOOKS.issubset(ALL_HOOKS)
