"""What happens around a job must not cost its log or its model."""

import fcntl
import os
import pty
import shutil
import signal
import subprocess
import termios

import psutil
import pytest

import sagedock as api
from support.command import SAGEDOCK, files_in, sagedock
from support.containers import docker
from support.faults import labelled, leases, small_disk
from support.files import write_tree
from support.waiting import wait_until

# It goes on when `go` appears among its checkpoints, and needs a moment to save when stopped.
SCRIPT = """
    ml=$(dirname "$SM_MODEL_DIR")
    trap 'sleep 1; echo saved >"$SM_MODEL_DIR/stopped"; exit' TERM
    echo weights >"$SM_MODEL_DIR/model"
    echo ready
    until [ -e "$ml/checkpoints/go" ]; do sleep 0.05; done
    seq -f '%0100g' 1500
    until [ -e "$ml/checkpoints/end" ]; do sleep 0.05; done
"""


class Job:
    def __init__(self, tmp_path, name, *options, jobs_folder=None, **streams):
        write_tree(tmp_path, {"run.sh": SCRIPT})
        self.folder = (jobs_folder or tmp_path / "sagedock-jobs") / name
        self.checkpoints = tmp_path / f"{name}-checkpoints"
        places = [f"--jobs-folder={self.folder.parent}", f"--checkpoints={self.checkpoints}"]
        command = [*SAGEDOCK, "train", "run.sh", f"--name={name}", *places, *options]
        self.process = subprocess.Popen(command, cwd=tmp_path, **streams)
        wait_until(lambda: "ready\n" in self.log, f"{name} to start")

    @property
    def log(self):
        return path.read_text() if (path := self.folder / "train.log").exists() else ""

    @property
    def result(self):
        return api.JobResult.load(self.folder)

    def allow(self, *steps):
        write_tree(self.checkpoints, dict.fromkeys(steps, ""))

    def assert_completed_whole(self):
        assert self.result.status == "Completed"
        assert files_in(self.result.folder.model) == {"model": "weights\n"}
        numbers = [int(line) for line in self.log.splitlines() if line.isdigit()]
        assert numbers == list(range(1, 1501))


def test_closing_the_terminal_stops_the_job_gracefully(tmp_path, runner):
    window, terminal = pty.openpty()
    job = Job(
        *(tmp_path, "job", "--runner", runner),
        **dict.fromkeys(("stdin", "stdout", "stderr"), terminal),
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY),
    )
    os.close(terminal)
    os.close(window)
    wait_until(lambda: job.result.unfinished.status == "Stopped", "the hang-up to be noticed")
    job.process.send_signal(signal.SIGHUP)  # as the shell does too
    assert job.process.wait() == 130
    assert files_in(job.result.folder.model) == {"model": "weights\n", "stopped": "saved\n"}


