"""The GPUs that this image can use, and the reason when there are none."""

import functools
import os
import re
import sys
from contextlib import suppress

from sagedock_contract import cuda
from sagedock_contract.cuda import LIBRARY_PATH, VISIBLE, Driver
from sagedock_contract.errors import UserError
from sagedock_contract.runtime import matrix
from sagedock_contract.settings import read_bool

_RUNTIME = re.compile(r"nvidia_cuda_runtime(?:_cu\d+)?-(\d+)\..*\.dist-info")
_REQUIRE_SETTING, _CHECK_SETTING = "SAGEDOCK_REQUIRE_GPU", "SAGEDOCK_CHECK_GPU"


@functools.cache
def cuda_version() -> int | None:
    """The major version of CUDA that this image holds. A CPU image holds none."""
    names = []
    # Not importlib.metadata, whose import alone would delay every start.
    for folder in sys.path:
        with suppress(OSError):
            names += os.listdir(folder)
    # An upgrade of the framework leaves the older runtime behind.
    return max((int(match[1]) for match in map(_RUNTIME.fullmatch, names) if match), default=None)


def count() -> int:
    """How many of the driver's GPUs this image's CUDA can start."""
    # `prepare` sets this when the probe times out, and asking again would cost another minute.
    if os.environ.get(VISIBLE) == "-1":
        return 0
    driver = cuda.driver()
    return 0 if _is_too_old(driver) and read_bool(_CHECK_SETTING, True) else driver.gpus


def prepare() -> list[str]:
    """Set the variables with which every child sees the usable GPUs and no others.

    Returns what the user should be told. Raises UserError if a GPU is required and none is usable.
    """
    if not read_bool(_CHECK_SETTING, True):
        return []
    required = read_bool(_REQUIRE_SETTING, False)
    if cuda_version() is None:
        if required:
            raise UserError(f"{_REQUIRE_SETTING} is set, but this image has no CUDA. Use :gpu.")
        return []
    notices = _try_forward_compatibility()
    driver, (oldest, newest) = cuda.driver(), _capabilities()
    too_old = [each for each in driver.capabilities if each < oldest]
    if not count() or len(too_old) == driver.gpus:
        cause, fix = _why_none(driver, oldest)
        if required:
            raise UserError(f"{cause}, and {_REQUIRE_SETTING} is set. {fix}".strip())
        # TensorFlow would otherwise list a GPU that it cannot start, and fail on it.
        os.environ[VISIBLE] = "-1"
        return [f"{cause}, so this GPU image runs on the CPU. {fix}".strip()]
    if too_old:
        given = os.environ.get(VISIBLE)
        names = given.split(",") if given else map(str, range(driver.gpus))
        kept = (
            name for name, each in zip(names, driver.capabilities, strict=False) if each >= oldest
        )
        os.environ[VISIBLE] = ",".join(kept)
        notices.append(f"{_no_kernels(too_old[0], oldest)}, so that GPU is hidden.")
    if (highest := max(driver.capabilities, default=0)) >= int(newest) + 1:
        notices.append(
            f"This image has no kernels for compute capability {highest}: its newest are for "
            f"{newest}. The GPU may start slowly or fail. Choose an older instance type."
        )
    return notices


def _try_forward_compatibility() -> list[str]:
    """Try NVIDIA's newer user-mode driver, which works on only some older kernel drivers."""
    host, folder = cuda.driver(), os.path.join(sys.base_prefix, "cuda-compat")
    if not _is_too_old(host) or not os.path.isdir(folder):
        return []
    path = os.pathsep.join(filter(None, [folder, os.environ.get(LIBRARY_PATH)]))
    newer = cuda.ask(os.environ.get(VISIBLE), path)
    if newer.error or not newer.gpus or _is_too_old(newer):
        return []
    os.environ[LIBRARY_PATH] = path
    return [
        f"The {_name(host)} is older than this image's CUDA, so NVIDIA's forward-compatibility "
        f"libraries are in use. {_newer_driver()}"
    ]


def _why_none(driver: Driver, oldest: float) -> tuple[str, str]:
    """The cause, and the fix."""
    if driver.capabilities and max(driver.capabilities) < oldest:
        return _no_kernels(max(driver.capabilities), oldest), "Choose a newer instance type."
    if driver.cuda and _is_too_old(driver):
        supported = "{}.{}".format(*driver.cuda)
        fix = f"{_newer_driver()} If you bring an older CUDA, set {_CHECK_SETTING}=false."
        return f"The {_name(driver)} is too old (it supports CUDA {supported})", fix
    if driver.error:
        return f"CUDA cannot start ({driver.error})", "Check the host's NVIDIA driver."
    if driver.cuda and (visible := os.environ.get(VISIBLE)) is not None:
        return f"No GPU was found with {VISIBLE}={visible!r}", ""
    return "No GPU was found", "To use one, choose a GPU instance type, or pass --gpus."


def _no_kernels(capability: float, oldest: float) -> str:
    return f"This image has no kernels for compute capability {capability} (it needs {oldest})"


def _newer_driver() -> str:
    needed = cuda_version()
    if not (facts := matrix.read()["cuda"].get(str(needed))):
        return f"CUDA {needed} needs a newer driver: upgrade the host's."
    transform = facts.get("transform-ami")
    return (
        f"CUDA {needed} needs driver {facts['min-driver']} or later: upgrade the host's, or on an "
        f"endpoint set InferenceAmiVersion to {facts['inference-ami']}"
        + (f", or in a transform job TransformAmiVersion to {transform}." if transform else ".")
    )


def _capabilities() -> tuple[float, float]:
    """The range of compute capabilities with kernels. It is unknown if CUDA was replaced."""
    row = own.facts if (own := matrix.own_row()) else {}
    is_own = row.get("cuda", "").partition(".")[0] == str(cuda_version())
    oldest, newest = row["capabilities"] if is_own else (0, 99)
    return oldest, newest


def _name(driver: Driver) -> str:
    return f"NVIDIA driver {driver.version}".strip()


def _is_too_old(driver: Driver) -> bool:
    """Whether the driver lacks our major version of CUDA. It runs every minor version of one."""
    return driver.cuda is not None and driver.cuda[0] < (cuda_version() or 0)
