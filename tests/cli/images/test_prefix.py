"""The prefix of a row that extends another's is made of links to that one's files."""

import subprocess

import pytest

from sagedock.images.prefix import ensure_prefix

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def extended():
    return ensure_prefix("huggingface")


def output(prefix, *command):
    return subprocess.check_output(command, env=prefix.environment, text=True)


def test_its_programs_see_what_it_adds_and_the_bases_do_not(extended, runtime):
    assert "transformers==" in output(extended, "pip", "freeze")
    assert "transformers==" not in output(runtime, "pip", "freeze")
    for prefix, other in ((extended, runtime), (runtime, extended)):
        launcher = (prefix.bin / "torchrun").read_text()
        assert str(prefix.bin) in launcher
        assert str(other.bin) not in launcher


def test_it_takes_no_room_for_what_the_base_has(extended, runtime):
    [ours], [theirs] = (each.bin.parent.glob("lib/libtorch_cpu.so") for each in (extended, runtime))
    assert ours.samefile(theirs)
