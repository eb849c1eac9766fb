"""The status file, the debugger's prompt and the shell."""

import json
import socket

import pytest

from support.packages import wheel
from support.waiting import wait_until

EXTRA = {"requirements.txt": "extra", **wheel(".", "extra", "1.5")}
TWO_RANKS = {
    "sagemaker_torch_distributed_enabled": True,
    "sagemaker_mpi_num_of_processes_per_host": 2,
}
DESCRIBE = """
    import extra, json, os, sys
    variables = {k: v for k, v in os.environ.items() if k not in ("_", "PWD", "SHLVL", "OLDPWD")}
    variables["SAGEDOCK_OWN_FILES"] = os.listdir(variables["SAGEDOCK_OWN_FILES"])  # new each run
    print("SEEN", json.dumps([sys.executable, os.getcwd(), sys.argv, variables]))
"""


def test_the_status_says_preparing_and_then_what_was_installed(make_job, tmp_path):
    status = tmp_path / "status.json"
    script = f"print(open({str(status)!r}).read())"
    job = make_job({"train.py": script, **EXTRA}, hosts=2)
    leader, worker = job.hosts
    job.start(worker)
    wait_until(worker.own_lines, "the worker to look for the leader")
    worker.signal("STOP")
    job.env["SAGEDOCK_STATUS_FILE"] = status
    job.start(leader)
    wait_until(status.exists, "the status")
    assert json.loads(status.read_text()) == {"format": 1, "stage": "preparing", "packages": {}}
    worker.signal("CONT")
    assert job.wait() == [0, 0]
    running = {"format": 1, "stage": "running", "packages": {"extra": "1.5"}}
    assert json.loads(leader.stdout()) == running


def test_a_status_that_cannot_be_written_costs_only_a_warning(run, tmp_path):
    host = run("", env={"SAGEDOCK_STATUS_FILE": tmp_path / "absent/status.json"})
    assert "Correct SAGEDOCK_STATUS_FILE" in host.stderr()


@pytest.mark.parametrize("launcher", [{}, pytest.param(TWO_RANKS, marks=pytest.mark.slow)])
def test_an_attached_script_shows_the_prompt_and_obeys_it(make_job, launcher):
    script = """
        import os
        answer = 41
        if os.environ.get("RANK", "1") == "1":
            breakpoint()
            print("the answer is", answer)
    """
    host = make_job(script, launcher, env={"SAGEDOCK_ATTACH": "true"}).start().leader
    wait_until(lambda: host.stdout().endswith("(Pdb) "), "the prompt", seconds=300)
    host.train.type("answer += 1\ncontinue\n")
    assert host.wait() == 0
    assert "the answer is 42" in host.stdout()


def test_a_breakpoint_with_no_input_names_the_setting(run):
    assert "SAGEDOCK_ATTACH=true" in run("breakpoint()\npass", expect=1).failure()


def test_the_shell_runs_the_script_as_the_job_does(make_job):
    job = make_job({"train.py": DESCRIBE, **EXTRA}, {"note": "it's $HOME !!", "epochs": 2})
    assert job.run() == [0]
    by_the_job = job.leader.stdout()
    job.leader.train.remove()
    job.env["SAGEDOCK_SHELL"] = "true"
    job.start().leader.train.type("\x1b[A\nyes | head -1 >&2; exit ${PIPESTATUS[0]}\n")
    assert job.wait() == [141]
    [seen] = [json.loads(line[5:]) for line in job.leader.stdout().splitlines()]
    assert seen == json.loads(by_the_job[5:])
    assert seen[2] == ["train.py", "--epochs", "2", "--note", "it's $HOME !!"]


def test_a_stop_ends_the_wait_for_a_shell(make_job):
    with socket.create_server(("127.0.0.1", 0)) as silent_s3:
        address = f"http://127.0.0.1:{silent_s3.getsockname()[1]}"
        env = {"SAGEDOCK_SHELL": "true", "S3_ENDPOINT_URL": address}
        job = make_job(None, {"sagemaker_submit_directory": "s3://b/code.tgz"}, env=env).start()
        with silent_s3.accept()[0]:
            job.leader.signal("TERM")
            assert job.wait() == [143]


def test_a_stop_ends_the_shell(make_job):
    host = make_job("", env={"SAGEDOCK_SHELL": "true"}).start().leader
    wait_until(lambda: "(sagedock) " in host.stderr(), "the prompt")
    host.signal("TERM")
    wait_until(lambda: not host.running(), "the shell's end")
