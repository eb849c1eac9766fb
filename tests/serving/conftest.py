"""Importing a framework takes seconds, so most tests load their model on one shared endpoint.

That runs PyTorch. A module for another framework overrides `runtime` and `endpoint`.
"""

import itertools
import json
import subprocess
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.endpoints import LocalEndpoint
from support.files import write_tree

_numbers = itertools.count()


class Deployed:
    """One model of a multi-model endpoint."""

    def __init__(self, endpoint, files):
        self.endpoint = endpoint
        self.name = f"model-{next(_numbers)}"
        self.folder = write_tree(endpoint.store / self.name / "model", files)

    def load(self):
        return self.endpoint.load(self.name)

    def invoke(self, *arguments, **options):
        return self.endpoint.invoke(*arguments, model=self.name, **options)

    def evaluate(self, expression):
        return self.endpoint.evaluate(expression, self.name)

    def metric(self, name, **labels):
        return self.endpoint.metric(name, model=self.name, **labels)

    def together(self, opener, bodies):
        return self.endpoint.together(opener, bodies, self.folder, self.name)

    def notes(self):
        """What a GATED handler has noted since it was last held."""
        return list(map(json.loads, (self.folder / "notes").read_text().splitlines()))


@pytest.fixture(scope="session")
def endpoint(runtime, tmp_path_factory):
    env = {
        "SAGEMAKER_MULTI_MODEL": "true",
        "SAGEMAKER_MAX_PAYLOAD_IN_MB": 1,
        "TS_MAX_RESPONSE_SIZE": 2**20,
        "SAGEDOCK_MAX_QUEUED_REQUESTS": 4,
        "PIP_NO_INDEX": 1,
    }
    with LocalEndpoint(runtime, tmp_path_factory.mktemp("endpoint"), env) as shared:
        yield shared.ready()


@pytest.fixture
def stage(endpoint):
    """stage(files) writes a model into the store. Text stands for code/inference.py."""
    staged = []

    def write(files):
        files = {"code/inference.py": files} if isinstance(files, str) else files
        staged.append(Deployed(endpoint, files))
        return staged[-1]

    yield write
    for model in staged:
        endpoint.unload(model.name)


@pytest.fixture
def deploy(stage):
    def write_and_load(files):
        model = stage(files)
        model.load().json()
        return model

    return write_and_load


@pytest.fixture
def single(runtime, tmp_path):
    """single(files, NAME=value) starts an endpoint of its own."""

    def start(files, **env):
        files = {"code/inference.py": files} if isinstance(files, str) else files
        write_tree(tmp_path / "model", files)
        return LocalEndpoint(runtime, tmp_path, {"SAGEMAKER_MODEL_SERVER_WORKERS": 1, **env})

    return start


@pytest.fixture
def background():
    threads = ThreadPoolExecutor(16)
    yield threads.submit
    threads.shutdown(wait=False)


@pytest.fixture(scope="session")
def saved(runtime, tmp_path_factory):
    """A network that maps (a, b) to (a + b, a - b), in each form that people save."""
    folder = tmp_path_factory.mktemp("saved")
    script = """
        import shutil, torch
        from sagemaker_pytorch_serving_container import handler_service
        network = torch.nn.Linear(2, 2, bias=False)
        network.weight.data = torch.tensor([[1.0, 1.0], [1.0, -1.0]])
        torch.jit.script(network).save("script")
        torch.save(network, "whole")
        torch.save(network.state_dict(), "weights")
        shutil.copy(handler_service.__file__, "handler_service")
        # Scores each colour of an image by its mean, and pads the rest for a top five.
        pad = torch.nn.ConstantPad1d((0, 2), -9.0)
        colours = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), pad)
        torch.jit.script(colours).save("colours")
    """
    command = [runtime.bin / "python", "-c", textwrap.dedent(script)]
    subprocess.run(command, cwd=folder, env=runtime.environment, check=True)
    return {path.name: path.read_bytes() for path in folder.iterdir()}
