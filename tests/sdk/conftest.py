"""Runs the real SageMaker SDKs, each in its own environment, with no AWS account in reach."""

import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import pytest

from recipe import conda
from sagedock.storage.cache import cached
from support.containers import docker
from support.sdk import sdk_python

HERE = Path(__file__).parent
NETWORK = "sagemaker-local"
TELEMETRY_OPT_OUT = {
    "SchemaVersion": "1.0",
    "SageMaker": {"PythonSDK": {"Modules": {"TelemetryOptOut": True}}},
}


@pytest.fixture(scope="session")
def backstop():
    """A mock of AWS on loopback: (its address, the requests that it has had)."""
    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug.serving import make_server

    moto, requests = DomainDispatcherApplication(create_backend_app), []

    def record(environ, start_response):
        requests.append(f"{environ['REQUEST_METHOD']} {environ['PATH_INFO']}")
        if environ["REQUEST_METHOD"] == "CONNECT":
            start_response("403 Forbidden", [])
            return []
        return moto(environ, start_response)

    server = make_server("127.0.0.1", 0, record, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield f"http://127.0.0.1:{server.port}", requests
    server.shutdown()


@pytest.fixture
def run_client(backstop, tmp_path):
    """Run a program from clients/ in `tmp_path`, and return the JSON that it leaves there."""
    address, requests = backstop
    config = tmp_path / "sdk-config.yaml"
    config.write_text(json.dumps(TELEMETRY_OPT_OUT))
    shutil.copytree(HERE / "scripts", tmp_path / "scripts")
    (tmp_path / "tmp").mkdir()

    def run(version, program, *, environment=(), **settings):
        requests.clear()
        variables = {
            **os.environ,
            "AWS_ENDPOINT_URL": address,
            # The SDK spells out some of AWS's addresses, and only a proxy catches those calls.
            **dict.fromkeys(("https_proxy", "HTTPS_PROXY"), address),
            **dict.fromkeys(("no_proxy", "NO_PROXY"), "127.0.0.1,localhost"),
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "SAGEMAKER_USER_CONFIG_OVERRIDE": str(config),
            "TMPDIR": str(tmp_path / "tmp"),
            **dict(environment),
        }
        command = [sdk_python(version), HERE / "clients" / program, json.dumps(settings)]
        client = subprocess.Popen(
            command, cwd=tmp_path, env=variables, stdin=subprocess.DEVNULL, start_new_session=True
        )
        try:
            assert client.wait() == 0
        finally:
            with suppress(ProcessLookupError):
                os.killpg(client.pid, signal.SIGKILL)
        assert requests == [], "the SDK called AWS"
        return json.loads((tmp_path / "result.json").read_text())

    return run


@pytest.fixture(scope="session")
def compose(docker_engine):
    """A folder with Compose 2, which both SDKs use when Docker has no plug-in that suits them."""
    lock = HERE / "compose.conda.txt"

    def fill(folder):
        with tempfile.TemporaryDirectory() as downloads:
            conda.install(lock.read_text(), folder, Path(downloads))

    return cached("compose", [lock], fill) / "bin"


@pytest.fixture(scope="session")
def network(docker_engine):
    """The SDKs' network, made beforehand so that their ports open on loopback alone."""
    if docker("network", "ls", "--quiet", f"--filter=name=^{NETWORK}$"):
        yield
        return
    made = docker(
        *("network", "create", f"--label=com.docker.compose.network={NETWORK}"),
        *("--opt=com.docker.network.bridge.host_binding_ipv4=127.0.0.1", NETWORK),
    )
    yield
    docker("network", "rm", made)


@pytest.fixture
def local_mode(run_client, compose, network, tmp_path):
    """`run_client` for programs that start containers, which the SDKs never remove."""
    images = set()

    def run(version, program, *, training_image, **settings):
        images.add(training_image)
        path = {"PATH": f"{compose}{os.pathsep}{os.environ['PATH']}"}
        return run_client(
            version, program, environment=path, training_image=training_image, **settings
        )

    yield run
    folder_label = '{{.Label "com.docker.compose.project.working_dir"}}'
    for line in docker("ps", "--all", f"--format={{{{.ID}}}} {folder_label}").splitlines():
        container, _, folder = line.partition(" ")
        if Path(folder).is_relative_to(tmp_path):
            docker("rm", "--force", container)
    if images and os.getuid() != 0:
        owner = f"{os.getuid()}:{os.getgid()}"
        docker("run", "--rm", f"--volume={tmp_path}:/job", *images, "chown", "-hR", owner, "/job")


@pytest.fixture
def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
