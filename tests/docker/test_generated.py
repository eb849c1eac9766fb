"""The Dockerfiles, the docs' tables and whatever else tools/generate.py writes."""

import shutil
import subprocess
import sys

import pytest

from support.containers import CHECKOUT


def stale(root):
    command = [sys.executable, root / "tools/generate.py", "--check"]
    paths = {"PYTHONPATH": f"{root}/cli:{root}/contract"}
    return subprocess.run(command, env=paths, capture_output=True, text=True).stderr


def test_they_are_fresh():
    assert stale(CHECKOUT) == ""


@pytest.mark.rarely_changed
def test_a_change_to_the_matrix_or_the_code_makes_them_stale(tmp_path):
    root = tmp_path / "root"
    shutil.copytree(CHECKOUT, root, symlinks=True, ignore=shutil.ignore_patterns(".venv", ".git"))

    def change(name, old, new):
        (root / name).write_text((root / name).read_text().replace(old, new))

    change("docker/matrix.toml", '"jq"', '"yq"')
    change("cli/sagedock/commands/cache.py", "Remove", "Delete")
    change("cli/sagedock/api.py", "Run the job", "Do the job")
    change("training/sagedock_training/cluster/timeouts.py", "115", "114")
    said = stale(root)
    assert "docker/chainer/Dockerfile" in said
    for name in ("images", "commands", "settings", "python-api"):
        assert f"reference/{name}.md" in said
    change("training/sagedock_training/cluster/timeouts.py", "STOP_TIMEOUT", "END_TIMEOUT")
    assert "disagree on SAGEDOCK_END_TIMEOUT" in stale(root)
