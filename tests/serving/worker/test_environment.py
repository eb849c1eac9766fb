"""A model's requirements: what is said of them, and what a later server is spared."""

import pytest

from sagedock_contract.cache_entries import FOLDER_VARIABLE
from support.endpoints import PUPPET
from support.packages import wheel

BROKEN_PROJECT = {
    "code/requirements.txt": "./project",
    "code/project/pyproject.toml": (
        '[build-system]\nrequires = []\nbuild-backend = "made"\nbackend-path = ["."]'
    ),
    "code/project/made.py": "raise ValueError('no luck\\na clue'.upper())",
}


def test_pips_failure_is_one_line_for_the_caller_and_once_in_the_log(stage, endpoint):
    model = stage({"code/inference.py": PUPPET, **BROKEN_PROJECT})
    (line,) = model.load().error(500).splitlines()
    assert "Cannot install" in line
    assert "NO LUCK" in line
    assert [endpoint.log().count(part) for part in ("NO LUCK", "A CLUE")] == [1, 1]


@pytest.mark.slow
def test_a_second_server_finds_them_in_the_hosts_cache(single, tmp_path):
    files = {"code/inference.py": PUPPET, "code/requirements.txt": "greeting"}
    files |= wheel("code", "greeting", "1.0")
    (cache := tmp_path / "cache").mkdir()
    for installations in (1, 0):
        with single(files, PIP_NO_INDEX=1, **{FOLDER_VARIABLE: cache}) as endpoint:
            module = endpoint.ready().evaluate("__import__('greeting').__file__").json()
            assert module.startswith(f"{cache}/")
            assert endpoint.log().count("installing its requirements") == installations
