import json
import os
import subprocess
import sys

import pytest

from sagedock_contract.errors import UserError
from support import nvidia

ASK = """
import json, os, sys
from sagedock_contract.runtime import gpus
sys.base_prefix = os.environ["PREFIX"]
notice = " ".join(gpus.prepare()) or None
print(json.dumps([notice, gpus.count(), dict(os.environ), open("/proc/self/maps").read()]))
"""
OLD = {"version": "470.82.01", "cuda": 11040}


def prepared(variables):
    """The notices, the count and the children's variables. The asker must not load the driver."""
    inherited = {k: v for k, v in os.environ.items() if k != "CUDA_VISIBLE_DEVICES"}
    row = {"SAGEDOCK_FRAMEWORK": "tensorflow", "SAGEDOCK_ROW": "gpu"}
    environment = inherited | row | {"PREFIX": os.devnull} | variables
    done = subprocess.run([sys.executable, "-c", ASK], env=environment, capture_output=True)
    if done.returncode:
        raise UserError(done.stderr.decode().splitlines()[-1])
    *outcome, maps = json.loads(done.stdout)
    assert "libcuda" not in maps
    return outcome


def ask(variables):
    notice, count, children = prepared(variables)
    assert (children.get("CUDA_VISIBLE_DEVICES") == "-1") == ("runs on the CPU" in str(notice))
    return notice, count


@pytest.fixture
def gpu_image(tmp_path):
    return nvidia.cuda_runtime(tmp_path) | {"PREFIX": str(tmp_path)}


def test_a_cpu_image_says_nothing_whatever_the_driver(tmp_path):
    assert ask(nvidia.driver(tmp_path, "470.82.01", cuda=11040, gpus=0)) == (None, 0)


def test_the_oldest_driver_of_the_same_cuda_is_enough(tmp_path, gpu_image):
    assert ask(gpu_image | nvidia.driver(tmp_path, "525.60.13", cuda=12000, gpus=4)) == (None, 4)


@pytest.mark.parametrize("host", [nvidia.no_driver, lambda path: nvidia.driver(path, gpus=0)])
def test_with_no_gpu_it_runs_on_the_cpu(tmp_path, gpu_image, host):
    notice, count = ask(gpu_image | host(tmp_path))
    assert notice.startswith("No GPU was found, so this GPU image runs on the CPU.")
    assert count == 0


def test_only_visible_gpus_count(tmp_path, gpu_image):
    host = gpu_image | nvidia.driver(tmp_path, gpus=4)
    assert ask(host | {"CUDA_VISIBLE_DEVICES": "1,3"}) == (None, 2)
    assert "CUDA_VISIBLE_DEVICES='7'" in ask(host | {"CUDA_VISIBLE_DEVICES": "7"})[0]


@pytest.mark.parametrize(
    ("runtime", "version", "cuda", "words"),
    [
        (
            "_cu12-12.8.90",
            "470.82.01",
            11040,
            ["CUDA 11.4", "driver 525", "-gpu-3-1", "batch-gpu-535"],
        ),
        ("-13.0.96", "550.163.01", 12040, ["CUDA 12.4", "driver 580", "inference-gpu-4-1"]),
        ("-14.0.1", "580.65", 13000, ["CUDA 13.0", "CUDA 14 needs a newer driver"]),
    ],
)
def test_an_old_driver_is_named_with_the_fix(tmp_path, runtime, version, cuda, words):
    nvidia.cuda_runtime(tmp_path, "nvidia_cuda_runtime_cu11-11.8.89")  # left by an upgrade
    image = nvidia.cuda_runtime(tmp_path, f"nvidia_cuda_runtime{runtime}")
    notice, count = ask(image | nvidia.driver(tmp_path, version, cuda))
    assert f"driver {version} is too old" in notice
    assert [word for word in words if word not in notice] == []
    assert count == 0


@pytest.mark.parametrize(
    ("init", "reason"),
    [
        ("803", "SYSTEM_DRIVER_MISMATCH"),
        ("999", "error 999"),
        ("abort(), 0", "exited with code -6"),
    ],
)
def test_a_broken_driver_is_not_taken_for_a_missing_gpu(tmp_path, gpu_image, init, reason):
    notice, count = ask(gpu_image | nvidia.driver(tmp_path, init=init))
    assert notice.startswith("CUDA cannot start")
    assert reason in notice
    assert count == 0


def test_forward_compatibility_libraries_are_kept_if_they_work(tmp_path, gpu_image):
    host = nvidia.driver(tmp_path, **OLD)
    newer = nvidia.driver(tmp_path, "575.57.08", 12090, name="cuda-compat")
    notice, count, children = prepared(gpu_image | host)
    assert "470.82.01 is older" in notice
    assert count == 2
    assert children["LD_LIBRARY_PATH"] == f"{newer['LD_LIBRARY_PATH']}:{host['LD_LIBRARY_PATH']}"


@pytest.mark.parametrize(
    ("host", "init", "gpus"),
    [(OLD, "803", 0), (OLD, "100", 0), (OLD, "abort(), 0", 0), ({}, "0", 2)],
    ids=["refused", "no device", "crash", "not needed"],
)
def test_they_are_left_out_otherwise(tmp_path, gpu_image, host, init, gpus):
    host = nvidia.driver(tmp_path, **host)
    nvidia.driver(tmp_path, "575.57.08", 12090, init=init, name="cuda-compat")
    _, count, children = prepared(gpu_image | host)
    assert (count, children["LD_LIBRARY_PATH"]) == (gpus, host["LD_LIBRARY_PATH"])


@pytest.mark.parametrize(
    ("capabilities", "words", "visible"),
    [
        ([3.7], "no kernels for compute capability 3.7 (it needs 7.0)", "-1"),
        ([6.1, 8.6], "6.1 (it needs 7.0), so that GPU is hidden", "1"),
        ([10.0], "no kernels for compute capability 10.0", None),
    ],
)
def test_a_gpu_with_no_kernels_is_named(tmp_path, gpu_image, capabilities, words, visible):
    notice, _, children = prepared(gpu_image | nvidia.driver(tmp_path, capabilities=capabilities))
    assert words in notice
    assert children.get("CUDA_VISIBLE_DEVICES") == visible


@pytest.mark.parametrize(
    ("host", "words"),
    [(OLD, "too old"), ({"gpus": 0}, "No GPU"), ({"capabilities": [3.7]}, "no kernels")],
)
def test_a_required_gpu_that_is_not_usable_is_an_error(tmp_path, gpu_image, host, words):
    required = {"SAGEDOCK_REQUIRE_GPU": "true"}
    with pytest.raises(UserError, match=f"{words}.*SAGEDOCK_REQUIRE_GPU is set"):
        ask(gpu_image | nvidia.driver(tmp_path, **host) | required)
    assert ask(gpu_image | nvidia.driver(tmp_path, name="good") | required) == (None, 2)
    with pytest.raises(UserError, match="this image has no CUDA"):
        ask(required)


@pytest.mark.parametrize("host", [OLD, {"capabilities": [3.7]}])
def test_code_that_brings_its_own_cuda_can_keep_the_gpus(tmp_path, gpu_image, host):
    unchecked = {"SAGEDOCK_CHECK_GPU": "false"}
    assert ask(gpu_image | nvidia.driver(tmp_path, **host) | unchecked) == (None, 2)
