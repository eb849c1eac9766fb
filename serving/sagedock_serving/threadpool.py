"""The native thread pools of OpenMP and BLAS. The zygote keeps them to one thread each."""

import os

import threadpoolctl


def variables(threads: int) -> dict[str, str]:
    names = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
    return dict.fromkeys(names, str(threads))


def allow(threads: int) -> None:
    """The variables reach libraries that load later, and threadpoolctl those already loaded."""
    if os.environ.get("OMP_NUM_THREADS") != str(threads):
        os.environ.update(variables(threads))
        threadpoolctl.threadpool_limits(threads)
