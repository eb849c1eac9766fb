"""Which code goes with a model, and what its container sees."""

import shutil

import pytest

from sagedock.platform.artifacts import ModelOptions, choose_code, identify
from sagedock.platform.model_folder import ModelFolder, requirements_notice
from sagedock.storage.job_folder import JobFolder, JobResult
from sagedock.storage.s3 import users_storage
from sagedock_contract.errors import UserError
from support.files import write_tree
from support.hosting import write_archive

HOOKS = "def model_fn(folder): pass"
CLUTTER = dict.fromkeys(
    [
        ".git/HEAD",
        "venv/pyvenv.cfg",
        "env/conda-meta/history",
        "jobs/1/job.json",
        "jobs/1/train.log",
    ],
    "",
)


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
        ("w.pt", {"fit.py": "from math import *  # no model_fn"}, {}, None),
        ("._net.mar", {"inference.py": ""}, {}, "inference.py"),
        ("net/MAR-INF/MANIFEST.json", {"inference.py": ""}, {}, None),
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
    wanted = {"inference.py": "a", "pkg/gone.py": "", "configs/job.json": "{}"}
    code = write_tree(tmp_path / "src", wanted | CLUTTER | {"__pycache__/a": ""})
    (code / "linked").symlink_to(write_tree(tmp_path / "shared", {"b.py": "b"}))
    (code / "loop").symlink_to(code)
    scratch = write_tree(tmp_path / "scratch", {})
    folder = ModelFolder(
        identify(model, users_storage()), None, ModelOptions(code=code), scratch, users_storage()
    )
    folder.update()
    expected = {"w.pt": "1", "code/inference.py": "a", "code/linked/b.py": "b"}
    expected |= {"code/configs/job.json": "{}"}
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


def test_a_snapshot_of_links_is_whole_beside_other_code(tmp_path):
    write_tree(tmp_path, {"blobs/1": "weights", "snapshot/.metadata": "", "src/inference.py": ""})
    (tmp_path / "snapshot/w.pt").symlink_to("../blobs/1")
    options, scratch = ModelOptions(code=tmp_path / "src"), write_tree(tmp_path / "scratch", {})
    folder = ModelFolder(
        identify(tmp_path / "snapshot", users_storage()), None, options, scratch, users_storage()
    )
    folder.update()
    shutil.rmtree(tmp_path / "blobs")  # which the container does not see
    assert files_in(folder.path) == {"w.pt": "weights", ".metadata": "", "code/inference.py": ""}


def test_a_project_that_holds_its_code_is_copied_once_and_without_its_clutter(tmp_path):
    write_tree(tmp_path, {"w.pt": "1", "src/inference.py": "a", **CLUTTER})
    options, scratch = ModelOptions(code=tmp_path / "src"), write_tree(tmp_path / "tmp", {})
    folder = ModelFolder(
        identify(tmp_path, users_storage()), None, options, scratch, users_storage()
    )
    folder.update()
    assert files_in(folder.path) == {"w.pt": "1", "code/inference.py": "a"}
    assert not folder.is_stale()
    write_tree(folder.path, {"witness": "of a copy that was kept"})
    (tmp_path / "src/inference.py").unlink()  # as some editors do while they save
    with pytest.raises(UserError, match=r"no inference\.py"):
        folder.update()
    write_tree(tmp_path, {"src/inference.py": "new"})
    folder.update()
    assert files_in(folder.path).keys() == {"w.pt", "code/inference.py", "witness"}
    assert files_in(folder.path)["code/inference.py"] == "new"


@pytest.mark.parametrize(
    ("names", "installs"),
    [
        ("code/inference.py code/requirements.txt", True),
        ("inference.py requirements.txt", True),
        ("code/inference.py requirements.txt", False),
    ],
)
def test_an_installation_is_announced_where_the_image_will_make_one(tmp_path, names, installs):
    model = write_tree(tmp_path, dict.fromkeys(names.split(), ""))
    assert ("installing" in requirements_notice(model)) == installs
