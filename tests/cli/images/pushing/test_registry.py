"""Pushes to a registry other than ECR, and what any push leaves on the user's machine."""

import base64
import hashlib
import json
import os
import signal
import socketserver
import subprocess
import tempfile
import threading
from http.server import BaseHTTPRequestHandler

import pytest
import requests

import sagedock as api
from sagedock.images.pushing.client import Login, client_for
from sagedock.images.pushing.registry import DockerRegistry
from support.command import SAGEDOCK
from support.containers import docker
from support.ecr import PASSWORD, USER
from support.files import write_tree
from support.waiting import wait_until

DOCKER_V2 = "application/vnd.docker.distribution.manifest.v2+json"
OCI = "application/vnd.oci.image.manifest.v1+json"
LOGIN = {"username": USER, "password": PASSWORD}
ENCODED_LOGIN = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()


@pytest.fixture
def image(namespace, tiny_image):
    tiny_image(f"{namespace}/server:1")
    return f"{namespace}/server:1"


@pytest.fixture
def docker_config(docker_engine, tmp_path, monkeypatch):
    """The user's Docker configuration: an empty folder, which still leads to the engine."""
    engine = docker("context", "inspect", "--format={{.Endpoints.docker.Host}}")
    monkeypatch.setenv("DOCKER_HOST", engine)
    monkeypatch.delenv("DOCKER_CONTEXT", raising=False)
    monkeypatch.setenv("DOCKER_CONFIG", str(write_tree(tmp_path / "docker", {})))
    return tmp_path / "docker"


@pytest.fixture
def temporary_files(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(write_tree(tmp_path / "tmp", {})))
    return tmp_path / "tmp"


def manifest_of(registry, name):
    address = f"http://{registry}/v2/{name.replace(':', '/manifests/')}"
    answer = requests.get(address, auth=(USER, PASSWORD), headers={"Accept": DOCKER_V2})
    answer.raise_for_status()
    return answer.content


def image_id(name):
    return docker("image", "inspect", "--format={{.Id}}", name, check=False)


def command(image, registry):
    options = [f"--registry={registry}", f"--username={USER}", "--password-stdin"]
    return [*SAGEDOCK, "push", f"--image={image}", *options]


