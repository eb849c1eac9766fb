"""The benchmark removes its containers, here from a `docker` that fails as the real one can."""

import os

import psutil
import pytest

from benchmarks.serving import containers, processes
from sagedock.terminal import printing
from support.waiting import wait_until

pytestmark = pytest.mark.rarely_changed

DOCKER = """#!/bin/sh
cd "$(dirname "$0")"
case $1 in
run) touch container ;;
rm) [ -e refused ] && exec rm container
    touch refused; echo "did not receive an exit event" >&2; exit 1 ;;
esac
"""


@pytest.fixture
def container(tmp_path, monkeypatch):
    """The file that exists while the container does. The first removal is refused."""
    (tmp_path / "docker").write_text(DOCKER)
    (tmp_path / "docker").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    return tmp_path / "container"


def test_a_container_that_is_slow_to_die_is_removed_after_ctrl_c(container):
    def interrupted():
        with containers.started("image", ["serve"], {}, []):
            assert container.exists()
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert not container.exists()


def test_a_container_that_cannot_be_removed_is_named(container, monkeypatch, capsys):
    monkeypatch.setattr(containers, "_REMOVAL_TRIES", 1)
    with printing(), containers.started("image", ["serve"], {}, []) as started:
        pass
    assert f"docker rm --force {started.name}" in capsys.readouterr().err


def test_a_daemon_ends_with_the_program_that_left_it(runtime, tmp_path):
    with processes.started(
        runtime, ["sh", "-c", f"sleep 600 & echo $! >{tmp_path}/pid"], {}
    ) as run:
        run.child.wait()
        daemon = psutil.Process(int((tmp_path / "pid").read_text()))
    wait_until(
        lambda: not daemon.is_running() or daemon.status() == psutil.STATUS_ZOMBIE, "its end"
    )
