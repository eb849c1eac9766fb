"""`sagedock serve`, as a user starts and stops it."""

import concurrent.futures
import signal
import socket
import subprocess
import zipfile
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import psutil
import pytest

from sagedock import Endpoint
from sagedock.containers import client
from sagedock_contract.errors import UserError
from support.command import SAGEDOCK, one_line_error, sagedock
from support.files import write_tree
from support.hosting import OBEDIENT, Running, answering, plain_server, saying, write_archive
from support.selection import sample_runners
from support.waiting import wait_until


def ask(url, body="1", model=None):
    return client.invoke(url, body.encode(), "application/json", None, model)


@pytest.fixture
def environment(runtime, tmp_path):
    return plain_server(tmp_path / "bin")


@pytest.fixture
def serve(environment, tmp_path):
    options = ("--runner=process", "--port=0", f"--env=PATH={environment['PATH']}")
    return lambda path, *more: Running(tmp_path, "serve", path, *options, *more)


def containers_mounting(folder):
    listed = subprocess.check_output(
        ["docker", "ps", "--all", "--no-trunc", "--format={{.Mounts}}"], text=True
    )
    return [line for line in listed.splitlines() if str(folder) in line]


def test_an_artifact_is_served_until_ctrl_c_and_leaves_nothing(runner, tmp_path):
    archive = write_archive(tmp_path / "model.tar.gz", saying("hello"))
    with Running(tmp_path, "serve", archive, "--port=0", "--runner", runner) as running:
        assert sagedock("invoke", "--url", running.url, "--data=1").stdout == "hello"
        assert b"sagedock_requests_total" in client.request("GET", f"{running.url}/metrics").body
        assert f"Serving {archive} as one artifact" in running.log()
        children = psutil.Process(running.process.pid).children(recursive=True)
        assert runner == "process" or containers_mounting(running.temp)
        running.interrupt()
        assert running.wait() == 0
    assert psutil.wait_procs(children, timeout=60)[1] == []
    assert list(running.temp.iterdir()) == []
    assert runner == "process" or not containers_mounting(running.temp)
    assert archive.exists()


@sample_runners
@pytest.mark.slow
def test_a_model_that_cannot_load_shows_its_traceback(runner, tmp_path):
    model = write_tree(tmp_path, saying("", "raise ValueError('bad weights')"))
    done = sagedock("serve", model, "--port=0", "--runner", runner)
    assert done.returncode == 1
    assert "Traceback" in done.stdout + done.stderr
    assert "ValueError: bad weights" in done.stdout + done.stderr
    assert "exit code 1 before it was ready" in done.stderr.splitlines()[-1]


def test_each_form_of_artifact_is_served_and_left_as_it_was(environment, tmp_path):
    write_tree(tmp_path / "folder", answering("folder"))
    write_archive(tmp_path / "job/model.tar.gz", answering("job"))
    write_tree(tmp_path / "job", {"job.json": "{}", "output.tar.gz": "", "train.log": ""})
    with zipfile.ZipFile(tmp_path / "net.mar", "w") as mar:
        mar.writestr("answer.py", answering("net.mar")["answer.py"])
    before = set(tmp_path.rglob("*"))
    for name in ("folder", "job", "net.mar"):
        with Endpoint(tmp_path / name, runner="process", environment=environment) as endpoint:
            assert endpoint.invoke("1").body.decode() == name
    assert set(tmp_path.rglob("*")) == before


def test_runs_coexist_on_loopback_unless_asked(serve, tmp_path):
    def listening(running):
        sockets = psutil.Process(running.process.pid).net_connections()
        return [each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN]

    one, two = (write_tree(tmp_path / word, answering(word)) for word in ("one", "two"))
    with serve(one) as first, serve(two, "--host=127.0.0.2") as second:
        assert (ask(first.url).body, ask(second.url).body) == (b"one", b"two")
        assert (listening(first), listening(second)) == (["127.0.0.1"], ["127.0.0.2"])
        first.interrupt()
        assert first.wait() == 0
        assert ask(second.url).body == b"two"


@pytest.mark.parametrize("impatient", [False, True])
def test_ctrl_c_waits_for_requests_in_hand_unless_repeated(serve, tmp_path, impatient):
    def refuses():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", urlsplit(running.url).port)) != 0

    with serve(write_tree(tmp_path / "model", OBEDIENT)) as running, ThreadPoolExecutor() as pool:
        slow = pool.submit(ask, running.url, f"wait('{tmp_path}/gate'); request.reply(b'done')")
        wait_until((tmp_path / "gate.entered").exists, "the request")
        running.interrupt()
        wait_until(refuses, "the port to close")
        if impatient:
            running.interrupt()
            assert running.wait() == 130
            assert slow.result().status == 502
        else:
            (tmp_path / "gate").touch()
            assert (slow.result().body, running.wait()) == (b"done", 0)
    assert list(running.temp.iterdir()) == []
    assert "Traceback" not in running.log()


