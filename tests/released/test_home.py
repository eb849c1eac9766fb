"""What `sagedock up` left: home/ in release 0.2.0, and home-format-4/ in 0.3.0.

Each has its database as SQL, less its keys.
"""

import base64
import json
import shutil
import signal
import sqlite3
import subprocess
import sys
import zlib
from contextlib import closing
from pathlib import Path

import pytest

from sagedock.service.sagemaker import kinds
from sagedock.service.state.database import Database
from sagedock.service.state.migrations import MIGRATIONS
from sagedock.service.state.records import Records
from sagedock_contract.errors import UserError
from support.service import BUCKET, Up
from support.waiting import wait_until

# It migrates a database, and kills itself just before the given statement.
KILLED = """
import signal, sqlite3, sys
from sagedock.service.state.migrations import migrate
connection = sqlite3.connect(sys.argv[1], isolation_level=None)
connection.execute("PRAGMA journal_mode = WAL")
connection.execute("PRAGMA cache_size = 1")  # so that unfinished changes reach the disk
connection.set_trace_callback(lambda sql: sys.argv[2] in sql and signal.raise_signal(9))
migrate(connection)
"""


def released_home(folder, *changes, name="home"):
    sample = Path(__file__).with_name(name)
    shutil.copytree(sample, folder / "home", ignore=shutil.ignore_patterns("state.sql"))
    with closing(sqlite3.connect(folder / "home/state.sqlite")) as database:
        database.executescript(";".join([(sample / "state.sql").read_text(), *changes]))
    return folder / "home"


def dump(home):
    with closing(sqlite3.connect(home / "state.sqlite")) as database:
        return [*database.execute("PRAGMA user_version"), *database.iterdump()]


def test_every_record_gets_a_state_of_its_type(tmp_path):
    model = "(SELECT json(body) FROM records WHERE kind = 'Model')"
    home = released_home(
        tmp_path,
        "UPDATE records SET body = json_set(body, '$._next_config',"
        " json_extract(body, '$._config')) WHERE kind = 'Endpoint'",
        "INSERT INTO records VALUES (NULL, 'TransformJob', 't', 'arn:x/t', NULL, NULL, '', 0, 0,"
        f" json_object('_started', json('true'), '_model', json({model})))",
    )
    with Database(home) as database:
        records = Records(database, "")
        rows = database.query("SELECT kind, name, body FROM records WHERE kind != 'CachedStep'")
        by_name = {k.name: k for k in vars(kinds).values() if isinstance(k, kinds.RecordKind)}
        states = {kind: records.state(by_name[kind], name) for kind, name, _ in rows}
        assert not [key for *_, body in rows for key in json.loads(body) if key.startswith("_")]
        assert database.query("PRAGMA auto_vacuum") == [(1,)]
    assert (states["TrainingJob"].trial.values, states["TrainingJob"].objective) == ({"x": "1"}, 1)
    assert states["ModelPackageGroup"].versions == 1
    assert "tuning-job/" in states["PipelineExecution"].steps["Tune"].made
    [model] = states["Endpoint"].next_config.models.values()
    assert model == states["TransformJob"].model
    assert model.containers == states["Model"].containers


@pytest.mark.parametrize(
    ("statement", "format_left"),
    [("WHERE id = 6", 1), ("user_version = 2", 1), ("INSERT INTO log_groups", 2)],
)
def test_a_migration_that_is_killed_is_made_again(tmp_path, statement, format_left):
    whole, killed = released_home(tmp_path / "whole"), released_home(tmp_path / "killed")
    done = subprocess.run([sys.executable, "-c", KILLED, killed / "state.sqlite", statement])
    assert done.returncode == -signal.SIGKILL
    assert dump(killed)[0] == (format_left,)
    assert (dump(killed) == dump(whole)) == (format_left == 1)
    with Database(whole), Database(killed):
        assert dump(killed) == dump(whole)
    assert dump(killed)[0] == (len(MIGRATIONS),)


def test_a_newer_format_is_left_alone(tmp_path):
    before = dump(home := released_home(tmp_path, "PRAGMA user_version = 99"))
    with pytest.raises(UserError, match="newer"), Database(home):
        pass
    assert dump(home) == before


def test_unfinished_work_is_finished(tmp_path, image_of):
    """The service was killed while a pipeline's tuning job ran one trial, and had one queued."""
    image_of("tabular", "training")

    def rewind(number, kind, status, *keys):
        removed = ", ".join(f"'$.{key}'" for key in keys)
        body = f"json_set(json_remove(body, {removed}), '$.{kind}Status', '{status}')"
        return f"UPDATE records SET status = '{status}', body = {body} WHERE id = {number}"

    released_home(
        tmp_path,
        rewind(2, "PipelineExecution", "Executing", "_steps.Tune.EndTime"),
        "UPDATE records SET body = json_replace(body, '$._steps.Tune.StepStatus', 'Executing')",
        rewind(3, "HyperParameterTuningJob", "InProgress", "BestTrainingJob"),
        rewind(4, "TrainingJob", "InProgress", "_objective", "FinalMetricDataList"),
        rewind(5, "TrainingJob", "InProgress", "_objective", "FinalMetricDataList", "_started"),
        "DELETE FROM records WHERE kind IN ('Endpoint', 'CachedStep')",
    )
    with Up(tmp_path) as up:
        [pipeline] = up.sagemaker.list_pipelines()["PipelineSummaries"]
        listed = up.sagemaker.list_pipeline_executions(PipelineName=pipeline["PipelineName"])
        arn = listed["PipelineExecutionSummaries"][0]["PipelineExecutionArn"]
        up.settled("PipelineExecution", arn, "Succeeded")
        name = up.steps(arn)["Tune"]["Metadata"]["TuningJob"]["Arn"].split("/")[1]
        tuning = up.describe("HyperParameterTuningJob", name)
        counters = tuning["TrainingJobStatusCounters"]
        assert (counters["Completed"], counters["RetryableError"]) == (2, 1)
        assert tuning["BestTrainingJob"]["TunedHyperParameters"] == {"x": "2"}


