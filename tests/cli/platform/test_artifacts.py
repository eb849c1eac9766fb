"""What PATH is taken to be, and which code goes with it."""

import pytest

from sagedock.platform.artifacts import Artifact, StoreListing, identify
from sagedock.storage.s3 import users_storage
from sagedock_contract.errors import UserError
from support.files import write_tree

JOB = ["job.json", "model.tar.gz", "output.tar.gz", "train.log"]


def folder_of(root, names):
    return write_tree(root, dict.fromkeys(names, ""))


@pytest.mark.parametrize("name", ["model.tar.gz", "net.mar", "MODEL.TGZ"])
def test_an_archive_is_one_artifact(tmp_path, name):
    path = folder_of(tmp_path, [name]) / name
    assert identify(path, users_storage()) == Artifact(str(path), packed=True)


def test_a_job_folder_is_its_model(tmp_path):
    found = identify(folder_of(tmp_path, JOB), users_storage())
    assert found == Artifact(f"{tmp_path}/model.tar.gz", packed=True, job=str(tmp_path))


@pytest.mark.parametrize(
    "names",
    [
        *(["weights.bin"], ["best.pth.tar"], ["1/x.pb"]),
        ["code/inference.py", "vocabulary.zip"],
        ["pytorch_model.bin", "vocab.zip"],
        ["pytorch_model.bin", "vocab.tar.gz"],
        ["net.ckpt", "vocab.zip"],
        ["train.py", "vocab.zip"],
    ],
)
def test_a_folder_with_a_model_is_an_unpacked_artifact(tmp_path, names):
    assert identify(folder_of(tmp_path, names), users_storage()) == Artifact(
        str(tmp_path), packed=False
    )


def test_a_store_counts_archives_in_subfolders_but_no_job_output(tmp_path):
    others = [
        "a.mar",
        "team/output.tar.gz",
        "labels.pkl",
        "client.py",
        ".trash/old.tar.gz",
        "._a.mar",
        "venv/pyvenv.cfg",
        "venv/lib/dateutil-zoneinfo.tar.gz",
    ]
    folder_of(tmp_path, [*others, *(f"jobs/1/{name}" for name in JOB)])
    assert identify(tmp_path, users_storage()).models == [
        "a.mar",
        "jobs/1/model.tar.gz",
        "team/output.tar.gz",
    ]


def test_an_empty_folder_is_a_store_that_awaits_its_archives(tmp_path):
    assert identify(tmp_path, users_storage()) == StoreListing(str(tmp_path), [])


def test_the_caller_can_settle_it(tmp_path):
    one = folder_of(tmp_path / "one", ["weights.zip"])
    many = folder_of(tmp_path / "many", ["code/a.tar.gz"])
    assert identify(one, users_storage(), store=False) == Artifact(str(one), packed=False)
    assert identify(many, users_storage(), store=True) == StoreListing(str(many), ["code/a.tar.gz"])


@pytest.mark.parametrize(
    ("path", "store", "message"),
    [
        ("absent", None, "There is nothing at"),
        ("model.pt", None, "give the model's folder"),
        ("model.tar.gz", True, "one file, not a store"),
        ("failed", None, "left no model.tar.gz"),
    ],
)
def test_what_cannot_be_served_is_explained(tmp_path, path, store, message):
    names = ["model.pt", "model.tar.gz", "failed/job.json", "failed/train.log"]
    with pytest.raises(UserError, match=message):
        identify(folder_of(tmp_path, names) / path, users_storage(), store)
