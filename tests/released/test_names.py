"""All that releases offered is still offered. interface.json is the `describe()` of 0.3.0."""

import json
from pathlib import Path

import pytest

from support.interface import describe

RELEASED = json.loads(Path(__file__).with_name("interface.json").read_text())


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_a_command_takes_what_it_took(command):
    released, current = RELEASED["commands"][command], describe()["commands"][command]
    for name, then in released.items():
        now = current[name]
        assert set(then["choices"]) <= set(now["choices"]), name
        assert now["required"] <= then["required"], name
        assert now["repeats"] >= then["repeats"], name
        assert (now["takes a value"], now["default"]) == (then["takes a value"], then["default"])
    assert not [name for name in current.keys() - released.keys() if current[name]["required"]]


@pytest.mark.parametrize("name", RELEASED["api"])
def test_a_name_is_called_as_it_was(name):
    current = describe()["api"][name]
    for member, then in RELEASED["api"][name].items():
        now = current[member]
        in_order = [each for each in then if "**" not in each and " by name" not in each]
        assert now[: len(in_order)] == in_order, member
        assert set(then) <= set(now), member
        assert all("=" in each for each in set(now) - set(then)), member
