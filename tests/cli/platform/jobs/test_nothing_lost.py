"""What happens around a job must not cost its log or its model."""

import fcntl
import os
import pty
import shutil
import signal
import subprocess
import termios
from datetime import UTC, datetime

import psutil
import pytest

import sagedock as api
from support.command import SAGEDOCK, files_in, sagedock
from support.containers import docker
from support.faults import labelled, leases, small_disk
from support.files import write_tree
from support.selection import sample_runners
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
    def __init__(self, tmp_path, name, *options, jobs_folder=None, files=None, **streams):
        source = write_tree(tmp_path / "code", files or {"run.sh": SCRIPT})
        self.folder = (jobs_folder or tmp_path / "sagedock-jobs") / name
        self.checkpoints = tmp_path / f"{name}-checkpoints"
        places = [f"--jobs-folder={self.folder.parent}", f"--checkpoints={self.checkpoints}"]
        command = [*SAGEDOCK, "train", source, f"--name={name}", *places, *options]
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

    def kill_command(self):
        self.process.kill()
        self.process.wait()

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


@sample_runners
def test_a_closed_pipe_changes_nothing(tmp_path, runner):
    job = Job(tmp_path, "job", "--runner", runner, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    job.process.stdout.close()
    job.allow("go", "end")
    assert job.process.wait() == 0
    job.assert_completed_whole()


@sample_runners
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


@sample_runners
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
    running.kill_command()
    ended.kill_command()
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


def test_a_job_can_be_moved_before_it_is_packed(tmp_path, runner):
    script = """
        ml=$(dirname "$SM_MODEL_DIR")
        echo best >"$ml/checkpoints/best" && ln -s "$ml/checkpoints/best" "$SM_MODEL_DIR/linked"
        echo weights >"$SM_MODEL_DIR/model"
        head -c 2500000 /dev/urandom >"$SM_OUTPUT_DATA_DIR/noise"
    """
    write_tree(tmp_path, {"run.sh": script})
    with small_disk(tmp_path / "disk") as disk:
        (tmp_path / "link").symlink_to(disk.path)
        options = ["--name=job", "--jobs-folder=link", "--runner", runner]
        done = sagedock("train", "run.sh", *options, cwd=tmp_path)
        assert "No space left on device" in done.stderr
        (disk.path / "job/model.tar.gz").unlink()  # as if that had failed too
        moved = shutil.move(disk.path / "job", tmp_path / "larger")

    assert sagedock("clean", moved).returncode == 0
    assert files_in(moved / "model.tar.gz") == {"linked": "best\n", "model": "weights\n"}
    assert (moved / "output.tar.gz").stat().st_size > 2_500_000


def test_a_packed_model_outlives_its_tree(tmp_path, runtime):
    script = 'echo weights >"$SM_MODEL_DIR/model"; head -c 2500000 /dev/urandom >../output/data/x'
    write_tree(tmp_path, {"run.sh": script})
    with small_disk(tmp_path / "disk") as disk:
        options = ["--name=job", "--jobs-folder=disk", "--runner=process"]
        assert sagedock("train", "run.sh", *options, cwd=tmp_path).returncode == 1
        shutil.rmtree(disk.path / "job/running")  # to make room
        assert sagedock("clean").returncode == 0
        assert files_in(disk.path / "job/model.tar.gz") == {"model": "weights\n"}


def test_a_deleted_or_damaged_job_keeps_clean_from_no_other(tmp_path, runtime):
    deleted, damaged, whole = jobs = [Job(tmp_path, name, "--runner=process") for name in "abc"]
    for job in jobs:
        job.kill_command()
    shutil.rmtree(deleted.folder)
    (damaged.folder / "job.json").write_text("{")

    done = sagedock("clean")
    assert done.returncode == 1
    assert f"Cannot read {damaged.folder}" in done.stderr
    assert (damaged.folder / "running/algo-1/model/model").exists()
    assert files_in(whole.result.folder.model) == {"model": "weights\n", "stopped": "saved\n"}
    assert list(leases().values()) == ["job"]
    assert not processes_in(tmp_path)


@sample_runners
def test_clean_leaves_a_job_that_runs_under_anothers_lease(tmp_path, runner):
    job = Job(tmp_path, "job", "--runner", runner, "-q")
    job.kill_command()
    done = sagedock("clean", job.folder, environment={"XDG_STATE_HOME": str(tmp_path / "other")})
    assert sagedock("clean").returncode == 0
    assert (done.returncode, "still runs" in done.stderr) == (1, True)
    assert files_in(job.result.folder.model) == {"model": "weights\n", "stopped": "saved\n"}


def test_a_script_that_prints_outlives_its_command_and_keeps_its_time(tmp_path, runtime):
    script = """
        import os, time
        print("ready")
        while not os.path.exists("../checkpoints/go"):
            time.sleep(0.05)
        print("to nobody")
    """
    job = Job(tmp_path, "job", "--runner=process", files={"train.py": script})
    job.kill_command()
    job.allow("go")
    wait_until(lambda: not processes_in(job.folder), "the script's end")
    before_cleaning = datetime.now(UTC)
    assert sagedock("clean").returncode == 0
    assert job.result.status == "Completed"
    assert datetime.fromisoformat(job.result.times["ended"]) <= before_cleaning


def test_a_second_sigterm_does_not_cut_the_saving_short(tmp_path, runtime):
    job = Job(tmp_path, "job", "--runner=process", "-q")
    job.process.terminate()
    wait_until(lambda: job.result.unfinished.status == "Stopped", "the first to be noticed")
    job.process.terminate()
    assert job.process.wait() == 130
    assert files_in(job.result.folder.model) == {"model": "weights\n", "stopped": "saved\n"}
