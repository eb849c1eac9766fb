"""NumPy's own format, for numbers and strings: an array of objects would have to be unpickled."""

import io
import math
import sys
import warnings
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from sagedock_serving.codecs.arrays import as_one_array
from sagedock_serving.errors import HttpError

_MAX_HEADER_BYTES = 4096
_VERSIONS = ((1, 0), (2, 0), (3, 0))
_NUMBER_KINDS = "biufc"
_TEXT_KINDS = "US"
_FIX = "Send what numpy.save writes for an array of numbers."


class _NpyHeader(NamedTuple):
    shape: tuple[int, ...]
    order: Literal["C", "F"]
    dtype: np.dtype[Any]
    native: np.dtype[Any]
    """The same kind of number as frameworks know it, in the machine's byte order."""


def decode(body: bytes, takes_text: bool) -> NDArray[Any]:
    length_end = 10 if body[6:7] == b"\x01" else 12
    start = length_end + int.from_bytes(body[8:length_end], "little")
    shape, order, dtype, native = _read_header(body[: min(start, _MAX_HEADER_BYTES)])
    is_text = dtype.kind in _TEXT_KINDS
    if is_text and not takes_text:
        raise HttpError(400, f"The NPY array holds strings, which this model cannot take. {_FIX}")
    # Checked before anything is allocated, since a header can claim any size.
    expected = math.prod(shape) * dtype.itemsize
    if len(body) - start != expected:
        raise HttpError(
            400,
            f"The NPY data has {len(body) - start} bytes, which does not match its shape. {_FIX}",
        )
    try:
        array = np.ndarray(shape, dtype, body, start, order=order)
    except (ValueError, TypeError, OverflowError):
        raise HttpError(400, f"The NPY header has an impossible shape. {_FIX}") from None
    # Frameworks need a writable array.
    array = array.astype(native, order="C")
    return _as_unicode(array) if is_text else array


def encode(prediction: Any) -> bytes:
    array = as_one_array(prediction, "NPY")
    if array.dtype.hasobject and (array := np.array(array.tolist())).dtype.hasobject:
        raise HttpError(406, "The prediction has no NPY form. Set Accept to application/json.")
    if array.dtype.kind in _NUMBER_KINDS:
        return _write_header(array.dtype.str, array.shape) + array.tobytes()
    body = io.BytesIO()
    np.save(body, array, allow_pickle=False)
    return body.getvalue()


def _as_unicode(array: NDArray[Any]) -> NDArray[Any]:
    """Turn bytes into strings, or they would equal none of those that a model has learnt."""
    try:
        if array.dtype.kind == "S":
            return np.char.decode(array, "utf-8")
        # NumPy stores any 32 bits, and fails only when a string is read.
        if array.ravel().view(np.uint32).max(initial=0) <= sys.maxunicode:
            return array
    except UnicodeDecodeError:
        pass
    raise HttpError(400, "The NPY array's strings are not Unicode. Save it with the dtype str.")


@lru_cache(maxsize=64)
def _write_header(dtype: str, shape: tuple[int, ...]) -> bytes:
    header = io.BytesIO()
    npy.write_array_header_1_0(header, {"descr": dtype, "fortran_order": False, "shape": shape})
    return header.getvalue()


@lru_cache(maxsize=64)
def _read_header(header: bytes) -> _NpyHeader:
    """Parse a header. It is cached, since that takes longer than the rest of a small request."""
    stream = io.BytesIO(header)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if (version := npy.read_magic(stream)) not in _VERSIONS:
                raise ValueError(version)
            read = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
            shape, fortran_order, dtype = read(stream)
    except Exception:  # NumPy lets the errors of Python's tokenizer and parser through.
        raise HttpError(400, f"The body has no valid NPY header. {_FIX}") from None
    if dtype.hasobject:
        raise HttpError(
            400,
            "The NPY array holds pickled objects, which are not supported. "
            "Convert it first, with astype(float) or astype(str).",
        )
    if dtype.kind not in _NUMBER_KINDS + _TEXT_KINDS or dtype.char in "gG" or not dtype.itemsize:
        raise HttpError(400, f"The NPY array holds {dtype.name}, which is not supported. {_FIX}")
    native = np.dtype(f"{dtype.kind}{dtype.itemsize // (4 if dtype.kind == 'U' else 1)}")
    return _NpyHeader(shape, "F" if fortran_order else "C", dtype, native)
