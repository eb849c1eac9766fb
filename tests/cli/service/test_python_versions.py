"""Code that the SDK pickled on another Python is refused, with the reason."""

import pytest

from sagedock.images.catalogue import Image
from sagedock.service.errors import ServiceError
from sagedock.service.sagemaker import python_versions
from sagedock.service.sagemaker.images import Placement
from sagedock.storage.s3 import Storage
from support.service import SKLEARN, archive, refusal, unique

BYTECODE = b"\x80\x05\x8c\x0d_builtin_type\x94\x93\x94\x8c\x08CodeType\x94"
OLD = Image("tabular", "training", version="1.0")


def remote_job(version, *arguments, **more):
    algorithm = {
        "TrainingImage": SKLEARN,
        "TrainingInputMode": "File",
        "ContainerEntrypoint": ["/bin/bash", "job_driver.sh"],
        "ContainerArguments": ["--client_python_version", version, *arguments],
    }
    return {"AlgorithmSpecification": algorithm, **more}


@pytest.mark.parametrize(("version", "has_a_row"), [("3.12", True), ("3.9", False)])
def test_a_remote_function_from_another_python_is_refused(idle, version, has_a_row):
    request = idle.training_request("pass", TrainingJobName=unique("job")) | remote_job(version)
    message = refusal(idle.sagemaker.create_training_job, **request)
    assert f"pickled by Python {version}" in message
    assert "stands in for sagemaker-scikit-learn:1.0-1" in message
    assert "Run the launcher on Python 3.10" in message
    assert ("--current-versions" in message) == has_a_row


@pytest.mark.parametrize(
    ("job", "image"),
    [
        (remote_job("3.10"), OLD.name),
        (remote_job("3.9", "--job_conda_env", "mine"), OLD.name),
        (remote_job("3.9", Environment={"SAGEMAKER_JOB_CONDA_ENV": "mine"}), OLD.name),
        (remote_job("3.9"), "built-on-ours"),
    ],
)
def test_a_remote_function_that_may_run_is_let_through(job, image):
    python_versions.check_remote_function(job, Placement(image, OLD))
    with pytest.raises(ServiceError):
        python_versions.check_remote_function(remote_job("3.9"), Placement(OLD.name, OLD))


def test_an_endpoint_with_bytecode_of_another_python_fails_and_says_why(idle):
    data = idle.put(unique("serve"), archive({"./code/serve.pkl": BYTECODE}))
    container = {"Image": SKLEARN, "ModelDataUrl": data, "Environment": {"LOCAL_PYTHON": "3.11.7"}}
    name = idle.deploy({"ModelName": idle.model(container)}, expected="Failed")
    reason = idle.describe("Endpoint", name)["FailureReason"]
    assert "code/serve.pkl cannot run. It was pickled by Python 3.11" in reason


@pytest.mark.parametrize(
    ("version", "content", "is_refused"),
    [
        ("3.11.7", archive({"code/serve.pkl": bytes(2**20 - 25) + BYTECODE}), True),
        ("3.10.2", archive({"code/serve.pkl": BYTECODE}), False),
        ("3.11.7", archive({"code/serve.pkl": b"\x80\x05K\x07."}), False),
        ("3.11.7", archive({"other.pkl": BYTECODE}), False),
        ("3.11.7", b"no archive", False),
        ("", archive({"code/serve.pkl": BYTECODE}), False),
    ],
    ids=["across chunks", "same Python", "only data", "another file", "damaged", "no builder"],
)
def test_only_bytecode_of_another_python_stops_a_model(idle, version, content, is_refused):
    address, placement = idle.put(unique("serve"), content), Placement(OLD.name, OLD)
    arguments = Storage(lambda: idle.s3), {"LOCAL_PYTHON": version}, address, True, placement
    if is_refused:
        with pytest.raises(ServiceError, match="Run the launcher on Python"):
            python_versions.check_built_model(*arguments)
    else:
        python_versions.check_built_model(*arguments)