def test_the_password_is_shown_nowhere_and_kept_nowhere(
    registry, image, docker_config, temporary_files, on_path, tmp_path
):
    settings = '{"credsStore": "pass"}'
    (docker_config / "config.json").write_text(settings)
    on_path("docker", f'{{ echo "$@"; env; }} >>{tmp_path}/calls; exec "$real" "$@"')
    for keychain in ("pass", "docker-credential-pass", "docker-credential-secretservice"):
        on_path(keychain, f'[ "$1" != store ] || touch {tmp_path}/stored')

    as_notepad_saves_it = f"\ufeff{PASSWORD}\r\n"
    done = subprocess.run(
        command(image, registry), input=as_notepad_saves_it, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    manifest = manifest_of(registry, image)
    assert json.loads(manifest)["config"]["digest"] == image_id(image)
    assert done.stdout == f"{registry}/{image}  sha256:{hashlib.sha256(manifest).hexdigest()}\n"

    seen = (tmp_path / "calls").read_text() + done.stderr
    assert "--password-stdin" in seen
    assert PASSWORD not in seen
    assert ENCODED_LOGIN not in seen
    assert not (tmp_path / "stored").exists()
    assert {path.name: path.read_text() for path in docker_config.iterdir()} == {
        "config.json": settings
    }
    assert os.listdir(temporary_files) == []


def test_with_no_user_given_the_users_own_login_serves(registry, image, docker_config):
    with pytest.raises(api.UserError, match="Run docker login, or give `username`"):
        api.push_images(image=image, registry=registry)
    settings = json.dumps({"auths": {registry: {"auth": ENCODED_LOGIN}}})
    (docker_config / "config.json").write_text(settings)
    api.push_images(image=image, registry=registry)
    assert json.loads(manifest_of(registry, image))["config"]["digest"] == image_id(image)
    assert (docker_config / "config.json").read_text() == settings


def test_a_wrong_password_is_named_but_not_shown(registry, image):
    with pytest.raises(api.UserError, match=f"Cannot log in to {registry} as AWS.*401") as caught:
        api.push_images(image=image, registry=registry, username=USER, password="hunter2")
    assert "hunter2" not in str(caught.value)


def test_a_namespace_replaces_the_images_own_host_and_namespace(registry, namespace, tiny_image):
    name = f"{registry}/old/{namespace}"
    tiny_image(name)
    [pushed] = api.push_images(image=name, registry=f"http://{registry}/team/ml/", **LOGIN)
    assert pushed.uris == [f"{registry}/team/ml/{namespace}:latest"]
    manifest = manifest_of(registry, f"team/ml/{namespace}:latest")
    assert json.loads(manifest)["config"]["digest"] == image_id(name)


@pytest.mark.parametrize("is_the_same_image", [True, False])
def test_a_local_tag_with_the_registrys_name_stays(registry, image, tiny_image, is_the_same_image):
    name = f"{registry}/{image}"
    if is_the_same_image:
        docker("tag", image, name)
    else:
        tiny_image(name)
    owner = image_id(name)
    api.push_images(image=image, registry=registry, **LOGIN)
    assert image_id(name) == owner
    assert (registry in docker("image", "inspect", image)) == is_the_same_image
    assert json.loads(manifest_of(registry, image))["config"]["digest"] == image_id(image)


def test_being_stopped_leaves_no_tag_and_no_login(
    registry, image, temporary_files, on_path, tmp_path
):
    hang = f"touch {tmp_path}/pushing; exec sleep 600"
    on_path("docker", f'if [ "$2" = push ]; then {hang}; fi; exec "$real" "$@"')
    with subprocess.Popen(command(image, registry), stdin=subprocess.PIPE, text=True) as process:
        process.stdin.write(PASSWORD)
        process.stdin.close()
        wait_until((tmp_path / "pushing").exists, "the push")
        had_tag, had_login = image_id(f"{registry}/{image}"), os.listdir(temporary_files)
        process.send_signal(signal.SIGTERM)
    assert process.returncode == 130
    assert had_tag
    assert had_login
    assert not image_id(f"{registry}/{image}")
    assert os.listdir(temporary_files) == []


def test_the_media_type_is_read_from_the_registry(registry, image):
    [pushed] = api.push_images(image=image, registry=registry, **LOGIN)
    repository = image.partition(":")[0]
    manifest = json.loads(manifest_of(registry, image)) | {"mediaType": OCI}
    manifest["config"]["mediaType"] = "application/vnd.oci.image.config.v1+json"
    answer = requests.put(
        f"http://{registry}/v2/{repository}/manifests/oci",
        json.dumps(manifest),
        auth=(USER, PASSWORD),
        headers={"Content-Type": OCI},
    )
    digests = [pushed.digest, answer.headers["Docker-Content-Digest"]]
    destination = DockerRegistry(registry, Login(USER, PASSWORD))
    with client_for(registry, destination.login) as client:
        types = [destination.media_type(client, f"{registry}/{repository}", d) for d in digests]
    assert types == [DOCKER_V2, OCI]


@pytest.mark.parametrize("chosen_by", ["docker context use", "DOCKER_CONTEXT"])
def test_the_login_goes_to_the_engine_of_the_users_context(
    registry, docker_config, monkeypatch, chosen_by
):
    logins = []

    class Engine(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\nApi-Version: 1.44\r\n\r\n{}")

        def do_POST(self):
            logins.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.do_GET()

        do_HEAD = do_GET

    monkeypatch.delenv("DOCKER_HOST")
    # A socket's path must be short.
    with (
        tempfile.TemporaryDirectory() as folder,
        socketserver.UnixStreamServer(f"{folder}/engine", Engine) as engine,
    ):
        threading.Thread(target=engine.serve_forever, daemon=True).start()
        docker("context", "create", "elsewhere", f"--docker=host=unix://{folder}/engine")
        if chosen_by == "DOCKER_CONTEXT":
            monkeypatch.setenv("DOCKER_CONTEXT", "elsewhere")
        else:
            docker("context", "use", "elsewhere")
        with client_for(registry, Login(USER, PASSWORD)):
            engine.shutdown()
    assert [login["password"] for login in logins] == [PASSWORD]
    assert "elsewhere" in docker("context", "ls", "--quiet")
