"""Workers beyond those that a model needs: on stand-in GPUs of 16 GiB, and for streams."""

import http.client
import json
import os
import time

import pytest

from support import nvidia
from support.endpoints import PUPPET
from support.files import write_tree
from support.waiting import wait_until

# Tells PyTorch's adapter that it has GPUs, and the front that it has a larger machine.
SITE = """
import os, sys
if "sagedock_serving.worker.zygote" in " ".join(sys.orig_argv):
    from sagedock_serving.adapters.pytorch import PyTorch
    PyTorch.gpu_count = lambda self: int(os.environ["GPUS"])
    PyTorch.start_worker = lambda self, gpu: None
    if os.environ.get("JOINS"):
        from sagedock_serving.worker.optimized import Optimized
        Optimized.joins = True
else:
    from sagedock_contract.runtime import limits
    from sagedock_serving.front import scaling, shortages
    limits.cpu_count = lambda: int(os.environ["CORES"])
    limits.memory_limit = limits.memory_available = lambda: int(os.environ.get("RAM", 64 << 30))
    scaling._IDLE_SECONDS = float(os.environ.get("IDLE", 999))
    limits.oom_kill_count = lambda: os.path.exists(os.environ["CARDS"] + "/killed")
    shortages._SECONDS_WITHOUT_GROWTH = float(os.environ.get("PAUSE", 999))
"""

HANDLER = f"""{PUPPET}
import ctypes
from sagemaker_inference.errors import GenericInferenceToolkitError

def hold(gib):
    "Have this much of the card in all, or fail as PyTorch does."
    own = pathlib.Path(os.environ["CARDS"], f"{{card}}-{{os.getpid()}}")
    own.touch()
    memory = (ctypes.c_ulonglong * 3)()
    ctypes.CDLL("libnvidia-ml.so.1").nvmlDeviceGetMemoryInfo(ctypes.c_size_t(card + 1), memory)
    if gib * 2**30 > memory[1] + own.stat().st_size:
        raise RuntimeError("CUDA out of memory. Tried to allocate more")
    os.truncate(own, int(gib * 2**30))

def use(gib):
    hold(gib), hold(weights)
    return "done"

def use_and_disguise(gib):
    try:
        return use(gib)
    except RuntimeError:
        raise GenericInferenceToolkitError(500, "The prediction failed")

def use_and_report(gib, context):
    try:
        return use(gib)
    except RuntimeError as error:
        context.set_response_status(500)
        return str(error)

def stream(*expressions):
    for expression in expressions:
        yield str(eval(expression))

def pre_model_fn(model_dir, context):
    global card, weights
    card, weights = context.system_properties["gpu_id"], float(pathlib.Path("gib").read_text())
    if card is not None:
        card = int(os.environ["CUDA_VISIBLE_DEVICES"].split(",")[card])
        hold(weights)

def transform_fn(model, body, content_type, accept, context):
    return eval(json.loads(body))
"""


def model(gib, **more):
    return {"code/inference.py": HANDLER, "gib": str(gib), **more}


@pytest.fixture
def start(single, runtime, tmp_path):
    def start(files, gpus="0", cores=4, **env):
        site = write_tree(tmp_path / "site", {"sitecustomize.py": SITE})
        (tmp_path / "cards").mkdir()
        path = filter(None, [str(site), runtime.environment.get("PYTHONPATH")])
        variables = nvidia.driver(tmp_path, gpus=4) | {
            "PYTHONPATH": os.pathsep.join(path),
            "CARDS": tmp_path / "cards",
            "CUDA_VISIBLE_DEVICES": gpus,
            "GPUS": len(gpus.split(",")) if gpus else 0,
            "CORES": cores,
            "SAGEMAKER_MODEL_SERVER_WORKERS": "",
        }
        return single(files, **variables | env)

    return start


def await_workers(endpoint, count, name="model"):
    def counts():
        states = ("ready", "loading")
        return [endpoint.metric("sagedock_workers", model=name, state=each) for each in states]

    wait_until(lambda: counts() == [count, 0], f"{count} workers")


def cards_in_use(tmp_path):
    files = (path.name.split("-") for path in (tmp_path / "cards").iterdir())
    return sorted(int(card) for card, pid in files if os.path.exists(f"/proc/{pid}/cwd"))


def begin(endpoint, *expressions, path="/invocations"):
    connection = endpoint.connect()
    connection.request("POST", path, json.dumps(f"stream(*{expressions!r})"))
    return connection


