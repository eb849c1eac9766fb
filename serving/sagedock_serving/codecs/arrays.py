"""What the formats share."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sagedock_contract.tables import Features
from sagedock_serving.errors import HttpError


def as_float32(numbers: Any) -> NDArray[np.float32]:
    try:
        with np.errstate(over="raise"):
            return np.array(numbers, dtype=np.float32)
    except (FloatingPointError, OverflowError):
        raise HttpError(400, "A number is too large for float32. Keep within 3.4e38.") from None


def as_floats(numbers: Any, features: Features) -> NDArray[Any]:
    """float32, as on AWS, unless the model needs more. The range is the same either way."""
    rounded = as_float32(numbers)
    return np.array(numbers, dtype=np.float64) if features.needs_float64 else rounded


def is_data_frame(value: Any) -> bool:
    """Whether it is a DataFrame, without importing pandas."""
    return isinstance(value, getattr(sys.modules.get("pandas"), "DataFrame", ()))


def is_pandas_missing(value: Any) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and (value is pandas.NA or value is pandas.NaT)


def as_one_array(prediction: Any, format_name: str) -> NDArray[Any]:
    """The value as one array, with objects only where each is a single value, such as a label."""
    try:
        # Without `object`, a frame's whole numbers would become floats beside its scores.
        array = np.asarray(prediction.astype(object) if is_data_frame(prediction) else prediction)
        if not array.dtype.hasobject or all(map(_is_single_value, array.flat)):
            return array
    except ValueError:
        pass
    raise HttpError(
        406,
        f"The prediction is not one array, so it has no {format_name} form. "
        "Set Accept to application/json.",
    )


def _is_single_value(value: Any) -> bool:
    is_time = hasattr(value, "isoformat")
    return value is None or np.isscalar(value) or is_time or is_pandas_missing(value)
