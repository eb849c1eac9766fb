"""`sagedock train` on one host."""

import json
import os
import signal
import subprocess

import pytest

import sagedock as api
from support.command import SAGEDOCK, files_in, one_line_error, sagedock
from support.containers import docker
from support.files import write_tree
from support.needs import need
from support.packages import wheel
from support.waiting import wait_until

REPORTER = """
    import json, os, pathlib, sys
    import sibling

    environment = os.environ
    report = {
        "arguments": sys.argv[1:],
        "hyperparameters": json.loads(environment["SM_HPS"]),
        "data": pathlib.Path(environment["SM_CHANNEL_TRAIN"], "rows.csv").read_text(),
        "single": os.listdir(environment["SM_CHANNEL_EXTRA"]),
        "code": sorted(name for name in os.listdir() if name != "__pycache__"),
        "note": environment["NOTE"] + environment["INHERITED"],
    }
    pathlib.Path(environment["SM_MODEL_DIR"], "report.json").write_text(json.dumps(report))
    pathlib.Path(environment["SM_OUTPUT_DATA_DIR"], "plot.txt").write_text("plot")
    pathlib.Path("litter").touch()
    print("to stdout")
    print("to stderr", file=sys.stderr)
"""

SAVES_ON_SIGTERM = """
    import os, pathlib, signal, sys, time

    model = pathlib.Path(os.environ["SM_MODEL_DIR"])
    checkpoint = model.parent / "checkpoints/step"
    if checkpoint.exists():
        (model / "resumed").write_text(checkpoint.read_text())
        sys.exit()

    def save(*_):
        checkpoint.write_text("41")
        (model / "partial").write_text("saved")
        sys.exit()

    signal.signal(signal.SIGTERM, signal.SIG_IGN if "--stubborn" in sys.argv else save)
    print("ready")
    time.sleep(600)
"""


def test_a_job_leaves_its_archives_and_log(tmp_path, runner):
    project = write_tree(
        tmp_path / 'my, "odd": project',
        {
            "train.py": REPORTER,
            "sibling.py": "",
            "data/rows.csv": "1,2",
            ".git/HEAD": "",
            "env/pyvenv.cfg": "",
            "earlier/job.json": "",
            "earlier/train.log": "",
        },
    )
    (tmp_path / "labels.txt").touch()
    done = sagedock(
        *("train", ".", "--runner", runner, "--name", "first"),
        *("-c", "train=data", "-c", f"extra={tmp_path}/labels.txt"),
        *("-p", "epochs=5", "-p", "version=1.10", "-p", "text=a b; $(c) 'd'", "-p", "flag=True"),
        *("-e", "NOTE=two\nlines", "-e", "INHERITED"),
        cwd=project,
        environment={"INHERITED": " #mine"},
    )

    assert done.returncode == 0, done.stderr
    job = project / "sagedock-jobs/first"
    kept = ["job.json", "model.tar.gz", "output.tar.gz", "source", "train.log"]
    assert sorted(os.listdir(job)) == kept
    assert sorted(os.listdir(job / "source")) == ["sibling.py", "train.py"]
    assert files_in(job / "output.tar.gz") == {"plot.txt": "plot"}
    report = json.loads(files_in(job / "model.tar.gz")["report.json"])
    assert dict(zip(report["arguments"][::2], report["arguments"][1::2], strict=True)) == {
        "--epochs": "5",
        "--flag": "True",
        "--text": "a b; $(c) 'd'",
        "--version": "1.10",
    }
    assert report["hyperparameters"]["epochs"] == 5
    assert report["data"] == "1,2"
    assert report["single"] == ["labels.txt"]
    assert report["code"] == ["sibling.py", "train.py"]
    assert report["note"] == "two\nlines #mine"
    assert not (project / "litter").exists()
    assert "to stdout" in done.stdout
    assert "to stderr" in done.stderr
    assert {"to stdout", "to stderr"} <= set((job / "train.log").read_text().splitlines())
    assert api.JobResult.load(job).status == "Completed"


