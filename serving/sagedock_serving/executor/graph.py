"""An open graph, which runs a call or a batch of calls and declines what it may get wrong."""

import contextlib
import functools
import math
import types
from collections.abc import Callable, Sequence

import numpy as np

from sagedock_serving.executor import engines, joining
from sagedock_serving.executor.joining import Part, Shapes
from sagedock_serving.executor.plan import Arrays, Declined, GraphPlan

Sizes = tuple[int, ...]
# On a GPU, so that few shapes need to be captured.
_ROW_STEP, _LENGTH_STEP = 4, 16
# PyTorch's conditions on shapes name these, and the executor may not have imported it.
_SYMBOLIC = types.SimpleNamespace(sym_float=float, sym_max=max, sym_min=min, _sym_sqrt=math.sqrt)


def sizes_of(shapes: Shapes) -> Sizes:
    return tuple([size for shape in shapes for size in shape])


def admission(plan: GraphPlan) -> Callable[[Sizes], bool]:
    """Whether the graph was exported for inputs of these sizes."""
    condition = compile(plan.shapes, "<proven shapes>", "eval")

    @functools.lru_cache(4096)
    def admits(sizes: Sizes) -> bool:
        names = {"sizes": sizes, "math": math, "torch": _SYMBOLIC}
        with contextlib.suppress(Exception):
            return all(sizes) and bool(eval(condition, names))
        return False

    return admits


class Graph:
    def __init__(self, plan: GraphPlan, engine: engines.Engine) -> None:
        self.plan, self.engine = plan, engine
        self.checked: set[Sizes] = set()
        """The sizes at which a worker has seen it agree with PyTorch."""
        self._admits = admission(plan)
        self._unreachable: set[Sizes] = set()
        """Sizes that failed when rounded up to, as beyond a table of positions."""

    def fits(self, part: Part, rows: int, length: int) -> bool:
        return self._admits(sizes_of(part.shapes(rows, length)))

    def run(self, parts: Sequence[Part]) -> list[Arrays]:
        """Each part's outputs. Several must be of one group, and fit."""
        first = parts[0]
        if first.group is None or not (parts[1:] or self.engine.is_on_gpu):
            return [self._run(first.inputs)]
        rows, length = sum(part.rows for part in parts), max(part.length for part in parts)
        exact = first.shapes(rows, length)
        more = rows if rows <= 2 else rows + -rows % _ROW_STEP
        rounded = first.shapes(more, length + -length % _LENGTH_STEP)
        sizes = sizes_of(rounded)
        may_round = self.engine.is_on_gpu and rounded != exact and sizes not in self._unreachable
        if not (may_round and self._admits(sizes)):
            return self._run_joined(parts, exact)
        with contextlib.suppress(Exception):
            return self._run_joined(parts, rounded)
        results = self._run_joined(parts, exact)
        # Only now, since a caller's bad value fails at any size.
        self._unreachable.add(sizes)
        return results

    def _run_joined(self, parts: Sequence[Part], shapes: Shapes) -> list[Arrays]:
        assert self.plan.joining
        outputs = self._run(joining.join(parts, shapes))
        return joining.split(outputs, parts, self.plan.joining)

    def _run(self, inputs: Arrays) -> Arrays:
        outputs = self.engine({engines.input_name(n): each for n, each in enumerate(inputs)})
        # Where PyTorch raises an error, an engine wraps around or reads zeros.
        for size in reversed(self.plan.table_sizes):
            indexes = outputs.pop()
            if indexes.size and not 0 <= indexes.min() <= indexes.max() < size:
                raise Declined("an index is outside its table")
        require_ordinary(outputs, self.plan.engine)
        return outputs


def require_ordinary(arrays: Arrays, engine: str) -> None:
    limit = engines.LARGEST_INTEGER[engine]
    for array in arrays:
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise Declined("a value is infinite or not a number, which engines treat differently")
        if array.dtype.kind == "i" and array.size and max(-int(array.min()), array.max()) > limit:
            raise Declined(f"an integer is beyond {limit:,}")
