import json

import pytest

from sagedock_contract import archives
from support.command import sagedock
from support.endpoints import LocalEndpoint
from support.files import write_tree
from support.text_network import FILES, SENTENCES


class Optimized:
    """A model of `files`, and what `sagedock optimize` made of it."""

    def __init__(self, folder, files, requests, *options):
        self.original = files
        samples = [f"--data={json.dumps(request)}" for request in requests]
        model, output = write_tree(folder / "model", files), folder / "fast.tar.gz"
        options = [*samples, *options, "--content-type=application/json", "--runner=process"]
        options += ["--json", f"--output={output}"]
        done = sagedock("optimize", model, *options)
        assert done.returncode == 0, done.stderr
        print(done.stdout)
        self.modules = {module["path"]: module for module in json.loads(done.stdout)["modules"]}
        archives.unpack(output, fast := folder / "fast")
        paths = (path for path in fast.rglob("*") if path.is_file())
        self.files = {str(path.relative_to(fast)): path.read_bytes() for path in paths}


@pytest.fixture(scope="session")
def endpoint(runtime, tmp_path_factory):
    """With fixed threads, or the clock would decide whether an engine is used."""
    env = {"SAGEMAKER_MULTI_MODEL": "true", "OMP_NUM_THREADS": 1}
    with LocalEndpoint(runtime, tmp_path_factory.mktemp("endpoint"), env) as shared:
        yield shared.ready()


@pytest.fixture(scope="session")
def optimize(runtime, tmp_path_factory):
    return lambda *arguments: Optimized(tmp_path_factory.mktemp("optimize"), *arguments)


@pytest.fixture(scope="session")
def right(endpoint):
    """The plain text network's answers to its sentences."""
    write_tree(endpoint.store / "plain-text/model", FILES)
    endpoint.load("plain-text").json()
    answers = [endpoint.invoke(each, model="plain-text").json() for each in SENTENCES]
    endpoint.unload("plain-text").json()
    return answers
