"""Runs a Python script as an MPI rank that, if it fails, simply exits.

Left alone, it would wait for the other ranks in MPI_Finalize. Under `python -m mpi4py` it would
call MPI_Abort, which kills ranks that are saving their work. `train` ends the others instead.
"""

import atexit
import sys

import mpi4py
from mpi4py.run import run_command_line


def main() -> None:
    mpi4py.rc.finalize = False
    # Registered first, it runs after the script's own exit handlers, which may still use MPI.
    atexit.register(_finalize)
    try:
        run_command_line()
    except BaseException as error:
        if not isinstance(error, SystemExit) or error.code not in (None, 0):
            atexit.unregister(_finalize)
        raise


def _finalize() -> None:
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi and mpi.Is_initialized() and not mpi.Is_finalized():
        mpi.Finalize()


if __name__ == "__main__":
    main()
