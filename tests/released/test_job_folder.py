"""job/ is a folder as the `sagedock train` of release 0.1.0 left it.

job-format-2.json is a record that release 0.2.0 wrote.
"""

import json
import shutil
from pathlib import Path

import pytest

import sagedock as api
from support.command import files_in, sagedock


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


def test_its_model_serves(job, runtime):
    with api.Endpoint(job, runner="process") as endpoint:
        assert endpoint.invoke("[[1, 10]]").json() == [[33]]


def test_its_tensors_get_the_verdict_that_they_got(job, runtime):
    done = sagedock("debug", job, "--rule=exploding_tensor", "--json", "--runner=process")
    assert json.loads(done.stdout) == json.loads((job / "verdicts.jsonl").read_text())
