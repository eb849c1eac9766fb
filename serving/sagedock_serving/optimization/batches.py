"""Tries what `independence` proved on an engine, with neighbours chosen to do harm."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from sagedock_serving.executor.graph import Graph
from sagedock_serving.executor.joining import Part
from sagedock_serving.executor.plan import Arrays, Joining
from sagedock_serving.optimization import independence
from sagedock_serving.optimization.calls import error_between
from sagedock_serving.optimization.exports import Export
from sagedock_serving.optimization.stored import CannotOptimize, Proof

_LONGER_BY = 9


@dataclass(frozen=True)
class JoiningVerdict:
    joining: Joining | None
    reason: str = ""
    """Why calls are not joined, or not padded."""


def prove(export: Export) -> JoiningVerdict:
    shapes, joining = [tensor.shape for tensor in export.call.tensors], None
    try:
        joining = independence.prove_rows(export.simplified, len(shapes))
        padding = independence.prove_padding(export.simplified, shapes)
    except CannotOptimize as reason:
        return JoiningVerdict(joining, str(reason))
    except Exception as error:
        return JoiningVerdict(joining, f"its graph cannot be followed ({type(error).__name__})")
    return JoiningVerdict(Joining(joining.rows, padding))


def confirm(
    verdict: JoiningVerdict, graph: Graph, proof: Proof, cases: Sequence[tuple[Arrays, Arrays]]
) -> JoiningVerdict:
    """What is left of the verdict after trials. A case is inputs, and PyTorch's outputs."""
    if verdict.joining and proof.precision == "int8":
        return JoiningVerdict(None, "int8 scales a row by the largest value of its batch")
    while joining := verdict.joining:
        if _holds(with_joining(graph, joining), proof, cases):
            break
        if joining.padding:
            verdict = JoiningVerdict(Joining(joining.rows), "padding failed its trial")
        else:
            verdict = JoiningVerdict(None, "its results change in a batch")
    return verdict


def with_joining(graph: Graph, joining: Joining) -> Graph:
    return Graph(msgspec.structs.replace(graph.plan, joining=joining), graph.engine)


def _holds(graph: Graph, proof: Proof, cases: Sequence[tuple[Arrays, Arrays]]) -> bool:
    """Whether each case keeps its outputs in a batch, and the first could be tried at all."""
    joining = graph.plan.joining
    assert joining
    is_tried = False
    for number, (inputs, expected) in enumerate(cases):
        own = Part(inputs, joining)
        others = [Part(each, joining) for each in _hostile(own)]
        others = [each for each in others if own.group and each.group == own.group]
        # The first case meets them all. The others take turns, since each run may take a second.
        for turn, other in enumerate(others):
            parts = [other, own] if (number + turn) % 2 else [own, other]
            is_due = not number or turn == number % len(others)
            if is_due and graph.fits(own, own.rows + other.rows, max(own.length, other.length)):
                # The executor would run them again, one by one.
                with contextlib.suppress(Exception):
                    outputs = graph.run(parts)[parts.index(own)]
                    if error_between(expected, outputs, proof.scales) > proof.tolerance:
                        return False
                    is_tried |= other.length > own.length or not joining.padding
    return is_tried


def _hostile(part: Part) -> Iterator[Arrays]:
    """Rows with far larger values, with none, and with shuffled ones. Longer, if they may be."""
    random = np.random.default_rng(0)
    for scale, rows in ((1000, 1), (0, 2), (-30, 1), (1, 1)):
        arrays = []
        shapes = part.shapes(rows, part.length + _LONGER_BY)
        for array, shape in zip(part.inputs, shapes, strict=True):
            values = random.choice(array.ravel(), shape) if array.size else np.resize(array, shape)
            if array.dtype.kind == "f":
                values = (values + random.random(shape, np.float32)) * np.float32(scale)
            elif not scale:
                values = np.minimum(values, array.dtype.type(1))
            arrays.append(values)
        for n in part.padded:
            arrays[n][:, 0] = part.inputs[n][0, 0]
        yield arrays
