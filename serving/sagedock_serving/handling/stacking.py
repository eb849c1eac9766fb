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
_MAX_FORMS = 1024
# Another batch size may mean another kernel, and so other rounding, most of all in half precision.
_TOLERANCE = 0.01
_SAME_SIZE_TOLERANCE = 1e-4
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
        if len(rows) != 1 or () in rows:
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

    def _decide(self, form: Hashable, cases: list[tuple[Rows, Any]]) -> None:
        """Decide whether rows may be joined. Each case is an input with its result alone."""
        if len(self._trusted) + len(self._inconclusive) >= _MAX_FORMS:
            self._trusted.clear()
            self._inconclusive.clear()
        first, probes = cases[0][0], []
        if _trial_has_ended_a_worker():
            doubt = "a trial ended a worker"
        else:
            with _noted_trial():
                probes = list(self._probes(_map(lambda array: array[:2], first)))
                doubt = self._doubt(cases, probes)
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

    def _probes(self, data: Rows) -> Iterator[tuple[Rows, Any]]:
        """This input and its hostile neighbours, each with its result.

        One that the model refuses is left out, since a batch that fails is run one by one.
        """
        neighbours = (
            {**data, name: values} if isinstance(data, dict) else values
            for name, array in _named(data).items()
            for values in hostile_neighbours(array)
        )
        for probe in itertools.chain([data], neighbours):
            with contextlib.suppress(Exception):
                yield probe, self._alone(probe)

    def _doubt(self, cases: list[tuple[Rows, Any]], probes: list[tuple[Rows, Any]]) -> str:
        """Why rows must not be joined, or nothing."""
        # NaN would hide the other neighbours from a comparison such as `x.max() > 1`.
        crowd = [*cases, *(probe for probe in probes if not _has_nan(probe[0]))]
        beside_each = []
        try:
            for batch in (crowd, *([probes[0], probe] for probe in probes)):
                results = self._together([data for data, _ in batch])
                if not _agree([expected for _, expected in batch], results):
                    return "their results then differ"
                beside_each.append(_copy(results[0]))
        except Exception as error:
            return f"{type(error).__name__}: {str(error)[:200]}"
        # The pairs are of one size, so they differ in little even by rounding.
        is_steady = _all_agree(beside_each[1:], _SAME_SIZE_TOLERANCE)
        return "" if is_steady else "a result then depends on its neighbour"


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


def _all_agree(results: list[Any], tolerance: float = _TOLERANCE) -> bool:
    return all(_agree(results[0], other, tolerance) for other in results[1:])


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
