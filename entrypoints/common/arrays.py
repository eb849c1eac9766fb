"""Reads IDX, NPY and NPZ files. Nothing is ever unpickled."""

import gzip
import io
import math
import struct
import tokenize
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import InputError

IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def read_file(file: Path) -> dict[str, NDArray[Any]]:
    """Return a file's arrays by name; the only array of an IDX or NPY file is named ""."""
    try:
        content = file.read_bytes()
        # By content, because browsers unpack a download and leave its name ending in .gz.
        if content.startswith(b"\x1f\x8b"):
            content = gzip.decompress(content)
        if content.startswith(b"PK"):
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                # zipfile unpacks those with no bound on memory. NumPy writes neither.
                if any(each.compress_type > zipfile.ZIP_DEFLATED for each in archive.infolist()):
                    raise InputError(
                        "it is compressed with bzip2, LZMA or the like. "
                        "Save it with numpy.savez_compressed."
                    )
                return {
                    Path(name).stem: read_npy(archive.read(name)) for name in archive.namelist()
                }
    except (OSError, EOFError, RuntimeError, UnicodeError, zlib.error, zipfile.BadZipFile) as error:
        raise InputError(f"the file cannot be read ({error}). Copy it again.") from None
    return {"": read_npy(content) if content.startswith(b"\x93NUMPY") else read_idx(content)}


def read_npy(content: bytes) -> NDArray[Any]:
    try:
        return np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
    # NumPy reads the header as a Python literal, and allocates whatever size that claims.
    except (
        ValueError,
        TypeError,
        SyntaxError,
        tokenize.TokenError,
        OverflowError,
        MemoryError,
    ) as error:
        raise InputError(
            f"this is not a whole NPY array ({error}). "
            "Write it with numpy.save, from an array whose dtype is not object."
        ) from None


def read_idx(content: bytes) -> NDArray[Any]:
    """Read MNIST's format: two zero bytes, a type, a rank, the sizes, then the values."""
    try:
        zero, type_code, rank = struct.unpack_from(">HBB", content)
        shape = struct.unpack_from(f">{rank}I", content, offset=4)
    except struct.error:
        raise InputError("the file is too short to hold an array. Copy it again.") from None
    if zero != 0 or type_code not in IDX_TYPES or not 1 <= rank <= 4 or 0 in shape:
        raise InputError("this is not an IDX, NPY or NPZ file of images or labels. Replace it.")
    dtype = np.dtype(IDX_TYPES[type_code])
    start = 4 + 4 * rank
    expected = start + math.prod(shape) * dtype.itemsize
    if len(content) != expected:
        raise InputError(
            f"the IDX header calls for {expected:,} bytes but there are {len(content):,}. "
            "Copy the file again."
        )
    return np.frombuffer(content, dtype, offset=start).reshape(shape)
