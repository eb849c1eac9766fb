"""Data capture, and what else a running endpoint or transform must do as on AWS."""

import base64
import csv
import json
import re
import uuid
from datetime import UTC

import boto3
import pytest

import sagedock
from sagedock.containers import quotas
from support.hosting import OBEDIENT, plain_server
from support.service import BUCKET, REGISTRY, Up, archive, refusal, unique
from support.waiting import wait_until

IMAGE = f"{REGISTRY}/pytorch-inference:2.9"
HTTPS = f"https://{BUCKET}.s3.us-east-1.amazonaws.com"
ECHO = """
def answer(request, body):
    status, kind = 400 if body == b"bad" else 200, request.headers["Content-Type"]
    request.reply(body.upper(), status, {"Content-Type": kind + "; charset=utf-8"})
"""
SERVERLESS = {"MemorySizeInMB": 1024, "MaxConcurrency": 1}


@pytest.fixture
def model(runtime, tmp_path):
    def model(up, files=None):
        up.put(key := unique("model"), archive(files or {"answer.py": ECHO}))
        container = {"Image": IMAGE, "ModelDataUrl": f"{HTTPS}/{key}"}
        return up.model(container | {"Environment": plain_server(tmp_path / "bin")})

    return model


def capturing(*modes, **more):
    config = {"InitialSamplingPercentage": 100, "DestinationS3Uri": f"s3://{BUCKET}/captured"}
    config["CaptureOptions"] = [{"CaptureMode": mode} for mode in modes]
    return {"DataCaptureConfig": config | more}


def captured(up, endpoint):
    prefix = f"captured/{endpoint}/"
    texts = (up.get(prefix + key) for key in up.keys(prefix))
    return [json.loads(line) for text in texts for line in text.splitlines()]


def delete(up, endpoint):
    up.sagemaker.delete_endpoint(EndpointName=endpoint)
    listing = up.sagemaker.list_endpoints
    wait_until(lambda: not listing(NameContains=endpoint)["Endpoints"], "its deletion")


def update(up, endpoint, config, **more):
    up.sagemaker.update_endpoint(EndpointName=endpoint, EndpointConfigName=config, **more)
    return up.settled("Endpoint", endpoint, "InService")


def test_an_endpoint_writes_sagemakers_records(idle, model):
    types = {"CsvContentTypes": ["text/csv"], "JsonContentTypes": ["application/json"]}
    variant = {"ModelName": model(idle)}
    name = idle.deploy(variant, **capturing("Input", "Output", CaptureContentTypeHeader=types))
    summary = idle.describe("Endpoint", name)["DataCaptureConfig"]
    assert (summary["CaptureStatus"], summary["CurrentSamplingPercentage"]) == ("Started", 100)
    idle.invoke(name, "a,é\n", InferenceId="first", CustomAttributes="k=v")
    idle.invoke(name, '{"a": 1}', ContentType="application/json")
    idle.invoke(name, "a", ContentType="text/plain")
    assert "ModelError" in refusal(idle.invoke, endpoint=name, body="bad")
    idle.client("sagemaker-runtime").invoke_endpoint(
        EndpointName=name, Body=b"\xff", ContentType="text/csv"
    )
    wait_until(lambda: len(captured(idle, name)) == 4, "the files")
    first, *others = captured(idle, name)
    metadata = first.pop("eventMetadata")
    assert first == {
        "captureData": {
            "endpointInput": {
                "observedContentType": "text/csv",
                "mode": "INPUT",
                "data": "a,é\n",
                "encoding": "CSV",
            },
            "endpointOutput": {
                "observedContentType": "text/csv; charset=utf-8",
                "mode": "OUTPUT",
                "data": "A,é\n",
                "encoding": "CSV",
            },
        },
        "eventVersion": "0",
    }
    assert uuid.UUID(metadata.pop("eventId"))
    time = re.fullmatch(r"(\d{4})-(..)-(..)T(..):(..):(..)Z", metadata.pop("inferenceTime"))
    assert metadata == {"inferenceId": "first", "customAttributes": ["k=v"]}
    path = r"AllTraffic/{}/{}/{}/{}/{}-{}-\d\d\d-[-0-9a-f]+\.jsonl".format(*time.groups())
    assert re.fullmatch(path, idle.keys(f"captured/{name}/")[0])
    inputs = [each["captureData"]["endpointInput"] for each in others]
    expected = [("JSON", '{"a": 1}'), ("BASE64", "YQ=="), ("BASE64", "/w==")]
    assert [(each["encoding"], each["data"]) for each in inputs] == expected

    idle.invoke(name, "last")
    stopped = update(idle, name, idle.config(variant, **capturing("Input", EnableCapture=False)))
    assert stopped["DataCaptureConfig"]["CaptureStatus"] == "Stopped"
    idle.invoke(name, "unseen")
    assert "DataCaptureConfig" not in update(idle, name, idle.config(variant))
    # The order in which AWS's examples clean up.
    listed = idle.sagemaker.list_monitoring_schedules(EndpointName=name)
    assert listed["MonitoringScheduleSummaries"] == []
    delete(idle, name)
    logs, group = idle.client("logs"), f"/aws/sagemaker/Endpoints/{name}"
    logs.delete_log_group(logGroupName=group)
    assert logs.describe_log_groups(logGroupNamePrefix=group)["logGroups"] == []
    assert len(captured(idle, name)) == 5


