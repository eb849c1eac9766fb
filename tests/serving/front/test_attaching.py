"""breakpoint() in a handler, driven through the server's own input and output."""

import json
import os
import select
import subprocess
import time

import pytest

from support.endpoints import LocalEndpoint
from support.files import write_tree

HANDLER = """
def model_fn(model_dir):
    factor = 2
    breakpoint()
    return factor

def predict_fn(data, model):
    breakpoint()
    return data * model
"""
FILES = {
    "model/code/inference.py": HANDLER,
    "model/MAR-INF/MANIFEST.json": json.dumps({"model": {"configFile": "config.yaml"}}),
    "model/config.yaml": "minWorkers: 3\nresponseTimeout: 1",
}


def prompt(endpoint, command=None):
    """Type a command, and return all that is shown up to the next prompt."""
    if command:
        say(endpoint, command)
    output, shown = endpoint.process.stdout, b""
    while not shown.endswith(b"(Pdb) "):
        assert select.select([output], [], [], 120)[0], shown
        piece = os.read(output.fileno(), 4096)
        assert piece, endpoint.log()
        shown += piece
    return shown.decode()


def say(endpoint, command):
    os.write(endpoint.process.stdin.fileno(), f"{command}\n".encode())


@pytest.mark.slow
def test_a_breakpoint_waits_in_the_load_and_in_a_request(runtime, tmp_path, background):
    env = {
        "SAGEDOCK_ATTACH": "true",
        "SAGEDOCK_RELOAD": "true",
        "SAGEMAKER_MODEL_SERVER_WORKERS": 2,
        "SAGEMAKER_MODEL_SERVER_TIMEOUT": 1,
        "SAGEMAKER_STARTUP_TIMEOUT": 1,
        "SAGEDOCK_DRAIN_TIMEOUT": 0.1,
    }
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    endpoint = LocalEndpoint(runtime, write_tree(tmp_path, FILES), env, **pipes)
    with endpoint.process, endpoint:
        assert "model_fn()" in prompt(endpoint)
        time.sleep(1.5)  # past the timeouts
        assert endpoint.ping() == 503
        assert prompt(endpoint, "p factor") == "2\n(Pdb) "
        prompt(endpoint, "factor = 5")
        say(endpoint, "continue")
        endpoint.ready()
        assert endpoint.metric("sagedock_workers", model="model", state="loading") == 0

        request = background(endpoint.invoke, [1, 2])
        assert "predict_fn()" in prompt(endpoint)
        assert endpoint.ping() == 200
        reloading = background(endpoint.request, "POST", "/reload")
        time.sleep(1.5)
        assert prompt(endpoint, "p data.tolist()") == "[1.0, 2.0]\n(Pdb) "
        assert "model_fn()" in prompt(endpoint, "continue")
        assert request.result().json() == [5, 10]
        say(endpoint, "continue")
        assert reloading.result().status == 200


def test_a_breakpoint_with_no_input_names_the_setting(stage):
    assert "SAGEDOCK_ATTACH=true" in stage(HANDLER).load().error(500)
