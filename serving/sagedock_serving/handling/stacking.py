"""Batching for a model that has no support for it: join the requests' rows, and split the result.

That is right only if each row's result depends on that row alone. So the first batch of each form
is run request by request, and then on trial beside hostile neighbours. A form whose results differ
there is never joined.
"""

import contextlib
import itertools
import os
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sagedock_serving.handling.neighbours import hostile_neighbours
from sagedock_serving.logs import log

Rows = NDArray[Any] | dict[str, NDArray[Any]]
Case = tuple[Rows, Any]
"""An input, with the result that it has alone."""
Comparison = Callable[[NDArray[Any], NDArray[Any]], bool]
_MAX_FORMS = 1024
_trials: Path | None = None


def note_trials_in(folder: Path) -> None:
    """Lets a model's workers see that a trial has ended one, as a bad index does on a GPU."""
    global _trials
    _trials = folder


class RowPredictor:
    """Batches calls of a function from an array, or a dict of them, to arrays in any containers."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function
        self._trusted: dict[Hashable, bool] = {}
        self._inconclusive: set[Hashable] = set()

    def group(self, data: Rows) -> Hashable | None:
        named = _named(data)
        rows = {each.shape[:1] if isinstance(each, np.ndarray) else () for each in named.values()}
        if len(rows) != 1 or rows & {(), (0,)}:
            return None
        # Models that squeeze their result treat one row unlike several.
        form = ((1,) in rows, *((key, each.dtype, each.shape[1:]) for key, each in named.items()))
        return form if self._trusted.get(form, True) else None

    def predict(self, inputs: list[Rows]) -> list[Any]:
        if len(inputs) == 1:
            return [self._function(inputs[0])]
        form = self.group(inputs[0])
        if self._trusted.get(form):
            return self._together(inputs)
        alone = list(map(self._alone, inputs))
        if not (form in self._inconclusive and _all_agree(alone)):
            self._decide(form, list(zip(inputs, alone, strict=True)))
        return alone

    def _together(self, inputs: list[Rows]) -> list[Any]:
        counts = (len(next(iter(_named(data).values()))) for data in inputs)
        edges = [0, *itertools.accumulate(counts)]
        result = self._function(_joined(inputs))
        return [_cut(result, *span, edges[-1]) for span in itertools.pairwise(edges)]

    def _alone(self, data: Rows) -> Any:
        # Copies, as a model may change its input or reuse its output.
        return _copy(self._function(_copy(data)))

    def _decide(self, form: Hashable, cases: list[Case]) -> None:
        """Decide whether rows of this form may be joined."""
        if len(self._trusted) + len(self._inconclusive) >= _MAX_FORMS:
            self._trusted.clear()
            self._inconclusive.clear()
        first = cases[0][0]
        probes: list[Case] = []
        if _trial_has_ended_a_worker():
            doubt = "a trial ended a worker"
        elif not _agree(cases[0][1], self._alone(first)):
            # A model with a memory would keep a hostile neighbour's NaN for ever.
            doubt = "a result changes from call to call"
        else:
            with _noted_trial():
                try:
                    probes, refused = self._probes(_map(lambda array: array[:2], first))
                    doubt = self._doubt(cases, probes, refused)
                except Exception as error:
                    doubt = f"{type(error).__name__}: {str(error)[:200]}"
                # This raises if a neighbour has left the device unusable.
                self._alone(first)
        # A model that answers everything alike would hide a mix-up of rows.
        if doubt or not _all_agree([result for _, result in (*cases, *probes)]):
            self._trusted[form] = not doubt
        else:
            self._inconclusive.add(form)
        if doubt:
            shapes = [list(array.shape) for array in _named(first).values()]
            log.warning("Inputs such as %s are run one by one, not joined: %r", shapes, doubt)

    def _probes(self, data: Rows) -> tuple[list[Case], list[Rows]]:
        """This input and the hostile neighbours that the model takes, and those that it refuses."""
        probes, refused = [(data, self._alone(data))], []
        for name, array in _named(data).items():
            for values in hostile_neighbours(array):
                probe = {**data, name: values} if isinstance(data, dict) else values
                try:
                    probes.append((probe, self._alone(probe)))
                except Exception:
                    refused.append(probe)
        return probes, refused

    def _doubt(self, cases: list[Case], probes: list[Case], refused: list[Rows]) -> str:
        """Why rows must not be joined, or nothing."""
        # NaN would hide the other neighbours from a comparison such as `x.max() > 1`.
        crowd = [*cases, *(probe for probe in probes if not _has_nan(probe[0]))]
        beside_each = []
        for batch in (crowd, *([probes[0], probe] for probe in probes)):
            results = self._together([data for data, _ in batch])
            if not _agree([expected for _, expected in batch], results):
                return "their results then differ"
            beside_each.append(_copy(results[0]))
        if not _all_agree(beside_each[1:], _is_steady):
            return "a result then depends on its neighbour"
        # These must fail their batch too, which is then run one by one.
        for data in refused:
            with contextlib.suppress(Exception):
                self._together([probes[0][0], data])
                return "an input that fails alone then passes"
        return ""


@contextlib.contextmanager
def _noted_trial() -> Iterator[None]:
    """Leave a note during a trial. It stays if the trial kills its worker, or breaks it."""
    if _trials:
        (_trials / str(os.getpid())).mkdir(parents=True, exist_ok=True)
    yield
    if _trials:
        (_trials / str(os.getpid())).rmdir()


def _trial_has_ended_a_worker() -> bool:
    notes = _trials.glob("*") if _trials else ()
    return any(not Path("/proc", note.name).exists() for note in notes)


def _has_nan(data: Rows) -> bool:
    return any(each.dtype.kind in "fc" and np.isnan(each).any() for each in _named(data).values())


def _is_close(one: NDArray[Any], other: NDArray[Any]) -> bool:
    """Whether they agree, allowing for the rounding of another batch size and its kernel."""
    return np.allclose(one, other, rtol=0, atol=0.01 * _largest(one), equal_nan=True)


def _is_steady(one: NDArray[Any], other: NDArray[Any]) -> bool:
    """Whether batches of one size agree, so closely that large values cannot hide small ones."""
    return np.allclose(one, other, rtol=1e-4, atol=1e-4 * min(_largest(one), 1), equal_nan=True)


def _largest(array: NDArray[Any]) -> float:
    return float(np.abs(array[np.isfinite(array)]).max(initial=0))


def _all_agree(results: list[Any], compare: Comparison = _is_close) -> bool:
    return all(_agree(results[0], other, compare) for other in results[1:])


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


def _agree(one: Any, other: Any, compare: Comparison = _is_close) -> bool:
    if isinstance(one, dict) and isinstance(other, dict) and one.keys() == other.keys():
        return all(_agree(one[key], other[key], compare) for key in one)
    if isinstance(one, list) and isinstance(other, list) and len(one) == len(other):
        return all(_agree(*pair, compare) for pair in zip(one, other, strict=True))
    if not (isinstance(one, np.ndarray) and isinstance(other, np.ndarray)):
        return False
    if one.shape != other.shape or one.dtype.kind != "f":
        return np.array_equal(one, other)
    return compare(one, other)
