"""Endpoints and transform jobs through plain boto3."""

import gzip
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from botocore.exceptions import ClientError

from support.service import BUCKET, SKLEARN, archive, refusal, saying, unique, waiting_for
from support.waiting import wait_until

SERVERLESS = {"MemorySizeInMB": 1024, "MaxConcurrency": 1}


@pytest.fixture(autouse=True)
def _no_endpoint_is_left(up):
    yield
    for each in up.sagemaker.list_endpoints()["Endpoints"]:
        up.sagemaker.delete_endpoint(EndpointName=each["EndpointName"])
    wait_until(lambda: not up.sagemaker.list_endpoints()["Endpoints"], "their deletion")


def variant(up, word, **more):
    return {"ModelName": up.model(up.container(saying(word))), **more}


def test_variants_by_weight_and_by_name(up):
    variants = [variant(up, name, VariantName=name, InitialVariantWeight=1) for name in "ab"]
    name = up.deploy(*variants)
    for each in variants:  # the endpoint has its own copies
        up.sagemaker.delete_model(ModelName=each["ModelName"])
    assert set(Counter(up.invoke(name) for _ in range(60))) == {"a", "b"}
    up.sagemaker.update_endpoint_weights_and_capacities(
        EndpointName=name, DesiredWeightsAndCapacities=[{"VariantName": "a", "DesiredWeight": 0}]
    )
    assert {up.invoke(name) for _ in range(30)} == {"b"}
    assert [v["CurrentWeight"] for v in up.describe("Endpoint", name)["ProductionVariants"]] == [
        0,
        1,
    ]
    runtime = up.client("sagemaker-runtime")
    answer = runtime.invoke_endpoint(
        EndpointName=name, Body="", TargetVariant="a", ContentType="text/csv"
    )
    assert (answer["InvokedProductionVariant"], answer["Body"].read()) == ("a", b"a")
    stream = runtime.invoke_endpoint_with_response_stream(
        EndpointName=name, Body="1", ContentType="text/csv"
    )
    assert b"".join(event["PayloadPart"]["Bytes"] for event in stream["Body"]) == b"1b"
    assert "one of: a, b" in refusal(up.invoke, endpoint=name, TargetVariant="c")
    assert "ValidationError" in refusal(up.invoke, endpoint=name, TargetContainerHostname="a")
    assert "not found" in refusal(up.invoke, endpoint="absent")
    guesser = up.new_client("sagemaker-runtime", secret="guessed")
    assert "SignatureDoesNotMatch" in refusal(guesser.invoke_endpoint, EndpointName=name, Body="")


def test_an_update_drops_no_request_and_one_that_fails_changes_nothing(up):
    name = up.deploy({"ModelName": up.model(up.container(saying("old", "time.sleep(0.05)")))})
    done = threading.Event()

    def call():
        answers = []
        while not done.is_set():
            answers.append(up.invoke(name))
        return [*answers, up.invoke(name)]

    def update(config):
        up.sagemaker.update_endpoint(EndpointName=name, EndpointConfigName=config)
        return up.settled("Endpoint", name, "InService")

    with ThreadPoolExecutor() as threads:
        callers = [threads.submit(call) for _ in range(4)]
        try:
            broken = update(up.config({"ModelName": up.model(up.container("import absent"))}))
            config = up.config(variant(up, "new"))
            updated = update(config)
        finally:
            done.set()
    assert "No module named 'absent'" in broken["FailureReason"]
    assert (updated["EndpointConfigName"], updated.get("FailureReason")) == (config, None)
    for caller in callers:
        assert caller.result() == sorted(caller.result(), reverse=True)
        assert set(caller.result()) == {"old", "new"}


