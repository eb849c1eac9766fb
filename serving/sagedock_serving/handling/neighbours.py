"""Inputs that would show whether the rows of a batch affect one another."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

_HUGE = 1e6
_VARIANTS = 2


def hostile_neighbours(array: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """Arrays of the same shape and type: zero, tiny, huge, negative, NaN, and like this one."""
    random = np.random.default_rng(0)
    values = array.ravel()
    makers = _texts if array.dtype.kind in "OSU" else _numbers
    for each in makers(values, random):
        yield np.asarray(each, array.dtype).reshape(array.shape)


def _texts(values: NDArray[Any], random: np.random.Generator) -> Iterator[list[Any]]:
    """Hostile neighbours for an array of texts, which may also hold numbers and None."""
    cells = values.tolist()
    for factor in (0, 16):
        yield [cell if cell is None else cell * factor for cell in cells]
    for _ in range(_VARIANTS):
        yield [cell[: random.integers(len(cell) + 1)] if _is_text(cell) else cell for cell in cells]
    if not all(map(_is_text, cells)):
        for number in (0.5, _HUGE, -_HUGE, np.nan):
            yield [cell if _is_text(cell) else number for cell in cells]


def _is_text(cell: object) -> bool:
    return isinstance(cell, str | bytes)


def _numbers(values: NDArray[Any], random: np.random.Generator) -> Iterator[NDArray[Any]]:
    kind, unit = values.dtype.kind, random.random(values.size)
    if kind == "b":
        yield from (unit < 0, unit < 0.5, unit < 1)
        return
    is_whole = kind in "iu"
    limits = np.iinfo(values.dtype) if is_whole else np.finfo(values.dtype)
    usual = np.nan_to_num(values.real.astype(float), posinf=0, neginf=0).clip(-_HUGE, _HUGE)
    # The scales that models tell apart: none, fractions, pixels, and far beyond on either side.
    scales = [0 * unit, unit, 2 + 253 * unit, _HUGE * unit, -_HUGE * unit]
    # These move and shrink, so a model that looks values up in a table still takes them.
    scales += [np.round(random.permutation(usual) * unit), np.round(usual * unit), usual * unit]
    if not is_whole:
        # The last suits a model that takes indexes in some columns and measures in others.
        scales += [unit / _HUGE, unit * np.nan, np.where(usual % 1, usual * _HUGE, usual)]
    for each in scales:
        yield (each.round() if is_whole else each).clip(float(limits.min), float(limits.max))