def test_a_closed_pipe_changes_nothing(tmp_path, runner):
    job = Job(tmp_path, "job", "--runner", runner, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    job.process.stdout.close()
    job.allow("go", "end")
    assert job.process.wait() == 0
    job.assert_completed_whole()


def test_output_that_nobody_reads_holds_nothing_up(tmp_path, runner):
    job = Job(tmp_path, "job", "--runner", runner, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    job.allow("go", "end")
    wait_until(lambda: not job.result.unfinished, "the job to be packed")
    job.assert_completed_whole()
    output, _ = job.process.communicate()
    assert sum(line.isdigit() for line in output.splitlines()) == 1500


def test_a_command_that_nobody_reads_can_still_be_ended(tmp_path, runtime):
    job = Job(tmp_path, "job", "--runner=process", stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    with job.process:
        job.allow("go")
        wait_until(lambda: "01500" in job.log, "more output than a pipe holds")
        job.process.send_signal(signal.SIGINT)
        assert job.process.wait() == 130
    assert files_in(job.result.folder.model) == {"model": "weights\n", "stopped": "saved\n"}


def test_a_disk_that_is_full_for_a_moment_gets_a_warning(tmp_path, runner):
    with small_disk(tmp_path / "disk") as disk:
        job = Job(
            *(tmp_path, "job", "--runner", runner, "-q"),
            jobs_folder=disk.path,
            stderr=subprocess.PIPE,
        )
        disk.fill()
        job.allow("go")
        assert any(b"No space left on device. The job goes on" in x for x in job.process.stderr)
        disk.free()
        job.allow("end")
        job.process.communicate()
        assert job.process.returncode == 0
        job.assert_completed_whole()


def test_packing_that_fails_is_recorded_and_can_be_repeated(tmp_path, runtime):
    with small_disk(tmp_path / "disk") as disk:
        job = Job(tmp_path, "job", "--runner=process", "-q", jobs_folder=disk.path)
        job.allow("go")
        wait_until(lambda: "01500" in job.log, "the script's last line")
        # More than the room that was kept for the record.
        (job.folder / "running/algo-1/output/data/noise").write_bytes(os.urandom(1 << 20))
        disk.fill()
        job.allow("end")
        assert job.process.wait() == 1
        assert job.result.status == "Failed"
        assert "No space left on device" in job.result.reason
        assert f"The model is in {job.folder}/running/algo-1/model" in job.result.reason

        disk.free()
        assert sagedock("clean").returncode == 0
        job.assert_completed_whole()
        assert not (job.folder / "running").exists()


@pytest.mark.slow
def test_clean_finishes_killed_jobs_and_spares_a_live_one(tmp_path, runner):
    live = Job(tmp_path, "live", "--runner", runner, "-q")
    of_the_live = leases()
    hosts = ["--hosts=2"] if runner == "docker" else []
    running = Job(tmp_path, "running", "--runner", runner, "-q", *hosts)
    ended = Job(tmp_path, "ended", "--runner", runner, "-q")
    wait_until(lambda: running.log.count("ready\n") == 1 + len(hosts), "every host")
    left = leases().keys() - of_the_live.keys()
    for job in (running, ended):
        job.process.kill()
        job.process.wait()
    ended.allow("go", "end")
    wait_until((ended.folder / "running/algo-1/output/success").exists, "the script to end")
    if runner == "docker":
        assert len(labelled(left)) == 4
        base = ended.folder / "running/algo-1"
        wait_until(lambda: not docker("ps", "-q", f"--filter=volume={base}"), "its container")
    else:
        wait_until(lambda: not processes_in(ended.folder), "its processes")

    assert "sagedock clean" in sagedock("jobs", cwd=tmp_path).stderr.splitlines()[0]
    done = sagedock("clean", cwd=tmp_path)
    assert done.returncode == 0, done.stderr

    assert (running.result.status, ended.result.status) == ("Stopped", "Completed")
    assert files_in(running.result.folder.model) == {"model": "weights\n", "stopped": "saved\n"}
    assert files_in(ended.result.folder.model) == {"model": "weights\n"}
    assert leases() == of_the_live
    assert not (labelled(left) if runner == "docker" else processes_in(running.folder))
    live.allow("go", "end")
    assert live.process.wait() == 0
    live.assert_completed_whole()
    assert sagedock("jobs", cwd=tmp_path).stderr == ""


def processes_in(folder):
    found = psutil.process_iter(["cwd"])
    return [each for each in found if (each.info["cwd"] or "").startswith(f"{folder}/")]


def test_no_variable_is_on_a_command_line(tmp_path, pytorch_training_image):
    spy = f"""
        #!/bin/sh
        echo "$@" >>{tmp_path}/calls
        exec {shutil.which("docker")} "$@"
    """
    (write_tree(tmp_path / "bin", {"docker": spy}) / "docker").chmod(0o755)
    write_tree(tmp_path, {"run.sh": 'printf "%s" "$KEY$PLAIN$LONG" >"$SM_MODEL_DIR/seen"'})
    secrets = {"KEY": "hush\nhush\r\n", "PLAIN": "hush", "LONG": "hush" * 20_000}
    sagedock(
        *("train", "run.sh", "--name=job", *(f"--env={name}" for name in secrets)),
        cwd=tmp_path,
        environment={**secrets, "PATH": f"{tmp_path}/bin:{os.environ['PATH']}"},
    )
    seen = files_in(tmp_path / "sagedock-jobs/job/model.tar.gz")["seen"]
    assert seen == "".join(secrets.values())
    assert "create" in (tmp_path / "calls").read_text()
    assert "hush" not in (tmp_path / "calls").read_text()
