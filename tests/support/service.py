"""`sagedock up` in the background, and requests to it as code written for AWS would make them."""

import functools
import io
import json
import re
import shlex
import tarfile
import textwrap
import uuid

import boto3
import botocore.config
import pytest
from botocore.exceptions import ClientError

from support.hosting import Running
from support.waiting import wait_until

ROLE = "arn:aws:iam::111122223333:role/Any"
REGISTRY = "111122223333.dkr.ecr.us-east-1.amazonaws.com"
# This one starts quickest.
SKLEARN = f"{REGISTRY}/sagemaker-scikit-learn:1.0-1-cpu-py3"
XGBOOST = f"{REGISTRY}/sagemaker-xgboost:1.7-1"
BUCKET = "work"
FINAL = ("Completed", "Failed", "Stopped", "Succeeded", "InService")


def unique(stem):
    return f"{stem}-{uuid.uuid4().hex[:8]}"


def archive(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for name, text in files.items():
            content = text if isinstance(text, bytes) else textwrap.dedent(text).encode()
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def refusal(call, **request):
    """The code and the message."""
    with pytest.raises(ClientError) as caught:
        call(**request)
    return "{Code}: {Message}".format(**caught.value.response["Error"])


def channel(name, address, **more):
    source = {"S3DataType": "S3Prefix", "S3Uri": address, **more.pop("source", {})}
    return {"ChannelName": name, "DataSource": {"S3DataSource": source}, **more}


class Up(Running):
    def __init__(self, folder, *arguments, home=None):
        self.home = home or folder / "home"
        super().__init__(folder, "up", "--port=0", "--home", self.home, *arguments)
        self.client = functools.cache(self.new_client)

    def __enter__(self):
        self.sagemaker, self.s3 = self.client("sagemaker"), self.client("s3")
        self.s3.create_bucket(Bucket=BUCKET)
        return self

    @functools.cached_property
    def variables(self):
        assert self.url
        exports = re.findall(r"(?m)^export (.*)", self.log())
        return dict(shlex.split(line)[0].split("=", 1) for line in exports)

    @property
    def console(self):
        return self.await_log(r"console is at (\S+)")[1]

    def new_client(self, service, secret=None, **config):
        """It never retries, so that no failure is hidden."""
        return boto3.Session(
            self.variables["AWS_ACCESS_KEY_ID"], secret or self.variables["AWS_SECRET_ACCESS_KEY"]
        ).client(
            service,
            endpoint_url=self.url,
            config=botocore.config.Config(retries={"total_max_attempts": 1}, **config),
        )

    def kill(self):
        self.process.kill()
        self.wait()

    def put(self, key, body):
        self.s3.put_object(Bucket=BUCKET, Key=key, Body=body)
        return f"s3://{BUCKET}/{key}"

    def get(self, address):
        key = address.removeprefix(f"s3://{BUCKET}/")
        return self.s3.get_object(Bucket=BUCKET, Key=key)["Body"].read()

    def keys(self, address):
        """Those below it, without it."""
        prefix = address.removeprefix(f"s3://{BUCKET}/")
        listed = self.s3.list_objects_v2(Bucket=BUCKET, Prefix=prefix).get("Contents", [])
        return [each["Key"].removeprefix(prefix) for each in listed]

    def unpacked(self, address):
        with tarfile.open(fileobj=io.BytesIO(self.get(address))) as tar:
            return {each.name: tar.extractfile(each).read() for each in tar if each.isfile()}

    def describe(self, kind, name):
        key = f"{kind}{'Arn' if kind == 'PipelineExecution' else 'Name'}"
        return getattr(self.sagemaker, botocore.xform_name(f"Describe{kind}"))(**{key: name})

    def settled(self, kind, name, expected=None):
        def final():
            record = self.describe(kind, name)
            return record[f"{kind}Status"] in FINAL and record

        record = wait_until(final, f"the end of {name}", seconds=600)
        if expected:
            assert record[f"{kind}Status"] == expected, record.get("FailureReason")
        return record

    def lines(self, group, prefix=""):
        pages = self.client("logs").get_paginator("filter_log_events")
        request = {"logGroupName": f"/aws/sagemaker/{group}"}
        request |= {"logStreamNamePrefix": prefix} if prefix else {}
        try:
            return [e["message"] for e in pages.paginate(**request).build_full_result()["events"]]
        except self.client("logs").exceptions.ResourceNotFoundException:
            return []

    def await_line(self, job, text, group="TrainingJobs"):
        def found():
            kind = group.removesuffix("s")
            record = self.describe(kind, job) if kind.endswith("Job") else {}
            assert "FailureReason" not in record, record["FailureReason"]
            return any(text in line for line in self.lines(group, f"{job}/"))

        wait_until(found, text, 300)

    def training_request(self, script, *, image=SKLEARN, hosts=1, algorithm=(), **more):
        """All of one but its name."""
        program = "main.sh" if script.startswith("#!") else "main.py"
        code = self.put(unique("code"), archive({program: script}))
        toolkit = {"sagemaker_program": program, "sagemaker_submit_directory": json.dumps(code)}
        return {
            "RoleArn": ROLE,
            "AlgorithmSpecification": {"TrainingImage": image, "TrainingInputMode": "File"}
            | dict(algorithm),
            "OutputDataConfig": {"S3OutputPath": f"s3://{BUCKET}/jobs/"},
            "ResourceConfig": {"InstanceType": "ml.m5.large", "InstanceCount": hosts},
            "StoppingCondition": {"MaxRuntimeInSeconds": 600},
            **more,
            "HyperParameters": toolkit | more.get("HyperParameters", {}),
        }

    def train(self, script, **settings):
        name = unique("train")
        request = self.training_request(script, **settings)
        self.sagemaker.create_training_job(TrainingJobName=name, **request)
        return name

    def processing_request(self, script, *, hosts=1, inputs=(), outputs=(), **more):
        """`inputs` and `outputs` give the fields of each, by its folder's name."""

        def place(name, fields):
            return {"LocalPath": f"/opt/ml/processing/{name}", **fields}

        code = {"S3Uri": self.put(f"{unique('code')}/main.py", textwrap.dedent(script))}
        cluster = {"InstanceType": "ml.m5.large", "InstanceCount": hosts, "VolumeSizeInGB": 1}
        return {
            "RoleArn": ROLE,
            "AppSpecification": {
                "ImageUri": SKLEARN,
                "ContainerEntrypoint": ["python3", "/opt/ml/processing/input/code/main.py"],
            },
            "ProcessingResources": {"ClusterConfig": cluster},
            "ProcessingInputs": [
                {"InputName": name, "S3Input": {"S3DataType": "S3Prefix"} | place(name, fields)}
                for name, fields in {**dict(inputs), "input/code": code}.items()
            ],
            "ProcessingOutputConfig": {
                "Outputs": [
                    {
                        "OutputName": name,
                        "S3Output": {"S3UploadMode": "EndOfJob"} | place(name, each),
                    }
                    for name, each in dict(outputs).items()
                ]
            },
            **more,
        }

    def container(self, handler, **more):
        data = self.put(f"{unique('model')}.tar.gz", archive({"code/inference.py": handler}))
        return {"Image": SKLEARN, "ModelDataUrl": data, **more}

    def model(self, *containers, **more):
        name = unique("model")
        self.sagemaker.create_model(
            ModelName=name, ExecutionRoleArn=ROLE, Containers=list(containers), **more
        )
        return name

    def config(self, *variants, **more):
        name, instance = (
            unique("config"),
            {"InstanceType": "ml.m5.large", "InitialInstanceCount": 1},
        )
        completed = [
            {
                "VariantName": "AllTraffic",
                **({} if "ServerlessConfig" in each else instance),
                **each,
            }
            for each in variants
        ]
        self.sagemaker.create_endpoint_config(
            EndpointConfigName=name, ProductionVariants=completed, **more
        )
        return name

    def deploy(self, *variants, expected="InService", **more):
        name, config = unique("endpoint"), self.config(*variants, **more)
        self.sagemaker.create_endpoint(EndpointName=name, EndpointConfigName=config)
        self.settled("Endpoint", name, expected)
        return name

    def invoke(self, endpoint, body="", **more):
        request = {"EndpointName": endpoint, "Body": body, "ContentType": "text/csv", **more}
        return self.client("sagemaker-runtime").invoke_endpoint(**request)["Body"].read().decode()

    def start_pipeline(self, *steps, parameters=(), given=(), name=None):
        definition = {"Version": "2020-12-01", "Parameters": list(parameters), "Steps": steps}
        request = {"PipelineName": name or unique("pipeline"), "RoleArn": ROLE}
        define = self.sagemaker.update_pipeline if name else self.sagemaker.create_pipeline
        define(PipelineDefinition=json.dumps(definition), **request)
        values = [{"Name": key, "Value": value} for key, value in dict(given).items()]
        return self.sagemaker.start_pipeline_execution(
            PipelineName=request["PipelineName"], PipelineParameters=values
        )["PipelineExecutionArn"]

    def steps(self, execution):
        listed = self.sagemaker.list_pipeline_execution_steps(PipelineExecutionArn=execution)
        return {each["StepName"]: each for each in listed["PipelineExecutionSteps"]}


def saying(word, on_request=""):
    """A handler that answers with the request and then this word."""
    return (
        "import os, time\n"
        "def model_fn(folder): return None\n"
        "def transform_fn(model, body, content_type, accept):\n"
        f"    {on_request}\n"
        f"    return body + {word!r}, 'text/csv'\n"
    )


def waiting_for(key):
    """Lines of a script that wait, inside a container, for an object to appear."""
    return (
        "import boto3\n"
        "print('waiting', flush=True)\n"
        "boto3.client('s3').get_waiter('object_exists').wait(\n"
        f"    Bucket={BUCKET!r}, Key={key!r}, WaiterConfig={{'Delay': 0.2, 'MaxAttempts': 3000}})\n"
    )
