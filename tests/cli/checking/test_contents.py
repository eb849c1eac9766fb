"""What `sagedock check` tells from an artifact's files, with no image."""

import pickle
import shutil
import sys
import tarfile

import pytest

from sagedock.checking.contents import examine
from sagedock.platform.artifacts import ModelOptions, identify
from sagedock.storage.s3 import users_storage
from support.checks import assert_row, checked, packed, verdicts
from support.files import write_tree


def examined(path, scratch):
    return examine(identify(path, users_storage()), None, ModelOptions(), scratch, users_storage())


@pytest.fixture
def look(tmp_path):
    return lambda path: verdicts(map(vars, examined(path, tmp_path / "scratch")[1]))


@pytest.mark.parametrize(
    ("names", "extra"),
    [
        (["model/model.pt", "model/code/inference.py"], "model"),
        (["opt/ml/model/model.pt"], "opt/ml/model"),
        (["my model/model.pt", "._my model", "__MACOSX/x", ".DS_Store"], "'my model'"),
        (["model/1/saved_model.pb", "model/code/inference.py"], "model"),
        (["model.pt", "weights/more.pt"], None),
        (["code/inference.py"], None),
        (["1/saved_model.pb", "1/variables/variables.index"], None),
        (["export/Servo/1/saved_model.pb"], None),
    ],
)
def test_an_extra_top_folder_is_named_with_the_command_that_mends_it(look, tmp_path, names, extra):
    row = look(packed(tmp_path, dict.fromkeys(names, "x")))["layout"]
    if extra:
        assert_row(row, "fail", "extra top folder", f"tar -czf model.tar.gz -C {extra} .")
    else:
        assert_row(row, "pass")


@pytest.mark.parametrize(
    ("folder", "status", "phrase"),
    [
        (".", "fail", "such as 1/"),
        ("export/v1", "fail", "such as export/v1/1/"),
        ("0001", "pass", "0001"),
        ("export/Servo/17", "pass", "export/Servo/17"),
    ],
)
def test_a_saved_model_needs_a_numbered_folder(look, tmp_path, folder, status, phrase):
    rows = look(packed(tmp_path, {f"{folder}/saved_model.pb": "x"}))
    assert_row(rows["saved-model"], status, phrase)


def test_an_archive_must_be_a_whole_gzipped_tar_with_a_model_in_it(look, tmp_path):
    whole = packed(tmp_path, {"model.pt": bytes(range(256)) * 100})
    assert_row(look(whole)["archive"], "pass")

    plain = tmp_path / "plain.tar.gz"
    with tarfile.open(plain, "w") as tar:
        tar.add(tmp_path / "packed/model.pt", "model.pt")
    zipped = shutil.make_archive(tmp_path / "zipped", "zip", tmp_path / "packed")
    for other in (plain, zipped):
        assert_row(look(other)["archive"], "fail", "only a gzipped tar")

    (tmp_path / "cut.tar.gz").write_bytes(whole.read_bytes()[:-30])
    assert_row(look(tmp_path / "cut.tar.gz")["archive"], "fail", "cut.tar.gz is not a whole")


@pytest.mark.parametrize(
    ("files", "phrase"), [({}, "holds no file"), ({"inner.tar.gz": "x"}, "only inner.tar.gz")]
)
def test_an_archive_with_no_model_fails(tmp_path, files, phrase):
    assert_row(checked(packed(tmp_path, files))["layout"], "fail", phrase)


def test_an_artifact_may_be_in_s3(look, tmp_path, bucket):
    bucket.upload_file(packed(tmp_path, {"top/model.pt": "x"}), "jobs/model.tar.gz")
    rows = look(f"s3://{bucket.name}/jobs/model.tar.gz")
    assert_row(rows["archive"], "pass")
    assert_row(rows["layout"], "fail", "top/")


@pytest.mark.parametrize(
    ("files", "framework"),
    [
        ({"1/saved_model.pb": "x"}, "tensorflow"),
        ({"code/inference.py": "from tensorflow import keras"}, "tensorflow"),
        ({"train.py": "import os\r\nimport chainer.links as L\r\n"}, "chainer"),
        ({"code/a.py": "import torch", "code/b.py": "import tensorflow"}, "pytorch"),
        ({"model.pt": "x"}, "pytorch"),
    ],
)
def test_the_framework_is_told_from_the_files(tmp_path, files, framework):
    contents, _ = examined(write_tree(tmp_path / "model", files), tmp_path)
    assert contents.guess_framework() == framework


def test_an_archive_is_judged_by_sagemakers_rules_and_not_by_our_unpackers(look, tmp_path):
    folder = write_tree(tmp_path / "packed", {"steps/5.pt": "x"})
    (folder / "model.pt").symlink_to("steps/5.pt")
    assert_row(look(packed(tmp_path, {}))["archive"], "fail", "model.pt is a symbolic link")
    assert_row(look(folder)["archive"], "warn", "tar --dereference")
    shutil.rmtree(tmp_path / "scratch")
    with tarfile.open(tmp_path / "absolute.tar.gz", "w:gz") as tar:
        tar.addfile(tarfile.TarInfo("/model.pt"))
    assert_row(look(tmp_path / "absolute.tar.gz")["archive"], "warn", "absolute name /model.pt")


def test_the_archivers_own_top_folder_passes(look, tmp_path):
    files = {"net/MAR-INF/MANIFEST.json": "{}", "net/handler.py": ""}
    assert_row(look(packed(tmp_path, files))["layout"], "pass", "inside net/")


@pytest.mark.parametrize(
    ("version", "status", "words"),
    [("0.24.1", "pass", "--framework-version 1.0-1"), ("1.1.3", "warn", "requirements.txt")],
)
def test_a_pickles_version_is_read_without_running_it(look, tmp_path, version, status, words):
    content = pickle.dumps([sys.exit, {"_sklearn_version": version}]).replace(b"sys", b"xyz")
    assert_row(look(packed(tmp_path, {"model.pkl": content}))["version"], status, version, words)


@pytest.mark.parametrize(
    ("version", "status", "words"),
    [("1.3.2", "pass", "pytorch --framework-version 2.1"), ("1.2.1", "warn", "Pin that version")],
)
def test_a_pickle_beside_a_network_is_judged_by_that_frameworks_rows(
    look, tmp_path, version, status, words
):
    files = {"scaler.pkl": pickle.dumps({"_sklearn_version": version})}
    files["code/inference.py"] = "import torch"
    assert_row(look(packed(tmp_path, files))["version"], status, words)