def test_hang_ups_stop_it_gracefully_however_many(serve, tmp_path):
    with serve(write_tree(tmp_path / "model", OBEDIENT)) as running, ThreadPoolExecutor() as pool:
        slow = pool.submit(ask, running.url, f"wait('{tmp_path}/gate'); request.reply(b'done')")
        wait_until((tmp_path / "gate.entered").exists, "the request")
        running.process.send_signal(signal.SIGHUP)
        running.await_log("Stopping once")
        running.process.send_signal(signal.SIGHUP)
        assert not concurrent.futures.wait([slow], 0.5).done
        (tmp_path / "gate").touch()
        assert (slow.result().body, running.wait()) == (b"done", 0)
    assert list(running.temp.iterdir()) == []


def test_output_that_nobody_reads_stalls_no_request(environment, tmp_path):
    model = write_tree(tmp_path / "model", OBEDIENT)
    options = ("--runner=process", "--port=0", f"--env=PATH={environment['PATH']}")
    with subprocess.Popen([*SAGEDOCK, "serve", model, *options], stderr=subprocess.PIPE) as process:
        try:
            url = next(line for line in process.stderr if b"Ready at" in line).split()[3].decode()
            chatter = "os.write(2, b'x' * 10**6); request.reply(b'done')"
            assert [ask(url, chatter).body for _ in range(3)] == [b"done"] * 3
        finally:
            process.terminate()
            process.stderr.read()
    assert process.returncode == 0


def test_ctrl_c_during_a_slow_start_cleans_up(serve, tmp_path):
    model = write_tree(tmp_path / "model", {"answer.py": f"wait('{tmp_path}/gate')"})
    with serve(model) as running:
        wait_until((tmp_path / "gate.entered").exists, "the start")
        [child] = psutil.Process(running.process.pid).children()
        running.interrupt()
        assert running.wait() == 130
    assert not child.is_running()
    assert list(running.temp.iterdir()) == []


def test_a_container_that_ends_ends_the_command(serve, tmp_path):
    with serve(write_tree(tmp_path / "model", OBEDIENT)) as running:
        ask(running.url, "os._exit(3)")
        assert running.wait() == 1
    assert "ended with exit code 3" in running.log()


def test_reload_restarts_on_a_change_and_outlives_a_broken_save(serve, tmp_path):
    model = write_tree(tmp_path / "model", answering("old"))
    with serve(model, "--reload") as running:
        write_tree(model, {".answer.py.swp": "", "answer.py~": "", "__pycache__/a.pyc": ""})
        assert ask(running.url).body == b"old"
        assert "changed" not in running.log()

        write_tree(model, {"answer.py": "def answer("})
        running.await_log(r"(?s)SyntaxError.*start again when its files next change")
        assert ask(running.url).status == 503

        write_tree(model, answering("new"))
        assert ask(running.url).body == b"new"


def test_reload_unpacks_a_changed_archive(environment, tmp_path):
    archive = write_archive(tmp_path / "model.tar.gz", answering("old"))
    with Endpoint(archive, runner="process", environment=environment, reload=True) as endpoint:
        assert endpoint.invoke("1").body == b"old"
        write_archive(archive, answering("new"))
        assert endpoint.invoke("1").body == b"new"


def test_a_quiet_endpoint_shows_its_log_only_on_failure(environment, tmp_path, capsys):
    def start(code):
        model = write_tree(tmp_path / "model", {"answer.py": f"print('chatter')\n{code}"})
        return Endpoint(model, runner="process", environment=environment, quiet=True)

    with start(""):
        pass
    assert "chatter" not in "".join(capsys.readouterr())
    with pytest.raises(UserError, match="before it was ready"), start("1 / 0"):
        pass
    assert "ZeroDivisionError" in capsys.readouterr().err


def test_a_taken_port_is_one_line(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"Port {port} is taken" in one_line_error(
            sagedock("serve", tmp_path, "--port", port)
        )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent"], "There is nothing at absent"),
        ([".", "--name=a_b"], "cannot name an endpoint"),
        ([".", "--max-models=0"], "--max-models"),
        ([".", "--code=absent"], "There is no folder absent. Check --code"),
        ([".", "--code=."], "--code is for one model"),
        ([".", "--artifact"], "There is nothing in"),
    ],
)
def test_a_mistake_is_one_line(tmp_path, arguments, message):
    assert message in one_line_error(sagedock("serve", *arguments, cwd=tmp_path))
