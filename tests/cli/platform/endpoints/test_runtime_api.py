"""boto3's sagemaker-runtime client, unmodified, against one model."""

import itertools
import json
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import boto3
import pytest
import requests
from botocore.exceptions import ClientError, EventStreamError

from sagedock import Endpoint
from sagedock.containers import client, quotas
from sagedock.platform.endpoints import async_queue
from sagedock_contract.errors import UserError
from support.files import write_tree
from support.hosting import OBEDIENT, plain_server, runtime_client
from support.waiting import wait_until

ECHO_HEADERS = "request.reply(dict(request.headers))"
CHUNKED = "request.begin(200, {'Transfer-Encoding': 'chunked', 'Content-Type': 'text/plain'})"


@pytest.fixture(scope="module")
def start(runtime, tmp_path_factory):
    model = write_tree(tmp_path_factory.mktemp("model"), OBEDIENT)
    environment = plain_server(tmp_path_factory.mktemp("bin"))
    return lambda **options: Endpoint(model, runner="process", environment=environment, **options)


@pytest.fixture(scope="module")
def endpoint(start):
    with start(name="shop") as endpoint:
        yield endpoint


@pytest.fixture(scope="module")
def aws(endpoint):
    return runtime_client(endpoint.url)


@pytest.fixture
def gate(tmp_path):
    """A file that the server waits for."""
    yield tmp_path / "gate"
    (tmp_path / "gate").touch()


def refusal(operation, **arguments):
    with pytest.raises(ClientError) as caught:
        operation(**{"EndpointName": "shop", "Body": "request.reply(1)"} | arguments)
    return caught.value


def test_the_environment_variable_alone_redirects_a_client(endpoint, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_SAGEMAKER_RUNTIME", endpoint.url)
    plain = boto3.client("sagemaker-runtime")
    assert plain.meta.endpoint_url == endpoint.url
    reply = plain.invoke_endpoint(EndpointName="shop", Body="request.reply(bytes(range(256)))")
    assert reply["Body"].read() == bytes(range(256))
    assert reply["InvokedProductionVariant"] == "AllTraffic"
    assert reply["ResponseMetadata"]["RequestId"]


def test_only_the_platforms_headers_reach_the_container(aws):
    reply = aws.invoke_endpoint(
        EndpointName="shop",
        Body=ECHO_HEADERS,
        ContentType="text/csv; header=present",
        CustomAttributes="trace=1",
        InferenceId="7",
        SessionId="NEW_SESSION",
        TargetVariant="AllTraffic",
    )
    seen = json.load(reply["Body"])
    # The process runner takes this server for ours, which would remove the key.
    transport = ("Host", "User-Agent", "Content-Length", "Authorization")
    assert {k: v for k, v in seen.items() if k not in transport} == {
        "Content-Type": "text/csv; header=present",
        "X-Amzn-SageMaker-Custom-Attributes": "trace=1",
        "X-Amzn-SageMaker-Inference-Id": "7",
        "X-Amzn-SageMaker-Session-Id": "NEW_SESSION",
    }
    assert "CustomAttributes" not in reply


def test_only_the_platforms_headers_come_back(aws):
    sent = {
        "Content-Type": "text/csv",
        "x-amzn-sagemaker-custom-attributes": "mine",
        "X-Amzn-SageMaker-New-Session-Id": "s1; Expires=2030-01-01T00:00:00Z",
        "X-Private": "1",
    }
    reply = aws.invoke_endpoint(EndpointName="shop", Body=f"request.reply(1, 200, {sent})")
    assert (reply["ContentType"], reply["CustomAttributes"]) == ("text/csv", "mine")
    assert reply["NewSessionId"].startswith("s1;")
    assert "x-private" not in reply["ResponseMetadata"]["HTTPHeaders"]


@pytest.mark.parametrize(("status", "side"), [(415, "client"), (500, "server")])
def test_a_containers_failure_is_a_model_error(aws, status, side):
    error = refusal(aws.invoke_endpoint, Body=f"request.reply(b'no' * 2000, {status})")
    assert isinstance(error, aws.exceptions.ModelError)
    assert error.response["ResponseMetadata"]["HTTPStatusCode"] == 424
    assert error.response["OriginalStatusCode"] == status
    assert error.response["OriginalMessage"] == "no" * 1024
    assert f"Received {side} error ({status})" in str(error)


def test_the_plain_route_gives_the_containers_failure_as_it_is(endpoint):
    reply = endpoint.invoke("request.reply({'why': 1}, 415, {'Content-Type': 'a/b'})")
    assert (reply.status, reply.content_type, reply.json()) == (415, "a/b", {"why": 1})


def test_a_dropped_connection_is_a_model_error(aws):
    error = refusal(aws.invoke_endpoint, Body="request.close_connection = True")
    assert error.response["OriginalStatusCode"] == 0


def test_a_late_answer_is_a_model_error(aws, gate, monkeypatch):
    monkeypatch.setattr(quotas, "INVOCATION_SECONDS", 0.1)
    error = refusal(aws.invoke_endpoint, Body=f"wait('{gate}')")
    assert isinstance(error, aws.exceptions.ModelError)
    assert "did not answer within" in str(error)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"EndpointName": "other"}, "Endpoint other not found"),
        ({"EndpointName": "a_b"}, "inner hyphens"),
        ({"CustomAttributes": "x" * 1025}, "at most 1024"),
        ({"CustomAttributes": "café"}, "ASCII"),
        ({"InferenceId": "x" * 65}, "at most 64"),
        ({"TargetModel": "a.tar.gz"}, "serves one model"),
        ({"TargetVariant": "canary"}, "one of: AllTraffic"),
    ],
)
def test_a_bad_request_is_a_validation_error(aws, arguments, message):
    error = refusal(aws.invoke_endpoint, **arguments)
    assert isinstance(error, aws.exceptions.ValidationError)
    assert message in str(error)


