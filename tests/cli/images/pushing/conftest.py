import os
import shutil
import uuid

import pytest

from support.containers import docker
from support.files import write_tree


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
