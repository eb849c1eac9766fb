"""A service that is killed, or ends, and is started again on the same home."""

import pytest

from support.command import one_line_error, sagedock
from support.containers import docker
from support.service import BUCKET, Up, channel, saying, waiting_for
from support.waiting import wait_until

SLEEPING = "import time; print('waiting'); time.sleep(600)"
# It needs no service to tell it when to end.
UNTIL_TOLD = """
import os, time
print("waiting")
while not os.path.exists("/opt/ml/model/go"):
    time.sleep(0.1)
"""


def containers_of(up):
    listed = docker("ps", "--all", "--no-trunc", "--format={{.Names}} {{.Mounts}}").splitlines()
    return [line.split()[0] for line in listed if str(up.home) in line]


@pytest.fixture(autouse=True)
def _images(image_of):
    image_of("tabular", "training")


def test_nothing_acknowledged_is_lost_and_no_container_is_orphaned(tmp_path):
    with Up(tmp_path, "--slots=2") as up:
        up.put("kept", b"safe")
        finished = up.train("print('my log')")
        before = up.settled("TrainingJob", finished, "Completed")
        endpoint = up.deploy({"ModelName": up.model(up.container(saying("back")))})
        running, ending, queued = up.train(SLEEPING), up.train(UNTIL_TOLD), up.train("")
        for job in (running, ending):
            up.await_line(job, "waiting")
        old = containers_of(up)
        up.kill()
    (up.home / "objects/never-recorded").touch()
    (up.home / f"jobs/{ending}/running/algo-1/model/go").touch()
    wait_until(
        lambda: len(set(old) & set(docker("ps", "--format={{.Names}}").split())) == 2, "its end"
    )

    with Up(tmp_path) as up:
        assert up.invoke(endpoint) == "back"
        assert up.get("kept") == b"safe"
        after = up.describe("TrainingJob", finished)
        assert after | {"ResponseMetadata": None} == before | {"ResponseMetadata": None}
        assert "my log" in up.lines("TrainingJobs", finished)
        assert "service ended" in up.settled("TrainingJob", running, "Failed")["FailureReason"]
        artifact = up.settled("TrainingJob", ending, "Completed")["ModelArtifacts"]
        assert "go" in up.unpacked(artifact["S3ModelArtifacts"])
        up.settled("TrainingJob", queued, "Completed")
        assert len(old) == 3
        assert not set(old) & set(containers_of(up))
        assert not (up.home / "objects/never-recorded").exists()
        interrupted = up.train(SLEEPING)
        up.await_line(interrupted, "waiting")
    assert containers_of(up) == []

    no_engine = {"PATH": str(tmp_path)}
    refused = sagedock("up", "--port=0", "--home", up.home, environment=no_engine)
    assert "endpoints to resume" in one_line_error(refused)

    with Up(tmp_path) as up:
        assert "service ended" in up.describe("TrainingJob", interrupted)["FailureReason"]
        assert up.invoke(endpoint) == "back"
        up.sagemaker.delete_endpoint(EndpointName=endpoint)
    assert containers_of(up) == []
    assert {path.name for path in up.home.glob("jobs/*/*")} == {"job.json"}
    assert not list((up.home / "scratch").iterdir())


def test_a_job_that_ends_unseen_is_not_trusted_with_pipes_or_metrics(tmp_path):
    with Up(tmp_path, "--slots=2") as up:
        piped = channel("data", up.put("data", "1"), InputMode="Pipe")
        reader = up.train(UNTIL_TOLD, InputDataConfig=[piped])
        metric = {"MetricDefinitions": [{"Name": "score", "Regex": r"score=(\d)"}]}
        request = up.training_request(UNTIL_TOLD + "print('score=1')", algorithm=metric)
        execution = up.start_pipeline({"Name": "A", "Type": "Training", "Arguments": request})
        wait_until(lambda: up.lines("TrainingJobs").count("waiting") == 2, "both to run", 300)
        up.kill()

    def tell_all():
        return [(each / "go").touch() for each in up.home.glob("jobs/*/running/algo-1/model")]

    tell_all()
    wait_until(lambda: str(up.home) not in docker("ps", "--no-trunc", "--format={{.Mounts}}"), "it")
    with Up(tmp_path) as up:
        assert "service ended" in up.settled("TrainingJob", reader, "Failed")["FailureReason"]
        wait_until(lambda: up.lines("TrainingJobs").count("waiting") == 3, "a second try", 300)
        tell_all()
        up.settled("PipelineExecution", execution, "Succeeded")
        job = up.describe(
            "TrainingJob", up.steps(execution)["A"]["Metadata"]["TrainingJob"]["Arn"].split("/")[1]
        )
        assert job["FinalMetricDataList"][0]["Value"] == 1


def test_a_pipeline_that_is_killed_midway_finishes(tmp_path):
    with Up(tmp_path, "--slots=2") as up:
        metric = {"MetricDefinitions": [{"Name": "score", "Regex": r"score=(\d)"}]}
        trial = waiting_for("go") + "import sys; print(f'score={sys.argv[2]}')"
        definition = up.training_request(trial, algorithm=metric)
        definition["StaticHyperParameters"] = definition.pop("HyperParameters")
        config = {
            "Strategy": "Grid",
            "HyperParameterTuningJobObjective": {"Type": "Maximize", "MetricName": "score"},
            "ResourceLimits": {"MaxParallelTrainingJobs": 1},
            "ParameterRanges": {
                "CategoricalParameterRanges": [{"Name": "x", "Values": ["2", "1"]}]
            },
        }
        last = "import os; open('/opt/ml/processing/out/best', 'w').write(os.environ['BEST'])"
        best = {"BEST": {"Get": "Steps.Tune.BestTrainingJob.TunedHyperParameters.x"}}
        outputs = {"out": {"S3Uri": f"s3://{BUCKET}/result"}}
        steps = {
            "First": ("Processing", up.processing_request(""), []),
            "Wait": ("Processing", up.processing_request(waiting_for("go")), ["First"]),
            "Tune": (
                "Tuning",
                {"HyperParameterTuningJobConfig": config, "TrainingJobDefinition": definition},
                ["First"],
            ),
            "Last": (
                "Processing",
                up.processing_request(last, outputs=outputs, Environment=best),
                ["Wait"],
            ),
        }
        execution = up.start_pipeline(
            *(
                {"Name": name, "Type": kind, "Arguments": arguments, "DependsOn": needs}
                for name, (kind, arguments, needs) in steps.items()
            )
        )
        for group in ("ProcessingJobs", "TrainingJobs"):
            wait_until(lambda group=group: "waiting" in up.lines(group), "both to run", 300)
        first = up.steps(execution)["First"]
        up.kill()

    with Up(tmp_path) as up:
        up.put("go", "")
        up.settled("PipelineExecution", execution, "Succeeded")
        assert up.get("result/best") == b"2"
        assert up.steps(execution)["First"] == first
        assert up.steps(execution)["Wait"]["AttemptCount"] == 2
        [tuning] = up.sagemaker.list_hyper_parameter_tuning_jobs()[
            "HyperParameterTuningJobSummaries"
        ]
        counters = tuning["TrainingJobStatusCounters"]
        assert (counters["Completed"], counters["RetryableError"]) == (2, 1)
    assert containers_of(up) == []
