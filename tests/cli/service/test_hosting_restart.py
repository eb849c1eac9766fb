"""What endpoints and transform jobs owe when the service, or they, end early."""

import re

import pytest

from support.faults import small_disk
from support.hosting import OBEDIENT, plain_server
from support.service import BUCKET, REGISTRY, Up, archive, refusal, unique
from support.waiting import wait_until

IMAGE = f"{REGISTRY}/pytorch-inference:2.9"
ASYNC = {"OutputConfig": dict.fromkeys(("S3OutputPath", "S3FailurePath"), f"s3://{BUCKET}/answers")}


@pytest.fixture
def model(runtime, tmp_path):
    """Creates a model for which each request is a line of Python to run."""

    def model(up):
        container = {"Image": IMAGE, "ModelDataUrl": up.put("model.tar.gz", archive(OBEDIENT))}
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
        up.process.terminate()
        wait_until(lambda: "not found" in refusal(up.invoke, endpoint=endpoint), "the stop")
        up.interrupt()  # which cuts the grace short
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


def transform_request(model, address, output):
    source = {"S3DataSource": {"S3DataType": "S3Prefix", "S3Uri": address}}
    return {
        "ModelName": model,
        "TransformInput": {"DataSource": source},
        "TransformOutput": {"S3OutputPath": f"s3://{BUCKET}/{output}"},
        "TransformResources": {"InstanceType": "ml.m5.large", "InstanceCount": 1},
    }


def run_transform(up, model, address, expected):
    name = unique("transform")
    request = transform_request(model, address, "out")
    up.sagemaker.create_transform_job(TransformJobName=name, **request)
    return up.settled("TransformJob", name, expected).get("FailureReason")


def test_a_transform_that_a_pipeline_repeats_leaves_nothing_of_its_first_attempt(model, tmp_path):
    with Up(tmp_path, "--runner=process") as up:
        up.put("out/another's", "kept")
        up.put("in/a", "request.reply(1)")
        up.put("in/b", "request.reply(2)")
        up.put("in/c", "request.reply(3)")
        up.put("in/d", f"wait('{tmp_path}/gate'); request.reply(4)")
        request = transform_request(model(up), f"s3://{BUCKET}/in/", "out")
        execution = up.start_pipeline({"Name": "A", "Type": "Transform", "Arguments": request})
        wait_until(lambda: "a.out" in up.keys("out/"), "the first output")
        up.s3.delete_object(Bucket=BUCKET, Key="in/a")
        up.kill()
    (tmp_path / "gate").touch()
    with Up(tmp_path, "--runner=process") as up:
        up.settled("PipelineExecution", execution, "Succeeded")
        assert up.keys("out/") == ["another's", "b.out", "c.out", "d.out"]


def test_a_transform_names_a_full_disk_or_a_key_as_the_clients_error(model, tmp_path):
    with small_disk(tmp_path / "disk") as disk, Up(disk.path, "--runner=process") as up:
        name = model(up)
        large = up.put("large", "request.reply(bytes(5_000_000))")
        assert re.match("ClientError: .*disk is full", run_transform(up, name, large, "Failed"))
        for key in ("dots/a/../b", "both/a", "both/a/b", f"model/{'n' * 300}"):
            up.put(key, "request.reply(1)")
        source = {"S3Uri": f"s3://{BUCKET}/model/", "S3DataType": "S3Prefix"}
        data = {"S3DataSource": source | {"CompressionType": "None"}}
        unnameable = up.model({"Image": IMAGE, "ModelDataSource": data})
        failed = up.describe("Endpoint", up.deploy({"ModelName": unnameable}, expected="Failed"))
        assert re.match("ClientError: .*nnn", failed["FailureReason"])
        for folder, key in (("dots", "a/../b"), ("both", "both/a")):
            reason = run_transform(up, name, f"s3://{BUCKET}/{folder}/", "Failed")
            assert re.match(f"ClientError: .*{key}", reason)
