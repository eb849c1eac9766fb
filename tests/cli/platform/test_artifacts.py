"""What PATH is taken to be, and what a TargetModel may name."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sagedock.platform.artifacts import Artifact, StoreListing, identify
from sagedock.platform.endpoints.errors import ValidationError
from sagedock.platform.endpoints.stores import FolderStore, model_name
from sagedock_contract.errors import UserError
from support.files import write_tree
from support.hosting import write_archive

JOB = ["job.json", "model.tar.gz", "output.tar.gz", "train.log"]


def folder_of(root, names):
    return write_tree(root, dict.fromkeys(names, ""))


@pytest.mark.parametrize("name", ["model.tar.gz", "net.mar", "MODEL.TGZ"])
def test_an_archive_is_one_artifact(tmp_path, name):
    path = folder_of(tmp_path, [name]) / name
    assert identify(path) == Artifact(str(path), packed=True)


def test_a_job_folder_is_its_model(tmp_path):
    assert identify(folder_of(tmp_path, JOB)) == Artifact(f"{tmp_path}/model.tar.gz", packed=True)


@pytest.mark.parametrize(
    "names",
    [["weights.bin"], ["code/inference.py", "vocabulary.zip"], ["best.pth.tar"], ["1/x.pb"]],
)
def test_a_folder_with_a_model_is_an_unpacked_artifact(tmp_path, names):
    assert identify(folder_of(tmp_path, names)) == Artifact(str(tmp_path), packed=False)


def test_a_store_counts_archives_in_subfolders_but_no_job_output(tmp_path):
    others = ["a.mar", "team/output.tar.gz", "labels.pkl", ".trash/old.tar.gz", "._a.mar"]
    folder_of(tmp_path, [*others, *(f"jobs/1/{name}" for name in JOB)])
    assert identify(tmp_path).models == ["a.mar", "jobs/1/model.tar.gz", "team/output.tar.gz"]


def test_an_empty_folder_is_a_store_that_awaits_its_archives(tmp_path):
    assert identify(tmp_path) == StoreListing(str(tmp_path), [])


def test_the_caller_can_settle_it(tmp_path):
    one = folder_of(tmp_path / "one", ["weights.zip"])
    many = folder_of(tmp_path / "many", ["code/a.tar.gz"])
    assert identify(one, store=False) == Artifact(str(one), packed=False)
    assert identify(many, store=True) == StoreListing(str(many), ["code/a.tar.gz"])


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
        identify(folder_of(tmp_path, names) / path, store)


@given(st.lists(st.sampled_from(["..", ".", "", "a", "a b", "%2e%2e", "\\", "\0", "x.mar"])))
def test_a_target_model_is_refused_or_stays_inside(parts):
    try:
        name = model_name("/".join([*parts, "m.tar.gz"]))
    except ValidationError:
        assert ".." in parts or "\0" in parts
    else:
        assert (Path("/no/such/store") / name).resolve().is_relative_to("/no/such/store")
        assert model_name(name) == name


def test_links_are_followed_only_inside_the_store(tmp_path):
    root = tmp_path / "store"
    write_archive(root / "v2.tar.gz", {"word": "inside"})
    write_archive(tmp_path / "store-private/m.tar.gz", {"word": "outside"})
    (root / "latest.tar.gz").symlink_to("v2.tar.gz")
    (root / "file.tar.gz").symlink_to(tmp_path / "store-private/m.tar.gz")
    (root / "folder").symlink_to(tmp_path / "store-private")

    FolderStore(root).fetch("latest.tar.gz", tmp_path / "latest")
    assert (tmp_path / "latest/word").read_text() == "inside"
    for name in ("file.tar.gz", "folder/m.tar.gz"):
        with pytest.raises(ValidationError, match="link out of the store"):
            FolderStore(root).fetch(name, tmp_path / "other")
    assert not (tmp_path / "other").exists()
