"""What the cache gives a run, whatever other runs did and whatever has moved since."""

import os
import shutil
import subprocess
import tempfile
import time
from contextlib import ExitStack

import pytest

from sagedock_contract.errors import UserError
from sagedock_contract.runtime import environments, lending


class Runs:
    """Runs in one process, of a recipe whose package holds the number of its installation."""

    def __init__(self, folder, monkeypatch):
        self.cache, self._folder, self._monkeypatch = folder / "cache", folder, monkeypatch
        self.installations, self.unpinned, self.branches, self.online = 0, [], "a", True
        self.held = ExitStack()
        self.cache.mkdir()
        monkeypatch.setattr(environments, "keep", lambda _, fd: self.held.callback(os.close, fd))

    def start(self, name=None):
        """A new run beside those that are under way, or another process of the named one."""
        (folder := self._folder / (name or os.urandom(4).hex())).mkdir(exist_ok=True)
        self._monkeypatch.setattr(tempfile, "tempdir", str(folder))
        recipe = lending.Recipe("key", "it", self._build, lambda: self.branches)
        return lending.borrow(self.cache, recipe, lambda: None) / "lib/package.py"

    def later(self, name=None):
        self.held.close()
        return self.start(name)

    def _build(self, root):
        if not self.online:
            raise UserError("no index")
        self.installations += 1
        (root / "lib").mkdir(parents=True)
        (root / "bin").mkdir()
        (root / "lib/package.py").write_text(str(self.installations))
        (root / "bin/program").write_text(f"#!{root}/bin/python")
        return lending.InstallReport(self.unpinned, has_compiled=False)


@pytest.fixture
def runs(tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO")
    with (runs := Runs(tmp_path, monkeypatch)).held:
        yield runs


@pytest.mark.parametrize(
    "change",
    [
        "echo more >> package.py",
        "cp -p package.py old; printf 9 > package.py; touch -r old package.py; rm old",
        "rm package.py",
        "ln -sf /dev/null package.py",
        "cd ..; rm -r lib",
    ],
)
@pytest.mark.parametrize("ended", [True, False])
def test_a_change_reaches_no_later_run(runs, change, ended):
    subprocess.run(f"sleep 0.02; {change}", shell=True, cwd=runs.start().parent, check=True)
    assert (runs.later() if ended else runs.start()).read_text() == "2"


@pytest.mark.parametrize("ended", [True, False])
def test_what_a_run_added_is_left_out_with_no_installation(runs, ended):
    (runs.start().parent / "added/deep").mkdir(parents=True)
    package = runs.later() if ended else runs.start()
    assert (os.listdir(package.parent), package.read_text()) == (["package.py"], "1")


def test_runs_at_the_same_time_get_copies_of_one_installation(runs):
    first, second = runs.start("first"), runs.start("second")
    first.write_text("edited")
    assert (runs.start("first"), runs.start("second")) == (first, second)
    assert second.read_text() == "1"
    assert (second.parents[1] / "bin/program").read_text() == f"#!{second.parents[1]}/bin/python"
    assert (runs.later(), runs.installations) == (second, 1)


def test_a_run_does_not_return_to_what_another_has_had_meanwhile(runs):
    runs.start("server")
    runs.later().write_text("edited")
    assert runs.later("server").read_text() == "2"


def test_only_what_is_unpinned_expires(runs, monkeypatch, caplog):
    monkeypatch.setenv(lending.REFRESH_SETTING, "0")
    assert [runs.later().read_text() for _ in range(2)] == ["1", "1"]
    shutil.rmtree(*runs.cache.iterdir())
    runs.unpinned = ["extra 1"]
    assert [runs.later().read_text() for _ in range(2)] == ["2", "3"]
    assert len(os.listdir(runs.cache)) == 1
    monkeypatch.delenv(lending.REFRESH_SETTING)
    assert runs.later().read_text() == "3"
    assert all(word in caplog.messages[-1] for word in ("UTC", "extra 1", "24 hours"))
    tomorrow = time.time() + 25 * 3600
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    assert runs.later().read_text() == "4"


def test_with_no_network_the_last_installation_serves_unless_it_is_known_to_be_wrong(
    runs, monkeypatch, caplog
):
    monkeypatch.setenv(lending.REFRESH_SETTING, "0")
    runs.unpinned = ["extra 1"]
    runs.start()
    runs.online, runs.branches = False, None
    assert runs.later().read_text() == "1"
    assert "no index" in caplog.messages[-1]
    runs.branches = "moved"
    with pytest.raises(UserError, match="no index"):
        runs.later()