def test_extra_workers_go_when_the_card_runs_out_and_no_request_is_lost(start, background):
    with start(model(2), cores=8) as endpoint:
        await_workers(endpoint.ready(), 4)
        parameters = endpoint.request("GET", "/execution-parameters").json()
        assert parameters["MaxConcurrentTransforms"] == 4
        assert endpoint.evaluate("use(10)").body == b"done"
        await_workers(endpoint, 4)

        assert endpoint.evaluate("use_and_disguise(11)").body == b"done"
        await_workers(endpoint, 2)
        replies = [background(endpoint.evaluate, "use_and_report(16, context)") for _ in range(8)]
        assert [reply.result().body for reply in replies] == [b"done"] * 8
        await_workers(endpoint, 1)

        assert "CUDA out of memory" in endpoint.evaluate("use(17)").error(507)
        assert endpoint.metric("sagedock_worker_restarts_total", model="model") == 0


@pytest.mark.rarely_changed
def test_workers_that_run_out_together_are_one_shortage(start, background, tmp_path):
    with start(model(1), cores=8) as endpoint:
        await_workers(endpoint.ready(), 8)
        fails_once = f"use(1 if os.path.exists('{tmp_path}/go') else wait('{tmp_path}/go') or 99)"
        replies = [background(endpoint.evaluate, fails_once) for _ in range(8)]
        entered = tmp_path / "go.entered"
        wait_until(lambda: entered.exists() and len(entered.read_text().split()) == 8, "all")
        (tmp_path / "go").touch()
        assert [reply.result().body for reply in replies] == [b"done"] * 8
        await_workers(endpoint, 4)


@pytest.mark.rarely_changed
def test_they_come_back_after_a_request_that_nothing_could_answer(start, background):
    with start(model(1), gpus="3,1", PAUSE=1) as endpoint:
        await_workers(endpoint.ready(), 4)
        assert endpoint.evaluate("use(17)").status == 507
        await_workers(endpoint, 2)
        assert cards_in_use(endpoint.base) == [1, 3]

        def has_grown():
            replies = [background(endpoint.evaluate, "time.sleep(0.1) or ''") for _ in range(6)]
            assert {reply.result().status for reply in replies} == {200}
            return cards_in_use(endpoint.base) == [1, 1, 3, 3]

        wait_until(has_grown, "the workers to come back")


@pytest.mark.rarely_changed
def test_they_stay_away_once_a_shortage_has_cut_a_stream(start, background):
    with start(model(2), cores=2, PAUSE=0) as endpoint:
        await_workers(endpoint.ready(), 2)
        with pytest.raises(http.client.IncompleteRead):
            begin(endpoint, "1", "use(15)").getresponse().read()
        await_workers(endpoint, 1)
        streams = [begin(endpoint, "1", "time.sleep(0.5)", "use(15)") for _ in range(3)]
        replies = [background(lambda each: each.getresponse().read(), each) for each in streams]
        assert [reply.result() for reply in replies] == [b"1Nonedone"] * 3
        assert endpoint.log().count("gained a worker") == 1


@pytest.mark.rarely_changed
@pytest.mark.parametrize(
    ("env", "count"), [({"SAGEMAKER_MODEL_SERVER_WORKERS": 3}, 3), ({"CARDS": "/missing"}, 1)]
)
def test_a_set_number_stays_and_an_unreadable_card_gets_one_worker(start, tmp_path, env, count):
    with start({"code/inference.py": PUPPET}, **env) as endpoint:
        await_workers(endpoint.ready(), count)
        assert endpoint.evaluate("exec('raise RuntimeError(\"CUDA out of memory\")')").status == 507
        await_workers(endpoint, count)
        assert "let" not in endpoint.log().split()


@pytest.mark.rarely_changed
def test_an_extra_worker_that_does_not_fit_is_no_failure(start):
    grows = "try: open('first', 'x')\nexcept FileExistsError: hold(17)"
    with start(model(1, **{"on_load.py": grows})) as endpoint:
        wait_until(lambda: "no room for another worker" in endpoint.ready().log(), "its refusal")
        await_workers(endpoint, 1)
        assert endpoint.metric("sagedock_workers", model="model", state="failed") == 0
        assert endpoint.evaluate("use(16)").body == b"done"


@pytest.mark.rarely_changed
def test_a_request_whose_worker_is_killed_for_memory_runs_again_with_fewer(start, tmp_path):
    killed = f"pathlib.Path('{tmp_path}/cards/killed')"
    with start(model(1), cores=2) as endpoint:
        await_workers(endpoint.ready(), 2)
        dies_once = f"'done' if {killed}.exists() else {killed}.touch() or os.kill(os.getpid(), 9)"
        assert endpoint.evaluate(dies_once).body == b"done"
        await_workers(endpoint, 1)


