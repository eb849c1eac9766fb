"""Workers that die or hang, callers that leave or crowd in, and a dead zygote."""

import json
import os
import signal
from concurrent.futures import FIRST_COMPLETED, wait
from pathlib import Path

import psutil
import pytest

from sagedock_contract.runtime import limits
from sagedock_serving.front import exits
from support.endpoints import PUPPET
from support.waiting import wait_until


def start_waiting(model, background, gate, then="None"):
    request = background(model.evaluate, f"[wait('{gate}'), {then}]")
    wait_until(gate.with_suffix(".entered").exists, "the request to start")
    return request


def fill_queue(model, background):
    """Four requests that are known to be waiting, because a fifth has been refused."""
    requests = {background(model.evaluate, str(number)): number for number in range(5)}
    (refused,) = wait(requests, return_when=FIRST_COMPLETED).done
    assert "SAGEDOCK_MAX_QUEUED_REQUESTS" in refused.result().error(503)
    del requests[refused]
    return requests


@pytest.mark.parametrize(
    ("death", "cause"),
    [
        ("os._exit(7)", "exited with code 7"),
        ("os.kill(os.getpid(), signal.SIGSEGV)", "was killed by SIGSEGV"),
        ("os._exit(7) if os.fork() else time.sleep(999)", "exited with code 7"),
    ],
)
def test_a_death_fails_one_request_and_the_others_wait(deploy, background, tmp_path, death, cause):
    model = deploy(PUPPET)
    doomed = start_waiting(model, background, tmp_path / "go", then=death)
    waiting = fill_queue(model, background)
    (tmp_path / "go").touch()
    assert cause in doomed.result().error(500)
    assert [request.result().json() for request in waiting] == list(waiting.values())
    assert len((tmp_path / "go.entered").read_text().split()) == 1, "it must not be replayed"


def test_the_death_of_an_idle_worker_fails_nothing(deploy):
    model = deploy(PUPPET)
    pid = model.evaluate("os.getpid()").json()
    for _ in range(5):
        os.kill(pid, signal.SIGKILL)
        pid, dead = model.evaluate("os.getpid()").json(), pid
        assert pid != dead


def test_a_busy_model_holds_up_neither_ping_nor_another_model(deploy, background, tmp_path):
    busy, other = deploy(PUPPET), deploy(PUPPET)
    running = start_waiting(busy, background, tmp_path / "go")
    fill_queue(busy, background)
    assert busy.endpoint.ping() == 200
    assert other.evaluate("1").json() == 1
    (tmp_path / "go").touch()
    assert running.result().status == 200


def test_a_request_whose_caller_has_left_is_not_run(deploy, endpoint, background, tmp_path):
    model = deploy(PUPPET)
    start_waiting(model, background, tmp_path / "go")
    route = f"/models/{model.name}/invoke"
    caller = endpoint.connect()
    caller.request("POST", route, json.dumps(f"os.mkdir('{tmp_path}/ran')"))
    caller.close()
    wait_until(lambda: f"{route} 499" in endpoint.log(), "the request to be withdrawn")
    (tmp_path / "go").touch()
    assert model.evaluate("1").json() == 1
    assert not (tmp_path / "ran").exists()


def test_a_handler_that_forks_answers_once(deploy):
    model = deploy(PUPPET)
    assert model.evaluate("os.waitpid(pid, 0)[1] if (pid := os.fork()) else 'child'").json() == 0
    assert model.evaluate("2").json() == 2


def test_a_lasting_cuda_error_replaces_the_worker(deploy):
    script = f"""{PUPPET}
def pre_model_fn(model_dir, context):
    context.system_properties["gpu_id"] = 0

def fail(message):
    raise RuntimeError(message)
"""
    model = deploy(script)
    pid = model.evaluate("os.getpid()").json()
    assert model.evaluate("fail('CUDA out of memory. Tried to allocate 2 GiB')").status == 507
    assert model.evaluate("os.getpid()").json() == pid
    spoiling = "fail('CUDA error: device-side assert triggered')"
    assert "unrecoverable CUDA error" in model.evaluate(spoiling).error(500)
    assert model.evaluate("os.getpid()").json() != pid


