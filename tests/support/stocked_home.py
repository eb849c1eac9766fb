"""Fills a service's home with ended work, for tests that need much of it and no containers."""

import json
import time

from sagedock.service.sagemaker import kinds, states
from sagedock.service.sagemaker.experiments.jobs import component_name
from sagedock.service.sagemaker.functions.invocation import INVOCATION
from sagedock.service.state.database import Database
from sagedock.service.state.logs import Logs
from sagedock.service.state.records import Records
from support.service import SKLEARN, channel

MARKUP = "<img src=x onerror=alert(1)>"
_PREFIX = "arn:aws:sagemaker:us-east-1:444455556666"
_MACHINE = {"InstanceType": "ml.m5.large", "InstanceCount": 1}


def stock(home):
    with Database(home) as database, Logs(database) as logs:
        database.set("account", "444455556666")
        database.set("region", "us-east-1")
        records = Records(database, _PREFIX)
        with records.transaction():
            for number in range(10_000):
                metrics = {"loss": 100 / (number + 1)}
                _train(records, f"sweep-{number}", number + 1, metrics, data="s3://work/raw")
        for name in ("prepare-1", "prepare-2"):
            _process(records, name)
        _train(records, "broken", 3, {}, "Failed", "s3://work/raw", FailureReason=MARKUP)
        for name, rate in (("churn-a", 0.1), ("churn-b", 0.01)):
            for step in range(1, 40):
                metrics = {"loss": 900 / step**3 + rate, "accuracy": 1 - rate - 0.5 / step}
                for metric, value in metrics.items():
                    logs.add_reading(name, metric, "algo-1", value)
                time.sleep(0.001)
            settings = {"rate": str(rate), "note": MARKUP, "api_token": "very-private"}
            _write_log(logs, _train(records, name, 95, metrics, HyperParameters=settings))
        _transform(records)
        _execute(records, logs)


def _ended(records, kind, name, seconds, state=None, status="Completed", **fields):
    now, activity = time.time(), kind.name.removesuffix("Job")
    fields |= {f"{activity}StartTime": now - seconds, f"{activity}EndTime": now}
    job = records.create(
        kind, {f"{kind.name}Name": name, f"{kind.name}Status": status} | fields, state
    )
    source = {"SourceArn": kind.arn_of(job), "SourceType": f"SageMaker{kind.name}"}
    own_run = {"TrialComponentName": component_name(kind, job), "Source": source, "Parents": []}
    records.create(kinds.TRIAL_COMPONENT, own_run)
    return job


def _train(records, name, seconds, metrics, status="Completed", data="s3://work/prepared", **more):
    return _ended(
        records,
        kinds.TRAINING,
        name,
        seconds,
        status=status,
        AlgorithmSpecification={
            "TrainingImage": SKLEARN,
            "MetricDefinitions": [{"Name": "never logged", "Regex": "(never)"}],
        },
        ResourceConfig=_MACHINE,
        InputDataConfig=[channel("train", f"{data}/train")],
        ModelArtifacts={"S3ModelArtifacts": f"s3://work/{name}/output/model.tar.gz"},
        FinalMetricDataList=[{"MetricName": key, "Value": metrics[key]} for key in metrics],
        **more,
    )


def _process(records, name):
    output = {"OutputName": "rows", "S3Output": {"S3Uri": "s3://work/prepared"}}
    _ended(
        records,
        kinds.PROCESSING,
        name,
        12,
        AppSpecification={"ImageUri": SKLEARN},
        ProcessingResources={"ClusterConfig": _MACHINE},
        ProcessingInputs=[{"InputName": "raw", "S3Input": {"S3Uri": "s3://work/raw"}}],
        ProcessingOutputConfig={"Outputs": [output]},
    )


def _transform(records):
    container = {"Image": SKLEARN, "ModelDataUrl": "s3://work/churn-a/output/model.tar.gz"}
    deleted = {"ModelArn": f"{_PREFIX}:model/deleted", "PrimaryContainer": container}
    _ended(
        records,
        kinds.TRANSFORM,
        "score",
        20,
        states.TransformState(model=states.ModelCopy(containers=[container], description=deleted)),
        TransformInput=channel("data", "s3://work/new"),
        TransformOutput={"S3OutputPath": "s3://work/scores"},
        TransformResources=_MACHINE,
    )


def _write_log(logs, job):
    name = job["TrainingJobName"]

    def writer(host):
        return logs.writer(
            "/aws/sagemaker/TrainingJobs", f"{name}/{host}-{job['CreationTime']:.0f}"
        )

    write = writer("algo-1")
    if name == "churn-b":
        write("I am algo-1")
        writer("algo-2")("I am algo-2")
        return
    for number in range(2010):
        write(f"line {number}")
    write("\r 33%|███       | 1/3\r100%|██████████| 3/3")
    write(f"\x1b[1;32mSaved\x1b[0m {MARKUP}")


def _execute(records, logs):
    log = {"LogGroup": "/aws/lambda/judge", "LogStream": "1"}
    invocation = records.create(INVOCATION, {f"{INVOCATION.name}Name": "judge-1"} | log)
    logs.writer(*log.values())("judging")
    job, function = f"{_PREFIX}:training-job/churn-a", "arn:aws:lambda:us-east-1:1:function:judge"
    verdict = [{"Name": "verdict", "Value": MARKUP}, {"Name": "secret", "Value": "very-private"}]
    approver = [{"Name": "approver", "Value": "Ada"}]
    steps = {
        "Train": (job, {"TrainingJob": {"Arn": job}}),
        "Judge": (
            INVOCATION.arn_of(invocation),
            {"Lambda": {"Arn": function, "OutputParameters": verdict}},
        ),
        "Approve": ("", {"Callback": {"CallbackToken": "a", "OutputParameters": approver}}),
    }
    ended = {"StepStatus": "Succeeded", "StartTime": time.time(), "EndTime": time.time() + 600}
    state = states.ExecutionState(
        parameters={"rate": 0.1},
        steps={
            name: states.StepState(made=made, description=ended | {"Metadata": metadata})
            for name, (made, metadata) in steps.items()
        },
    )
    queue = "https://sqs.us-east-1.amazonaws.com/444455556666/approvals"
    definition = [
        {"Name": "Train", "Type": "Training", "Arguments": {}},
        {"Name": "Judge", "Type": "Lambda", "FunctionArn": function, "DependsOn": ["Train"]},
        {"Name": "Approve", "Type": "Callback", "SqsQueueUrl": queue, "DependsOn": ["Judge"]},
    ]
    definition[-1]["DependsOn"].append("Train")
    execution = {
        "PipelineExecutionArn": f"{_PREFIX}:pipeline/nightly/execution/1",
        "PipelineExecutionStatus": "Succeeded",
        "PipelineDefinition": json.dumps({"Version": "2020-12-01", "Steps": definition}),
    }
    records.create(kinds.EXECUTION, execution, state)
