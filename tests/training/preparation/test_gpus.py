"""What `train` makes of the host's GPUs, with a stand-in for their driver."""

import os

import pytest

from support import nvidia

SHOW = """
import os, pathlib
pathlib.Path(os.environ["SM_MODEL_DIR"], os.environ.get("LOCAL_RANK", "alone")).touch()
print(os.environ["SM_NUM_GPUS"])
"""
TORCHRUN = {"sagemaker_torch_distributed_enabled": True}


def warnings(host):
    return [line for line in host.own_lines() if line.startswith("sagedock: warning: ")]


def nvidia_smi(folder, runtime):
    """The variables with which the toolkit finds a program that lists two GPUs."""
    program = folder / "nvidia-smi"
    program.write_text("#!/bin/sh\necho 'GPU 0: Tesla T4'; echo 'GPU 1: Tesla T4'\n")
    program.chmod(0o755)
    return {"PATH": f"{folder}{os.pathsep}{runtime.environment['PATH']}"}


def test_a_gpu_image_with_no_gpu_says_so_once_and_trains(run, tmp_path):
    host = run(SHOW, env=nvidia.cuda_runtime(tmp_path) | nvidia.no_driver(tmp_path))
    (warning,) = warnings(host)
    assert "runs on the CPU" in warning
    assert host.stdout() == "0\n"


def test_the_script_is_not_promised_gpus_that_an_old_driver_denies(run, runtime, tmp_path):
    old = nvidia.driver(tmp_path, "470.82.01", cuda=11040) | nvidia_smi(tmp_path, runtime)
    host = run(SHOW, env=nvidia.cuda_runtime(tmp_path) | old)
    (warning,) = warnings(host)
    assert "470.82.01 is too old" in warning
    assert host.stdout() == "0\n"


def test_the_script_is_not_promised_hidden_gpus(run, runtime, tmp_path):
    two = nvidia.driver(tmp_path) | nvidia_smi(tmp_path, runtime)
    assert run(SHOW, env=two | {"CUDA_VISIBLE_DEVICES": "1"}).stdout() == "1\n"


@pytest.mark.slow
def test_a_launcher_starts_a_process_for_each_gpu(run, tmp_path):
    three = nvidia.driver(tmp_path, gpus=4) | {"CUDA_VISIBLE_DEVICES": "0,2,3"}
    host = run(SHOW, TORCHRUN, env=nvidia.cuda_runtime(tmp_path) | three)
    assert sorted(os.listdir(host.tree / "model")) == ["0", "1", "2"]
    assert warnings(host) == []
