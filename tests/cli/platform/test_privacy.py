"""What another user of the machine can read while our work runs, and afterwards."""

import os
import subprocess
import tempfile
import uuid
from pathlib import Path

import pytest

from sagedock import api
from support.command import SAGEDOCK
from support.containers import docker
from support.files import write_tree
from support.needs import need
from support.waiting import wait_until

NOBODY = 65534
SECRET = uuid.uuid4().hex
# It leaves the secret wherever it can write, and answers with it.
HANDLER = """
import os, pathlib

def model_fn(folder):
    return pathlib.Path(folder, "code/.env").read_text()

def transform_fn(secret, *_):
    for folder in (os.getenv("SAGEMAKER_BASE_DIR", "/opt/ml"), os.getenv("TMPDIR", "/tmp")):
        if os.access(folder, os.W_OK):
            pathlib.Path(folder, "note").write_text(secret)
    return secret, "text/plain"
"""
SCRIPT = 'cat .env; echo " $TOKEN waiting"; exec sleep 600'


@pytest.fixture
def public(monkeypatch):
    """A folder that anyone can read, as a project's or /tmp is. Temporary files go there too."""
    need(os.getuid() == 0, "needs the right to act as another user")
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        Path(name, "control").write_text(SECRET)
        monkeypatch.setattr(tempfile, "tempdir", name)
        monkeypatch.setenv("XDG_STATE_HOME", name)
        yield Path(name)


def holding_the_secret(folder, **user):
    search = ["grep", "-Rls", "--devices=skip", "--file=-", "."]
    found = subprocess.run(search, input=SECRET, cwd=folder, text=True, capture_output=True, **user)
    return {Path(line).name for line in found.stdout.splitlines()}


def assert_private(folder, *names):
    assert holding_the_secret(folder) >= set(names)
    assert holding_the_secret(folder, user=NOBODY, group=NOBODY, extra_groups=[]) == {"control"}


def test_a_job_is_private_while_it_runs_and_afterwards(public, tmp_path, runner):
    job = api.TrainingJob(
        source=write_tree(tmp_path, {"run.sh": SCRIPT, ".env": SECRET}),
        hyperparameters={"api_token": SECRET},
        environment={"TOKEN": SECRET},
        jobs_folder=public / "jobs",
        runner=runner,
    )
    with api.start_training(job) as handle:
        wait_until(lambda: handle.log.exists() and "waiting" in handle.log.read_text(), "it", 300)
        assert_private(public, "hyperparameters.json", ".env", "train.log")
    assert_private(public, ".env", "train.log")


def test_an_endpoint_is_private(public, tmp_path, runner):
    write_tree(tmp_path, {"model/weights.pt": "", "src/inference.py": HANDLER, "src/.env": SECRET})
    with api.Endpoint(tmp_path / "model", code=tmp_path / "src", runner=runner) as endpoint:
        assert endpoint.invoke("1").body.decode() == SECRET
        assert_private(public, ".env", "note")


def test_a_processing_job_is_private(public, tmp_path, image_of):
    write_tree(
        tmp_path, {"in/.env": SECRET, "run.sh": "trap exit INT; echo waiting; sleep 600 & wait"}
    )
    options = [f"--image={image_of('tabular', 'training')}", f"--jobs-folder={public}/jobs"]
    command = [*SAGEDOCK, "process", "run.sh", "--input=in=in", *options]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"waiting\n"
            assert_private(public, ".env")
        finally:
            process.terminate()


def test_an_image_that_runs_as_another_user_trains_and_serves(tmp_path, image_of):
    image = f"sagedock-test-{uuid.uuid4().hex}"
    write_tree(tmp_path, {"Dockerfile": f"FROM {image_of('tabular', 'training')}\nUSER 12345"})
    docker("build", "--quiet", f"--tag={image}", tmp_path)
    script = "id -u | tee /opt/ml/model/uid /opt/ml/checkpoints/uid"
    files = {"run.sh": script, "inference.py": HANDLER, ".env": SECRET}
    try:
        source = write_tree(tmp_path / "src", files)
        job = api.TrainingJob(
            source=source, entry_point="run.sh", image=image, jobs_folder=tmp_path
        )
        result = api.train(job)
        assert result.status == "Completed", result.reason
        assert (result.folder.checkpoints / "uid").read_text() == "12345\n"
        with api.Endpoint(result.folder.path, image=image) as endpoint:
            assert endpoint.invoke("1").body.decode() == SECRET
    finally:
        docker("image", "rm", image)