def test_many_models_go_to_the_emptiest_card_and_outrank_extra_workers(start, tmp_path):
    sizes = {"large": 9, "small": 2, "second": 1, "wide": 12, "last": 0.9, "vast": 17}
    for name, gib in sizes.items():
        write_tree(tmp_path / "models" / name / "model", model(gib))
    with start({}, gpus="2,0", SAGEMAKER_MULTI_MODEL="true") as endpoint:
        assert [endpoint.ready().load(name).status for name in list(sizes)[:3]] == [200] * 3
        assert cards_in_use(tmp_path) == [0, 0, 2]

        path, waits = "/models/small/invoke", f"wait('{tmp_path}/go')"
        streams = [begin(endpoint, "1", waits, path=path) for _ in range(4)]
        await_workers(endpoint, 3, "small")
        (tmp_path / "go").touch()
        assert [each.getresponse().read() for each in streams] == [b"1None"] * 4
        assert cards_in_use(tmp_path) == [0, 0, 0, 0, 2]

        assert endpoint.load("wide").status == 200
        assert endpoint.evaluate("hold(15.9) or ''", "large").status == 200
        assert "of GPU 1 would be left for requests" in endpoint.load("last").error(507)
        assert "out of memory" in endpoint.load("vast").error(507)
        assert cards_in_use(tmp_path) == [0, 0, 0, 2]


@pytest.mark.rarely_changed
@pytest.mark.parametrize(
    ("gpus", "env", "grow"),
    [("0", {}, "hold(7)"), ("", {"RAM": 260 << 20}, "globals().update(cache=b'x' * (200 << 20))")],
)
def test_streams_that_are_seen_to_grow_take_turns(start, background, gpus, env, grow):
    with start(model(1), gpus=gpus, cores=1, **env) as endpoint:
        await_workers(endpoint.ready(), 1)
        streams = [begin(endpoint, grow, "time.sleep(1)") for _ in range(3)]
        replies = [background(lambda each: each.getresponse().read(), each) for each in streams]
        assert [reply.result() for reply in replies] == [b"NoneNone"] * 3
        await_workers(endpoint, 1)
        assert "gained a worker" not in endpoint.log()


def test_a_joined_model_holds_back_slow_requests_but_no_stream(start, background, tmp_path):
    def entered(gate):
        path = tmp_path / f"{gate}.entered"
        return path.read_text().split() if path.exists() else []

    def await_requests(*wanted):
        def counts():
            return len(entered("go")), endpoint.metric("sagedock_queued_requests", model="model")

        wait_until(lambda: counts() == wanted, f"{wanted} begun and waiting")

    with start(model(0), gpus="", cores=1, JOINS=1) as endpoint:
        await_workers(endpoint.ready(), 8)
        streams = [begin(endpoint, "1", f"wait('{tmp_path}/end')") for _ in range(3)]
        wait_until(lambda: len(entered("end")) == 3, "all streams")
        slow = [background(endpoint.evaluate, f"wait('{tmp_path}/go') or ''") for _ in range(4)]
        await_requests(1, 3)
        os.kill(int(entered("go")[0]), 9)
        await_requests(2, 2)
        # Idle workers are at hand, so the streams are no reason to add any.
        time.sleep(0.5)
        await_workers(endpoint, 8)
        (tmp_path / "go").touch(), (tmp_path / "end").touch()
        assert sorted(reply.result().status for reply in slow) == [200, 200, 200, 500]
        assert [each.getresponse().read() for each in streams] == [b"1None"] * 3


def test_streams_do_not_wait_for_one_another_and_their_workers_go_again(start, tmp_path):
    farewell = (
        f"import atexit; atexit.register(lambda: open(f'{tmp_path}/bye-{{os.getpid()}}', 'x'))"
    )
    with start(model(0, **{"on_load.py": farewell}), gpus="", cores=2, IDLE=0.5) as endpoint:
        await_workers(endpoint.ready(), 2)
        streams = [begin(endpoint, "os.getpid()", f"wait('{tmp_path}/go')") for _ in range(5)]
        replies = [each.getresponse() for each in streams]
        assert len({reply.read1() for reply in replies}) == 5
        await_workers(endpoint, 5)
        (tmp_path / "go").touch()
        assert [reply.read() for reply in replies] == [b"None"] * 5
        await_workers(endpoint, 2)
        wait_until(lambda: len(list(tmp_path.glob("bye-*"))) == 3, "their atexit functions")
        assert "ERROR" not in endpoint.log()
