"""The routes of release 0.1.0, asked of real servers. A row ends with words of the answer."""

import json

import pytest

from sagedock import Endpoint
from sagedock.containers import ContainerOptions, Mount, client
from sagedock.containers.server import Server
from support.files import write_tree
from support.hosting import saying

pytestmark = pytest.mark.slow

LOCAL_ENDPOINT = [
    ("GET", "/ping", 200, b"Healthy"),
    ("POST", "/ping", 200, b"Healthy"),
    ("HEAD", "/ping", 200, b""),
    ("GET", "/metrics", 200, b"sagedock_workers"),
    ("POST", "/invocations", 200, b"hello"),
    ("POST", "/endpoints/any/invocations", 200, b"hello"),
    ("POST", "/endpoints/any/invocations-response-stream", 200, b"PayloadPart"),
    ("POST", "/endpoints/any/async-invocations", 202, b"InferenceId"),
]
ONE_MODEL = [
    *LOCAL_ENDPOINT[:5],
    ("GET", "/execution-parameters", 200, b"MaxPayloadInMB"),
]
MANY_MODELS = [
    *LOCAL_ENDPOINT[:3],
    ("POST", "/models", 200, b""),
    ("POST", "/models", 409, b""),
    ("GET", "/models", 200, b"modelUrl"),
    ("GET", "/models/m", 200, b"modelName"),
    ("POST", "/models/m/invoke", 200, b"hello"),
    ("GET", "/metrics", 200, b"sagedock_workers"),
    ("DELETE", "/models/m", 200, b""),
    ("POST", "/models/m/invoke", 404, b""),
]


@pytest.fixture
def model(runtime, tmp_path):
    return write_tree(tmp_path, saying("hello"))


def assert_routes(url, routes, posted):
    for method, path, status, words in routes:
        body = json.dumps(posted).encode() if method == "POST" else None
        reply = client.request(method, url + path, body, {"Content-Type": "application/json"})
        assert (reply.status, words in reply.body) == (status, True), (method, path, reply)


def container(mount, **environment):
    return Server(ContainerOptions(runner="process").make_runner("inference"), [mount], environment)


def test_the_local_endpoint(model):
    with Endpoint(model, runner="process") as endpoint:
        assert_routes(endpoint.url, LOCAL_ENDPOINT, 1)


def test_a_container_with_one_model(model):
    with container(Mount(model, "model")) as server:
        assert_routes(server.url, ONE_MODEL, 1)


def test_a_container_with_many_models(model):
    with container(Mount(model, "models/m/model"), SAGEMAKER_MULTI_MODEL="true") as server:
        order = {"model_name": "m", "url": f"{server.base}/models/m/model"}
        assert_routes(server.url, MANY_MODELS, order)
