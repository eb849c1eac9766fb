"""`serve` on every GPU of the machine."""

import json
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest

from sagedock.containers import ContainerOptions, Mount
from sagedock.containers.keys import authorization
from sagedock.containers.server import Server
from support.endpoints import Client
from support.files import write_tree
from support.frameworks import FRAMEWORKS
from support.waiting import wait_until

HANDLER = """
import json, os, pathlib
PLACES = pathlib.Path(os.environ["PLACES"])
PLACES.parent.mkdir(parents=True, exist_ok=True)

def model_fn(model_dir, context):
    count = int(pathlib.Path(model_dir, "count").read_text())
    values = ones(count, context.system_properties["gpu_id"])
    with PLACES.open("a") as places:
        print(place(values), file=places)
    return values

def transform_fn(values, body, content_type, accept):
    answer = {"total": total(values, json.loads(body)), "places": PLACES.read_text().split()}
    return json.dumps(answer)
"""


class ServerClient(Client):
    def __init__(self, server):
        self.http_port, self.store = server.container.instance.port, server.base / "models"
        self._key = {"Authorization": authorization(urlsplit(server.url).netloc.partition("@")[0])}

    def request(self, method, path, body=None, headers=()):
        return super().request(method, path, body, self._key | dict(headers))


@pytest.fixture
def serve(options_for, tmp_path):
    """Starts `serve` on one model of this many values, or on a store of {name: count}."""
    with ExitStack() as running:

        def start(framework, models, **variables):
            is_store = isinstance(models, dict)
            for name, count in models.items() if is_store else [("", models)]:
                handler = FRAMEWORKS[framework]["gpu"]["arithmetic"] + HANDLER
                files = {"code/inference.py": handler, "count": str(count)}
                write_tree(tmp_path / name / "model", files)
            # Each model has its own temporary folder, and all must find this file.
            variables["PLACES"] = str(tmp_path / "places")
            options = ContainerOptions(**options_for(framework, "inference"))
            server = Server(
                options.make_runner("inference"),
                [Mount(tmp_path, "models") if is_store else Mount(tmp_path / "model", "model")],
                {"SAGEMAKER_MULTI_MODEL": json.dumps(is_store), **variables},
            )
            return ServerClient(running.enter_context(server))

        yield start


def every_device(machine, framework):
    name = machine.device_name(framework)
    if machine.is_rehearsal:
        return [name] * machine.gpu_count
    return sorted(f"{name[:-1]}{number}" for number in range(machine.gpu_count))


def test_one_model_gets_a_worker_on_each_gpu(serve, machine, framework):
    workers = str(machine.gpu_count) if machine.is_rehearsal else ""
    server = serve(framework, 10, SAGEMAKER_MODEL_SERVER_WORKERS=workers)
    wait_until(lambda: len(server.invoke([0]).json()["places"]) == machine.gpu_count, "workers")
    answer = server.invoke([0, 1, 2]).json()
    assert answer["total"] == 3
    assert sorted(answer["places"]) == every_device(machine, framework)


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
