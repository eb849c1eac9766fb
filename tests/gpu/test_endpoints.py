"""`serve` on every GPU of the machine."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from sagedock_contract.runtime import limits
from sagedock_serving.front.cards import Cards
from support.files import write_tree
from support.frameworks import FRAMEWORKS
from support.waiting import wait_until

FLOAT32 = 4
HANDLER = """
import json, os, pathlib, time
PLACES = pathlib.Path(os.environ["PLACES"])
PLACES.parent.mkdir(parents=True, exist_ok=True)

def model_fn(model_dir, context):
    count = int(pathlib.Path(model_dir, "count").read_text())
    values = ones(count, context.system_properties["gpu_id"])
    with PLACES.open("a") as places:
        print(place(values), file=places)
    return values

def stream(values, until):
    yield str(total(values, [0]))
    while not until.exists():
        time.sleep(0.01)
    yield str(total(values, [0]))

def transform_fn(values, body, content_type, accept, context):
    request = json.loads(body)
    if "until" in request:
        return stream(values, pathlib.Path(request["until"]))
    if "take" in request:
        values, request = ones(request["take"], context.system_properties["gpu_id"]), [0]
    return json.dumps({"total": total(values, request), "places": PLACES.read_text().split()})
"""


@pytest.fixture
def serve(start, tmp_path):
    """Starts `serve` on one model of this many values, or on a store of {name: count}."""

    def write_and_start(framework, models, **variables):
        is_store = isinstance(models, dict)
        for name, count in models.items() if is_store else [("", models)]:
            handler = FRAMEWORKS[framework]["gpu"]["arithmetic"] + HANDLER
            files = {"code/inference.py": handler, "count": str(count)}
            write_tree(tmp_path / name / "model", files)
        # Each model has its own temporary folder, and all must find this file.
        variables["PLACES"] = str(tmp_path / "places")
        return start(framework, tmp_path if is_store else tmp_path / "model", is_store, **variables)

    return write_and_start


def every_device(machine, framework):
    name = machine.device_name(framework)
    if machine.is_rehearsal:
        return [name] * machine.gpu_count
    return sorted(f"{name[:-1]}{number}" for number in range(machine.gpu_count))


def workers(server, name="model"):
    """How many there are, once none is loading."""
    wait_until(lambda: not server.metric("sagedock_workers", model=name, state="loading"), "all")
    return server.metric("sagedock_workers", model=name, state="ready")


def test_the_front_reads_every_card_that_cuda_has(machine):
    cards = Cards().read()
    assert len(cards) == (0 if machine.is_rehearsal else machine.gpu_count)
    assert all(0 < card.free <= card.total for card in cards)


def test_one_model_gets_a_worker_for_each_core_on_every_gpu(serve, machine, framework):
    server = serve(framework, 10)
    count, cards = workers(server), Cards().read()
    assert machine.gpu_count <= count <= max(limits.cpu_count(), machine.gpu_count)
    assert count >= min(limits.cpu_count(), 2 * machine.gpu_count)
    assert all(card.free > 0.4 * card.total for card in cards)
    answer = server.invoke([0, 1, 2]).json()
    assert answer["total"] == 3
    assert set(answer["places"]) == set(every_device(machine, framework))


def test_a_model_that_takes_over_a_quarter_of_a_card_gets_one_worker_there(serve, machine):
    cards = Cards().read()
    server = serve("pytorch", int(0.3 * cards[0].total) // FLOAT32 if cards else 10)
    assert workers(server) == (limits.cpu_count() if machine.is_rehearsal else machine.gpu_count)


def test_a_request_that_needs_the_extra_workers_memory_is_answered(serve, machine):
    server = serve("pytorch", 10)
    before = workers(server)
    # Each worker's first request loads kernels, which take memory too.
    with ThreadPoolExecutor(64) as threads:
        assert {reply.status for reply in threads.map(server.invoke, [[0]] * 500)} == {200}
    free = max((card.free for card in Cards().read()), default=0)
    assert server.invoke({"take": (free + 2**26) // FLOAT32}).json()["total"] == 1
    assert (workers(server) < before) != machine.is_rehearsal
    assert server.invoke({"take": 2**46}).status == 507
    assert server.invoke([0]).json()["total"] == 1


def test_a_request_too_large_for_the_card_leaves_the_model_answering(serve, machine, framework):
    server = serve(framework, 10)
    before = workers(server)
    assert server.invoke({"take": 2**46}).status == 507
    assert workers(server) == (before if machine.is_rehearsal else machine.gpu_count)
    assert server.invoke([0]).json()["total"] == 1


def test_streams_on_a_gpu_do_not_wait_for_one_another(serve, framework, tmp_path):
    server = serve(framework, {"model": 10})
    assert server.load("model").status == 200
    with ThreadPoolExecutor(3) as threads:
        try:
            body = {"until": "go"}
            replies = [threads.submit(server.invoke, body, model="model") for _ in range(3)]
            wait_until(lambda: workers(server) == 3, "a worker for each stream")
        finally:
            (tmp_path / "model/model/go").touch()
    assert [reply.result().body for reply in replies] == [b"1.01.0"] * 3


def test_many_models_are_spread_over_the_gpus(serve, machine, framework):
    """Each is forked from a zygote that has preloaded modules, and must not have started CUDA."""
    names = [f"model-{number}" for number in range(machine.gpu_count)]
    server = serve(framework, dict.fromkeys(names, 10))
    for name in names:
        assert server.load(name).status == 200
        answer = server.invoke([0, 1], model=name).json()
        assert answer["total"] == 2
    assert sorted(answer["places"]) == every_device(machine, framework)


def test_a_model_too_large_for_the_gpu_gets_507_and_harms_no_other(serve, framework):
    server = serve(framework, {"small": 10, "vast": 2**46})
    assert server.load("small").status == 200
    assert server.load("vast").status == 507
    assert server.invoke([0], model="small").json()["total"] == 1


def test_a_request_that_breaks_the_cuda_context_fails_alone(serve):
    server = serve("pytorch", 10, SAGEMAKER_MODEL_SERVER_WORKERS="1")
    assert server.invoke([10]).status == 500
    assert server.invoke([9]).json()["total"] == 1
