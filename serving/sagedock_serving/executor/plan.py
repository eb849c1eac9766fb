"""How a graph may be run, by what `sagedock optimize` proved about it."""

from collections.abc import Sequence
from typing import Any

import msgspec
from numpy.typing import NDArray

Arrays = Sequence[NDArray[Any]]


class Declined(Exception):
    """Why a graph does not answer a call. A clause, for the user to read."""


class Padding(msgspec.Struct, frozen=True):
    inputs: list[int]
    """Those whose second axis may be lengthened with zeros."""
    outputs: list[list[int]]
    """For each output, the axes that grow with it."""
    masks: list[int]
    """The inputs whose rows must begin with 1. Attention that may see nothing sees everything."""


class Joining(msgspec.Struct, frozen=True):
    """Calls may be joined along their inputs' first axis."""

    rows: list[int]
    """For each output, the axis of its rows."""
    padding: Padding | None = None


class GraphPlan(msgspec.Struct, frozen=True, kw_only=True):
    engine: str
    precision: str
    shapes: str
    """A Python condition on `sizes`, which lists the dimensions of all the input tensors."""
    table_sizes: list[int]
    """The graph's last outputs are indexes into tables, such as embeddings, of these sizes."""
    joining: Joining | None = None
