"""Makes one batch of several calls, and splits its result."""

from collections.abc import Hashable, Sequence

import numpy as np

from sagedock_serving.executor.plan import Arrays, Joining

Shapes = list[tuple[int, ...]]
# The product of two larger numbers may be as low as a masked score.
_LARGEST_PADDED = 1e15


class Part:
    """One call's inputs, and the calls that they can be joined with."""

    def __init__(self, inputs: Arrays, joining: Joining | None) -> None:
        self.inputs = inputs
        self.rows = self.length = 1
        self.padded: Sequence[int] = ()
        """The inputs that may be lengthened."""
        self.group: Hashable = None
        """Equal for calls that can be joined, and None for one that must run as it is."""
        if not joining or len({len(each) for each in inputs}) != 1:
            return
        self.rows = len(inputs[0])
        if padding := joining.padding:
            lengths = {inputs[n].shape[1] for n in padding.inputs}
            if len(lengths) == 1 and _outweighs_padding(inputs, padding.masks):
                self.padded, self.length = padding.inputs, lengths.pop()
        self.group = tuple(self.shapes(0, 0))

    def shapes(self, rows: int, length: int) -> Shapes:
        """The inputs' shapes in a batch of this size."""
        return [
            (rows, length, *each.shape[2:]) if n in self.padded else (rows, *each.shape[1:])
            for n, each in enumerate(self.inputs)
        ]


def _outweighs_padding(inputs: Arrays, masks: Sequence[int]) -> bool:
    floats = (each for each in inputs if masks and each.dtype.kind == "f")
    is_moderate = all(float(np.abs(each).max(initial=0)) < _LARGEST_PADDED for each in floats)
    return is_moderate and all((inputs[n][:, 0] == 1).all() for n in masks)


def join(parts: Sequence[Part], shapes: Shapes) -> Arrays:
    """Rows that the parts do not fill repeat the first, since zeros may be no valid input."""
    batch = []
    for n, shape in enumerate(shapes):
        is_padded, start = n in parts[0].padded, 0
        joined = (np.zeros if is_padded else np.empty)(shape, parts[0].inputs[n].dtype)
        for part in parts:
            own = joined[start : start + part.rows]
            (own[:, : part.length] if is_padded else own)[...] = part.inputs[n]
            start += part.rows
        joined[start:] = joined[0]
        batch.append(joined)
    return batch


def split(outputs: Arrays, parts: Sequence[Part], joining: Joining) -> list[Arrays]:
    results: list[Arrays] = []
    start = 0
    for part in parts:
        own = []
        for n, output in enumerate(outputs):
            region = [slice(None)] * output.ndim
            region[joining.rows[n]] = slice(start, start + part.rows)
            for axis in joining.padding.outputs[n] if joining.padding and part.padded else ():
                region[axis] = slice(part.length)
            own.append(output[tuple(region)])
        results.append(own)
        start += part.rows
    return results
