"""Code that is named and cannot be found never gives way to the default hooks in silence."""

import json

import pytest

from sagedock_contract.artifacts import MANIFEST
from sagedock_contract.errors import UserError
from sagedock_serving.handling.artifact import open_artifact
from sagedock_serving.settings import Settings
from support.files import write_tree

PROGRAM, DIRECTORY = "SAGEMAKER_PROGRAM", "SAGEMAKER_SUBMIT_DIRECTORY"
FROM_THE_SDK = {PROGRAM: "inference.py", DIRECTORY: "{}/model/code"}
MULTI_MODEL = {"SAGEMAKER_MULTI_MODEL": "true"}


@pytest.fixture
def program(tmp_path, monkeypatch):
    def find(variables, files=()):
        write_tree(tmp_path, {"model/model.pt": "", "source/train.py": "", **dict(files)})
        for name, value in {"SAGEMAKER_BASE_DIR": "{}", **variables}.items():
            monkeypatch.setenv(name, value.format(tmp_path))
        settings = Settings.from_environment()
        return open_artifact(tmp_path / "model", tmp_path / "scratch", settings).program

    return find


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({DIRECTORY: "{}/sorce"}, r"sorce\) does not exist"),
        ({DIRECTORY: "{}/sorce", **MULTI_MODEL}, r"sorce\) does not exist"),
        ({DIRECTORY: "file://{}/sorce"}, "There is no code at"),
        (FROM_THE_SDK, r"code\) does not exist"),
        ({PROGRAM: "inference.py"}, "'inference.py', which is not in"),
        ({PROGRAM: "inference.py", DIRECTORY: "{}/source"}, "scripts there: train.py"),
    ],
)
def test_it_is_an_error(program, variables, cause):
    with pytest.raises(UserError, match=cause):
        program(variables)


@pytest.mark.parametrize(
    ("variables", "files"),
    [
        (FROM_THE_SDK | MULTI_MODEL, {}),
        (FROM_THE_SDK, {f"model/{MANIFEST}": json.dumps({"model": {"handler": "own.py"}})}),
        ({DIRECTORY: "{}/source"}, {}),
    ],
)
def test_it_is_a_warning_where_the_model_may_need_no_script(program, caplog, variables, files):
    assert program(variables, files) is None
    assert "no script" in caplog.text


def test_the_sdks_blank_variables_name_nothing(program, caplog):
    assert program({PROGRAM: "", DIRECTORY: ""}) is None
    assert not caplog.text


def test_the_models_own_script_needs_no_submit_directory(program):
    assert program(FROM_THE_SDK, {"model/inference.py": ""}).name == "inference.py"