def test_a_failure_gives_the_scripts_code_and_cause(tmp_path, runner):
    write_tree(tmp_path, {"fit.py": "import sys; print('no labels', file=sys.stderr); sys.exit(7)"})
    done = sagedock("train", "fit.py", "--runner", runner, "--name", "job", "-q", cwd=tmp_path)
    assert done.returncode == 7
    result = api.JobResult.load(tmp_path / "sagedock-jobs/job")
    assert (result.status, result.exit_codes) == ("Failed", {"algo-1": 7})
    assert "no labels" in result.reason
    assert f"Failed: {result.reason.splitlines()[0]}" in done.stderr


def test_the_only_script_is_found_among_what_other_programs_leave(tmp_path, runtime):
    files = {"fit.py": "print('fitted')", "._fit.py": b"\0\5", "__init__.py": ""}
    done = sagedock("train", write_tree(tmp_path / "src", files), "--runner=process", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, "fitted\n")


def start_until_ready(folder, name, *arguments):
    command = [*SAGEDOCK, "train", "train.py", "--name", name, *arguments]
    process = subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, process_group=0)
    log = folder / "sagedock-jobs" / name / "train.log"
    wait_until(lambda: log.exists() and "ready" in log.read_text().split(), f"{name} to start")
    return process


def test_ctrl_c_stops_one_job_gracefully_and_spares_another(tmp_path, runner):
    write_tree(tmp_path, {"train.py": SAVES_ON_SIGTERM})
    with (
        start_until_ready(tmp_path, "first", "--runner", runner) as first,
        start_until_ready(tmp_path, "second", "--runner", runner) as second,
    ):
        os.killpg(first.pid, signal.SIGINT)  # a terminal signals the whole group
        assert first.wait() == 130
        assert second.poll() is None
        second.terminate()
        assert second.wait() == 130
    for name in ("first", "second"):
        result = api.JobResult.load(tmp_path / "sagedock-jobs" / name)
        assert (result.status, result.reason) == ("Stopped", "Stopped by the user")
        assert files_in(result.folder.model) == {"partial": "saved"}
        assert (result.folder.checkpoints / "step").read_text() == "41"
        if runner == "docker":
            base = result.folder.scratch / "algo-1"
            assert docker("ps", "--all", "--quiet", f"--filter=volume={base}") == ""


def test_a_second_ctrl_c_kills(tmp_path, runtime):
    write_tree(tmp_path, {"train.py": SAVES_ON_SIGTERM})
    with start_until_ready(tmp_path, "job", "--runner=process", "-p", "stubborn=1") as job:
        job.send_signal(signal.SIGINT)
        assert any(b"Ctrl-C again" in line for line in job.stderr)
        job.send_signal(signal.SIGINT)
        job.wait()
    assert api.JobResult.load(tmp_path / "sagedock-jobs/job").exit_codes == {"algo-1": 137}


@pytest.fixture
def saving_job(tmp_path, runtime):
    script = write_tree(tmp_path, {"train.py": SAVES_ON_SIGTERM}) / "train.py"
    return {"source": script, "jobs_folder": tmp_path / "jobs", "runner": "process"}


@pytest.mark.slow
def test_max_run_stops_the_job_and_a_later_one_resumes(tmp_path, saving_job):
    job = api.TrainingJob(**saving_job, checkpoints=tmp_path / "kept", max_run=10)
    stopped = api.train(job)
    assert (stopped.status, stopped.reason) == ("Stopped", "Reached the longest allowed run, 10 s")
    assert files_in(api.train(job).folder.model) == {"resumed": "41"}


@pytest.mark.slow
def test_a_spot_interruption_keeps_only_the_checkpoints(saving_job):
    result = api.train(api.TrainingJob(**saving_job, interrupt_after=10))
    assert result.status == "Completed"
    assert files_in(result.folder.model) == {"resumed": "41"}


