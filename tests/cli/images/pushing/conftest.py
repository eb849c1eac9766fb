import os
import shutil
import sys
import uuid
from pathlib import Path

import pytest

from support.containers import NO_CLOUD, docker
from support.ecr import Ecr, password_registry
from support.files import write_tree
from support.needs import need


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


@pytest.fixture
def namespace(docker_engine):
    """A word for the names of this test's images, which are removed after it."""
    word = f"test-{uuid.uuid4().hex[:12]}"
    yield word
    names = docker("images", "--format={{.Repository}}:{{.Tag}}").split()
    if ours := [name for name in names if word in name]:
        docker("rmi", *ours, check=False)


@pytest.fixture
def tiny_image(namespace, tmp_path):
    """tiny_image(*names) makes an image whose one file, /mark, is like no other's."""

    def make(name, *other_names):
        folder = write_tree(tmp_path / uuid.uuid4().hex, {"mark": uuid.uuid4().hex})
        docker("import", shutil.make_archive(folder, "tar", folder), name)
        for other in other_names:
            docker("tag", name, other)
        return (folder / "mark").read_text()

    return make


@pytest.fixture
def on_path(tmp_path, monkeypatch):
    """on_path(name, script) puts a shell script first on PATH. In it, $real is Docker."""
    real = shutil.which("docker")
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")

    def put(name, script):
        write_tree(tmp_path / "bin", {name: f"#!/bin/sh\nreal={real}\n{script}\n"})
        (tmp_path / "bin" / name).chmod(0o755)

    return put
