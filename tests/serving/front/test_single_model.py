"""An endpoint with one model, from its start to its end."""

import socket
import sys
import tarfile
from types import SimpleNamespace

import psutil
import pytest

from support.endpoints import PUPPET, LocalEndpoint
from support.files import write_tree
from support.waiting import wait_until

IDENTITY = "def model_fn(model_dir): return lambda data: data"


def test_start_serve_and_drain(single, background, tmp_path):
    files = {"code/inference.py": PUPPET, "on_load.py": f"wait('{tmp_path}/load')"}
    with single(files) as endpoint:
        wait_until((tmp_path / "load.entered").exists, "the load to start")
        assert endpoint.ping() == 503
        early = background(endpoint.evaluate, "print('from the handler')")
        (tmp_path / "load").touch()
        assert early.result().status == 200
        assert "from the handler\n" in endpoint.log()
        assert endpoint.ping() == endpoint.request("POST", "/ping").status == 200
        assert endpoint.request("GET", "/execution-parameters").json() == {
            "MaxConcurrentTransforms": 1,
            "BatchStrategy": "MULTI_RECORD",
            "MaxPayloadInMB": 6,
        }
        assert "SAGEMAKER_MULTI_MODEL" in endpoint.load("a").error(404)
        assert "no route" in endpoint.request("POST", "/reload").error(404)
        assert "Use POST" in endpoint.request("GET", "/invocations").error(405)

        descendants = psutil.Process(endpoint.process.pid).children(recursive=True)
        running = background(endpoint.evaluate, f"[wait('{tmp_path}/go'), 7][1]")
        wait_until((tmp_path / "go.entered").exists, "the request to start")
        endpoint.signal("SIGTERM")
        wait_until(lambda: endpoint.ping() is None, "the port to close")
        (tmp_path / "go").touch()
        assert running.result().json() == 7
        assert endpoint.wait() == 0
        assert not any(process.is_running() for process in descendants)
        assert not list(endpoint.temp.iterdir())
        assert "POST /invocations 200" in endpoint.log()
        assert "/ping" not in endpoint.log()
        assert "Traceback" not in endpoint.log()


def test_a_model_that_cannot_load_ends_the_server(single):
    with single("def model_fn(model_dir):\n    raise KeyError('layer')") as endpoint:
        assert endpoint.wait() == 1
        assert 'inference.py", line 2, in model_fn' in endpoint.log()
        assert endpoint.log().endswith("serve: The model could not load. KeyError: 'layer'\n")


def test_several_workers_with_several_threads_each(single, background, tmp_path):
    with single(PUPPET, SAGEMAKER_MODEL_SERVER_WORKERS=2, OMP_NUM_THREADS=3) as endpoint:
        # Big enough to start the thread pool, which hangs if the zygote has ever used it.
        work = "(t := __import__('torch')).ones(10**6).sum().item(), t.get_num_threads()"
        endpoint.ready()
        both = [background(endpoint.evaluate, f"[wait('{tmp_path}/go'), {work}]") for _ in "ab"]
        entered = tmp_path / "go.entered"
        wait_until(lambda: entered.exists() and len(entered.read_text().split()) == 2, "both")
        (tmp_path / "go").touch()
        assert [request.result().json() for request in both] == [[None, 10**6, 3]] * 2
        replies = [background(endpoint.evaluate, str(number)) for number in range(200)]
        assert [reply.result().json() for reply in replies] == list(range(200))


@pytest.mark.slow
def test_a_request_that_outlasts_the_drain_is_answered(single, background, tmp_path):
    with single(PUPPET, SAGEDOCK_DRAIN_TIMEOUT=0.1) as endpoint:
        hung = background(endpoint.ready().evaluate, f"wait('{tmp_path}/never')")
        wait_until((tmp_path / "never.entered").exists, "the request to start")
        assert endpoint.stop() == 0
        assert "stopping" in hung.result().error(503)


@pytest.mark.slow
@pytest.mark.parametrize(("signal", "code"), [("SIGINT", 0), ("SIGKILL", -9)])
def test_a_stop_during_the_load_leaves_no_process(single, tmp_path, signal, code):
    files = {"code/inference.py": PUPPET, "on_load.py": f"wait('{tmp_path}/never')"}
    with single(files) as endpoint:
        wait_until((tmp_path / "never.entered").exists, "the load to start")
        descendants = psutil.Process(endpoint.process.pid).children(recursive=True)
        endpoint.signal(signal)
        assert endpoint.wait() == code
        assert len(descendants) == 2
        wait_until(lambda: all(map(has_ended, descendants)), "the zygote and worker to end")


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.slow
def test_a_load_has_a_deadline(single):
    with single("import time; time.sleep(999)", SAGEMAKER_STARTUP_TIMEOUT=1) as endpoint:
        assert endpoint.wait() == 1
        assert "Raise SAGEMAKER_STARTUP_TIMEOUT" in endpoint.log()


@pytest.mark.slow
def test_a_model_that_cannot_load_again_ends_the_server(single, tmp_path):
    with single(PUPPET) as endpoint:
        endpoint.ready()
        (tmp_path / "model/on_load.py").write_text("raise OSError('weights gone')")
        assert endpoint.evaluate("os._exit(1)").status == 500
        assert endpoint.wait() == 1
        assert "could not load again. OSError: weights gone" in endpoint.log()


