"""What a service's jobs leave in S3 when it is killed, or its disk fills."""

import json
import os

import pytest

from support.command import sagedock
from support.containers import docker
from support.faults import small_disk
from support.service import BUCKET, Up, channel, waiting_for
from support.waiting import wait_until

PARTS = """
import os, time, uuid
os.chdir("/opt/ml/processing/out")
open(draft := f"draft-{uuid.uuid4()}", "w").write("rows")
while not os.path.exists("../go"):
    time.sleep(0.1)
os.rename(draft, f"part-{uuid.uuid4()}")
"""


def writing_parts(up, prefix):
    output = {"S3Uri": f"s3://{BUCKET}/{prefix}", "S3UploadMode": "Continuous"}
    return up.processing_request(PARTS, outputs={"out": output})


def let_end(up, jobs):
    trees = list(up.home.glob(f"jobs/{jobs}/running/algo-1/processing"))
    for tree in trees:
        (tree / "go").touch()
    return trees


def test_a_finished_job_is_delivered_and_a_repeated_step_is_not_doubled(tmp_path, image_of):
    image_of("tabular", "training")
    with Up(tmp_path, "--slots=2") as up:
        up.put("step/theirs", "")
        up.sagemaker.create_processing_job(ProcessingJobName="alone", **writing_parts(up, "alone"))
        step = {"Name": "A", "Type": "Processing", "Arguments": writing_parts(up, "step")}
        execution = up.start_pipeline(step)
        wait_until(lambda: up.keys("alone/") and up.keys("step/draft"), "both drafts", 300)
        [first] = up.keys("step/draft")
        up.put("step/theirs-too", "")
        up.kill()
    [tree] = let_end(up, "alone.*")
    wait_until(lambda: not docker("ps", "-q", f"--filter=volume={tree.parent}"), "its end")
    # It must leave the upload to the service, and so has no use for this address.
    cleaned = sagedock("clean", environment={"AWS_ENDPOINT_URL": up.url})
    assert (cleaned.returncode, "left for its service" in cleaned.stderr) == (0, True)

    with Up(tmp_path) as up:
        up.settled("ProcessingJob", "alone", "Completed")
        assert [key[:4] for key in up.keys("alone/")] == ["part"]
        wait_until(lambda: set(up.keys("step/draft")) - {first}, "the second attempt", 300)
        let_end(up, "*")
        up.settled("PipelineExecution", execution, "Succeeded")
        [part, *others] = up.keys("step/")
        assert (up.get(f"step/{part}"), others) == (b"rows", ["theirs", "theirs-too"])
    listed = json.loads(sagedock("jobs", "--json", "--home", up.home, cwd=tmp_path).stdout)
    assert {job["name"]: job["status"] for job in listed}["alone"] == "Completed"
    assert sorted(job["status"] for job in listed) == ["Completed", "Completed", "Stopped"]


@pytest.fixture(scope="module")
def local(tmp_path_factory, runtime):
    with Up(tmp_path_factory.mktemp("up"), "--runner=process") as service:
        yield service


IMAGE = "sagedock/pytorch-training:cpu"


@pytest.mark.parametrize("name", ["x" * 300, "nul\0", "../up"], ids=["long", "NUL", "parent"])
def test_a_key_that_cannot_be_a_file_is_a_client_error(local, name):
    folder = f"keys-{len(name)}"
    local.put(f"{folder}/{name}", "")
    data = channel("data", f"s3://{BUCKET}/{folder}/")
    job = local.train("", image=IMAGE, InputDataConfig=[data])
    reason = local.settled("TrainingJob", job, "Failed")["FailureReason"]
    assert reason.startswith("ClientError")
    assert repr(name)[1:-1] in reason


def test_a_job_that_fills_the_disk_says_so_and_where_its_files_are(tmp_path, runtime):
    script = "import os; open(os.environ['SM_MODEL_DIR'] + '/w', 'wb').write(os.urandom(1 << 20))\n"
    with Up(tmp_path, "--runner=process") as up, small_disk(up.home / "jobs") as disk:
        job = up.train(script + waiting_for("go"), image=IMAGE)
        up.await_line(job, "waiting")
        disk.fill()
        up.put("go", "")
        reason = up.settled("TrainingJob", job, "Failed")["FailureReason"]
        model = disk.path / job / "running/algo-1/model"
        assert ("No space left" in reason, str(model) in reason) == (True, True)
        assert os.path.getsize(model / "w") == 1 << 20


def test_a_trial_that_is_repeated_leaves_nothing(tmp_path, runtime):
    saving = "for name in ('model/weights', 'checkpoints/step'): open(f'../{name}', 'w').close()\n"
    script = saving + waiting_for("go") + "print('score=1')"
    config = {
        "Strategy": "Grid",
        "HyperParameterTuningJobObjective": {"Type": "Maximize", "MetricName": "score"},
        "ResourceLimits": {"MaxParallelTrainingJobs": 1},
        "ParameterRanges": {"CategoricalParameterRanges": [{"Name": "x", "Values": ["1"]}]},
    }
    with Up(tmp_path, "--runner=process") as up:
        definition = up.training_request(
            script,
            image=IMAGE,
            algorithm={"MetricDefinitions": [{"Name": "score", "Regex": r"score=(\d)"}]},
            CheckpointConfig={"S3Uri": f"s3://{BUCKET}/saved"},
        )
        definition["StaticHyperParameters"] = definition.pop("HyperParameters")
        up.sagemaker.create_hyper_parameter_tuning_job(
            HyperParameterTuningJobName="tune",
            HyperParameterTuningJobConfig=config,
            TrainingJobDefinition=definition,
        )
        wait_until(lambda: up.keys("saved/"), "the first attempt's checkpoint", 300)
    with Up(tmp_path, "--runner=process") as up:
        up.put("go", "")
        best = up.settled("HyperParameterTuningJob", "tune", "Completed")["BestTrainingJob"]
        for prefix in ("saved/", "jobs/"):
            assert {key.split("/")[0] for key in up.keys(prefix)} == {best["TrainingJobName"]}