def test_containers_in_series_and_by_name(up):
    containers = [
        up.container(
            saying("1", "body += os.environ['SAGEMAKER_BIND_TO_PORT']"), ContainerHostname="a"
        ),
        up.container(saying("2", "assert body[:3] != 'bad'"), ContainerHostname="b"),
    ]
    series = up.model(*containers)
    serial = up.deploy({"ModelName": series})
    assert up.invoke(serial, "x") == "x900012"
    assert "from container-2" in refusal(up.invoke, endpoint=serial, body="bad")
    direct = up.model(*containers, InferenceExecutionConfig={"Mode": "Direct"})
    name = up.deploy({"ModelName": direct})
    assert up.invoke(name, "x", TargetContainerHostname="b") == "x2"
    assert "one of: a, b" in refusal(up.invoke, endpoint=name)
    job = transform(up, series, up.put("series/in.csv", "x"))
    up.settled("TransformJob", job, "Completed")
    assert up.get(f"out/{job}/in.csv.out") == b"x900012"


def test_a_multi_model_endpoint_loads_on_first_use(up):
    handler = (
        "def model_fn(folder): return open(folder + '/word').read()\n"
        "def transform_fn(model, *_): return model, 'text/plain'"
    )
    code = up.put("shared/sourcedir.tar.gz", archive({"shared.py": handler}))
    container = {"Image": SKLEARN, "Mode": "MultiModel", "ModelDataUrl": f"s3://{BUCKET}/store/"}
    container["Environment"] = {
        "SAGEMAKER_PROGRAM": "shared.py",
        "SAGEMAKER_SUBMIT_DIRECTORY": code,
    }
    name = up.deploy({"ModelName": up.model(container)})
    for word in "abca":
        up.put(f"store/{word}.tar.gz", archive({"word": word}))
        assert up.invoke(name, TargetModel=f"{word}.tar.gz") == word
    assert any("a.tar.gz: hit" in line for line in up.lines(f"Endpoints/{name}"))
    assert "holds no model" in refusal(up.invoke, endpoint=name, TargetModel="d.tar.gz")
    assert "not a plain path" in refusal(up.invoke, endpoint=name, TargetModel="../a.tar.gz")


def test_a_serverless_endpoint_has_its_limits_and_a_container_that_ends_is_replaced(up):
    key = unique("go")
    on_request = (
        f"exec({waiting_for(key)!r}) if body == 'wait' else body == 'end' and os.kill(1, 15)"
    )
    files = "['/sys/fs/cgroup/memory.max', '/sys/fs/cgroup/memory/memory.limit_in_bytes']"
    limit = f"open(next(filter(os.path.exists, {files}))).read().strip()"
    model = up.model(up.container(saying("!", f"{on_request}; body = body or {limit}")))
    name = up.deploy({"ModelName": model, "ServerlessConfig": SERVERLESS})
    with ThreadPoolExecutor() as threads:
        slow = threads.submit(up.invoke, name, "wait")
        up.await_line("AllTraffic", "waiting", f"Endpoints/{name}")
        throttled = refusal(up.invoke, endpoint=name)
        up.put(key, "")
    assert (slow.result(), throttled[:19]) == ("wait!", "ThrottlingException")
    assert up.invoke(name) == f"{2**30}!"
    assert "larger than 4,194,304" in refusal(up.invoke, endpoint=name, body="x" * 5_000_000)
    up.invoke(name, "end")
    up.await_line("AllTraffic", "Restarting", f"Endpoints/{name}")

    def answer():
        with suppress(ClientError):
            return up.invoke(name, "back")

    assert wait_until(answer, "the new container") == "back!"


def test_an_asynchronous_endpoint_answers_in_s3(up):
    places = {"S3OutputPath": f"s3://{BUCKET}/answers", "S3FailurePath": f"s3://{BUCKET}/failures"}
    up.put("loose/code/inference.py", saying("!", "assert body != 'bad', 'refused'"))
    source = {"S3Uri": f"s3://{BUCKET}/loose/", "S3DataType": "S3Prefix", "CompressionType": "None"}
    model = up.model({"Image": SKLEARN, "ModelDataSource": {"S3DataSource": source}})
    name = up.deploy({"ModelName": model}, AsyncInferenceConfig={"OutputConfig": places})
    good, bad = (
        up.client("sagemaker-runtime").invoke_endpoint_async(
            EndpointName=name, InputLocation=up.put(f"asked/{body}", body), ContentType="text/csv"
        )
        for body in ("good", "bad")
    )
    wait_until(lambda: up.keys("answers/") and up.keys("failures/"), "both outcomes")
    assert up.get(good["OutputLocation"]) == b"good!"
    assert b"refused" in up.get(bad["FailureLocation"])
    assert "Use InvokeEndpointAsync" in refusal(up.invoke, endpoint=name)


