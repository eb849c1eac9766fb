"""Training jobs through plain boto3."""

import gzip
import json
import struct
from datetime import UTC, datetime, timedelta

import botocore.session
import pytest

from support.containers import docker
from support.service import BUCKET, REGISTRY, Up, archive, channel, refusal, unique, waiting_for
from support.waiting import wait_until

PYTORCH = f"{REGISTRY}/pytorch-training:2.9-gpu-py312"
LETTERS = "abcdefgh"
REPORT = """
import json, os, pathlib
def report(**facts):
    name = os.environ["SM_CURRENT_HOST"]
    pathlib.Path(os.environ["SM_MODEL_DIR"], name).write_text(json.dumps(facts))
def files(name):
    folder = pathlib.Path("/opt/ml/input/data", name)
    return {str(p.relative_to(folder)): p.read_text() for p in folder.rglob("*") if p.is_file()}
"""


def reports(up, job):
    artifact = up.settled("TrainingJob", job, "Completed")["ModelArtifacts"]["S3ModelArtifacts"]
    assert artifact == f"s3://{BUCKET}/jobs/{job}/output/model.tar.gz"
    return {name: json.loads(text) for name, text in up.unpacked(artifact).items()}


def cloudwatch_that_sends_forms(up):
    session = botocore.session.Session()
    model = session.get_component("data_loader").load_service_model("cloudwatch", "service-2")
    model["metadata"] |= {"protocol": "query", "protocols": ["query"]}
    session.set_credentials(
        *(up.variables[f"AWS_{k}"] for k in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY"))
    )
    return session.create_client("cloudwatch", endpoint_url=up.url)


def test_two_hosts_get_their_channels(up):
    for name in ("1", "2", "deep/3"):
        up.put(f"data/{name}", name)
    manifest = up.put("manifest", json.dumps([{"prefix": f"s3://{BUCKET}/data/"}, "deep/3"]))
    folder, sharded = f"s3://{BUCKET}/data/", {"S3DataDistributionType": "ShardedByS3Key"}
    script = """
for path in ("input/data/one/mine", "output/data/both", "output/tensorboard/events"):
    pathlib.Path("/opt/ml", path).write_text(os.environ["SM_CURRENT_HOST"])
report(
    files={name: files(name) for name in json.loads(os.environ["SM_CHANNELS"])},
    is_read_only=not os.access("/opt/ml/input/data/fast", os.W_OK),
    type=json.loads(os.environ["SM_INPUT_DATA_CONFIG"])["one"]["ContentType"],
    settings=[os.environ[name] for name in ("SM_HP_BARE", "SM_HP_QUOTED", "GIVEN")],
)"""
    job = up.train(
        REPORT + script,
        hosts=2,
        HyperParameters={"bare": "adam", "quoted": '"sgd"'},
        Environment={"GIVEN": "yes"},
        TensorBoardOutputConfig={"S3OutputPath": f"s3://{BUCKET}/board"},
        InputDataConfig=[
            channel("shards", folder, source=sharded),
            channel("one", f"{folder}deep/3", ContentType="text/csv"),
            channel("listed", manifest, source={"S3DataType": "ManifestFile"}),
            channel("fast", folder, InputMode="FastFile"),
        ],
    )
    whole = {name: name for name in ("1", "2", "deep/3")}
    for host, share in (("algo-1", ["1", "deep/3"]), ("algo-2", ["2"])):
        files = {"shards": {name: name for name in share}, "one": {"3": "deep/3", "mine": host}}
        assert reports(up, job)[host] == {
            "files": files | {"listed": {"deep/3": "deep/3"}, "fast": whole},
            "is_read_only": True,
            "type": "text/csv",
            "settings": ["adam", "sgd", "yes"],
        }
    streams = up.client("logs").describe_log_streams(
        logGroupName="/aws/sagemaker/TrainingJobs", logStreamNamePrefix=f"{job}/"
    )
    assert len(streams["logStreams"]) == 2
    assert up.get(f"jobs/{job}/output/collisions/algo-2/output/data/both") == b"algo-2"
    assert up.keys(f"board/{job}/") == ["tensorboard-output/events"]
    assert [path.name for path in (up.home / "jobs" / job).iterdir()] == ["job.json"]


def test_pipe_mode_gives_a_pipe_for_each_epoch(up):
    for name in "ab":
        up.put(f"zipped/{name}", gzip.compress(name.encode() * 100_000))
    up.put("wrapped/a", b"12345")
    for letter in LETTERS:
        up.put(f"letters/{letter}", letter)
    script = """
def read(name, size=-1):
    with open(f"/opt/ml/input/data/{name}", "rb") as pipe:
        return pipe.read(size).decode("latin-1")
orders = [read("s_0"), read("s_1")]
shuffled = [len(set(orders)), *("".join(sorted(each)) for each in orders)]
report(abandoned=read("z_0", 3), whole=read("z_1"), record=read("w_0"), shuffled=shuffled)"""
    channels = [
        channel("z", f"s3://{BUCKET}/zipped", CompressionType="Gzip"),
        channel("w", f"s3://{BUCKET}/wrapped", RecordWrapperType="RecordIO"),
        channel("s", f"s3://{BUCKET}/letters", ShuffleConfig={"Seed": 1}),
    ]
    piped = {"algorithm": {"TrainingInputMode": "Pipe"}}
    job = up.train(REPORT + script, InputDataConfig=channels, **piped)
    broken = channel("z", up.put("not-zipped", b"plain"), CompressionType="Gzip")
    failing = up.train("open('/opt/ml/input/data/z_0').read()", InputDataConfig=[broken], **piped)
    assert reports(up, job)["algo-1"] == {
        "abandoned": "aaa",
        "shuffled": [2, LETTERS, LETTERS],
        "whole": "a" * 100_000 + "b" * 100_000,
        "record": (struct.pack("<II", 0xCED7230A, 5) + b"12345\0\0\0").decode("latin-1"),
    }
    assert "pipe broke" in up.settled("TrainingJob", failing, "Failed")["FailureReason"]


def test_logs_metrics_and_checkpoints_are_live_and_a_stopped_job_is_saved(up):
    up.put("saved/earlier", "1")
    up.put("saved/stale", "")
    script = """
import os, pathlib, signal, sys, time
def save(*_):
    pathlib.Path("/opt/ml/model/last").write_text("saved")
    sys.exit(0)
signal.signal(signal.SIGTERM, save)
os.chdir("/state")
pathlib.Path("later").write_text(open("earlier").read() + "2")
os.remove("stale")
os.symlink("/etc/hostname", "link")
for step in (4, 2):
    print(f"step\\tloss={step}")
time.sleep(600)"""
    job = up.train(
        script,
        algorithm={"MetricDefinitions": [{"Name": "loss", "Regex": r"#011loss=(\d)"}]},
        CheckpointConfig={"S3Uri": f"s3://{BUCKET}/saved", "LocalPath": "/state"},
    )
    up.await_line(job, "loss=2")
    wait_until(lambda: up.keys("saved/") == ["earlier", "later"], "the checkpoints")
    assert up.get("saved/later") == b"12"
    now = datetime.now(UTC)
    asked = {
        "Namespace": "/aws/sagemaker/TrainingJobs",
        "MetricName": "loss",
        "Dimensions": [{"Name": "TrainingJobName", "Value": job}],
        "StartTime": now - timedelta(hours=1),
        "EndTime": now + timedelta(hours=1),
        "Period": 86400,
        "Statistics": ["Average", "SampleCount"],
    }
    [point] = up.client("cloudwatch").get_metric_statistics(**asked)["Datapoints"]
    older = cloudwatch_that_sends_forms(up)
    assert older.get_metric_statistics(**asked)["Datapoints"] == [point]
    assert "ListMetrics" in refusal(older.list_metrics)
    assert (point["Average"], point["SampleCount"]) == (3, 2)
    assert up.describe("TrainingJob", job)["SecondaryStatus"] == "Training"

    up.sagemaker.stop_training_job(TrainingJobName=job)
    record = up.settled("TrainingJob", job, "Stopped")
    assert up.unpacked(record["ModelArtifacts"]["S3ModelArtifacts"]) == {"last": b"saved"}
    assert [(m["MetricName"], m["Value"]) for m in record["FinalMetricDataList"]] == [("loss", 2)]
    assert "status is Stopped" in refusal(up.sagemaker.stop_training_job, TrainingJobName=job)
    taken = {"TrainingJobName": job, **up.training_request("")}
    assert refusal(up.sagemaker.create_training_job, **taken).startswith("ResourceInUse")

    logs, stream = up.client("logs"), {"logGroupName": "/aws/sagemaker/TrainingJobs"}
    [found] = logs.describe_log_streams(**stream, logStreamNamePrefix=job)["logStreams"]
    stream |= {"logStreamName": found["logStreamName"], "limit": 2}
    page, paged = logs.get_log_events(**stream, startFromHead=True), []
    while page["events"]:
        paged += [event["message"] for event in page["events"]]
        token = page["nextForwardToken"]
        page = logs.get_log_events(**stream, nextToken=token)
    assert page["nextForwardToken"] == token
    assert paged == up.lines("TrainingJobs", job)
    assert [event["message"] for event in logs.get_log_events(**stream)["events"]] == paged[-2:]


def test_failures_and_time_limits_say_why(up):
    failing = up.train("raise ValueError('no such column')")
    late = up.train("import time; time.sleep(600)", StoppingCondition={"MaxRuntimeInSeconds": 1})
    reason = up.settled("TrainingJob", failing, "Failed")["FailureReason"]
    assert reason.startswith("AlgorithmError")
    assert "no such column" in reason
    assert up.settled("TrainingJob", late, "Stopped")["SecondaryStatus"] == "MaxRuntimeExceeded"
    listed = up.sagemaker.list_training_jobs(StatusEquals="Failed")["TrainingJobSummaries"]
    assert failing in [each["TrainingJobName"] for each in listed]


def test_a_script_reaches_the_service_unless_it_is_isolated(up):
    looking = 'report(has_key="AWS_SECRET_ACCESS_KEY" in os.environ); import time; time.sleep(600)'
    code = up.put("isolated/sourcedir.tar.gz", archive({"main.py": REPORT + looking}))
    isolated = up.train(
        "",
        EnableNetworkIsolation=True,
        InputDataConfig=[channel("code", code)],
        HyperParameters={"sagemaker_submit_directory": "/opt/ml/input/data/code/sourcedir.tar.gz"},
    )
    script = """
import boto3
name = os.environ["TRAINING_JOB_NAME"]
job = boto3.client("sagemaker").describe_training_job(TrainingJobName=name)
account = boto3.client("sts", endpoint_url="https://sts.invalid").get_caller_identity()["Account"]
report(status=job["TrainingJobStatus"], knows_account=account in os.environ["TRAINING_JOB_ARN"],
       key=os.environ["AWS_SECRET_ACCESS_KEY"])"""
    job = up.train(REPORT + script, hosts=2)
    reported = reports(up, job)["algo-2"]
    assert reported.pop("key") != up.variables["AWS_SECRET_ACCESS_KEY"]
    assert reported == {"status": "InProgress", "knows_account": True}
    wait_until(lambda: (up.home / f"jobs/{isolated}/running/algo-1/model/algo-1").exists(), "it")
    container = docker("ps", "--quiet", f"--filter=volume={up.home}/jobs/{isolated}/running/algo-1")
    network = docker("inspect", "--format={{.HostConfig.NetworkMode}}", container)
    assert docker("network", "inspect", "--format={{.Internal}}", network) == "true"
    up.sagemaker.stop_training_job(TrainingJobName=isolated)
    artifact = up.settled("TrainingJob", isolated)["ModelArtifacts"]["S3ModelArtifacts"]
    assert up.unpacked(artifact) == {"algo-1": b'{"has_key": false}'}


def test_a_local_process_reaches_the_service_with_a_key_that_ends_with_it(tmp_path, runtime):
    script = f"""
        import boto3, json, os
        variables = json.dumps(dict(os.environ))
        boto3.client("s3").put_object(Bucket={BUCKET!r}, Key="k", Body=variables)
    """
    with Up(tmp_path, "--runner=process") as up:
        up.settled("TrainingJob", up.train(script, image=PYTORCH), "Completed")
        seen = up.get("k").decode()
        assert up.variables["AWS_SECRET_ACCESS_KEY"] not in seen
    with Up(tmp_path, "--runner=process") as up:
        up.variables |= json.loads(seen)
        assert "InvalidAccessKeyId" in refusal(up.new_client("s3").list_buckets)


def test_an_entry_point_replaces_train_and_outputs_may_stay_unpacked(up):
    program = {
        "TrainingImage": f"{REGISTRY}/sagedock/tabular-training:cpu",
        "ContainerEntrypoint": ["sh", "-c"],
        "ContainerArguments": ["cd /opt/ml/model; echo made >file; ln -s /opt/ml/model/file last"],
    }
    output = {"S3OutputPath": f"s3://{BUCKET}/loose", "CompressionType": "NONE"}
    job = up.train("", algorithm=program, OutputDataConfig=output)
    address = up.settled("TrainingJob", job, "Completed")["ModelArtifacts"]["S3ModelArtifacts"]
    assert up.get(f"{address}/file") == up.get(f"{address}/last") == b"made\n"


def test_jobs_queue_in_order_when_the_machine_is_full(up):
    key = unique("go")
    large = up.train(waiting_for(key), hosts=2)
    blocked, behind, cancelled = up.train("", hosts=2), up.train(""), up.train("")
    up.await_line(large, "waiting")
    assert {up.describe("TrainingJob", j)["SecondaryStatus"] for j in (blocked, behind)} == {
        "Pending"
    }
    up.sagemaker.stop_training_job(TrainingJobName=cancelled)
    assert "TrainingStartTime" not in up.settled("TrainingJob", cancelled, "Stopped")
    up.put(key, "")
    for job in (large, blocked, behind):
        up.settled("TrainingJob", job, "Completed")


@pytest.mark.slow
def test_rules_have_statuses_and_one_stops_the_job(up, pytorch_training_image):
    script = """
import time, torch, smdebug.pytorch as smd
model, criterion = torch.nn.Linear(1, 1), torch.nn.MSELoss()
hook = smd.Hook.create_from_json_file()
hook.register_module(model)
hook.register_loss(criterion)
for _ in range(3000):
    criterion(model(torch.ones(1)), torch.zeros(1)).backward()
    time.sleep(0.1)"""
    own = """
from smdebug.rules import Rule
class Never(Rule):
    def invoke_at_step(self, step):
        return self.base_trial.tensor("MSELoss_output_0").value(step) < 0"""
    stop = json.dumps([{"name": "stoptraining"}, {"name": "sms", "endpoint": "1"}])
    rules = {
        "stuck": {"rule_to_invoke": "LossNotDecreasing", "num_steps": "2", "action_json": stop},
        "lenient": {"rule_to_invoke": "ExplodingTensor", "collection_names": "losses"},
        "again": {"rule_to_invoke": "ExplodingTensor", "collection_names": "losses"},
        "own": {"rule_to_invoke": "Never", "source_s3_uri": up.put("rule.py", own)},
        "unknown": {"rule_to_invoke": "/etc/rule.py:Mine"},
    }
    losses = {"CollectionName": "losses", "CollectionParameters": {"save_interval": "1"}}
    job = up.train(
        script,
        image=PYTORCH,
        ResourceConfig={"InstanceType": "ml.p3.16xlarge", "InstanceCount": 1},
        DebugHookConfig={
            "S3OutputPath": f"s3://{BUCKET}/debug",
            "CollectionConfigurations": [losses],
        },
        DebugRuleConfigurations=[
            {"RuleConfigurationName": name, "RuleEvaluatorImage": "any", "RuleParameters": each}
            for name, each in rules.items()
        ],
    )
    statuses = up.settled("TrainingJob", job, "Stopped")["DebugRuleEvaluationStatuses"]
    assert [each["RuleEvaluationStatus"] for each in statuses] == [
        *("IssuesFound", "NoIssuesFound", "NoIssuesFound", "NoIssuesFound", "Error")
    ]
    assert "training_job_end.ts" in up.keys(f"debug/{job}/debug-output/")
    assert b"loss_not_decreasing" in up.get(f"jobs/{job}/rule-output/report.html")
    log = "\n".join(up.lines("TrainingJobs", job))
    assert "(torch 2." in log
    assert "stands in for pytorch-training:2.9-gpu-py312" in log
    assert "ml.p3.16xlarge runs on the CPU here" in log
    assert "the action sms" in up.log()

    reader = f"""
from smdebug.trials import create_trial
trial = create_trial("s3://{BUCKET}/debug/{job}/debug-output")
report(steps=len(trial.tensor("MSELoss_output_0").steps()))"""
    assert reports(up, up.train(REPORT + reader))["algo-1"]["steps"] > 2


def test_tensorflows_model_dir_is_kept_in_s3(up, image_of):
    image_of("tensorflow", "training")
    up.put("tf/model/earlier", "1")
    script = "import shutil, sys; shutil.copy(sys.argv[2] + '/earlier', sys.argv[2] + '/later')"
    job = up.train(
        script,
        image=f"{REGISTRY}/tensorflow-training:2.19-cpu-py312",
        HyperParameters={"model_dir": f'"s3://{BUCKET}/tf/model"'},
    )
    up.settled("TrainingJob", job, "Completed")
    assert up.get("tf/model/later") == b"1"
