"""The limit, and `sagedock cache`."""

import os

import pytest

from sagedock.storage.run_cache import RunCache
from sagedock_contract.cache_entries import FORMAT, CacheEntry
from support.command import one_line_error, sagedock
from support.files import write_tree

MB = 1 << 20


@pytest.fixture
def filled(run_cache):
    """Four things of 1 MB, used in this order."""
    environment = f"requirements/{FORMAT}-abc"
    files = {
        "huggingface/models--org--old/blobs/a": os.urandom(MB),
        f"{environment}/complete": str(MB),
        "torch/hub-repo/hubconf.py": os.urandom(MB),
        "torch/checkpoints/new.pth": os.urandom(MB),
    }
    asked_for = f"{environment}/env/lib/python3/site-packages/extra-1.dist-info/REQUESTED"
    write_tree(run_cache, files | {asked_for: "", "huggingface/CACHEDIR.TAG": "Signature"})
    for second, name in enumerate(files, 1):
        os.utime(run_cache / name.removesuffix("/complete"), (second, second))
    return run_cache


def names(folder):
    return [item.name for item in RunCache(folder, 0).items()]


def test_the_end_of_a_run_removes_what_was_used_longest_ago(filled):
    with RunCache(filled, 2.5 * MB).in_use():
        assert names(filled) == ["new.pth", "hub-repo", "extra-1", "org/old"]
    assert names(filled) == ["new.pth", "hub-repo"]


def test_a_run_removes_what_may_hold_credentials_unless_it_is_in_use(filled):
    waste = ["3-old/complete", "3-busy/complete", f"{FORMAT}-killed/env/x"]
    write_tree(filled / "requirements", dict.fromkeys(waste, "100"))
    held = CacheEntry(filled / "requirements/3-busy").hold()
    with RunCache(filled, 100 * MB).in_use():
        assert sorted(os.listdir(filled / "requirements")) == ["3-busy", f"{FORMAT}-abc"]
        os.close(held)
    assert os.listdir(filled / "requirements") == [f"{FORMAT}-abc"]


def test_clearing_spares_what_a_run_may_be_using(filled):
    held = CacheEntry(filled / f"requirements/{FORMAT}-abc").hold()
    with RunCache.from_environment().in_use():
        done = sagedock("cache", "--clear")
        assert (done.returncode, len(names(filled))) == (1, 4)
        assert "clear again when it has ended" in done.stderr
    assert sagedock("cache", "--clear").returncode == 1
    assert names(filled) == ["extra-1"]
    os.close(held)
    assert sagedock("cache", "--clear").returncode == 0
    assert names(filled) == []


def test_clearing_follows_no_link(filled, tmp_path):
    outside = write_tree(tmp_path, {"precious": "kept"})
    for link in ("huggingface/checkpoints", "torch/hub-repo/link"):
        (filled / link).symlink_to(outside)
    assert sagedock("cache", "--clear").returncode == 0
    assert (names(filled), os.listdir(outside)) == ([], ["precious"])


def test_the_list_gives_each_thing_and_the_limit(filled):
    *rows, total = sagedock("cache").stdout.splitlines()[1:]
    assert [(*row.split()[:2], row.split()[-1]) for row in rows[2:]] == [
        ("requirements", "1.0", "extra-1"),
        ("huggingface", "1.0", "org/old"),
    ]
    assert total == f"0.00 GB of 20 GB in {filled}"
    done = sagedock("cache", environment={"SAGEDOCK_RUN_CACHE_GB": "lots"})
    assert "SAGEDOCK_RUN_CACHE_GB is 'lots'" in one_line_error(done)
