"""A process gets one libstdc++, the first that it loads.

pyarrow's wheel, which pandas and datasets import, would load the system's. That is too old for
conda-forge's packages, so parts of PyTorch would then fail to import.
"""

import contextlib
import ctypes
import sys


def load_pythons_own() -> None:
    with contextlib.suppress(OSError):  # another Python may have none
        ctypes.CDLL(f"{sys.base_prefix}/lib/libstdc++.so.6")
