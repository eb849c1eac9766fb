"""The PyTorch classifier's script, started directly so that a test can stop it at an exact step."""

import json
import re
import socket
import subprocess
from pathlib import Path

import pytest

from support.datasets import write_fashion_subset
from support.ports import free_port

pytestmark = pytest.mark.slow

PROGRAM = Path(__file__).parents[2] / "entrypoints/pytorch/classifier"
SETTINGS = ("--epochs", "2", "--batch-size", "63")  # 16 steps an epoch, shared unevenly

# Runs train.py, and sends it a signal during a given step.
INTERRUPT = """
import itertools, os, runpy, signal, sys
from torch.optim.optimizer import register_optimizer_step_post_hook
name, step = os.environ["INTERRUPT"].split()
steps = itertools.count(1)
register_optimizer_step_post_hook(
    lambda *_: signal.raise_signal(signal.Signals[name]) if next(steps) == int(step) else None
)
runpy.run_path("train.py", run_name="__main__")
"""


class Process:
    def __init__(self, runtime, base, data, arguments=SETTINGS, program=PROGRAM, **variables):
        self.model = base / "model/model.pth"
        self.checkpoint = base / "checkpoints/checkpoint.pt"
        job = {
            "SM_CHANNELS": '["train"]',
            "SM_CHANNEL_TRAIN": str(data),
            "SM_INPUT_DIR": str(base / "input"),
            "SM_MODEL_DIR": str(base / "model"),
            "OMP_NUM_THREADS": "1",
        }
        script = ["-c", INTERRUPT] if "INTERRUPT" in variables else ["train.py"]
        self.process = subprocess.Popen(
            [runtime.bin / "python", *script, *arguments],
            cwd=program,
            env=runtime.environment | job | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def finish(self, code=0):
        self.log = self.process.communicate(timeout=600)[0]
        assert self.process.returncode == code, self.log
        return self

    def epoch_lines(self):
        return re.findall(r"^epoch=.*", self.log, re.MULTILINE)


@pytest.fixture(scope="module")
def data(fashion_mnist, tmp_path_factory):
    return write_fashion_subset(fashion_mnist, tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="module")
def start(runtime, data):
    started = []

    def start(base, data=data, **options):
        started.append(Process(runtime, base, data, **options))
        return started[-1]

    yield start
    for process in started:
        process.process.kill()
        process.process.wait()


@pytest.fixture(scope="module")
def start_pair(start):
    """Start two ranks that share no folder, as two hosts would."""

    def start_pair(base, **second_ranks_options):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        cluster = {
            "WORLD_SIZE": "2",
            "LOCAL_RANK": "0",
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(port),
            "GLOO_SOCKET_IFNAME": "lo",
        }
        return (
            start(base / "0", RANK="0", **cluster),
            start(base / "1", RANK="1", **cluster, **second_ranks_options),
        )

    return start_pair


@pytest.fixture(scope="module")
def uninterrupted(start, tmp_path_factory):
    return start(tmp_path_factory.mktemp("job")).finish()


def test_sigterm_in_mid_epoch_loses_nothing(start, uninterrupted, tmp_path):
    stopped = start(tmp_path, INTERRUPT="SIGTERM 21").finish()
    assert "Stopped after step 21 of 32" in stopped.log
    assert stopped.model.read_bytes() != uninterrupted.model.read_bytes()

    resumed = start(tmp_path).finish()
    assert "Resuming after step 21 of 32" in resumed.log
    assert stopped.epoch_lines() + resumed.epoch_lines() == uninterrupted.epoch_lines()
    assert resumed.model.read_bytes() == uninterrupted.model.read_bytes()


@pytest.mark.rarely_changed
def test_a_killed_job_resumes_from_its_last_epoch(start, uninterrupted, tmp_path):
    start(tmp_path, INTERRUPT="SIGKILL 21").finish(code=-9)
    resumed = start(tmp_path).finish()
    assert "Resuming after step 16 of 32" in resumed.log
    assert resumed.model.read_bytes() == uninterrupted.model.read_bytes()


def test_stored_files_are_versioned_and_load_safely(runtime, uninterrupted):
    script = """
import sys, torch
print([torch.load(file, weights_only=True)["format_version"] for file in sys.argv[1:]])
"""
    command = [runtime.bin / "python", "-c", script, uninterrupted.checkpoint, uninterrupted.model]
    assert json.loads(subprocess.check_output(command, env=runtime.environment)) == [1, 1]


@pytest.mark.rarely_changed
@pytest.mark.parametrize(
    ("length", "arguments", "cause"),
    [(None, ("--batch_size", "8"), "its batch_size is 63"), (5000, SETTINGS, "is damaged")],
    ids=["another run's", "damaged"],
)
def test_an_unusable_checkpoint_is_reported_and_kept(
    start, uninterrupted, tmp_path, length, arguments, cause
):
    content = uninterrupted.checkpoint.read_bytes()[:length]
    (tmp_path / "checkpoints").mkdir()
    (tmp_path / "checkpoints/checkpoint.pt").write_bytes(content)
    job = start(tmp_path, arguments=arguments).finish(code=1)
    assert re.search(f"\nerror: .*checkpoint.pt .*{cause}.*start afresh.$", job.log)
    assert job.checkpoint.read_bytes() == content


@pytest.mark.rarely_changed
def test_divergence_fails_the_job(start, tmp_path):
    job = start(tmp_path, arguments=("--learning_rate", "1e30")).finish(code=1)
    assert "Lower learning_rate" in job.log
    assert not job.model.exists()


@pytest.mark.rarely_changed
def test_a_copy_of_the_folder_stands_alone(start, uninterrupted, tmp_path):
    subprocess.run(["cp", "-rL", PROGRAM, tmp_path / "mine"], check=True)
    job = start(tmp_path / "job", program=tmp_path / "mine").finish()
    assert job.model.read_bytes() == uninterrupted.model.read_bytes()


@pytest.mark.rarely_changed
def test_two_ranks_stop_together_and_resume_from_the_leaders_checkpoint(start_pair, tmp_path):
    whole, _ = [rank.finish() for rank in start_pair(tmp_path / "whole")]
    assert "processes=2" in whole.log
    assert float(re.findall(r"test_accuracy=([0-9.]+)", whole.log)[-1]) > 0.65

    leader, _ = [rank.finish() for rank in start_pair(tmp_path, INTERRUPT="SIGTERM 21")]
    assert "Stopped after step 21 of 32" in leader.log

    leader, follower = [rank.finish() for rank in start_pair(tmp_path)]
    assert "Resuming after step 21 of 32" in leader.log
    assert leader.model.read_bytes() == whole.model.read_bytes()
    assert follower.epoch_lines() == []
    assert [path for path in (tmp_path / "1").rglob("*") if path.is_file()] == []


@pytest.mark.rarely_changed
def test_two_ranks_with_different_data_are_refused(start_pair, fashion_mnist, tmp_path):
    shard = write_fashion_subset(fashion_mnist, tmp_path / "shard", train=512)
    for rank in start_pair(tmp_path, data=shard):
        assert "FullyReplicated" in rank.finish(code=1).log


@pytest.mark.rarely_changed
def test_no_thread_of_the_process_group_outlives_it(runtime):
    script = """
import pathlib, torch
from common.pytorch.cluster import join_cluster
with join_cluster(torch.device("cpu")):
    torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
print([path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")])
"""
    meeting = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    ranks = [
        subprocess.Popen(
            [runtime.bin / "python", "-B", "-c", script],
            cwd=PROGRAM.parents[1],
            env=runtime.environment | meeting | {"RANK": rank},
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in "01"
    ]
    for threads in [rank.communicate()[0] for rank in ranks]:
        assert "python" in threads
        assert "gloo" not in threads