def test_what_is_captured_is_stored_when_the_service_or_the_endpoint_ends(model, tmp_path):
    with Up(tmp_path, "--runner=process") as up:
        name = up.deploy({"ModelName": model(up)}, **capturing("InputAndOutput"))
        up.invoke(name, "a")
    with Up(tmp_path, "--runner=process") as up:
        up.settled("Endpoint", name, "InService")
        up.invoke(name, "b")
        delete(up, name)
        parts = [part for each in captured(up, name) for part in each["captureData"].values()]
    assert [base64.b64decode(each["data"]) for each in parts] == [b"a", b"A", b"b", b"B"]


def test_an_update_retains_properties_if_asked_and_needs_the_current_config(idle, model):
    client, variant = idle.sagemaker, {"ModelName": model(idle)}
    name = idle.deploy(variant)

    def properties(record):
        [only] = record["ProductionVariants"]
        return only["CurrentWeight"], only["CurrentInstanceCount"]

    def adjust(**wanted):
        client.update_endpoint_weights_and_capacities(
            EndpointName=name, DesiredWeightsAndCapacities=[{"VariantName": "AllTraffic", **wanted}]
        )

    adjust(DesiredWeight=5, DesiredInstanceCount=3)
    assert "not serverless" in refusal(adjust, ServerlessUpdateConfig={"MaxConcurrency": 2})
    retain = {"RetainAllVariantProperties": True}
    assert properties(update(idle, name, idle.config(variant), **retain)) == (5, 3)
    retain["ExcludeRetainedVariantProperties"] = [{"VariantPropertyType": "DesiredWeight"}]
    current = idle.config(variant)
    assert properties(update(idle, name, current, **retain)) == (1, 3)
    serverless = idle.config(variant | {"ServerlessConfig": SERVERLESS})
    assert "cannot become serverless" in refusal(lambda: update(idle, name, serverless))
    assert "that config already" in refusal(lambda: update(idle, name, current))
    client.delete_endpoint_config(EndpointConfigName=current)
    assert current in refusal(lambda: update(idle, name, idle.config(variant)))
    delete(idle, name)


def test_an_update_cannot_retain_only_weights_of_zero(idle, model):
    unused = {"ModelName": model(idle), "VariantName": "a"}
    name = idle.deploy(unused | {"InitialVariantWeight": 0}, unused | {"VariantName": "b"})
    retain = {"RetainAllVariantProperties": True}
    assert "all be 0" in refusal(lambda: update(idle, name, idle.config(unused), **retain))
    delete(idle, name)


def test_a_variant_has_its_own_time_to_start(runtime, tmp_path, monkeypatch):
    monkeypatch.setattr(quotas, "STARTUP_SECONDS", 0.2)
    monkeypatch.setattr(quotas, "SERVERLESS_STARTUP_SECONDS", 0.3)
    instance = {"InstanceType": "ml.m5.large", "InitialInstanceCount": 1}
    variants = {
        "within 0.2 s": instance,
        "within 0.3 s": {"ServerlessConfig": SERVERLESS},
        "InService": instance | {"ContainerStartupHealthCheckTimeoutInSeconds": 60},
    }
    with sagedock.Service(runner="process"):
        client, s3 = boto3.client("sagemaker"), boto3.client("s3")
        s3.create_bucket(Bucket=BUCKET)
        s3.put_object(Bucket=BUCKET, Key="slow", Body=archive({"answer.py": "time.sleep(2)"}))
        container = {"Image": IMAGE, "ModelDataUrl": f"s3://{BUCKET}/slow"}
        container["Environment"] = plain_server(tmp_path)
        client.create_model(ModelName="slow", PrimaryContainer=container)
        for outcome, given in variants.items():
            name, variant = unique("e"), given | {"VariantName": "a", "ModelName": "slow"}
            client.create_endpoint_config(EndpointConfigName=name, ProductionVariants=[variant])
            client.create_endpoint(EndpointName=name, EndpointConfigName=name)
            wait_until(
                lambda: not client.list_endpoints(StatusEquals="Creating")["Endpoints"], "it"
            )
            record = client.describe_endpoint(EndpointName=name)
            assert outcome in record.get("FailureReason", record["EndpointStatus"])


