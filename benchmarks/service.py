"""Times `sagedock up` on a home with 10,000 jobs and 100,000 objects. It needs no Docker.

Each request is signed beforehand and sent on an open connection, so a time is the service's own.
"""

import http.client
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import boto3
from botocore.auth import S3SigV4Auth, SigV4Auth
from botocore.awsrequest import AWSRequest

from sagedock.containers import ContainerOptions, Mount
from sagedock.containers.keys import authorization
from sagedock.containers.server import Server
from sagedock.service.sagemaker.kinds import TRAINING
from sagedock.service.state.database import Database
from sagedock.service.state.objects import Objects
from sagedock.service.state.records import Records

JOBS, OBJECTS = 10_000, 100_000
HANDLER = "def model_fn(folder): pass\ndef transform_fn(*_): return b'1', 'text/csv'"
Call = Callable[[], object]


def fill(home: Path) -> None:
    """Directly, since running that many jobs would take hours."""
    job = {"HyperParameters": {f"name-{n}": "value" * 8 for n in range(40)}}
    with Database(home) as database, database.transaction():
        records, objects = Records(database, "arn:aws:sagemaker:us-east-1:1"), Objects(database)
        for number in range(JOBS):
            status = "Completed" if number % 100 else "Failed"
            records.create(TRAINING, job, TrainingJobName=f"job-{number}", TrainingJobStatus=status)
        objects.create_bucket("data", "us-east-1")
        blob = objects.write([b""])
        for number in range(OBJECTS):
            objects.put("data", f"{number % 100:02}/{number:06}.jpg", blob, {})


@contextmanager
def serving(home: Path) -> Iterator[float]:
    """How long it took to be ready. Meanwhile boto3 is aimed at it."""
    command = [sys.executable, "-m", "sagedock", "up", "--port=0", "--runner=process"]
    started = time.perf_counter()
    with subprocess.Popen(
        [*command, f"--home={home}"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as service:
        try:
            assert service.stdout
            while "Ready at" not in (line := service.stdout.readline()):
                assert line, "The service did not start."
                os.environ.update(re.findall(r"export (\w+)=(.*)", line))
            yield time.perf_counter() - started
        finally:
            service.terminate()


def prepared(url: str, service: str, path: str, body: str = "", operation: str = "") -> Call:
    headers = {"X-Amz-Target": f"SageMaker.{operation}"} if operation else {}
    request = AWSRequest("POST" if body else "GET", url + path, headers, body)
    signer = S3SigV4Auth if service == "s3" else SigV4Auth
    signer(boto3.Session().get_credentials(), service, "us-east-1").add_auth(request)
    headers = dict(request.headers)
    key, _, host = url.removeprefix("http://").rpartition("@")
    if key:
        headers["Authorization"] = authorization(key)
    connection = http.client.HTTPConnection(host)

    def call() -> None:
        connection.request(request.method, path, body.encode(), headers)
        reply = connection.getresponse()
        content = reply.read()
        assert reply.status == 200, content

    return call


def milliseconds(call: Call) -> float:
    started = time.perf_counter()
    call()
    return (time.perf_counter() - started) * 1000


def deploy() -> None:
    session = boto3.Session()
    session.client("s3").put_object(Bucket="data", Key="model/code/inference.py", Body=HANDLER)
    source = {"S3Uri": "s3://data/model/", "S3DataType": "S3Prefix", "CompressionType": "None"}
    container: dict[str, Any] = {"Image": "sagedock/tabular-inference:cpu"}
    container["ModelDataSource"] = {"S3DataSource": source}
    client = session.client("sagemaker")
    client.create_model(ModelName="a", PrimaryContainer=container)
    variant = {"VariantName": "a", "ModelName": "a", "InstanceType": "ml.m5.large"}
    client.create_endpoint_config(EndpointConfigName="a", ProductionVariants=[variant])
    client.create_endpoint(EndpointName="a", EndpointConfigName="a")
    client.get_waiter("endpoint_in_service").wait(EndpointName="a", WaiterConfig={"Delay": 1})


@contextmanager
def twin() -> Iterator[str]:
    """The address of a second server of the handler. The endpoint's answers only the service."""
    runner = ContainerOptions(runner="process", framework="tabular").make_runner("inference")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "code").mkdir()
        Path(folder, "code/inference.py").write_text(HANDLER)
        with Server(runner, [Mount(Path(folder), "model")], {}) as server:
            yield server.url


def measure(home: Path) -> Iterator[tuple[str, list[float]]]:
    starts = []
    for _ in range(7):
        with serving(home) as seconds:
            starts.append(seconds * 1000)
    yield "From the command to ready", starts
    with serving(home):
        url = os.environ["AWS_ENDPOINT_URL"]

        def api(operation: str, **request: object) -> Call:
            return prepared(url, "sagemaker", "/", json.dumps(request), operation)

        calls = {
            "Describe a job": api("DescribeTrainingJob", TrainingJobName="job-5000"),
            "List 100 jobs": api("ListTrainingJobs", MaxResults=100),
            "List by status": api("ListTrainingJobs", MaxResults=100, StatusEquals="Failed"),
            "List by a name that none has": api("ListTrainingJobs", NameContains="absent"),
            "List in order of name": api("ListTrainingJobs", MaxResults=100, SortBy="Name"),
            "List 1,000 objects": prepared(url, "s3", "/data?encoding-type=url&list-type=2"),
            "List 100 folders": prepared(url, "s3", "/data?delimiter=%2F&list-type=2"),
        }
        for name, call in calls.items():
            yield name, [milliseconds(call) for _ in range(200)]
        deploy()
        with twin() as address:
            direct = prepared(address, "sagemaker", "/invocations", "1")
            relayed = prepared(url, "sagemaker", "/endpoints/a/invocations", "1")
            differences = [milliseconds(relayed) - milliseconds(direct) for _ in range(2000)]
        yield "Added to an invocation", differences


def main() -> None:
    print("| | Median, ms | Quartiles |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        fill(Path(folder))
        for name, times in measure(Path(folder)):
            low, median, high = statistics.quantiles(times)
            print(f"| {name} | {median:.3g} | {low:.3g} to {high:.3g} |")


if __name__ == "__main__":
    main()