def test_payloads_are_limited_both_ways(aws):
    largest = b"request.reply(body) #".ljust(25 * 2**20)
    assert aws.invoke_endpoint(EndpointName="shop", Body=largest)["Body"].read() == largest
    too_much = refusal(aws.invoke_endpoint, Body=largest + b" ")
    assert isinstance(too_much, aws.exceptions.ValidationError)
    too_long = refusal(aws.invoke_endpoint, Body="request.reply(bytes(25 * 2**20 + 1))")
    assert isinstance(too_long, aws.exceptions.ModelError)


def stream(aws, *statements, **arguments):
    body = "; ".join([CHUNKED, *statements])
    return aws.invoke_endpoint_with_response_stream(EndpointName="shop", Body=body, **arguments)


def test_parts_of_a_stream_arrive_before_it_ends(aws, gate):
    first = "request.chunk(request.headers['Accept'].encode())"
    rest = ("request.chunk(b'end')", "request.chunk(b'')")
    reply = stream(aws, first, f"wait('{gate}')", *rest, Accept="text/tokens")
    parts = (event["PayloadPart"]["Bytes"] for event in reply["Body"])
    assert (reply["ContentType"], next(parts)) == ("text/plain", b"text/tokens")
    gate.touch()
    assert b"".join(parts) == b"end"


def test_a_whole_answer_can_be_streamed_too(aws):
    reply = aws.invoke_endpoint_with_response_stream(
        EndpointName="shop", Body="request.reply(b'ab' * 500_000)"
    )
    assert b"".join(event["PayloadPart"]["Bytes"] for event in reply["Body"]) == b"ab" * 500_000


def test_a_failure_before_the_stream_is_a_model_error(aws):
    error = refusal(aws.invoke_endpoint_with_response_stream, Body="request.reply(b'no', 500)")
    assert isinstance(error, aws.exceptions.ModelError)


def test_a_broken_stream_raises_in_the_client(aws, gate):
    reply = stream(aws, "request.chunk(b'a')", f"wait('{gate}')", "request.close_connection = True")
    events = iter(reply["Body"])
    assert next(events)["PayloadPart"]["Bytes"] == b"a"
    gate.touch()
    with pytest.raises(EventStreamError, match=r"ModelStreamError.*no whole answer"):
        next(events)


def test_a_stream_that_outlasts_its_limit_raises_in_the_client(aws, gate, monkeypatch):
    # The limit doubles until the machine can begin the stream within it.
    for seconds in (0.25 * 2**number for number in range(10)):
        monkeypatch.setattr(quotas, "STREAM_SECONDS", seconds)
        with suppress(aws.exceptions.ModelError):
            reply = stream(aws, "request.chunk(b'a')", f"wait('{gate}')")
            break
    with pytest.raises(EventStreamError, match=r"ModelStreamError.*did not answer within"):
        list(reply["Body"])


def await_file(location):
    wait_until(Path(location).exists, location)
    return Path(location).read_text()