def test_a_serverless_endpoints_concurrency_can_be_raised(idle, model, tmp_path):
    name = idle.deploy({"ModelName": model(idle, OBEDIENT), "ServerlessConfig": SERVERLESS})
    slow = idle.client("sagemaker-runtime").invoke_endpoint_with_response_stream(
        EndpointName=name,
        Body="request.begin(200, {'Transfer-Encoding': 'chunked'}); request.chunk(b'1'); "
        f"wait('{tmp_path}/gate'); request.chunk(b'')",
    )
    assert "Throttling" in refusal(idle.invoke, endpoint=name, body="request.reply(1)")
    wanted = {"VariantName": "AllTraffic", "ServerlessUpdateConfig": {"MaxConcurrency": 2}}
    idle.sagemaker.update_endpoint_weights_and_capacities(
        EndpointName=name, DesiredWeightsAndCapacities=[wanted]
    )
    assert idle.invoke(name, "request.reply(1)") == "1"
    (tmp_path / "gate").touch()
    list(slow["Body"])
    delete(idle, name)


def test_with_no_failure_path_only_the_log_tells_of_a_failure(idle, model):
    places = {"OutputConfig": {"S3OutputPath": f"{HTTPS}/answers"}}
    name = idle.deploy({"ModelName": model(idle)}, AsyncInferenceConfig=places)
    reply = idle.client("sagemaker-runtime").invoke_endpoint_async(
        EndpointName=name, InputLocation=idle.put("bad", "bad"), ContentType="text/csv"
    )
    assert "FailureLocation" not in reply
    idle.await_line("AllTraffic", "client error (400)", f"Endpoints/{name}")
    delete(idle, name)
    assert idle.keys("answers") == []


def test_a_store_is_loaded_by_json_from_a_key_with_no_suffix(idle, runtime, tmp_path):
    variables = plain_server(tmp_path)
    echo = (
        "def answer(request, _): seen.append(request.headers['Content-Type']); request.reply(seen)"
    )
    script = tmp_path / "serve"
    script.write_text(re.sub(r"(?m)^exec\(.*", f"seen = []\n{echo}", script.read_text()))
    idle.put("store/plain", archive({"weights": "1"}))
    container = {"Image": IMAGE, "Mode": "MultiModel", "ModelDataUrl": f"s3://{BUCKET}/store/"}
    name = idle.deploy({"ModelName": idle.model(container | {"Environment": variables})})
    assert json.loads(idle.invoke(name, TargetModel="plain")) == ["application/json", "text/csv"]
    delete(idle, name)


def transform(up, model, files, given=(), **more):
    name = unique("transform")
    for key, text in files.items():
        up.put(f"{name}/in/{key}", text)
    source = {"S3DataSource": {"S3DataType": "S3Prefix", "S3Uri": f"{HTTPS}/{name}/in/"}}
    up.sagemaker.create_transform_job(
        TransformJobName=name,
        ModelName=model,
        TransformInput={"DataSource": source, **dict(given)},
        TransformOutput={"S3OutputPath": f"s3://{BUCKET}/{name}/out"},
        TransformResources={"InstanceType": "ml.m5.large", "InstanceCount": 1},
        **more,
    )
    return name


def test_a_transform_writes_manifests_and_inference_ids(idle, model):
    name = transform(
        idle,
        model(idle),
        {"a.csv": '1,"x\ny"\n2,z\n', "deep/b.csv": "3,w\n"},
        {"ContentType": "text/csv", "SplitType": "Line"},
        DataCaptureConfig={"DestinationS3Uri": f"s3://{BUCKET}/batch", "GenerateInferenceId": True},
        DataProcessing={"InputFilter": "$[1]", "JoinSource": "Input", "OutputFilter": "$[0,-1]"},
    )
    started = idle.settled("TransformJob", name, "Completed")["TransformStartTime"].astimezone(UTC)
    rows = list(csv.reader(idle.get(f"{name}/out/a.csv.out").decode().splitlines(keepends=True)))
    time = f"{started:%Y-%m-%dT%H:%M:%SZ}"
    assert [[*row[:2], row[3]] for row in rows] == [["1", "X\nY", time], ["2", "Z", time]]
    assert len({uuid.UUID(row[2]) for row in rows}) == 2
    keys, hour = idle.keys("batch/"), f"{started:%Y/%m/%d/%H}"
    assert [key.rpartition("/")[0] for key in keys] == [f"input/{hour}", f"output/{hour}"]
    assert [json.loads(idle.get(f"batch/{key}")) for key in keys] == [
        [{"prefix": f"s3://{BUCKET}/{name}/in/"}, "a.csv", "deep/b.csv"],
        [{"prefix": f"s3://{BUCKET}/{name}/out/"}, "a.csv.out", "deep/b.csv.out"],
    ]


def test_a_transform_guesses_no_type_and_keeps_no_output_if_stopped(idle, model, tmp_path):
    files = dict.fromkeys(
        ("a.csv", "b.csv", "c.csv"), "request.reply(request.headers['Content-Type'])"
    )
    name = transform(idle, model(idle, OBEDIENT), files | {"d": f"wait('{tmp_path}/never')"})
    wait_until(lambda: idle.keys(f"{name}/out/"), "the first output")
    assert idle.get(f"{name}/out/a.csv.out") == b'"application/octet-stream"'
    idle.put(f"{name}/out/another's", "kept")
    idle.sagemaker.stop_transform_job(TransformJobName=name)
    idle.settled("TransformJob", name, "Stopped")
    assert idle.keys(f"{name}/out/") == ["another's"]
