"""NumPy's own format, for numbers only: an array of objects would have to be unpickled."""

import io
import math
import warnings
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from sagedock_serving.codecs.arrays import as_one_array
from sagedock_serving.errors import HttpError

_MAX_HEADER_BYTES = 4096
_CURE = "Send what numpy.save writes for an array of numbers."


def decode(body: bytes) -> NDArray[Any]:
    length_end = 10 if body[6:7] == b"\x01" else 12
    start = length_end + int.from_bytes(body[8:length_end], "little")
    shape, fortran_order, dtype = _read_header(body[: min(start, _MAX_HEADER_BYTES)])
    # Checked before anything is allocated, since a header can claim any size.
    expected = math.prod(shape) * dtype.itemsize
    if len(body) - start != expected:
        raise HttpError(
            400, f"The NPY data has {len(body) - start} bytes, unlike its header's shape. {_CURE}"
        )
    try:
        array = np.ndarray(shape, dtype, body, start, order="F" if fortran_order else "C")
    except (ValueError, TypeError, OverflowError):
        raise HttpError(400, f"The NPY header has an impossible shape. {_CURE}") from None
    # Frameworks need a writable array in the machine's byte order.
    return array.astype(dtype.newbyteorder("="), order="C")


def encode(prediction: Any) -> bytes:
    body = io.BytesIO()
    np.save(body, as_one_array(prediction, "NPY"), allow_pickle=False)
    return body.getvalue()


@lru_cache(maxsize=64)
def _read_header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Parsing takes longer than the rest of a small request, and callers repeat their shapes."""
    stream = io.BytesIO(header)
    try:
        with warnings.catch_warnings(action="ignore"):
            major, _ = npy.read_magic(stream)
            read = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
            shape, fortran_order, dtype = read(stream)
    except Exception:  # NumPy lets the errors of Python's tokenizer and parser through.
        raise HttpError(400, f"The body has no valid NPY header. {_CURE}") from None
    if dtype.kind not in "biufc" or dtype.char in "gG":
        kind = "pickled objects" if dtype.hasobject else dtype.name
        raise HttpError(400, f"The NPY array holds {kind}, which we do not read. {_CURE}")
    return shape, fortran_order, dtype
