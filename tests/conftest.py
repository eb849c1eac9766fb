import collections
import functools
import itertools
import os
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

import hypothesis
import pytest

from sagedock.images.catalogue import Image, frameworks
from sagedock.images.prefix import ensure_prefix
from support.containers import NO_CLOUD
from support.ecr import Ecr, password_registry
from support.needs import need

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")

for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN"):
    os.environ.pop(name, None)
os.environ.update(NO_CLOUD)


def pytest_collection_modifyitems(items):
    for item in items:
        if "docker_engine" in item.fixturenames:
            item.add_marker(pytest.mark.image)
    # The longest files go first, so that no worker is left to finish one alone.
    signs = collections.defaultdict(set)
    for item in items:
        signs[item.path] |= {"slow", "image"} & {mark.name for mark in item.iter_markers()}
    items.sort(key=lambda item: -len(signs[item.path]))


def pytest_terminal_summary(terminalreporter, config):
    """Follows `--durations`, which lists tests, with as many files."""
    if config.option.durations is None:
        return
    seconds = collections.Counter()
    for report in itertools.chain(*terminalreporter.stats.values()):
        if isinstance(report, pytest.TestReport):
            seconds[report.fspath] += report.duration
    terminalreporter.section(f"slowest files, of {seconds.total():.0f}s in all")
    for path, total in seconds.most_common(config.option.durations or None):
        terminalreporter.line(f"{total:.0f}s {path}")


@pytest.fixture(scope="session", autouse=True)
def _leases_apart_from_the_users(tmp_path_factory):
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(autouse=True)
def _leases_apart_from_other_tests(monkeypatch):
    """Or what one test's killed command left would be mentioned in the next."""
    monkeypatch.setenv("XDG_STATE_HOME", f"{os.environ['XDG_STATE_HOME']}/{uuid.uuid4().hex}")


@pytest.fixture(scope="session", autouse=True)
def _cache_apart_from_the_users(tmp_path_factory):
    os.environ["SAGEDOCK_RUN_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache") / "session")


@pytest.fixture(autouse=True)
def run_cache(monkeypatch):
    """Each test's is empty, so that nothing passes on what another test installed."""
    folder = Path(os.environ["SAGEDOCK_RUN_CACHE_DIR"]).with_name(uuid.uuid4().hex)
    monkeypatch.setenv("SAGEDOCK_RUN_CACHE_DIR", str(folder))
    return folder


@pytest.fixture(scope="session")
def runtime():
    """The PyTorch image's Python environment, on this host."""
    return ensure_prefix("pytorch")


@pytest.fixture(scope="session")
def docker_engine():
    probe = subprocess.run("docker version", shell=True, capture_output=True)
    need(probe.returncode == 0, "needs a Docker engine")


@functools.cache
def built(framework, job, version=None):
    image = Image(framework, job, version=version)
    name = image.name
    found = subprocess.run(["docker", "image", "inspect", name], capture_output=True)
    assert found.returncode == 0, f"{name} is not built. Run: {image.build_command}"
    return name


@pytest.fixture(scope="session", params=frameworks())
def framework(request):
    return request.param


@pytest.fixture(scope="session")
def version(request):
    """That of an older row, or None for the current one. `sample_rows` varies it."""
    return getattr(request, "param", None)


@pytest.fixture(scope="session")
def image_of(docker_engine):
    """image_of("pytorch", "training") is that image's name."""
    return built


@pytest.fixture(scope="session")
def training_image(image_of, framework, version):
    return image_of(framework, "training", version)


@pytest.fixture(scope="session")
def inference_image(image_of, framework, version):
    return image_of(framework, "inference", version)


@pytest.fixture(scope="session")
def pytorch_training_image(image_of):
    return image_of("pytorch", "training")


@pytest.fixture(scope="session")
def pytorch_inference_image(image_of):
    return image_of("pytorch", "inference")


@pytest.fixture(scope="session")
def fashion_mnist():
    folder = Path(os.environ.get("FASHION_MNIST") or "/usr/share/datasets/fashion-mnist")
    need(folder.is_dir(), "needs Debian's dataset-fashion-mnist")
    return folder


@pytest.fixture(scope="session")
def s3_server():
    """The address of a mock S3 on loopback."""
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    yield "http://{}:{}".format(*server.get_host_and_port())
    server.stop()


@pytest.fixture
def bucket(s3_server, monkeypatch):
    """An empty boto3 Bucket on the mock, at which this process and its children are aimed."""
    import boto3

    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_server)
    return boto3.resource("s3").create_bucket(Bucket=f"test-{uuid.uuid4().hex}")


@pytest.fixture(params=["process", pytest.param("docker", marks=pytest.mark.image)])
def runner(request):
    """Each runner's name in turn, with what it needs for PyTorch in place."""
    request.getfixturevalue("runtime" if request.param == "process" else "pytorch_training_image")
    return request.param


@pytest.fixture(scope="module")
def registry(docker_engine, tmp_path_factory):
    """The host:port of a registry that wants a password."""
    folders = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    program = shutil.which("docker-registry", path=folders)
    need(program, "needs Debian's docker-registry: make .venv/bin/docker-registry")
    folder = tmp_path_factory.mktemp("registry")
    with password_registry(program, folder) as host:
        yield host
    shutil.rmtree(folder)


@pytest.fixture
def ecr(s3_server, registry, monkeypatch):
    """A stand-in for ECR, at which this process and its children are aimed."""
    for name in [name for name in os.environ if name.startswith("AWS_") and name not in NO_CLOUD]:
        monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, os.devnull)
    with Ecr(s3_server, registry) as stand_in:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{stand_in.host}")
        yield stand_in