@pytest.mark.slow
def test_the_program_may_be_submitted_apart_and_share_a_standard_modules_name(single, tmp_path):
    source = write_tree(tmp_path / "source", {"json.py": "from net import *", "net.py": IDENTITY})
    with tarfile.open(tmp_path / "sourcedir.tar.gz", "w:gz") as archive:
        archive.add(source, ".")
    with single(
        {},
        SAGEMAKER_PROGRAM="json.py",
        SAGEMAKER_SUBMIT_DIRECTORY=f"file://{tmp_path}/sourcedir.tar.gz",
        SAGEMAKER_DEFAULT_INVOCATIONS_ACCEPT="text/csv",
    ) as endpoint:
        assert endpoint.ready().invoke([[1, 2]], accept="*/*").body == b"1.0,2.0\n"


@pytest.mark.slow
def test_a_program_that_is_named_but_missing_is_an_error(single):
    with single({"code/serve.py": IDENTITY}, SAGEMAKER_PROGRAM="sreve.py") as endpoint:
        assert endpoint.wait() == 1
        assert "'sreve.py', which is not in" in endpoint.log()
        assert "scripts there: serve.py" in endpoint.log()


@pytest.mark.slow
def test_among_many_models_one_may_lack_the_named_program(single, tmp_path):
    write_tree(tmp_path / "models", {"a/model/code/src/serve.py": IDENTITY})
    write_tree(tmp_path / "models", {"b/model/code/inference.py": f"{IDENTITY} * 2"})
    with single(
        {},
        SAGEMAKER_MULTI_MODEL="true",
        SAGEMAKER_PROGRAM="src/serve.py",
        SAGEMAKER_SUBMIT_DIRECTORY=tmp_path / "model/code",
    ) as endpoint:
        assert [endpoint.ready().load(name).status for name in "ab"] == [200, 200]
        assert [endpoint.invoke([1], model=name).json() for name in "ab"] == [[1], [2]]


@pytest.mark.parametrize(
    "name", ["SAGEMAKER_MODEL_SERVER_TIMEOUT", "SAGEMAKER_DEFAULT_INVOCATIONS_ACCEPT"]
)
def test_a_bad_setting_is_one_line(single, name):
    with single({}, **{name: "soon"}) as endpoint:
        assert endpoint.wait() == 1
        (line,) = endpoint.log().splitlines()
        assert line.startswith(f"serve: {name} is 'soon'. Set it to")


def test_a_taken_port_is_one_line(single):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        with single({}, SAGEMAKER_BIND_TO_PORT=taken.getsockname()[1]) as endpoint:
            assert endpoint.wait() == 1
        (line,) = endpoint.log().splitlines()
        assert "Change SAGEMAKER_BIND_TO_PORT" in line


def test_the_log_and_the_metrics_count_the_workers_that_loaded(single, tmp_path):
    only_two = """
try:
    open("first", "x")
except FileExistsError:
    open("second", "x")
"""
    files = {"code/inference.py": PUPPET, "on_load.py": only_two}
    env = {"SAGEMAKER_MODEL_SERVER_WORKERS": 3, "TS_JOB_QUEUE_SIZE": 5}
    with single(files, **env) as endpoint:
        endpoint.ready()
        wait_until(lambda: "gave up on one of its 3 workers (workers: 2)" in endpoint.log(), "it")
        states = ("ready", "loading", "failed")
        counts = [endpoint.metric("sagedock_workers", model="model", state=s) for s in states]
        assert counts == [2, 0, 1]
        assert "is ready (workers: 1, " in endpoint.log()
        assert "workers: 3" not in endpoint.log()
        assert endpoint.log().count("TS_JOB_QUEUE_SIZE has no effect") == 1


# Runs a command under a seccomp filter that answers prctl with EPERM, as Lambda does.
WITHOUT_PRCTL = """#!{python}
import ctypes, os, struct, sys
rules = [(0x20, 0, 0, 0), (0x15, 0, 1, 157), (6, 0, 0, 0x50001), (6, 0, 0, 0x7FFF0000)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
prctl = ctypes.CDLL(None).prctl
assert not prctl(38, 1, 0, 0, 0)
assert not prctl(22, 2, struct.pack("HP", len(rules), ctypes.addressof(code)), 0, 0)
assert prctl(36, 1, 0, 0, 0)
os.execv("{serve}", ["serve"])
"""


def test_a_sandbox_that_refuses_prctl_is_served_in(runtime, tmp_path):
    launcher = WITHOUT_PRCTL.format(python=sys.executable, serve=runtime.bin / "serve")
    write_tree(tmp_path, {"bin/serve": launcher, "model/code/inference.py": PUPPET})
    (tmp_path / "bin/serve").chmod(0o755)
    sandbox = SimpleNamespace(bin=tmp_path / "bin", environment=runtime.environment)
    with LocalEndpoint(sandbox, tmp_path, {"SAGEMAKER_MODEL_SERVER_WORKERS": 1}) as endpoint:
        assert endpoint.ready().evaluate("subprocess.call('exit 3', shell=True)").json() == 3
        assert "worker ended" in endpoint.evaluate("os._exit(1)").error(500)
        worker = endpoint.evaluate("os.getpid()").json()
        assert endpoint.stop() == 0
    assert not psutil.pid_exists(worker)
