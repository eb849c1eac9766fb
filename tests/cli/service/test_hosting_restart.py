"""What endpoints and transform jobs owe when the service, or they, end early."""

import pytest

from support.hosting import OBEDIENT, plain_server
from support.service import BUCKET, REGISTRY, Up, archive
from support.waiting import wait_until

ASYNC = {"OutputConfig": {"S3OutputPath": f"s3://{BUCKET}/answers"}}


@pytest.fixture
def model(runtime, tmp_path):
    """Creates a model for which each request is a line of Python to run."""

    def model(up):
        container = {"Image": f"{REGISTRY}/pytorch-inference:2.6"}
        container["ModelDataUrl"] = up.put("model.tar.gz", archive(OBEDIENT))
        return up.model(container | {"Environment": plain_server(tmp_path / "bin")})

    return model


def accept(up, endpoint, gate, count=6):
    """Four of these run at once, and the rest wait."""
    return [
        up.client("sagemaker-runtime").invoke_endpoint_async(
            EndpointName=endpoint,
            InputLocation=up.put(f"in/{number}", f"wait('{gate}'); request.reply({number})"),
        )
        for number in range(count)
    ]


def outcomes(up):
    return {f"s3://{BUCKET}/answers/{key}" for key in up.keys("answers/")}


def test_accepted_calls_are_answered_after_a_kill_and_after_a_stop(model, tmp_path):
    with Up(tmp_path, "--runner=process") as up:
        endpoint = up.deploy({"ModelName": model(up)}, AsyncInferenceConfig=ASYNC)
        calls = accept(up, endpoint, tmp_path / "gate")
        wait_until((tmp_path / "gate.entered").exists, "the first call")
        up.kill()
    (tmp_path / "gate.entered").unlink()
    with Up(tmp_path, "--runner=process") as up:
        wait_until((tmp_path / "gate.entered").exists, "the first call again")
        up.interrupt()
        up.await_log("Ctrl-C again")
        up.interrupt()
        up.wait()
    (tmp_path / "gate").touch()
    with Up(tmp_path, "--runner=process") as up:
        up.settled("Endpoint", endpoint, "InService")
        up.sagemaker.delete_endpoint(EndpointName=endpoint)
        wait_until(lambda: not up.sagemaker.list_endpoints()["Endpoints"], "its deletion")
        assert outcomes(up) == {each["OutputLocation"] for each in calls}
        assert b"".join(up.get(each["OutputLocation"]) for each in calls) == b"012345"
    assert not list((up.home / "invocations").iterdir())


@pytest.mark.parametrize("cause", ["it is deleted", "its model has gone"])
def test_calls_fail_if_their_endpoint_does_not_come_back(model, tmp_path, cause):
    with Up(tmp_path, "--runner=process") as up:
        endpoint = up.deploy({"ModelName": model(up)}, AsyncInferenceConfig=ASYNC)
        calls = accept(up, endpoint, tmp_path / "never")
        if cause == "it is deleted":
            up.sagemaker.delete_endpoint(EndpointName=endpoint)
        else:
            up.s3.delete_object(Bucket=BUCKET, Key="model.tar.gz")
        up.kill()
    with Up(tmp_path, "--runner=process") as up:

        def has_ended():
            listed = up.sagemaker.list_endpoints()["Endpoints"]
            return all(each["EndpointStatus"] == "Failed" for each in listed)

        wait_until(has_ended, "its end")
        assert outcomes(up) == {each["FailureLocation"] for each in calls}
        assert b"stopped" in up.get(calls[0]["FailureLocation"])
