"""Checks that need a GPU. With --rehearse, two processes on the CPU stand in for two GPUs."""

import functools
import json
import subprocess
from contextlib import ExitStack
from dataclasses import dataclass
from urllib.parse import urlsplit

import numpy as np
import pytest

from sagedock.containers import ContainerOptions, Mount
from sagedock.containers.keys import authorization
from sagedock.containers.server import Server
from sagedock.images.engine import engine_problem, has_image
from sagedock_contract import cuda
from support.endpoints import Client
from support.frameworks import FRAMEWORKS, having


def pytest_addoption(parser):
    parser.addoption("--rehearse", action="store_true", help="run the GPU checks on the CPU")
    parser.addoption("--gpu-runner", choices=["docker", "process"], default="docker")
    parser.addoption("--gpu-python", help="run on this interpreter, with the process runner")


@dataclass(frozen=True)
class Machine:
    is_rehearsal: bool
    gpu_count: int

    def device_name(self, framework):
        return FRAMEWORKS[framework]["gpu"]["device-names"][self.is_rehearsal]


@pytest.fixture(scope="session", params=having("gpu"))
def framework(request):
    return request.param


@pytest.fixture(scope="session", autouse=True)
def machine(pytestconfig):
    if pytestconfig.getoption("rehearse"):
        return Machine(is_rehearsal=True, gpu_count=2)
    if not cuda.driver().gpus:
        pytest.skip("CUDA finds no GPU. To run these checks on the CPU, add --rehearse")
    return Machine(is_rehearsal=False, gpu_count=cuda.driver().gpus)


@pytest.fixture(scope="session")
def options_for(pytestconfig, machine):
    """The keywords that put a job or an endpoint on every GPU, or on none."""
    python = pytestconfig.getoption("gpu_python")
    runner = "process" if python else pytestconfig.getoption("gpu_runner")

    def choose(framework, job, on_gpus=True):
        wanted = "all" if on_gpus and not machine.is_rehearsal else None
        options = {"framework": framework, "runner": runner, "gpus": wanted, "python": python}
        module = FRAMEWORKS[framework]["gpu"]["modules"][machine.is_rehearsal]
        if python and not has_module(python, module):
            pytest.skip(f"{python} lacks {module}")
        image = ContainerOptions(**options).image_for(job)
        if runner == "docker" and (engine_problem() or not has_image(image)):
            pytest.skip(f"needs {image} in Docker, or --gpu-runner=process")
        return options

    return choose


@functools.cache
def has_module(python, module):
    program = f"import importlib.util as util; print(bool(util.find_spec({module!r})))"
    return "True" in subprocess.check_output([python, "-c", program], text=True)


class ServerClient(Client):
    def __init__(self, server):
        self.http_port, self.store = server.container.instance.port, server.base / "models"
        self._key = {"Authorization": authorization(urlsplit(server.url).netloc.partition("@")[0])}

    def request(self, method, path, body=None, headers=()):
        return super().request(method, path, body, self._key | dict(headers))


@pytest.fixture
def start(options_for):
    """Starts `serve` on a folder that holds one model, or a store of them."""
    with ExitStack() as running:

        def start_server(framework, folder, is_store=False, **variables):
            options = ContainerOptions(**options_for(framework, "inference"))
            server = Server(
                options.make_runner("inference"),
                [Mount(folder, "models" if is_store else "model")],
                {"SAGEMAKER_MULTI_MODEL": json.dumps(is_store), **variables},
            )
            return ServerClient(running.enter_context(server))

        yield start_server


@pytest.fixture(scope="session")
def quadrants(tmp_path_factory):
    """A channel of noise with one brighter quadrant, the label. It needs no download."""
    random = np.random.default_rng(0)
    labels = random.integers(0, 4, 1280)
    images = random.integers(0, 160, (len(labels), 16, 16), np.uint8)
    for image, (row, column) in zip(images, np.stack(divmod(labels, 2), 1) * 8, strict=True):
        image[row : row + 8, column : column + 8] += 90
    folder = tmp_path_factory.mktemp("quadrants")
    np.savez(folder / "train.npz", images=images[:1024], labels=labels[:1024])
    np.savez(folder / "test.npz", images=images[1024:], labels=labels[1024:])
    return folder