def test_an_asynchronous_call_returns_before_its_answer(aws, gate):
    body = f"wait('{gate}'); {ECHO_HEADERS}"
    reply = aws.invoke_endpoint_async(
        EndpointName="shop", Body=body, ContentType="a/b", Accept="c/d", InferenceId="mine"
    )
    assert (reply["ResponseMetadata"]["HTTPStatusCode"], reply["InferenceId"]) == (202, "mine")
    assert not Path(reply["OutputLocation"]).exists()
    gate.touch()
    seen = json.loads(await_file(reply["OutputLocation"]))
    assert (seen["Content-Type"], seen["Accept"]) == ("a/b", "c/d")


def test_an_asynchronous_call_that_overruns_leaves_a_failure(aws, gate):
    reply = aws.invoke_endpoint_async(
        EndpointName="shop", Body=f"wait('{gate}')", InvocationTimeoutSeconds=1
    )
    assert "did not answer within 1 s" in await_file(reply["FailureLocation"])
    assert not Path(reply["OutputLocation"]).exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"Body": b""}, "either InputLocation or Body"),
        ({"Body": bytes(128_001)}, "larger than 128,000"),
        ({"RequestTTLSeconds": 21601}, "from 60 to 21600"),
        ({"InvocationTimeoutSeconds": 3601}, "from 1 to 3600"),
        ({"Body": b"", "InputLocation": "input.csv"}, "an s3:// object"),
        ({"Body": b"", "InputLocation": "s3://any/key"}, "start it with `async_input`"),
        ({"Body": b"", "InputLocation": __file__}, "start it with `async_input`"),
        ({"S3OutputPathExtension": "../up"}, "a relative path"),
        ({"Filename": "a/b"}, "a file's name"),
    ],
)
def test_a_bad_asynchronous_call_is_a_validation_error(aws, arguments, message):
    error = refusal(aws.invoke_endpoint_async, **arguments)
    assert isinstance(error, aws.exceptions.ValidationError)
    assert message in str(error)


def test_an_asynchronous_call_expires_in_the_queue(aws, monkeypatch):
    clock = itertools.count(step=61)
    monkeypatch.setattr(async_queue, "time", SimpleNamespace(time=lambda: next(clock)))
    reply = aws.invoke_endpoint_async(EndpointName="shop", Body="1", RequestTTLSeconds=60)
    assert "expired in the queue" in await_file(reply["FailureLocation"])


def test_a_full_queue_is_unavailable(aws, monkeypatch):
    monkeypatch.setattr(async_queue, "MAX_QUEUED", 0)
    assert isinstance(refusal(aws.invoke_endpoint_async), aws.exceptions.ServiceUnavailable)


def test_asynchronous_calls_read_and_write_s3_and_are_finished_before_a_stop(start, bucket):
    large = b"request.reply(len(body)) #".ljust(7_000_000)
    root = f"s3://{bucket.name}/"
    bucket.meta.client.put_object(Bucket=bucket.name, Key="large", Body=large)
    bucket.meta.client.put_object(Bucket=bucket.name, Key="bad", Body=b"request.reply(b'no', 400)")
    with start(async_input=root, async_output=f"{root}results/") as endpoint:
        call = runtime_client(endpoint.url).invoke_endpoint_async
        good, bad, absent = (
            call(EndpointName="any-name", InputLocation=root + key)
            for key in ("large", "bad", "absent")
        )

    def read(address):
        assert address.startswith(f"{root}results/")
        key = address.removeprefix(root)
        return bucket.meta.client.get_object(Bucket=bucket.name, Key=key)["Body"].read().decode()

    assert read(good["OutputLocation"]) == "7000000"
    assert "client error (400)" in read(bad["FailureLocation"])
    assert f"Cannot download {root}absent" in read(absent["FailureLocation"])


def test_an_asynchronous_call_reads_only_below_its_s3_prefix(start, bucket):
    root = f"s3://{bucket.name}"
    for key in ("in/a", "input-secret", "secret"):
        bucket.put_object(Key=key, Body="request.reply(b'read')")
    outside = [f"{root}/{key}" for key in ("input-secret", "secret", "in", "in/../secret")]
    with start(async_input=f"{root}/in") as endpoint:
        call = runtime_client(endpoint.url).invoke_endpoint_async
        for location in (*outside, f"{root}-other/in/a", f"/x://{bucket.name}/in/a"):
            error = refusal(call, Body=b"", InputLocation=location)
            assert error.response["Error"]["Code"] == "ValidationError", location
        reply = call(EndpointName="a", InputLocation=f"{root}/in/a")
        assert await_file(reply["OutputLocation"]) == "read"


