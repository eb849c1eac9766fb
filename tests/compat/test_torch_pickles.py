"""What `torch.load` unpickles in a training job, and outside one."""

import shutil
import subprocess
from pathlib import Path

import pytest

from sagedock.images.catalogue import Image
from support.jobs import LocalJob

pytestmark = pytest.mark.slow

MAKE = """
import fractions, torch
torch.save(fractions.Fraction(1, 3), "own")
torch.save(fractions.Fraction(2, 7), "foreign")
torch.save(fractions.Fraction(2, 7), "old", _use_new_zipfile_serialization=False)
torch.save({"a": torch.ones(1)}, "weights")
try:
    torch.load("own")
except Exception as error:
    print(error)
"""
TWO_RANKS = {
    "sagemaker_torch_distributed_enabled": True,
    "sagemaker_mpi_num_of_processes_per_host": 2,
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return tmp_path_factory.mktemp("channel")


@pytest.fixture(scope="module")
def outside(runtime, files):
    """What a program says when `train` has not started it. This also writes the files."""
    command = [runtime.bin / "python", "-c", MAKE]
    return subprocess.check_output(command, cwd=files, env=runtime.environment, text=True)


@pytest.fixture(scope="module")
def ranks(runtime, files, outside, tmp_path_factory):
    program = (Path(__file__).with_name("programs") / "torch_loads.py").read_text()
    code = {"train.py": program, "brought": (files / "own").read_bytes()}
    with LocalJob(runtime, tmp_path_factory.mktemp("job"), code, TWO_RANKS, {"data": files}) as job:
        tree = job.leader.tree
        (tree / "code/pointer").symlink_to(tree / "input/data/data/foreign")
        (tree / "checkpoints").mkdir()
        shutil.copy(files / "own", tree / "checkpoints/earlier")
        assert job.run() == [0]
        return [job.leader.read_json(f"output/data/{rank}.json") for rank in range(2)]


def test_a_job_unpickles_its_own_files(ranks):
    for rank in ranks:
        assert rank["own"] == dict.fromkeys(rank["own"], "1/3")
        assert rank["own forms"] == ["4/3", "7/3", "10/3"]


def test_any_other_file_may_hold_only_weights(ranks):
    for rank in ranks:
        assert rank["foreign"] == dict.fromkeys(rank["foreign"], "refused")
        assert rank["weights"] == "{'a': tensor([1.])}"


def test_the_argument_and_torchs_variable_are_obeyed(ranks):
    assert ranks[0]["asked"] == ranks[0]["variable"] == ["2/7", "torch refused"]


def test_a_child_process_has_the_same_rule(ranks):
    assert ranks[0]["child"] == ["1/3", "1/3", "refused"]


def test_outside_a_job_the_training_image_has_torchs_default(outside):
    assert "Weights only load failed" in outside
    assert not [name for name in Image("pytorch", "training").environment if "WEIGHTS" in name]


def test_the_failure_reason_names_the_file_and_the_fix(runtime, files, outside, tmp_path):
    script = "import os, torch; torch.load(os.environ['SM_CHANNEL_DATA'] + '/foreign')"
    with LocalJob(runtime, tmp_path, {"train.py": script}, channels={"data": files}) as job:
        assert job.run() == [1]
        cause = job.leader.failure().splitlines()[0]
    assert "data/foreign" in cause
    assert "weights_only=False" in cause