def test_what_the_container_wrote_as_others_belongs_to_the_caller(tmp_path, pytorch_training_image):
    script = """
        mkdir /opt/ml/output/tensorboard && cd /opt/ml/output/tensorboard
        echo events >log && chmod 600 log && chown -R 4242:4242 .
    """
    write_tree(tmp_path, {"run.sh": script})
    result = api.train(api.TrainingJob(source=tmp_path / "run.sh", jobs_folder=tmp_path / "jobs"))
    assert (result.folder.path / "output/tensorboard/log").read_text() == "events\n"
    assert {path.stat().st_uid for path in result.folder.path.rglob("*")} == {os.getuid()}


def test_a_volume_of_roots_stays_roots(tmp_path, pytorch_training_image, monkeypatch):
    need(os.getuid() == 0, "needs to own files as root")
    write_tree(tmp_path, {"run.sh": f"touch {tmp_path}/mine/new", "shared/old": "", "mine/old": ""})
    os.chown(tmp_path / "mine", 4242, 4242)
    monkeypatch.setattr(os, "getuid", lambda: 4242)
    volumes = [f"{tmp_path}/shared", f"{tmp_path}/mine"]
    api.train(api.TrainingJob(source=tmp_path / "run.sh", jobs_folder=tmp_path, volumes=volumes))
    owners = [(tmp_path / name).stat().st_uid for name in ("shared", "shared/old", "mine/new")]
    assert owners == [0, 0, 4242]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-c", "train=nowhere"], "no folder nowhere for the channel train"),
        (["-c", "../up=."], "cannot name a channel"),
        (["-c", "data"], "'data' is not NAME=PATH"),
        (["-p", "a=1", "-p", "a=2"], "'a' is given twice"),
        (["missing.py"], "no script or folder missing.py"),
        (["code"], "--entry-point: a.py, b.py"),
        (["code", "--entry-point", "c.py"], "The code has no c.py"),
        (["code", "--entry-point", "/bin/true"], "The code has no /bin/true"),
        (["--name", "../job"], "cannot name a job"),
        (["--name", "taken"], "exists already"),
        (["--checkpoints", "code/a.py"], "code/a.py is a file"),
        (["--upload", "s3://"], "Cannot upload"),
        (["--max-run", "soon"], "not a time"),
        (["--memory", "lots"], "not a size"),
        (["--memory", "1g"], "cannot limit memory"),
        (["--hosts", "2"], "runs one host"),
        (["--shard", "train"], "there is no such channel"),
        (["--metric", "loss=loss: .*"], "captures nothing"),
        (["--image", "other/image"], "only for sagedock's own images"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(tmp_path, runtime, arguments, message):
    write_tree(tmp_path, {"code/a.py": "", "code/b.py": "", "sagedock-jobs/taken/kept": ""})
    done = sagedock("train", "--runner=process", *arguments, cwd=tmp_path)
    assert done.returncode != 0
    assert message in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr
    assert os.listdir(tmp_path / "sagedock-jobs") == ["taken"]
    assert os.listdir(tmp_path / "sagedock-jobs/taken") == ["kept"]


@pytest.mark.parametrize("command", ["train", "build"])
def test_with_no_engine_the_error_points_to_the_process_runner(tmp_path, command):
    no_engine = {"DOCKER_HOST": f"unix://{tmp_path}/no.sock"}
    done = sagedock(command, cwd=tmp_path, environment=no_engine)
    assert "--runner process" in one_line_error(done)


def test_a_missing_image_is_named(tmp_path, docker_engine):
    done = sagedock("train", "--image", "sagedock-tests/never-built", cwd=tmp_path)
    assert "no image sagedock-tests/never-built here" in one_line_error(done)


@pytest.mark.slow
def test_the_interruption_counts_from_the_scripts_start(tmp_path, saving_job):
    """No installation, however quick, takes as little as this."""
    files = {"train.py": "print('started')", "requirements.txt": "greeting\n"}
    source = write_tree(tmp_path / "code", files | wheel("wheels", "greeting", "1"))
    job = api.TrainingJob(**saving_job | {"source": source}, interrupt_after=1, cache=False)
    result = api.train(job)
    assert result.status == "Completed"
    assert "before the script had started" not in result.folder.log.read_text()
