"""A server that we start answers us alone."""

from urllib.parse import urlsplit

import psutil
import pytest

from sagedock.containers import ContainerOptions, Mount, client
from sagedock.containers.docker_options import environment_options
from sagedock.containers.keys import authorization
from sagedock.containers.server import RELOADABLE, Server
from sagedock_contract.errors import UserError
from support.containers import docker
from support.files import write_tree

# Answers with all that it can see of the request, and of itself and the server.
NOSY = """
import os, pathlib

def model_fn(folder):
    assert not os.path.exists(folder + "/broken"), "a private cause"

def transform_fn(model, body, content_type, accept, context):
    seen = [context.get_all_request_header(0), dict(os.environ)]
    return repr(seen), "text/plain"
"""


@pytest.fixture(scope="module")
def model(runtime, tmp_path_factory):
    return write_tree(tmp_path_factory.mktemp("model"), {"code/inference.py": NOSY})


@pytest.fixture(scope="module")
def server(model):
    runner = ContainerOptions(runner="process").make_runner("inference")
    environment = RELOADABLE | {"SAGEMAKER_MODEL_SERVER_WORKERS": "1"}
    with Server(runner, [Mount(model, "model")], environment) as server:
        yield server


def key_and_address(server):
    key, _, host = urlsplit(server.url).netloc.partition("@")
    return key, f"http://{host}"


@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("POST", "/invocations"),
        ("POST", "/reload"),
        ("GET", "/metrics"),
        ("GET", "/execution-parameters"),
    ],
)
def test_a_route_needs_the_key(server, method, path):
    key, address = key_and_address(server)
    for headers in ({}, {"Authorization": authorization(key[:-1])}, {"Origin": "http://a.test"}):
        reply = client.request(method, address + path, b"1", headers)
        assert (reply.status, b"needs a key" in reply.body) == (403, True)
    assert client.request(method, server.url + path, b"1").status == 200


def test_a_health_check_gets_the_status_without_the_cause(server, model):
    ping = key_and_address(server)[1] + "/ping"
    (model / "broken").touch()
    assert b"a private cause" in server.container.ask("POST", "/reload").body
    assert b"a private cause" in server.container.ping().body
    assert client.request("GET", ping) == client.Reply(500, "", b"")
    (model / "broken").unlink()
    assert server.container.ask("POST", "/reload").status == 200
    assert client.request("GET", ping) == client.Reply(200, "", b"")


def test_the_key_is_in_no_header_variable_command_line_or_log(server):
    key, _ = key_and_address(server)
    seen = server.container.ask("POST", "/invocations", b"1", {"X-Mine": "shown"}).body.decode()
    assert "shown" in seen
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    seen += repr([each.as_dict(["cmdline", "environ"]) for each in family])
    seen += repr(server.container.last_lines())
    assert key.partition(":")[2] not in seen
    assert authorization(key) not in seen


def test_a_container_refuses_others_and_docker_has_no_key(model, image_of):
    runner = ContainerOptions(image=image_of("tabular", "inference")).make_runner("inference")
    with Server(runner, [Mount(model, "model")], {}) as server:
        key, address = key_and_address(server)
        assert client.request("POST", f"{address}/invocations", b"1").status == 403
        assert server.container.ask("POST", "/invocations", b"1").status == 200
        facts = docker("inspect", docker("ps", "--quiet", f"--filter=volume={model}"))
    assert "SAGEDOCK_AUTHORIZATION_SHA256" in facts
    assert key.partition(":")[2] not in facts


@pytest.mark.parametrize("name", ["LD_PRELOAD", "DOCKER_HOST", "PATH"])
def test_a_containers_variable_cannot_steer_the_docker_client(name):
    assert environment_options({name: "/a", "SSH_KEY": "a\nb"})[2] == {"SSH_KEY": "a\nb"}
    with pytest.raises(UserError, match="one line"):
        environment_options({name: "/a:\n"})
