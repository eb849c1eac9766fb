"""The Dockerfiles, the docs' tables and whatever else tools/generate.py writes."""

import shutil
import subprocess
import sys

from support.containers import CHECKOUT


def stale(root):
    command = [sys.executable, root / "tools/generate.py", "--check"]
    paths = {"PYTHONPATH": f"{root}/cli:{root}/contract"}
    return subprocess.run(command, env=paths, capture_output=True, text=True).stderr


def test_they_are_fresh():
    assert stale(CHECKOUT) == ""


def test_a_change_to_the_matrix_makes_them_stale(tmp_path):
    root = tmp_path / "root"
    shutil.copytree(CHECKOUT, root, symlinks=True, ignore=shutil.ignore_patterns(".venv", ".git"))
    matrix = root / "docker/matrix.toml"
    matrix.write_text(matrix.read_text().replace('"jq"', '"yq"').replace("gpu-535", "gpu-999"))
    said = stale(root)
    for name in ("docker/chainer/Dockerfile", "docs/images.md", "docs/gpu.md"):
        assert name in said
