"""Brings arrays and picture files to one form: uint8, as (image, height, width, channel).

Training and serving both come through here, so a model gets the same form in both.
"""

from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from .errors import InputError

Pixels = NDArray[np.uint8]

PICTURE_FORMATS = ("PNG", "JPEG", "BMP", "WEBP")
MAX_PICTURE_PIXELS = 64_000_000


class Shape(NamedTuple):
    height: int
    width: int
    channels: int

    def __str__(self) -> str:
        return f"{self.height}x{self.width}x{self.channels}"


def to_bytes(array: NDArray[Any]) -> Pixels:
    """Return pixels on the scale 0-255. Fractions that never exceed 1 are scaled up to it."""
    if array.dtype.kind not in "buif":
        raise InputError("the pixels are not all numbers. Use numbers from 0 to 255.")
    if array.size == 0:
        raise InputError("there are no pixels. Supply at least one image.")
    low, high = array.min(), array.max()
    if not 0 <= low <= high <= 255:
        raise InputError(
            f"the pixels run from {low:g} to {high:g}. "
            "Use 0 to 255, or fractions from 0 to 1; the model normalises them itself."
        )
    if array.dtype.kind == "f":
        are_fractions = high <= 1 and (array % 1).any()
        array = np.rint(array * 255 if are_fractions else array)
    return array.astype(np.uint8, copy=False)


def channels_last(array: NDArray[Any]) -> NDArray[Any]:
    """Arrange a stack of images whose shape is not known beforehand."""
    if array.ndim == 2 and (side := round(array.shape[1] ** 0.5)) ** 2 == array.shape[1]:
        return array.reshape(len(array), side, side, 1)
    if array.ndim == 3:
        return array[..., np.newaxis]
    if array.ndim == 4 and array.shape[3] in (1, 3):
        return array
    if array.ndim == 4 and array.shape[1] in (1, 3):
        return np.moveaxis(array, 1, -1)
    raise InputError(
        f"an array of shape {array.shape} is not a stack of images. "
        "Use (N, height, width), or (N, height, width, 3) for colour."
    )


def to_batch(array: NDArray[Any], shape: Shape) -> NDArray[Any]:
    """Arrange one image or several, flat or not, as a stack of the given shape."""
    height, width, channels = shape
    layouts = [(height, width, channels), (height * width * channels,)]
    if channels == 1:
        layouts.append((height, width))
    if array.shape in layouts or array.shape[1:] in layouts:
        return array.reshape(-1, *shape)
    if array.ndim <= 4 and array.shape[-3:] == (channels, height, width):
        return np.moveaxis(array.reshape(-1, channels, height, width), 1, -1)
    raise InputError(
        f"an array of shape {array.shape} does not hold images of {shape}. "
        f"Use (N, {height}, {width}, {channels}), or rows of {height * width * channels} values."
    )


def picture_shape(file: Path) -> Shape:
    """Read a picture's shape from its header alone."""
    with _open_picture(file) as picture:
        is_grey = Image.getmodebase(picture.mode) == "L"
        return Shape(picture.height, picture.width, 1 if is_grey else 3)


def read_picture(file: Path | IO[bytes], shape: Shape) -> Pixels:
    """Decode a picture, turn it upright, and convert it to the given size and colours."""
    with _open_picture(file) as stored:
        try:
            picture = ImageOps.exif_transpose(stored)
        except (OSError, SyntaxError, ValueError) as error:
            raise InputError(f"the picture is damaged ({error}). Save it again.") from None
    if picture.mode.startswith("I"):  # Pillow would clip 16-bit grey, not scale it.
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    picture = picture.convert("L" if shape.channels == 1 else "RGB")
    return np.array(picture.resize((shape.width, shape.height))).reshape(shape)


def _open_picture(file: Path | IO[bytes]) -> Image.Image:
    too_large = InputError(f"the picture has over {MAX_PICTURE_PIXELS:,} pixels. Shrink it.")
    try:
        picture = Image.open(file, formats=PICTURE_FORMATS)
    except Image.DecompressionBombError:
        raise too_large from None
    except (OSError, ValueError):
        raise InputError("this is not a readable picture. Save it as PNG or JPEG.") from None
    if picture.width * picture.height > MAX_PICTURE_PIXELS:
        picture.close()
        raise too_large
    return picture
