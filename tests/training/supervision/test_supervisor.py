"""Output, signals and the script's family of processes."""

import hashlib
import random
import socket

import psutil
import pytest

from support.waiting import wait_until


def test_both_streams_pass_apart_and_byte_for_byte(run):
    host = run("""
        import os, random
        source = random.Random(1)
        for _ in range(300):
            for descriptor in (1, 2):
                os.fdopen(descriptor, "wb", closefd=False).write(source.randbytes(100_003))
    """)
    source = random.Random(1)
    chunks = [source.randbytes(100_003) for _ in range(600)]
    stdout, stderr = host.train.streams()
    assert hashlib.sha256(stdout).digest() == hashlib.sha256(b"".join(chunks[::2])).digest()
    before, found, after = stderr.partition(b"".join(chunks[1::2]))
    assert found
    assert all(line.startswith(b"sagedock: ") for line in (before + after[1:]).splitlines())


def test_output_is_live_without_a_flush_or_a_newline(make_job):
    host = (
        make_job("""
        import sys, time
        print("out", end=""); print("  50%\\r", end="", file=sys.stderr)
        time.sleep(600)
    """)
        .start()
        .leader
    )
    wait_until(lambda: host.stdout() == "out" and host.stderr().endswith("  50%\r"), "output")


def test_our_lines_are_few_and_hide_secrets(run):
    script = """
        import os, sys
        sys.exit(f"refused {sys.argv[1:]} and {os.environ['DB_PASSWORD']} at https://me:pw@db/")
    """
    hyperparameters = {"api_token": "hunter2-token", "tokenizer": "bert-base"}
    host = run(script, hyperparameters, env={"DB_PASSWORD": "open-sesame"}, expect=1)
    assert 0 < len(host.own_lines()) <= 10
    for ours in ("\n".join(host.own_lines()), host.failure()):
        assert "refused" in ours
        assert "bert-base" in ours
        assert not any(secret in ours for secret in ("hunter2", "sesame", "me:pw"))
    assert "hunter2-token" in host.stderr(), "the script's own output is never altered"


FAMILY = {
    "train.py": """
        import subprocess, sys
        subprocess.Popen([sys.executable, "member.py", "daemon"], start_new_session=True)
        subprocess.Popen(["sh", "-c", f"{sys.executable} member.py orphan &"])
        import member
    """,
    "member.py": """
        import os, pathlib, signal, sys, time
        name = (sys.argv[1:] or ["script"])[0]
        folder = pathlib.Path(os.environ["SM_MODEL_DIR"])
        signals = []
        signal.signal(signal.SIGTERM, lambda *_: signals.append(1))
        (folder / f"{name}.ready").touch()
        while not signals or (name != "script" and not (folder / "release").exists()):
            time.sleep(0.02)
        (folder / f"{name}.saved").write_text(str(len(signals)))
    """,
}


@pytest.mark.parametrize("name", ["TERM", "INT"])
def test_a_stop_reaches_the_whole_family_once_and_waits_for_it(make_job, name):
    host = make_job(FAMILY).start().leader
    members = ("script", "daemon", "orphan")
    for member in members:
        host.wait_for(f"model/{member}.ready")
    host.signal(name)
    host.wait_for("model/script.saved")
    host.signal(name)
    (host.tree / "model/release").touch()
    assert host.wait() == 0
    assert [(host.tree / f"model/{member}.saved").read_text() for member in members] == ["1"] * 3


def test_a_hangup_does_not_stop_a_job_under_nohup(make_job):
    job = make_job("import os; os.kill(os.getppid(), 1); raise SystemExit(4)")
    job.command.insert(0, "nohup")
    assert job.run() == [4]
    assert "stopping" not in job.leader.stderr()


def test_a_stop_reaches_python_under_a_shell(make_job):
    code = FAMILY | {"go.sh": "python member.py child\necho unreachable"}
    host = make_job(code, {"sagemaker_program": "go.sh"}).start().leader
    host.wait_for("model/child.ready")
    (host.tree / "model/release").touch()
    host.signal("TERM")
    assert host.wait() == 143
    assert (host.tree / "model/child.saved").exists()
    assert host.failure().startswith("Stopped by SIGTERM.")


@pytest.mark.slow
def test_a_stop_leaves_data_loader_workers_to_their_parent(make_job):
    """If they died, torch would raise an error in the middle of the checkpoint."""
    host = (
        make_job("""
        import os, pathlib, signal, torch
        folder = pathlib.Path(os.environ["SM_MODEL_DIR"])
        stops = []
        signal.signal(signal.SIGTERM, lambda *_: stops.append(1))
        batches = iter(torch.utils.data.DataLoader(range(10**9), num_workers=2))
        next(batches), next(batches)
        (folder / "ready").touch()
        while not stops:
            next(batches)
        for _ in range(300):
            next(batches)
        (folder / "saved").touch()
    """)
        .start()
        .leader
    )
    host.wait_for("model/ready")
    host.signal("TERM")
    assert host.wait() == 0
    assert (host.tree / "model/saved").exists()


def test_a_script_that_ignores_a_stop_is_killed_in_the_end(make_job):
    script = """
        import signal, time
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        open("ready", "w"); time.sleep(900)
    """
    host = make_job(script, env={"SAGEDOCK_STOP_TIMEOUT": 0.1}).start().leader
    host.wait_for("code/ready")
    host.signal("TERM")
    assert host.wait() == 137
    assert "killed for not ending in time" in host.failure().splitlines()[0]


def test_a_stop_interrupts_the_fetching_of_code(make_job):
    with socket.create_server(("127.0.0.1", 0)) as silent_s3:
        env = {"S3_ENDPOINT_URL": f"http://127.0.0.1:{silent_s3.getsockname()[1]}"}
        job = make_job(None, {"sagemaker_submit_directory": "s3://bucket/code.tar.gz"}, env=env)
        host = job.start().leader
        with silent_s3.accept()[0]:
            host.signal("TERM")
            assert host.wait() == 143
    assert host.failure().startswith("Stopped by SIGTERM before the script had started")


def test_what_the_script_leaves_running_is_ended(run):
    host = run("""
        import subprocess
        stubborn = "trap '' TERM; echo $$; exec sleep 9000"
        child = subprocess.Popen(["sh", "-c", stubborn], stdout=-1, start_new_session=True)
        print(int(child.stdout.readline()))
    """)
    assert not psutil.pid_exists(int(host.stdout()))


def test_orphans_are_adopted_and_reaped_while_the_script_runs(run):
    host = run("""
        import os, subprocess, time, psutil
        orphan = psutil.Process(int(subprocess.check_output("sleep 900 >&- & echo $!", shell=True)))
        print(orphan.ppid() == os.getppid())
        orphan.kill()
        while psutil.pid_exists(orphan.pid):
            time.sleep(0.02)
    """)
    assert host.stdout() == "True\n"


def test_the_script_does_not_outlive_a_killed_train(make_job):
    host = make_job("import os, time; print(os.getpid()); time.sleep(900)").start().leader
    script = psutil.Process(int(wait_until(host.stdout, "the script's id")))
    host.signal("KILL")

    def is_dead():
        try:
            return script.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert wait_until(is_dead, "the script's end")
