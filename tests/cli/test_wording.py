"""How messages show options and suggested commands."""

import shlex
from pathlib import Path

import pytest

from sagedock.wording import as_flag, command


@pytest.mark.parametrize(
    ("value", "expected"), [(None, "--skip-lines"), (True, "--skip-lines"), (1, "--skip-lines 1")]
)
def test_only_a_switch_is_spelled_without_its_value(value, expected):
    assert as_flag("skip_lines", value) == expected


def test_a_suggested_command_can_be_pasted_into_a_shell():
    folder = Path("/home/me/Bob's jobs/first")
    assert shlex.split(command("clean", folder)) == ["sagedock", "clean", str(folder)]
