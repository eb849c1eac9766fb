"""Under `sagedock up`, the tag decides."""

import urllib.request
import uuid

import pytest
from botocore.exceptions import ClientError

from support.containers import docker
from support.service import REGISTRY, SKLEARN, Up
from support.waiting import wait_until

pytestmark = pytest.mark.slow

SHOW = "import sklearn, sys; print('has', sklearn.__version__, *sys.version_info[:2])"


def log_of(up, job):
    up.settled("TrainingJob", job, "Completed")
    return "\n".join(up.lines("TrainingJobs", job))


def test_the_log_and_the_console_say_which_row_stood_in(up):
    log = log_of(up, job := up.train(SHOW))
    assert "has 1.0.2 3 10" in log
    notice = "tabular-training:1.0-cpu (scikit-learn 1.0.2, xgboost 1.7.4, Python 3.10) stands in"
    assert notice in log
    page = urllib.request.urlopen(f"{up.console}training-job/{job}").read().decode()
    assert notice in page.partition("<h2>")[0]


def test_hugging_faces_other_servers_are_refused_with_a_reason(idle):
    image = f"{REGISTRY}/huggingface-pytorch-tgi-inference:2.1.1-tgi1.4.0-gpu-py310"
    with pytest.raises(ClientError, match="huggingface-pytorch-inference"):
        idle.train(SHOW, image=image)


def test_a_local_image_of_the_exact_name_wins(up, image_of):
    name = f"{REGISTRY}/sagemaker-scikit-learn:0.23-1-{uuid.uuid4().hex}"
    docker("tag", image_of("tabular", "training"), name)
    try:
        log = log_of(up, up.train(SHOW, image=name))
    finally:
        docker("image", "rm", name)
    assert " 3 12" in log
    assert "is on this machine" in log


def test_an_upgrade_can_be_rehearsed(tmp_path):
    with Up(tmp_path, "--runner=process", "--current-versions") as up:
        log = log_of(up, up.train(SHOW))
    assert " 3 12" in log
    assert f"stands in for {SKLEARN.partition('/')[2]}" in log


@pytest.fixture
def with_nothing_built(tmp_path, monkeypatch):
    monkeypatch.setenv("SAGEDOCK_CACHE_DIR", str(tmp_path / "cache"))
    with Up(tmp_path, "--runner=process") as up:
        yield up


def test_a_stop_ends_a_build_whose_progress_was_shown(with_nothing_built, tmp_path):
    up = with_nothing_built
    job = up.train(SHOW)
    up.await_line(job, "Installing tabular-1.0-cpu")

    def latest():
        return up.describe("TrainingJob", job)["SecondaryStatusTransitions"][-1]

    wait_until(lambda: latest()["Status"] == "Starting", "the status")
    assert "Installing" in latest()["StatusMessage"]
    up.await_line(waiting := up.train(SHOW), "Waiting for another")
    for each in (waiting, job):
        up.sagemaker.stop_training_job(TrainingJobName=each)
        up.settled("TrainingJob", each, "Stopped")
    assert not list(tmp_path.glob("cache/tabular-*/.complete"))


@pytest.mark.rarely_changed
def test_two_jobs_share_one_build(with_nothing_built):
    jobs = [with_nothing_built.train(SHOW) for _ in range(2)]
    logs = [log_of(with_nothing_built, job) for job in jobs]
    assert all("has 1.0.2" in log for log in logs)
    assert sum("Installing PyPI packages" in log for log in logs) == 1
