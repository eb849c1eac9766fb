"""What the formats share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sagedock_serving.errors import HttpError


def as_float32(numbers: Any) -> NDArray[np.float32]:
    try:
        with np.errstate(over="raise"):
            return np.array(numbers, dtype=np.float32)
    except (FloatingPointError, OverflowError):
        raise HttpError(400, "A number is too large for float32. Keep within 3.4e38.") from None


def as_one_array(prediction: Any, format_name: str) -> NDArray[Any]:
    try:
        array = np.asarray(prediction)
        if not array.dtype.hasobject:
            return array
    except ValueError:
        pass
    raise HttpError(
        406,
        f"The prediction is not one array, so it has no {format_name} form. "
        "Set Accept to application/json.",
    )
