"""Compares two answers of a handler. Only their decimal numbers may differ, within a tolerance."""

import io
import re

import numpy as np

from sagedock_serving.protocol import HttpResponse

_FRACTION = re.compile(rb"(-?\d+\.\d+(?:[eE][-+]?\d+)?|-?\d+[eE][-+]?\d+)")
# Rounding may change a number's last digit. That is accepted only for digits this small.
_COARSEST_ROUNDING = 1e-3


def agree(expected: HttpResponse, actual: HttpResponse, tolerance: float) -> bool:
    if (expected.status, expected.headers) != (actual.status, actual.headers):
        return False
    if expected.body == actual.body:
        return True
    if all(each.body.startswith(b"\x93NUMPY") for each in (expected, actual)):
        right, other = (np.load(io.BytesIO(each.body)) for each in (expected, actual))
        is_alike = (right.shape, right.dtype) == (other.shape, other.dtype)
        return is_alike and right.dtype.kind == "f" and _close(right, other, tolerance)
    ones, others = _FRACTION.split(expected.body), _FRACTION.split(actual.body)
    if ones[::2] != others[::2]:
        return False
    fractions = (*ones[1::2], *others[1::2])
    places = max(0, *map(_decimal_places, fractions))
    step = 10.0**-places if 10.0**-places <= _COARSEST_ROUNDING else 0
    right, other = (np.array(list(map(float, each[1::2]))) for each in (ones, others))
    return _close(right, other, tolerance, 1.01 * step)


def _decimal_places(number: bytes) -> float:
    digits, _, exponent = number.lower().partition(b"e")
    return len(digits.partition(b".")[2]) - float(exponent or 0)


def _close(right: np.ndarray, other: np.ndarray, tolerance: float, step: float = 0) -> bool:
    scale = np.abs(right[np.isfinite(right)]).max(initial=0)
    return bool(np.allclose(right, other, rtol=0, atol=tolerance * scale + step, equal_nan=True))