def test_a_config_can_isolate_its_models(up):
    handler = saying("", "body = str('AWS_ENDPOINT_URL' in os.environ)")
    given = {"ModelName": up.model(up.container(handler))}
    assert up.invoke(up.deploy(given)) == "True"
    assert up.invoke(up.deploy(given, EnableNetworkIsolation=True)) == "False"


def test_a_model_that_cannot_load_fails_its_endpoint_with_the_reason(up):
    name = up.deploy({"ModelName": up.model(up.container("import absent"))}, expected="Failed")
    assert "No module named 'absent'" in up.describe("Endpoint", name)["FailureReason"]
    missing = {"Image": SKLEARN, "ModelDataUrl": f"s3://{BUCKET}/absent.tar.gz"}
    create = up.sagemaker.create_model
    assert "Could not find model data" in refusal(create, ModelName="a", PrimaryContainer=missing)


def transform(up, model, address, given=(), **more):
    name = unique("transform")
    source = {"S3DataSource": {"S3DataType": "S3Prefix", "S3Uri": address}}
    up.sagemaker.create_transform_job(
        TransformJobName=name,
        ModelName=model,
        TransformInput={"DataSource": source, "ContentType": "text/csv", **dict(given)},
        TransformOutput={"S3OutputPath": f"s3://{BUCKET}/out/{name}", **more.pop("output", {})},
        TransformResources={"InstanceType": "ml.m5.large", "InstanceCount": 1},
        **more,
    )
    return name


def test_a_transform_splits_filters_and_joins_and_names_what_failed(up):
    handler = (
        "import numpy, os\n"
        "def model_fn(folder): return int(os.environ['SCALE'])\n"
        "def predict_fn(rows, scale): return (numpy.atleast_2d(rows).sum(1) * scale).astype(int)"
    )
    model = up.model(up.container(handler))
    up.put("batch/deep/rows.csv.gz", gzip.compress(b"a,1,2\nb,3,4\n"))
    up.put("batch/bad.csv.gz", gzip.compress(b"c,1,oops\n"))
    job = transform(
        up,
        model,
        f"s3://{BUCKET}/batch/",
        {"SplitType": "Line", "CompressionType": "Gzip"},
        output={"AssembleWith": "Line", "Accept": "text/csv"},
        Environment={"SCALE": "10"},
        BatchStrategy="SingleRecord",
        DataProcessing={"InputFilter": "$[1:]", "JoinSource": "Input", "OutputFilter": "$[0,-1]"},
    )
    reason = up.settled("TransformJob", job, "Failed")["FailureReason"]
    assert "bad.csv.gz" in reason
    assert "oops" in reason
    assert up.keys(f"out/{job}/") == ["deep/rows.csv.gz.out"]
    assert up.get(f"out/{job}/deep/rows.csv.gz.out") == b"a,30\nb,70\n"
    assert any("Transformed 1 of 2" in line for line in up.lines("TransformJobs", job))


def test_a_transform_can_be_stopped(up):
    model = up.model(up.container(saying("", "print('begun', flush=True); time.sleep(600)")))
    job = transform(up, model, up.put("slow/row", "1"), {})
    up.await_line(job, "begun", "TransformJobs")
    up.sagemaker.stop_transform_job(TransformJobName=job)
    up.settled("TransformJob", job, "Stopped")
    assert up.keys(f"out/{job}/") == []
