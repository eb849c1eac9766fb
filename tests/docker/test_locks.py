import re
import tomllib

import pytest
from packaging.requirements import Requirement

from sagedock.images.catalogue import Image, rows
from sagedock.images.context import lock_files
from support.containers import CHECKOUT

HASHED_LOCKS = [
    *CHECKOUT.glob("docker/*/*.pypi.txt"),
    CHECKOUT / "docker/recipe/tools.txt",
    *CHECKOUT.glob("tests/locks/*.txt"),
    *CHECKOUT.glob("examples/*.txt"),
]


ROWS = [Image.of(row, "inference") for row in rows()]
GPU_ROWS = [row for row in ROWS if row.hardware == "gpu"]
# Their pickles, which artifacts hold, load reliably only in the version that wrote them.
PICKLERS = ("pandas", "scikit-learn", "scipy")


def pins_in(lock):
    return dict(re.findall(r"(?m)^([\w-]+)==(\S+)", lock.read_text()))


def pins_of(row):
    return {name: pin for lock in lock_files(row) for name, pin in pins_in(lock).items()}


def conda_pins_of(row):
    lines = lock_files(row)[0].read_text().splitlines()
    assert all(re.fullmatch(r"[\w-]+/[^/ ]+  [0-9a-f]{64}(  python)?", line) for line in lines)
    files = (line.split()[0].split("/")[1].rsplit("-", 2) for line in lines)
    return {name_of(name): version for name, version, _ in files}


def name_of(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


@pytest.mark.parametrize("lock", HASHED_LOCKS, ids=lambda path: str(path.relative_to(CHECKOUT)))
def test_a_lock_holds_pins_and_hashes_and_no_address(lock):
    entries = lock.read_text().replace("\\\n", "").splitlines()
    assert entries
    for entry in entries:
        assert re.fullmatch(r"[\w.-]+==\S+( ; [^/]+?)?( +--hash=sha256:[0-9a-f]{64})+", entry)


@pytest.mark.parametrize("image", ROWS, ids=lambda image: image.name)
def test_the_locks_hold_what_the_matrix_lists_and_only_gpu_rows_have_cuda(image):
    locked = conda_pins_of(image.row) | pins_of(image.row)
    facts = image.row.facts
    assert set(map(name_of, [*facts["conda"], *facts["pypi"]])) <= locked.keys()
    for line in image.row.requirements:
        if "==" in line and (name := name_of(line)) in locked:
            assert locked[name] in Requirement(" ".join(line.split()[:2])).specifier
    assert any(name.startswith("nvidia-") for name in locked) == (image.hardware == "gpu")


@pytest.mark.parametrize("row", [row for row in rows() if row.base], ids=lambda row: row.tag)
def test_a_row_locks_only_what_it_adds_to_its_base(row):
    added, below = pins_in(lock_files(row)[-1]), conda_pins_of(row.base) | pins_of(row.base)
    assert added.keys() & below.keys() <= set(row.facts["replaces"])
    assert not added.items() & below.items()
    assert row.facts["conda"] == row.base.facts["conda"], "it has no conda lock of its own"


@pytest.mark.parametrize("row", GPU_ROWS, ids=lambda row: row.name)
def test_a_gpu_lock_has_one_cuda_with_cudnn_and_nccl(row):
    pins, cuda = pins_of(row.row), row.row.facts["cuda"]
    major = cuda.partition(".")[0]
    assert {match[1] for name in pins if (match := re.search(r"-cu(?:da)?(\d+)x?$", name))} == {
        major
    }
    libraries = {name.removesuffix(f"-cu{major}"): version for name, version in pins.items()}
    assert {"nvidia-cublas", "nvidia-cudnn", "nvidia-nccl"} <= set(libraries)
    for name in ("nvidia-cuda-runtime", "nvidia-cuda-nvrtc", "nvidia-nvjitlink"):
        assert libraries[name].startswith(f"{cuda}.")

    on_cpu = pins_of(rows(row.framework)[0])
    assert [pins[name] for name in PICKLERS] == [on_cpu[name] for name in PICKLERS]


@pytest.mark.parametrize("row", [row for row in ROWS if not row.version], ids=lambda row: row.name)
def test_the_measured_sizes_are_within_their_budgets(row):
    assert "inference" in row.row.facts["budget"]
    for job, budget in row.row.facts["budget"].items():
        assert row.row.facts["mebibytes"][job] <= budget


@pytest.mark.parametrize(
    ("lock", "group"), [("dev", "dev"), ("command", "demo"), ("s3-clients", ""), ("wheelhouse", "")]
)
def test_a_lock_for_the_command_holds_what_the_project_lists(lock, group):
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
    wanted = project["project"]["dependencies"] + project["dependency-groups"].get(group, [])
    pins = pins_in(CHECKOUT / f"tests/locks/{lock}.txt")
    for each in wanted:
        assert pins[name_of(each)] in Requirement(each).specifier
