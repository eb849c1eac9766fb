"""`serve` with an executor: joined calls, bad neighbours, faults and unloads."""

import os
import signal
from pathlib import Path

import pytest

from support.endpoints import LocalEndpoint
from support.files import write_tree
from support.text_network import (
    FILES,
    HANDLER,
    ONE_LANE,
    SAMPLES,
    SENTENCES,
    ask_all,
    ask_until,
    assert_agree,
    executed,
    executors,
)
from support.waiting import wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def optimized(optimize):
    return optimize(FILES, SAMPLES, "--engine=onnxruntime")


@pytest.fixture(scope="module")
def server(optimized, runtime, tmp_path_factory):
    base = tmp_path_factory.mktemp("executor")
    write_tree(base / "model", optimized.files)
    variables = {"SAGEMAKER_MODEL_SERVER_TIMEOUT": 20, **ONE_LANE}
    with LocalEndpoint(runtime, base, variables) as server:
        server.ready()
        workers = {"model": "model", "state": "loading"}
        wait_until(lambda: not server.metric("sagedock_workers", **workers), "all workers")
        yield server


def test_calls_of_any_length_are_joined_by_more_workers_than_cores(optimized, server, right):
    module = optimized.modules["model['text']"]
    assert (module["joins"], module["pads"]) == (True, True)
    ask_until(server, right, joined="true")
    assert server.metric("sagedock_workers", model="model", state="ready") >= 8
    sizes = server.metric("sagedock_executor_batch_size_sum", model="model")
    assert sizes > executed(server)


def test_a_lone_caller_is_answered_alone(server, right):
    ask_until(server, right, joined="true")
    before = executed(server, joined="false"), executed(server, joined="true")
    assert_agree([server.invoke(each) for each in SENTENCES[:10]], right[:10])
    assert executed(server, joined="false") > before[0]
    assert executed(server, joined="true") == before[1]


def test_a_bad_request_fails_alone_and_as_it_did_before(server, right):
    requests = [each for good in SENTENCES for each in (good, [*good[1:], -1], [200, *good[1:]])]
    replies = ask_all(server, requests)
    assert_agree(replies[::3], right)
    assert all("index out of range" in each.error(500) for each in replies[1::3] + replies[2::3])


def test_only_the_executor_holds_an_engine_and_only_workers_the_handler(server):
    assert server.evaluate("'onnxruntime' in sys.modules").json() is False
    mapped = Path(f"/proc/{executors(server.log())[-1]}/maps").read_text()
    assert "onnxruntime" in mapped
    assert "libtorch" not in mapped


@pytest.mark.parametrize(
    "number", [signal.SIGKILL, pytest.param(signal.SIGSTOP, marks=pytest.mark.rarely_changed)]
)
def test_an_executor_that_dies_or_hangs_costs_no_request(server, right, background, number):
    ask_until(server, right, joined="true")
    before, pid = executed(server), executors(server.log())[-1]
    replies = background(ask_all, server, SENTENCES * 4)
    wait_until(lambda: executed(server) > before, "calls in flight")
    os.kill(pid, number)
    assert_agree(replies.result(), right * 4)
    ask_until(server, right, joined="true")
    assert not Path(f"/proc/{pid}").exists()
    assert not server.metric("sagedock_worker_restarts_total", model="model")


@pytest.mark.rarely_changed
def test_taking_turns_at_the_cores_is_not_timed_but_a_hang_is(optimized, single):
    work = "any(c() > end for c in [__import__('time').process_time] for end in [c() + 0.5] "
    work += "for _ in iter(int, 1))"
    variables = {"SAGEMAKER_MODEL_SERVER_TIMEOUT": 2, "SAGEMAKER_MODEL_SERVER_WORKERS": ""}
    with single(optimized.files, **variables) as server:
        server.ready()
        workers = {"model": "model", "state": "loading"}
        wait_until(lambda: not server.metric("sagedock_workers", **workers), "all workers")
        # They follow a crowd of quick requests, and so are all admitted at once.
        replies = ask_all(server, ["0".ljust(len(work))] * 64 + [work] * 16)
        assert {reply.status for reply in replies} == {200}
        assert server.evaluate("__import__('time').sleep(6)").status == 504


def test_models_share_one_executor_which_ends_with_the_last(optimized, deploy, endpoint, right):
    models, copies = [], []
    for _ in range(3):
        models.append(deploy(optimized.files))
        pid = executors(endpoint.log())[-1]
        # One of the model's large weights, by its size.
        copies.append((pid, Path(f"/proc/{pid}/maps").read_text().count(f"/{128 * 4096 * 4}-")))
    assert copies == [(pid, 1)] * 3
    for model in models:
        assert_agree([model.invoke(SENTENCES[0]) for _ in range(5)], right[:1] * 5)
        assert executed(endpoint, model.name)
        endpoint.unload(model.name).json()
    wait_until(lambda: not Path(f"/proc/{pid}").exists(), "the executor to end")


@pytest.mark.rarely_changed
def test_without_an_executor_the_engine_runs_in_the_worker(optimized, single, tmp_path, right):
    broken = "import os, sys\nif 'sagedock_serving.executor' in sys.orig_argv: os._exit(3)"
    path = write_tree(tmp_path / "path", {"sitecustomize.py": broken})
    with single(optimized.files, PYTHONPATH=path, OMP_NUM_THREADS=1) as server:
        assert_agree(ask_all(server.ready()), right)
        assert "stays in its worker" in server.log()
        assert server.metric("sagedock_module_calls_total", model="model", engine="onnxruntime")


@pytest.mark.rarely_changed
def test_a_workers_modules_wait_only_once_for_a_hung_executor(optimize, single):
    handler = HANDLER.replace('"device": device}', '"other": Text().eval(), "device": device}')
    other = 'model["other"](ids, torch.ones_like(ids))'
    handler = handler.replace("no_grad():", f"no_grad():\n        {other}")
    two = optimize({"code/inference.py": handler}, SAMPLES, "--engine=onnxruntime")
    variables = {"SAGEMAKER_MODEL_SERVER_TIMEOUT": 8, "SAGEMAKER_MODEL_SERVER_WORKERS": 1}
    with single(two.files, **variables, OMP_NUM_THREADS=1) as server:
        usual = server.ready().invoke(SAMPLES[0]).json()
        assert server.log().count("in the executor") == 2
        os.kill(executors(server.log())[-1], signal.SIGSTOP)
        assert_agree([server.invoke(SAMPLES[0])], [usual])
        assert server.log().count("made no progress") == 1
        wait_until(lambda: server.invoke(SAMPLES[0]).json() and executed(server), "a new executor")
