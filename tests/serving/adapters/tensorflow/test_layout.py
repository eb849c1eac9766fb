"""Where SavedModels are found, and what they are called."""

import pytest

from sagedock_contract.errors import UserError
from sagedock_serving.adapters.tensorflow.layout import DEFAULT_SETTING, default_model, find_models
from sagedock_serving.handling.artifact import open_artifact
from sagedock_serving.settings import Settings
from support.files import write_tree


def find(root, *folders):
    write_tree(root, {f"{folder}/saved_model.pb": b"" for folder in folders})
    return {
        name: {number: str(path.relative_to(root)) for number, path in versions.items()}
        for name, versions in find_models(root, "model").items()
    }


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        (["."], {"model": {1: "."}}),
        (["00000001", "10"], {"model": {1: "00000001", 10: "10"}}),
        (["export/Servo/1577836800"], {"Servo": {1577836800: "export/Servo/1577836800"}}),
        (["out/my net"], {"my net": {1: "out/my net"}}),
        (["a/1", "b/2"], {"a": {1: "a/1"}, "b": {2: "b/2"}}),
        (["1", "checkpoint", "."], {"model": {1: "1"}}),
        ([".", "assets/1", "code/1", ".ipynb_checkpoints/1", "__MACOSX/1"], {"model": {1: "."}}),
        (["temp-gauge", "temp-1577836800"], {"temp-gauge": {1: "temp-gauge"}}),
    ],
)
def test_unambiguous_layouts(tmp_path, folders, expected):
    assert find(tmp_path / "7", *folders) == expected


@pytest.mark.parametrize("folders", [["best", "last"], ["a/net/1", "b/net/2"], ["01", "1"]])
def test_ambiguous_layouts_are_listed(tmp_path, folders):
    with pytest.raises(UserError, match=f"to serve: {', '.join(folders)}. Keep one"):
        find(tmp_path, *folders)


def test_other_files_are_listed_when_there_is_no_saved_model(tmp_path):
    with pytest.raises(UserError, match="holds nothing"):
        find(tmp_path)
    write_tree(tmp_path, {"model.h5": b"", **{f"logs/{n:02}": b"" for n in range(29)}})
    with pytest.raises(UserError, match=r"holds model.h5, logs/00, .* and 10 more\. Export"):
        find(tmp_path)


def test_links_are_followed_but_not_round_in_circles(tmp_path):
    write_tree(tmp_path, {"elsewhere/saved_model.pbtxt": b"", "model/notes": b""})
    (tmp_path / "model/3").symlink_to("../elsewhere")
    (tmp_path / "model/again").symlink_to(".")
    assert find(tmp_path / "model") == {"model": {3: "3"}}


def test_the_default_among_several_is_never_guessed(monkeypatch):
    assert default_model(["a"]) == "a"
    assert default_model(["a", "b"]) is None
    monkeypatch.setenv(DEFAULT_SETTING, "b")
    assert default_model(["a", "b"]) == "b"
    assert default_model(["a"]) == "a"
    with pytest.raises(UserError, match="one of: a, c"):
        default_model(["a", "c"])


def test_an_endpoints_shared_script_may_be_in_s3(tmp_path, bucket, monkeypatch):
    for name in ("shared/inference.py", "shared/lib/helper.py", "shared-not/x.py"):
        bucket.put_object(Key=name, Body=b"")
    monkeypatch.setenv("SAGEMAKER_BASE_DIR", str(tmp_path))
    monkeypatch.setenv("SAGEDOCK_FRAMEWORK", "tensorflow")
    monkeypatch.setenv("SAGEMAKER_MULTI_MODEL", "true")
    monkeypatch.setenv("SAGEMAKER_MULTI_MODEL_UNIVERSAL_BUCKET", bucket.name)
    monkeypatch.setenv("SAGEMAKER_MULTI_MODEL_UNIVERSAL_PREFIX", "shared")
    (tmp_path / "one").mkdir()
    artifact = open_artifact(tmp_path / "one", tmp_path / "scratch", Settings.from_environment())
    assert (artifact.program.name, artifact.library.name) == ("inference.py", "lib")
    assert sorted(path.name for path in artifact.code.rglob("*.py")) == [
        "helper.py",
        "inference.py",
    ]
