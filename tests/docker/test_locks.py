import re
import tomllib

import pytest

from sagedock.building.matrix import read_matrix
from support.containers import CHECKOUT

HASHED_LOCKS = [
    *CHECKOUT.glob("docker/*/*.pypi.txt"),
    CHECKOUT / "docker/recipe/tools.txt",
    *CHECKOUT.glob("tests/locks/*.txt"),
    *CHECKOUT.glob("examples/*.txt"),
]


def name_of(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


@pytest.mark.parametrize("lock", HASHED_LOCKS, ids=lambda path: str(path.relative_to(CHECKOUT)))
def test_a_lock_holds_pins_and_hashes_and_no_address(lock):
    entries = lock.read_text().replace("\\\n", "").splitlines()
    assert entries
    for entry in entries:
        assert re.fullmatch(r"[\w.-]+==\S+( ; [^/]+?)?( +--hash=sha256:[0-9a-f]{64})+", entry)


def test_the_locks_hold_what_the_matrix_lists(framework):
    matrix = read_matrix()
    own = matrix["frameworks"][framework]
    for device, section in own["devices"].items():
        stem = CHECKOUT / "docker" / framework / device
        conda = stem.with_suffix(".conda.txt").read_text().splitlines()
        assert all(re.fullmatch(r"[\w-]+/[^/ ]+  [0-9a-f]{64}(  python)?", line) for line in conda)
        locked = {line.split()[0].split("/")[1].rsplit("-", 2)[0] for line in conda}
        locked |= set(re.findall(r"(?m)^([\w-]+)==", stem.with_suffix(".pypi.txt").read_text()))
        for part in (matrix["common"], own, section):
            assert set(map(name_of, [*part.get("conda", []), *part.get("pypi", [])])) <= locked


def test_the_development_lock_holds_what_the_project_lists():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
    wanted = project["project"]["dependencies"] + project["dependency-groups"]["dev"]
    locked = re.findall(r"(?m)^([\w-]+)==", (CHECKOUT / "tests/locks/dev.txt").read_text())
    assert set(map(name_of, wanted)) <= set(locked)
