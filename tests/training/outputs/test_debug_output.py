"""sagedock_training.outputs.debug_output"""

import json
import os
from unittest import mock

import pytest

from sagedock_contract.paths import Layout
from sagedock_training.outputs.debug_output import debug_output
from support.files import write_tree

MARKER = "training_job_end.ts"


@pytest.fixture
def layout(tmp_path):
    with mock.patch.dict(os.environ):
        for name in ("SAGEMAKER_METRICS_DIRECTORY", "SMDEBUG_CONFIG_FILE_PATH"):
            os.environ.pop(name, None)
        yield Layout(tmp_path)


def test_a_job_with_no_hook_gets_no_trial(layout):
    with debug_output(layout):
        assert os.listdir(os.environ["SAGEMAKER_METRICS_DIRECTORY"]) == []
    assert not (layout.output / "tensors").exists()


def test_the_users_metrics_folder_stands(layout):
    os.environ["SAGEMAKER_METRICS_DIRECTORY"] = str(layout.base / "mine")
    with debug_output(layout):
        assert os.environ["SAGEMAKER_METRICS_DIRECTORY"] == str(layout.base / "mine")


@pytest.mark.parametrize(
    ("config", "trial"),
    [
        (None, "output/tensors"),
        ("{", "output/tensors"),
        (json.dumps({"LocalPath": None}), "output/tensors"),
        ("\ufeff" + json.dumps({"LocalPath": "/opt/ml/output/debug"}), "output/debug"),
        (json.dumps({"LocalPath": "saved"}), "code/saved"),
    ],
)
def test_the_marker_goes_where_the_hook_wrote_even_after_a_failure(layout, config, trial):
    write_tree(layout.config, {"debughookconfig.json": config} if config else {})

    def job():
        with debug_output(layout):
            write_tree(layout.base / trial, {"index/0.json": "{}"})
            raise RuntimeError

    with pytest.raises(RuntimeError):
        job()
    assert list(layout.base.rglob(MARKER)) == [layout.base / trial / MARKER]


def test_a_restarted_job_may_write_again_and_loses_nothing(layout):
    trial = write_tree(layout.output / "tensors", {MARKER: "", "claim.smd": "", "index/0.json": ""})
    with debug_output(layout):
        assert os.listdir(trial) == ["index"]