def test_a_kill_for_memory_is_blamed_only_for_deaths_at_that_time(monkeypatch):
    counts = iter([7, 7, 9, 9, 9])
    monkeypatch.setattr(limits, "oom_kill_count", lambda: next(counts))
    monkeypatch.setattr(exits, "_SAME_SHORTAGE_SECONDS", 999)
    kills, killed = exits.OomKills(), exits.ProcessExit.of_exit(-signal.SIGKILL)
    assert [kills.explain(killed) for _ in range(3)] == [False, True, True]
    assert not kills.explain(exits.ProcessExit.of_exit(-signal.SIGSEGV))
    monkeypatch.setattr(exits, "_SAME_SHORTAGE_SECONDS", 0)
    assert not kills.explain(killed)


def test_a_model_that_cannot_load_again_is_dropped(deploy):
    model = deploy(PUPPET)
    (model.folder / "on_load.py").write_text("raise OSError('weights gone')")
    assert model.evaluate("os._exit(1)").status == 500
    assert "weights gone" in model.evaluate("1").error(503)
    assert model.evaluate("1").status == 404


def test_a_dead_zygote_and_spare_cost_no_model_and_are_replaced(deploy, endpoint):
    model = deploy(PUPPET)
    pid = model.evaluate("os.getpid()").json()
    front = psutil.Process(endpoint.process.pid)
    wait_until(lambda: len(front.children()) == len(front.children(True)) == 3, "a new spare")
    for zygote_or_spare in front.children():
        if zygote_or_spare.pid != pid:
            zygote_or_spare.kill()
    assert deploy(PUPPET).evaluate("1").json() == 1
    assert model.evaluate("os.getpid()").json() == pid


def test_workers_leave_nothing_in_shared_memory(deploy, endpoint):
    model = deploy(PUPPET)
    child = model.evaluate("os.waitpid(pid, 0)[0] if (pid := os.fork()) else os._exit(0)").json()
    pids = {child, model.evaluate("os.getpid()").json()}
    started = psutil.Process(endpoint.process.pid).create_time()
    files = [file for pid in pids for file in Path("/dev/shm").glob(f"*_{pid}_*")]
    assert [file for file in files if file.stat().st_mtime > started] == []


def test_a_worker_that_dies_registered_with_openmp_leaves_no_file(deploy):
    model = deploy(PUPPET)
    pid = model.evaluate("os.getpid()").json()
    registration = Path(f"/dev/shm/__KMP_REGISTERED_LIB_{pid}_{os.getuid()}")
    registration.touch()  # as between its fork and its own removal of the file
    assert model.evaluate("os._exit(1)").status == 500
    wait_until(lambda: not registration.exists(), "the file to go")


def test_the_front_maps_no_framework(deploy, endpoint):
    def libraries(pid):
        return " ".join(area.path for area in psutil.Process(pid).memory_maps())

    assert "libtorch" in libraries(deploy(PUPPET).evaluate("os.getpid()").json())
    assert "libtorch" not in libraries(endpoint.process.pid)
    assert "numpy" not in libraries(endpoint.process.pid)


@pytest.mark.slow
def test_an_overrun_fails_one_request_and_ping_follows_the_replacement(
    single, background, tmp_path
):
    with single(PUPPET, SAGEMAKER_MODEL_SERVER_TIMEOUT=5) as endpoint:
        pid = endpoint.ready().evaluate("os.getpid()").json()
        (tmp_path / "model/on_load.py").write_text(f"wait('{tmp_path}/reload')")
        hung = start_waiting(endpoint, background, tmp_path / "never")
        behind = background(endpoint.evaluate, "os.getpid()")
        assert "5 s (SAGEMAKER_MODEL_SERVER_TIMEOUT)" in hung.result().error(504)
        assert not psutil.pid_exists(pid)
        assert endpoint.ping() == 503
        (tmp_path / "reload").touch()
        assert behind.result().json() != pid
        assert endpoint.ping() == 200
        assert (tmp_path / "never.entered").read_text().split() == [str(pid)]
