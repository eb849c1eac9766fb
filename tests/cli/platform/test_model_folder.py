"""Which code goes with a model, and what its container sees."""

import shutil

import pytest

from sagedock.platform.artifacts import ModelOptions, choose_code, identify
from sagedock.platform.model_folder import ModelFolder
from sagedock.storage.job_folder import JobFolder, JobResult
from sagedock_contract.errors import UserError
from support.files import write_tree
from support.hosting import write_archive

HOOKS = "def model_fn(folder): pass"


def job_with(folder, source, image="sagedock/chainer-training:cpu"):
    write_tree(folder / "source", source)
    return JobResult(
        JobFolder(folder), "Completed", "", {}, {}, image, "process", entry_point="fit.py"
    )


def files_in(folder):
    return {str(p.relative_to(folder)): p.read_text() for p in folder.rglob("*") if p.is_file()}


@pytest.mark.parametrize(
    ("model", "source", "environment", "program"),
    [
        ("w.pt", {"fit.py": HOOKS, "inference.py": ""}, {}, "inference.py"),
        ("w.pt", {"fit.py": HOOKS}, {}, "fit.py"),
        ("w.pt", {"fit.py": "from hooks import *"}, {}, "fit.py"),
        ("w.pt", {"fit.py": "train()"}, {}, None),
        ("w.pt", {}, {}, None),
        ("w.pt", {"a/b.py": "", "inference.py": ""}, {"SAGEMAKER_PROGRAM": "a.b"}, "a.b"),
        ("w.pt", {"inference.py": ""}, {"SAGEMAKER_SUBMIT_DIRECTORY": "s3://b/code.tgz"}, None),
        ("code/inference.py", {"inference.py": ""}, {}, None),
        ("MAR-INF/MANIFEST.json", {"inference.py": ""}, {}, None),
    ],
)
def test_a_jobs_source_serves_a_model_with_no_handler(
    tmp_path, model, source, environment, program
):
    job = job_with(tmp_path / "job", source)
    code = choose_code(write_tree(tmp_path / "model", {model: ""}), job, None, environment)
    assert (code and (code.folder, code.program)) == (program and (job.folder.source, program))


def test_a_code_folder_with_no_handler_is_an_error(tmp_path):
    with pytest.raises(UserError, match=r"no inference\.py in .*: a\.py, b\.py"):
        choose_code(tmp_path, None, write_tree(tmp_path, {"a.py": "", "b.py": ""}))


def test_the_framework_is_the_jobs_unless_one_is_named(tmp_path):
    job = job_with(tmp_path, {})
    assert ModelOptions().following(job).framework == "chainer"
    assert ModelOptions(framework="pytorch").following(job).framework == "pytorch"


@pytest.mark.parametrize("packed", [False, True])
def test_code_replaces_the_artifacts_and_follows_edits_with_no_change_to_either(tmp_path, packed):
    def save(files):
        if packed:
            return write_archive(tmp_path / "model.tar.gz", files)
        return write_tree(tmp_path / "model", files)

    own = {"w.pt": "1", "code/inference.py": "own", "code/old.py": ""}
    model = save(own)
    unwanted = dict.fromkeys(
        [".git/HEAD", "venv/pyvenv.cfg", "jobs/1/job.json", "__pycache__/a"], ""
    )
    code = write_tree(tmp_path / "src", {"inference.py": "a", "pkg/gone.py": "", **unwanted})
    (code / "linked").symlink_to(write_tree(tmp_path / "shared", {"b.py": "b"}))
    (code / "loop").symlink_to(code)
    scratch = write_tree(tmp_path / "scratch", {})
    folder = ModelFolder(identify(model), None, ModelOptions(code=code), scratch)
    folder.update()
    expected = {"w.pt": "1", "code/inference.py": "a", "code/linked/b.py": "b"}
    assert files_in(folder.path) == expected | {"code/pkg/gone.py": ""}
    inode = folder.path.stat().st_ino

    write_tree(code, {"inference.py": "new"})
    shutil.rmtree(code / "pkg")
    assert folder.is_stale()
    folder.update()
    assert files_in(folder.path) == expected | {"code/inference.py": "new"}
    assert not (folder.path / "code/pkg").exists()

    save(own | {"w.pt": "22"})
    folder.update()
    assert files_in(folder.path) == expected | {"code/inference.py": "new", "w.pt": "22"}
    assert folder.path.stat().st_ino == inode
    write_tree(code, {".inference.py.swp": "", "inference.py~": "", "serve.log": ""})
    assert not folder.is_stale()
    assert packed or files_in(model) == own | {"w.pt": "22"}
