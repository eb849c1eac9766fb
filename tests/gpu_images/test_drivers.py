"""Each kind of host, as a stand-in for its driver in the real image, with the real framework."""

import pytest

from support import nvidia
from support.containers import environment_options, output_of
from support.endpoints import PUPPET, ContainerEndpoint
from support.files import write_tree
from support.frameworks import FRAMEWORKS
from support.jobs import ContainerJob

OLD = {"version": "470.82.01", "cuda": 11040}
# Under the old driver, the image's real forward-compatibility libraries are tried, and find no GPU.
UNUSABLE = {
    "old driver": (OLD, "470.82.01 is too old"),
    "broken driver": ({"init": "803"}, "CUDA cannot start"),
    "no device": ({"gpus": 0}, "No GPU was found"),
    "old GPU": ({"capabilities": [3.7]}, "no kernels for compute capability 3.7"),
}
LOADED_DRIVER = """[
    __import__("ctypes").CDLL("libcuda.so.1"), os.environ.get("CUDA_VISIBLE_DEVICES", "every GPU"),
    open("/proc/self/maps").read().rpartition("libcuda.so.")[2].split()[0],
][1:]"""


def host(folder, **driver):
    """Docker's options for a host with this driver."""
    variables = nvidia.driver(folder, **driver)
    return [f"--volume={folder}/driver:{folder}/driver:ro", *environment_options(variables)]


def job(pair, folder, expression, options):
    files = {"train.py": f"import os; print('\\n', {expression})"}
    settings = {"sagemaker_program": "train.py"}
    return ContainerJob(pair["training"].name, folder, files, settings, options=options)


def endpoint(pair, folder, options):
    model = write_tree(folder / "model", {"code/inference.py": PUPPET})
    one_worker = {"SAGEMAKER_MODEL_SERVER_WORKERS": 1}
    return ContainerEndpoint(pair["inference"].name, model, one_worker, options=options)


def assert_both_give(pair, folder, options, expression, answer, notice):
    with job(pair, folder, expression, options) as training:
        assert training.run() == [0]
        assert training.leader.stdout().endswith(f" {answer}\n")
        assert training.leader.log().count(notice) == 1
    with endpoint(pair, folder, options) as serving:
        assert serving.ready().evaluate(expression).json() == answer
        assert serving.log().count(notice) == 1


@pytest.mark.parametrize("case", UNUSABLE)
def test_with_no_usable_gpu_the_framework_computes_on_the_cpu(framework, gpu_pair, tmp_path, case):
    driver, notice = UNUSABLE[case]
    expression = FRAMEWORKS[framework]["two-plus-three"]
    assert_both_give(gpu_pair, tmp_path, host(tmp_path, **driver), expression, 5.0, notice)


@pytest.mark.parametrize("framework", ["tensorflow"], indirect=True)
def test_left_alone_tensorflow_would_take_the_old_drivers_gpus(framework, gpu_pair, tmp_path):
    """So the stand-in is real enough for the test above to fail."""
    count = ["python", "-c", FRAMEWORKS[framework]["gpu"]["count"]]
    assert output_of(gpu_pair["inference"].name, count, host(tmp_path, **OLD)).count("2\n") == 1


def test_forward_compatibility_libraries_that_work_are_used(gpu_pair, tmp_path):
    nvidia.driver(tmp_path, "575.57.08", 12090, name="newer")
    options = [*host(tmp_path, **OLD), f"--volume={tmp_path}/newer:/opt/python/cuda-compat:ro"]
    with job(gpu_pair, tmp_path, LOADED_DRIVER, options) as training:
        assert training.run() == [0]
        assert "['every GPU', '575.57.08']" in training.leader.stdout()
        assert "forward-compatibility libraries are in use" in training.leader.log()


def test_a_gpu_newer_than_the_kernels_is_kept_with_a_warning(gpu_pair, tmp_path):
    with job(gpu_pair, tmp_path, LOADED_DRIVER, host(tmp_path, capabilities=[14.0])) as training:
        assert training.run() == [0]
        assert "['every GPU', '550.163.01']" in training.leader.stdout()
        assert "no kernels for compute capability 14.0" in training.leader.log()


def test_a_required_gpu_fails_the_job_and_the_endpoint(gpu_pair, tmp_path):
    options = [*host(tmp_path, **OLD), "--env=SAGEDOCK_REQUIRE_GPU=true"]
    with job(gpu_pair, tmp_path, "0", options) as training:
        assert training.run() == [1]
        assert "470.82.01 is too old" in training.leader.failure()
    with endpoint(gpu_pair, tmp_path, options) as serving:
        assert serving.wait() == 1
        assert "470.82.01 is too old" in serving.log()
