"""job/ is a folder as the `sagedock train` of release 0.1.0 left it.

job-format-2.json is a record that release 0.2.0 wrote, and job-format-2-unfinished.json one that it
left when it was killed. job-format-3.json is that of a processing job with outputs to deliver.
"""

import json
import shutil
from pathlib import Path

import pytest

import sagedock as api
from sagedock.storage.packing import pack
from support.command import files_in, sagedock
from support.files import write_tree
from support.service import BUCKET, Up


@pytest.fixture
def job(tmp_path):
    return shutil.copytree(Path(__file__).with_name("job"), tmp_path / "sagedock-jobs/job")


def test_it_opens_whole_and_stays_as_it_was(job, tmp_path):
    before = {path: path.read_bytes() for path in job.rglob("*") if path.is_file()}
    result = api.JobResult.load(job)
    assert (result.status, result.reason, result.exit_codes) == ("Completed", "", {"algo-1": 0})
    assert (result.image, result.runner) == ("sagedock/pytorch-training:cpu", "docker")
    assert result.metrics == {"loss": 1}
    assert files_in(result.folder.output) == {"note.txt": "kept"}
    assert (result.folder.checkpoints / "step").read_text() == "2"

    listed = sagedock("jobs", "--plot=loss.svg", cwd=tmp_path).stdout
    assert {"job", "Completed", "loss=1"} <= set(listed.split())
    assert "<polyline" in (tmp_path / "loss.svg").read_text()
    assert sagedock("clean", job).returncode == 0
    assert before == {path: path.read_bytes() for path in job.rglob("*") if path.is_file()}


def test_a_record_of_format_2_opens_whole(job):
    record = json.loads(Path(__file__).with_name("job-format-2.json").read_text())
    (job / "job.json").write_text(json.dumps(record))
    result = api.JobResult.load(job)
    assert record.pop("format") == 2
    assert {name: getattr(result, name) for name in record} == record


def killed_job(folder, **unfinished):
    """A folder as 0.2.0 left it, whose script went on to succeed."""
    record = json.loads(Path(__file__).with_name("job-format-2-unfinished.json").read_text())
    record["unfinished"] |= unfinished
    shutil.rmtree(folder, ignore_errors=True)
    tree = {"running/algo-1/model/weights": "1", "running/algo-1/output/success": ""}
    return write_tree(folder, {"job.json": json.dumps(record), "checkpoints/step": "2", **tree})


@pytest.mark.parametrize("is_packed", [False, True])
def test_an_unfinished_job_of_format_2_is_finished(job, bucket, is_packed):
    uploads = {name: f"s3://{bucket.name}/{name}" for name in ("checkpoints", "model.tar.gz")}
    steps = ["upload"] if is_packed else ["train", "pack", "upload"]
    killed_job(job, uploads=uploads, steps=steps, status="Completed" if is_packed else "InProgress")
    if is_packed:
        pack(job / "running/algo-1/model", job / "model.tar.gz")
    assert sagedock("clean", job).returncode == 0
    assert api.JobResult.load(job).status == "Completed"
    assert files_in(job / "model.tar.gz") == {"weights": "1"}
    assert [each.key for each in bucket.objects.all()] == ["checkpoints/step", "model.tar.gz"]


def test_a_service_delivers_its_unfinished_jobs_of_format_2(tmp_path, runtime):
    def train(compression):
        return up.train(
            "import time; print('waiting'); time.sleep(600)",
            image="sagedock/pytorch-training:cpu",
            OutputDataConfig={"S3OutputPath": f"s3://{BUCKET}", "CompressionType": compression},
            CheckpointConfig={"S3Uri": f"s3://{BUCKET}/{compression}"},
        )

    with Up(tmp_path, "--runner=process", "--slots=2") as up:
        packed, loose = jobs = train("GZIP"), train("NONE")
        for name in jobs:
            up.await_line(name, "waiting")
        up.kill()
    sagedock("clean")
    for name in jobs:
        killed_job(up.home / "jobs" / name)
    with Up(tmp_path, "--runner=process") as up:
        for name in jobs:
            up.settled("TrainingJob", name, "Completed")
        assert up.unpacked(f"{packed}/output/model.tar.gz") == {"weights": b"1"}
        assert up.get(f"{loose}/output/model/weights") == b"1"
        assert up.get("GZIP/step") == up.get("NONE/step") == b"2"


def test_a_record_of_format_3_opens_whole(job):
    record = json.loads(Path(__file__).with_name("job-format-3.json").read_text())
    (job / "job.json").write_text(json.dumps(record))
    result = api.JobResult.load(job)
    assert (record["format"], result.kind, result.unfinished.steps) == (3, "processing", ["upload"])
    assert json.loads(json.dumps(result.as_record())) == record


def test_its_model_serves(job, runtime):
    with api.Endpoint(job, runner="process") as endpoint:
        assert endpoint.invoke("[[1, 10]]").json() == [[33]]


def test_its_tensors_get_the_verdict_that_they_got(job, runtime):
    done = sagedock("debug", job, "--rule=exploding_tensor", "--json", "--runner=process")
    assert json.loads(done.stdout) == json.loads((job / "verdicts.jsonl").read_text())