def test_an_asynchronous_call_reads_only_below_its_folder(start, tmp_path, gate):
    names = ("in/a", "in/late", "input-secret", "private/secret")
    write_tree(tmp_path, {name: f"request.reply(b'{name}')" for name in names})
    for link, target in {"in/own": "a", "in/file": "../input-secret", "in/up": ".."}.items():
        (tmp_path / link).symlink_to(target)
    outside = ("input-secret", "in/../input-secret", "in/file", "in/up/private/secret")
    with start(async_input=tmp_path / "in") as endpoint:
        call = runtime_client(endpoint.url).invoke_endpoint_async
        for location in (*(f"{tmp_path}/{name}" for name in outside), "s3://any/in/a"):
            error = refusal(call, Body=b"", InputLocation=location)
            assert error.response["Error"]["Code"] == "ValidationError", location
        # These fill the queue's places, so that a file can become a link while its call waits.
        for _ in range(4):
            call(EndpointName="a", Body=f"wait('{gate}'); request.reply(1)")
        plain, linked, absent, late = (
            call(EndpointName="a", InputLocation=f"{tmp_path}/in/{name}")
            for name in ("a", "own", "absent", "late")
        )
        (tmp_path / "in/file").replace(tmp_path / "in/late")
        gate.touch()
        assert await_file(plain["OutputLocation"]) == await_file(linked["OutputLocation"]) == "in/a"
        assert "no file" in await_file(absent["FailureLocation"])
        assert "must be below" in await_file(late["FailureLocation"])


@pytest.mark.parametrize("given", ["s3://", "", "absent", __file__])
def test_the_place_of_asynchronous_inputs_must_be_a_folder_or_a_bucket(given):
    with pytest.raises(UserError, match="async_input"):
        Endpoint(".", async_input=given)


def test_ping_follows_the_container(start):
    with start() as endpoint:
        assert client.request("GET", f"{endpoint.url}/ping").status == 200
        assert endpoint.invoke("os._exit(1)").status == 502
        assert client.request("GET", f"{endpoint.url}/ping").status == 503


def test_an_asynchronous_call_replaces_no_file(start, tmp_path, gate):
    results = write_tree(tmp_path / "results", {"notes.txt": "mine"})
    (results / "away").symlink_to(write_tree(tmp_path / "elsewhere", {}))
    with start(async_output=results) as endpoint:
        call = runtime_client(endpoint.url).invoke_endpoint_async
        assert "is taken" in str(refusal(call, Filename="notes.txt"))
        assert "through a link" in str(refusal(call, S3OutputPathExtension="away"))
        late = call(EndpointName="a", Body=f"wait('{gate}'); request.reply(1)", Filename="late")
        assert "is taken" in str(refusal(call, Filename="late", S3OutputPathExtension="."))
        write_tree(results, {"late": "also mine"})
        gate.touch()
        assert "is taken" in await_file(late["FailureLocation"])
    assert [(results / name).read_text() for name in ("notes.txt", "late")] == ["mine", "also mine"]


def test_an_asynchronous_call_replaces_no_object(start, bucket):
    bucket.put_object(Key="notes.txt", Body="mine")
    with start(async_output=f"s3://{bucket.name}") as endpoint:
        call = runtime_client(endpoint.url).invoke_endpoint_async
        reply = call(EndpointName="a", Body="request.reply(1)", Filename="notes.txt")
    failure = bucket.Object(reply["FailureLocation"].rpartition("/")[2])
    assert b"PreconditionFailed" in failure.get()["Body"].read()
    assert bucket.Object("notes.txt").get()["Body"].read() == b"mine"


def test_the_plain_route_streams_and_shows_a_break(endpoint, gate):
    body = f"{CHUNKED}; request.chunk(b'a'); wait('{gate}'); request.close_connection = True"
    with requests.post(f"{endpoint.url}/invocations", body, stream=True) as response:
        parts = response.iter_content(None)
        assert (response.headers["Content-Type"], next(parts)) == ("text/plain", b"a")
        gate.touch()
        with pytest.raises(requests.exceptions.ChunkedEncodingError):
            next(parts)
    assert endpoint.invoke(body).status == 502


def test_with_attach_no_limit_ends_a_request(start, monkeypatch):
    for limit in ("STARTUP", "INVOCATION", "STREAM", "STOP"):
        monkeypatch.setattr(quotas, f"{limit}_SECONDS", 0.001)
    pause = "time.sleep(0.3); request.reply(b'done')"
    with start(attach=True) as endpoint:
        aws = runtime_client(endpoint.url)
        assert aws.invoke_endpoint(EndpointName="a", Body=pause)["Body"].read() == b"done"
        reply = aws.invoke_endpoint_with_response_stream(EndpointName="a", Body=pause)
        assert [event["PayloadPart"]["Bytes"] for event in reply["Body"]] == [b"done"]
