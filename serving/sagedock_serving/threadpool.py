"""The native thread pools of OpenMP and BLAS. The zygote keeps them to one thread each."""

import contextlib
import os

import threadpoolctl

DEFAULTS = {
    # By default an idle thread spins for 200 ms, on a core that another worker may need by then.
    "KMP_BLOCKTIME": "1",
    # pandas imports pyarrow, whose allocator would start a thread that no fork inherits.
    "JE_ARROW_MALLOC_CONF": "background_thread:false",
}


def variables(threads: int) -> dict[str, str]:
    names = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
    return dict.fromkeys(names, str(threads))


def allow(threads: int) -> None:
    """Size the pools: by variables for libraries yet to load, and threadpoolctl for the rest."""
    if os.environ.get("OMP_NUM_THREADS") != str(threads):
        os.environ.update(variables(threads))
        threadpoolctl.threadpool_limits(threads)


def drop_registration(pid: int | None = None) -> None:
    """Remove the file that LLVM's OpenMP makes in each fork, which only a normal exit removes.

    Workers have none, so an endpoint that keeps loading models would fill /dev/shm.
    """
    for folder in ("/dev/shm", "/tmp"):
        with contextlib.suppress(OSError):
            os.unlink(f"{folder}/__KMP_REGISTERED_LIB_{pid or os.getpid()}_{os.getuid()}")
