"""What can be shown of CUDA with no GPU and no driver."""

import json
import re
from pathlib import Path

from support.containers import CHECKOUT, output_of

PROGRAMS = Path(__file__).with_name("programs")
DRIVER = {"libcuda.so.1", "libnvidia-ml.so.1"}
MPICH = "libmpi.so.12"  # mpi4py has a module for each MPI, and the images have Open MPI
CUTENSOR = "libcutensor.so.2"  # CuPy has a module for it, which Chainer does not use
# Only plug-ins for MPI and InfiniBand, and Tk, need these. They come with training's Open MPI.
ONLY_IN_TRAINING = r"lib(mpi|oshmem|pmix|fabric|uc[ps]|mlx5|rdmacm|ibverbs|X11)\.so\.\d+"


def run(image, program, *arguments):
    command = ["python", f"/programs/{program}.py", *arguments]
    output = output_of(image.name, command, [f"--volume={PROGRAMS}:/programs:ro"])
    return json.loads(output.splitlines()[-1])


def locked_version(image, library):
    lock = (CHECKOUT / "docker" / image.framework / f"{image.device}.pypi.txt").read_text()
    [version] = re.findall(rf"(?m)^nvidia-{library}(?:-cu\d+)?==(\d+)\.(\d+)\.(\d+)", lock)
    return tuple(map(int, version))


def as_numbers(image):
    """cuDNN's and NCCL's locked versions, as the libraries write them."""
    major, minor, patch = locked_version(image, "cudnn")
    cudnn = major * (10_000 if major >= 9 else 1000) + minor * 100 + patch
    major, minor, patch = locked_version(image, "nccl")
    return {"cudnn": cudnn, "nccl": major * 10_000 + minor * 100 + patch}


def test_cudnn_and_nccl_load_and_give_the_locked_versions(image):
    assert run(image, "libraries", locked_version(image, "cudnn")[0]) == as_numbers(image)


def test_the_framework_is_a_cuda_build_whose_compiler_works(gpu_pair):
    image = gpu_pair["inference"]
    reported = run(image, f"{image.framework}_cuda")
    assert reported.pop("cuda") == image.row.facts["cuda"]
    assert reported.items() <= as_numbers(image).items()


def test_every_library_resolves_except_the_drivers(image):
    found = run(image, "unresolved")
    assert found["checked"] > 300
    # Only the forward-compatible one, in a folder where no program looks until it is told to.
    assert {str(Path(path).parent) for path in found["drivers"]} == {"/opt/python/cuda-compat"}
    missing = {name for names in found["unresolved"].values() for name in names} - DRIVER
    spare = {MPICH, CUTENSOR} if image.framework == "chainer" else {MPICH}
    assert missing >= spare
    missing -= spare
    if image.job == "inference":
        missing = {name for name in missing if not re.fullmatch(ONLY_IN_TRAINING, name)}
    assert not missing, found["unresolved"]