def test_it_opens_whole_and_its_work_goes_on(tmp_path, image_of):
    image_of("tabular", "inference")
    released_home(tmp_path)

    with Up(tmp_path) as up:
        note = up.s3.get_object(Bucket=BUCKET, Key="notes/é.txt")
        assert (note["Body"].read(), note["Metadata"]) == (b"kept", {"by": "test"})

        [tuning] = up.sagemaker.list_hyper_parameter_tuning_jobs()[
            "HyperParameterTuningJobSummaries"
        ]
        tuning = up.describe("HyperParameterTuningJob", tuning["HyperParameterTuningJobName"])
        best = up.describe("TrainingJob", tuning["BestTrainingJob"]["TrainingJobName"])
        assert best["FinalMetricDataList"][0]["Value"] == 2
        assert up.unpacked(best["ModelArtifacts"]["S3ModelArtifacts"]) == {"x": b"2\n"}
        assert "score=2" in up.lines("TrainingJobs", best["TrainingJobName"])

        [pipeline] = up.sagemaker.list_pipelines()["PipelineSummaries"]
        again = up.sagemaker.start_pipeline_execution(PipelineName=pipeline["PipelineName"])
        up.settled("PipelineExecution", again["PipelineExecutionArn"], "Succeeded")
        assert "CacheHitResult" in up.steps(again["PipelineExecutionArn"])["Tune"]

        group = up.describe("ModelPackageGroup", "group")["ModelPackageGroupArn"]
        assert up.sagemaker.list_tags(ResourceArn=group)["Tags"] == [{"Key": "team", "Value": "a"}]
        packages = up.sagemaker.list_model_packages(ModelPackageGroupName="group")
        assert packages["ModelPackageSummaryList"][0]["ModelApprovalStatus"] == "Approved"

        [endpoint] = up.sagemaker.list_endpoints()["Endpoints"]
        assert up.invoke(endpoint["EndpointName"]) == "back"


def test_format_4_opens_whole_and_its_work_goes_on(tmp_path, image_of):
    """Its execution has run a Lambda step, and awaits a callback. One upload is unfinished."""
    image_of("tabular", "training")
    released_home(tmp_path, name="home-format-4")

    with Up(tmp_path) as up:
        sagemaker, pipeline = up.sagemaker, {"PipelineName": "nightly"}
        assert len(sagemaker.list_pipeline_versions(**pipeline)["PipelineVersionSummaries"]) == 2
        [execution] = sagemaker.list_pipeline_executions(**pipeline)["PipelineExecutionSummaries"]
        arn = execution["PipelineExecutionArn"]
        sagemaker.send_pipeline_execution_step_success(
            CallbackToken=up.steps(arn)["Ask"]["Metadata"]["Callback"]["CallbackToken"],
            OutputParameters=[{"Name": "number", "Value": "4"}],
        )
        up.settled("PipelineExecution", arn, "Succeeded")
        assert up.steps(arn)["Gate"]["Metadata"]["Condition"]["Outcome"] == "True"
        answer = up.client("lambda").invoke(FunctionName="double", Payload='{"number": 4}')
        assert json.load(answer["Payload"]) == {"twice": 8}

        [listed] = sagemaker.list_trial_components(ExperimentName="churn")[
            "TrialComponentSummaries"
        ]
        run = up.describe("TrialComponent", listed["TrialComponentName"])
        assert run["Parameters"] == {"rate": {"NumberValue": 0.1}}
        assert [(each["Max"], each["Last"]) for each in run["Metrics"]] == [(3, 1)]

        tagged = {"Bucket": BUCKET, "Key": "tagged"}
        assert up.s3.get_object_tagging(**tagged)["TagSet"] == [{"Key": "team", "Value": "a"}]
        assert "ChecksumSHA256" in up.s3.head_object(**tagged, ChecksumMode="ENABLED")
        [upload] = up.s3.list_multipart_uploads(Bucket=BUCKET)["Uploads"]
        parts = up.s3.list_parts(Bucket=BUCKET, Key="parts", UploadId=upload["UploadId"])["Parts"]
        assert base64.b64decode(parts[0]["ChecksumCRC32"]) == zlib.crc32(b"part").to_bytes(4)

        [endpoint] = sagemaker.list_endpoints()["Endpoints"]
        assert up.invoke(endpoint["EndpointName"], "3") == "3back"
        assert wait_until(lambda: up.keys(f"s3://{BUCKET}/captured/"), "the captured request")
