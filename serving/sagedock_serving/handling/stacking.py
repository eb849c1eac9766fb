"""Batching for a model that has no support for it: join the requests' rows, and split the result.

That is right only if each row's result depends on that row alone. So the first batch of each form
is also run request by request, and a form whose results differ is never joined again.
Identical requests would agree even if rows affected each other, so generated inputs are added.
"""

import functools
import itertools
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sagedock_serving.logs import log

Rows = NDArray[Any] | dict[str, NDArray[Any]]
_MAX_FORMS = 1024
_MAX_VARIANTS = 8
# Another batch size may mean another kernel, and so other rounding, most of all in half precision.
_TOLERANCE = 0.01


class RowPredictor:
    """For a function from an array, or a dict of them, to arrays, in any lists and dicts."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function
        self._trusted: dict[Hashable, bool] = {}
        self._inconclusive: set[Hashable] = set()

    def group(self, data: Rows) -> Hashable | None:
        named = _named(data)
        rows = {each.shape[:1] if isinstance(each, np.ndarray) else () for each in named.values()}
        if len(rows) != 1 or () in rows:
            return None
        # Models that squeeze their result treat one row unlike several.
        form = ((1,) in rows, *((key, each.dtype, each.shape[1:]) for key, each in named.items()))
        return form if self._trusted.get(form, True) else None

    def predict(self, inputs: list[Rows]) -> list[Any]:
        if len(inputs) == 1:
            return [self._function(inputs[0])]
        form = self.group(inputs[0])
        return self._together(inputs) if self._trusted.get(form) else self._try_out(form, inputs)

    def _together(self, inputs: list[Rows]) -> list[Any]:
        counts = (len(next(iter(_named(data).values()))) for data in inputs)
        edges = [0, *itertools.accumulate(counts)]
        result = self._function(_joined(inputs))
        return [_cut(result, *span, edges[-1]) for span in itertools.pairwise(edges)]

    def _try_out(self, form: Hashable, inputs: list[Rows]) -> list[Any]:
        alone = list(map(self._alone, inputs))
        trial, expected, is_conclusive = inputs, alone, True
        if all(_agree(inputs[0], data, tolerance=0) for data in inputs[1:]):
            if form in self._inconclusive:
                return alone
            variants = list(self._variants(inputs[0]))
            trial = [*inputs, *(data for data, _ in variants)]
            expected = [*alone, *(result for _, result in variants)]
            # A model that answers all of them alike would hide a mix-up of their rows.
            is_conclusive = any(not _agree(alone[0], result) for _, result in variants)
        try:
            doubt = "" if _agree(expected, self._together(trial)) else "their results then differ"
        except Exception as error:
            doubt = f"{type(error).__name__}: {str(error)[:200]}"
        if len(self._trusted) + len(self._inconclusive) >= _MAX_FORMS:
            self._trusted.clear()
            self._inconclusive.clear()
        if doubt or is_conclusive:
            self._trusted[form] = not doubt
        else:
            self._inconclusive.add(form)
        if doubt:
            shapes = [list(array.shape) for array in _named(inputs[0]).values()]
            log.warning("Inputs such as %s are run one by one, not joined: %r", shapes, doubt)
        return alone

    def _alone(self, data: Rows) -> Any:
        # Copies, as a model may change its input or reuse its output.
        return _copy(self._function(_copy(data)))

    def _variants(self, data: Rows) -> Iterator[tuple[Rows, Any]]:
        """Other inputs of this form that the model takes, each with its result."""
        random = np.random.default_rng(0)
        for number in range(_MAX_VARIANTS):
            variant = _map(functools.partial(_vary, random, number), data)
            try:
                result = self._alone(variant)
            except Exception:
                continue
            yield variant, result


def _vary(random: np.random.Generator, number: int, array: NDArray[Any]) -> NDArray[Any]:
    """Values move and shrink but never grow, so that an index stays within its table."""
    values = array.ravel()
    if array.dtype.kind in "OSU":
        cut = [text[: random.integers(len(text) + 1)] for text in values.tolist()]
        return np.array(cut, array.dtype).reshape(array.shape)
    values = values if values.any() else np.ones_like(values)
    values = (random.permutation(values) if number % 2 else values) * random.random(values.size)
    values = values if array.dtype.kind in "fc" else values.round()
    return np.asarray(values, array.dtype).reshape(array.shape)


def _named(data: Rows) -> dict[str, NDArray[Any]]:
    return data if isinstance(data, dict) else {"": data}


def _joined(inputs: list[Any]) -> Rows:
    if isinstance(inputs[0], dict):
        return {name: np.concatenate([data[name] for data in inputs]) for name in inputs[0]}
    return np.concatenate(inputs)


def _map(change: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _map(change, part) for key, part in value.items()}
    return [_map(change, part) for part in value] if isinstance(value, list) else change(value)


def _copy(value: Any) -> Any:
    return _map(lambda leaf: leaf.copy() if isinstance(leaf, np.ndarray) else leaf, value)


def _cut(result: Any, start: int, stop: int, total: int) -> Any:
    def rows(leaf: Any) -> Any:
        if not isinstance(leaf, np.ndarray) or leaf.shape[:1] != (total,):
            raise ValueError(f"the result has no row for each of the {total} that went in")
        return leaf[start:stop]

    return _map(rows, result)


def _agree(one: Any, other: Any, tolerance: float = _TOLERANCE) -> bool:
    if isinstance(one, dict) and isinstance(other, dict) and one.keys() == other.keys():
        return all(_agree(one[key], other[key], tolerance) for key in one)
    if isinstance(one, list) and isinstance(other, list) and len(one) == len(other):
        return all(_agree(*pair, tolerance) for pair in zip(one, other, strict=True))
    if not (isinstance(one, np.ndarray) and isinstance(other, np.ndarray)):
        return False
    if one.shape != other.shape or one.dtype.kind != "f":
        return np.array_equal(one, other)
    scale = np.abs(one[np.isfinite(one)]).max(initial=0)
    return np.allclose(one, other, rtol=0, atol=tolerance * scale, equal_nan=True)
