import re
import tomllib

import pytest
from packaging.requirements import Requirement

from sagedock.images.catalogue import Image, rows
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


def pins_of(framework, tag):
    lock = CHECKOUT / "docker" / framework / f"{tag}.pypi.txt"
    return dict(re.findall(r"(?m)^([\w-]+)==(\S+)", lock.read_text()))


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
    conda = (CHECKOUT / f"docker/{image.framework}/{image.tag}.conda.txt").read_text().splitlines()
    assert all(re.fullmatch(r"[\w-]+/[^/ ]+  [0-9a-f]{64}(  python)?", line) for line in conda)
    files = (line.split()[0].split("/")[1].rsplit("-", 2) for line in conda)
    locked = {name_of(name): version for name, version, _ in files}
    locked |= pins_of(image.framework, image.tag)
    facts = image.row.facts
    assert set(map(name_of, [*facts["conda"], *facts["pypi"]])) <= locked.keys()
    for line in image.row.requirements:
        if "==" in line and (name := name_of(line)) in locked:
            assert locked[name] in Requirement(" ".join(line.split()[:2])).specifier
    assert any(name.startswith("nvidia-") for name in locked) == (image.hardware == "gpu")


@pytest.mark.parametrize("row", GPU_ROWS, ids=lambda row: row.name)
def test_a_gpu_lock_has_one_cuda_with_cudnn_and_nccl(row):
    pins, cuda = pins_of(row.framework, row.device), row.row.facts["cuda"]
    major = cuda.partition(".")[0]
    assert {match[1] for name in pins if (match := re.search(r"-cu(?:da)?(\d+)x?$", name))} == {
        major
    }
    libraries = {name.removesuffix(f"-cu{major}"): version for name, version in pins.items()}
    assert {"nvidia-cublas", "nvidia-cudnn", "nvidia-nccl"} <= set(libraries)
    for name in ("nvidia-cuda-runtime", "nvidia-cuda-nvrtc", "nvidia-nvjitlink"):
        assert libraries[name].startswith(f"{cuda}.")

    on_cpu = pins_of(row.framework, "cpu")
    assert [pins[name] for name in PICKLERS] == [on_cpu[name] for name in PICKLERS]


@pytest.mark.parametrize("row", [row for row in ROWS if not row.version], ids=lambda row: row.name)
def test_the_measured_sizes_are_within_their_budgets(row):
    assert "inference" in row.row.facts["budget"]
    for job, budget in row.row.facts["budget"].items():
        assert row.row.facts["mebibytes"][job] <= budget


def test_the_development_lock_holds_what_the_project_lists():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
    wanted = project["project"]["dependencies"] + project["dependency-groups"]["dev"]
    locked = re.findall(r"(?m)^([\w-]+)==", (CHECKOUT / "tests/locks/dev.txt").read_text())
    assert set(map(name_of, wanted)) <= set(locked)
