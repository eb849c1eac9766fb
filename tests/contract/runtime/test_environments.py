"""The cache keeps what is in use, and little else."""

import errno
import multiprocessing
import os
import shutil
import tempfile
from types import SimpleNamespace

import pytest

from sagedock_contract.runtime import environments


@pytest.fixture(autouse=True)
def cached(tmp_path, monkeypatch):
    """cached() names the entries."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return lambda: sorted(path.name.partition("-")[2] for path in tmp_path.glob("*/*"))


def build(root):
    root.mkdir()
    (root / "package").write_bytes(b"x" * 100_000)


def use_and_end(key, build=build):
    user = multiprocessing.get_context("fork").Process(
        target=environments.provide, args=(key, build)
    )
    user.start()
    user.join()


def test_only_the_last_few_idle_environments_stay(cached):
    environments.provide("in-use", build)
    for key in "abcdef":
        use_and_end(key)
    environments.prune()
    assert cached() == ["c", "d", "e", "f", "in-use"]


def test_none_stays_idle_on_a_small_disk(cached, monkeypatch):
    use_and_end("idle")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=500_000))
    environments.prune()
    assert cached() == []


def test_a_build_that_fails_or_is_killed_leaves_nothing(cached):
    with pytest.raises(ZeroDivisionError):
        environments.provide("failed", lambda root: build(root) or 1 / 0)
    use_and_end("killed", lambda root: build(root) or os._exit(9))
    assert cached() == ["killed"]
    environments.prune()
    assert cached() == []


def test_a_full_disk_costs_the_idle_environments_and_not_the_build(cached):
    def build_if_alone(root):
        if "idle" in cached():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        build(root)

    use_and_end("idle")
    assert (environments.provide("new", build_if_alone) / "package").exists()
