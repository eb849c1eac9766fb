"""Proves from an exported graph that a call's result is the same within a larger batch.

It follows one size through the graph: the number of rows, or their length. Each operator must be
known to keep this true: the part of its result that belongs to a call is what the call would give
alone. An operator that is not listed here fails the proof, so a gap costs only speed.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import sympy
import torch

from sagedock_serving.executor.plan import Joining, Padding
from sagedock_serving.optimization.extremes import HUGE, Extremes, keeps_nan, name_of, shows_nan
from sagedock_serving.optimization.folding import CHOICES, Known, evaluate, scalar_constants
from sagedock_serving.optimization.stored import CannotOptimize

_GROWING = sympy.Symbol("growing", integer=True, positive=True)
# Real scores can be as low as -1e9, so only a fill near the lowest number hides the padding.
_LOWEST = {torch.float32: -1e38, torch.bfloat16: -1e38, torch.float64: -1e308}
_SIZE_ARGUMENTS = ("size", "shape", "end")
_ONLY_SHAPES = ("sym_size", "sym_numel", "_assert_tensor_metadata", "_assert_scalar")
_COPIES = ("clone", "alias", "_to_copy", "detach")
_VIEWS = ("view", "_unsafe_view", "reshape", "squeeze", "unsqueeze")
_ELEMENTWISE = ("masked_fill", "hardswish", "hardsigmoid", "__and__", "__or__", *_COPIES)
_REDUCTIONS = (
    *("sum", "any", "all", "amax", "amin", "max", "min", "mean", "var", "var_mean", "prod"),
    *("argmax", "argmin", "linalg_vector_norm"),
)
# Each works on its input's last axes, this many of them, and repeats that along the others.
_TRAILING = {
    **dict.fromkeys(("linear", "upsample_linear1d", "upsample_nearest1d"), 1),
    **dict.fromkeys(("max_pool2d_with_indices", "avg_pool2d", "_adaptive_avg_pool2d"), 2),
    **dict.fromkeys(("max_pool2d", "adaptive_avg_pool2d", "reflection_pad2d"), 2),
    **dict.fromkeys(("upsample_bilinear2d", "upsample_nearest2d", "upsample_bicubic2d"), 2),
}
_CONVOLUTIONS = ("convolution", "conv1d", "conv2d", "conv3d")
_BY_SAMPLE = (*_CONVOLUTIONS, "group_norm", "_native_batch_norm_legit_no_training")


@dataclass(frozen=True)
class _Axis:
    """Where the growing size lies in a tensor."""

    dim: int
    inner: Any = 1
    """Its stride within that dimension, into which a view may have merged others."""
    fill: Known | None = None
    """The tensor's value where this axis, and no other, is in the padding."""
    counts: bool = False
    """Whether the tensor's values are the positions along it."""
    first: Known | None = None
    """The tensor's value at the start of this axis."""
    visible: frozenset[int] | None = None
    """If the score there is known not to be masked, the inputs that must begin with 1 for that."""


@dataclass(frozen=True)
class _Value:
    shape: Sequence[Any]
    axes: Sequence[_Axis] = ()
    constant: Known | None = None

    def on(self, dim: int) -> list[_Axis]:
        return [axis for axis in self.axes if axis.dim == dim % max(1, len(self.shape))]

    def is_whole(self, dim: int) -> bool:
        return bool(self.shape[dim] == _GROWING)


class _Unproven(Exception):
    pass


def prove_rows(program: Any, count: int) -> Joining:
    """How calls with `count` tensors can be joined. Raises if they cannot."""
    outputs = _Proof(program, count, range(count), 0).outputs()
    if any(len(axes) != 1 for axes in outputs):
        raise CannotOptimize("a result does not have a row for each row of the input")
    return Joining([axes[0] for axes in outputs])


def prove_padding(program: Any, shapes: Sequence[Sequence[int]]) -> Padding | None:
    """How inputs like these can be lengthened, or None if they have no length that can vary."""
    nodes = program.graph.find_nodes(op="placeholder")[-len(shapes) :]
    free = [
        n
        for n, node in enumerate(nodes)
        if len(shapes[n]) > 1 and not isinstance(node.meta["val"].shape[1], int)
    ]
    if not (inputs := [n for n in free if shapes[n][1] == shapes[free[0]][1]]):
        return None
    proof = _Proof(program, len(shapes), inputs, 1)
    return Padding(inputs, proof.outputs(), sorted(proof.masks))


class _Proof:
    def __init__(self, program: Any, count: int, inputs: Iterable[int], dim: int) -> None:
        """Follow dimension `dim` of these inputs: 0 for their rows, and 1 for their length."""
        self.masks: set[int] = set()
        # A row may land anywhere in a batch, whereas padding only follows a sequence.
        self._keeps_place = dim == 1
        self._graph = program.graph
        self._extremes = Extremes(program)
        self._symbols: dict[Any, Any] = {}
        self._values: dict[Any, Any] = {}
        placeholders = self._graph.find_nodes(op="placeholder")
        given = {placeholders[n - count]: n for n in inputs}
        for node in given:
            size = node.meta["val"].shape[dim:][:1]
            if not size or isinstance(size[0], int) or not size[0].node.expr.is_Symbol:
                raise CannotOptimize("it was exported for a fixed number of rows, or one length")
            self._symbols[size[0].node.expr] = _GROWING
        scalars = scalar_constants(program)
        for node in self._graph.nodes:
            self._extremes.follow(node)
            try:
                if node in given:
                    padded = _Axis(dim, fill=Known(0), first=Known(1, frozenset([given[node]])))
                    self._settle(node, [padded if self._keeps_place else _Axis(dim)])
                elif node.op == "placeholder":
                    self._settle(node, [], scalars.get(node.name))
                elif node.op != "output":
                    self._step(node)
            except _Unproven:
                what = "the padding" if self._keeps_place else "the other rows"
                raise CannotOptimize(f"its {name_of(node)} may depend on {what}") from None

    def outputs(self) -> list[list[int]]:
        """The growing dimensions of each result."""
        values = [self._values[node] for node in self._graph.output_node().args[0]]
        for value in values:
            if not all(value.is_whole(axis.dim) and self._is_plain(axis) for axis in value.axes):
                raise CannotOptimize("a result cannot be split by call")
        return [[axis.dim for axis in value.axes] for value in values]

    def _step(self, node: Any) -> None:
        name, result = name_of(node), node.meta.get("val")
        if name == "getitem":
            source, axes = node.args[0], self._values[node.args[0]].axes
            is_state = name_of(source) in ("lstm", "gru") and node.args[1] > 0
            self._settle(node, [replace(each, dim=1) for each in axes] if is_state else axes)
            return
        if name in _ONLY_SHAPES or not any(map(self._is_tensor, [node, *node.all_input_nodes])):
            return
        grows = any(map(self._grows, [node, *node.all_input_nodes]))
        rule = self._rule(node)
        if not grows and rule not in (self._elementwise, self._filled, self._view, self._expand):
            # Alone or in a batch, it has the same arguments.
            self._settle(node, [])
            return
        if not rule or not self._is_tensor(node):
            raise _Unproven
        given = _arguments(node)
        for key, argument in given.items():
            for each in argument if isinstance(argument, list | tuple) else [argument]:
                if self._grows(each) and not self._is_tensor(each) and key not in _SIZE_ARGUMENTS:
                    raise _Unproven
        self._node, self._shape = node, self._shape_of(result)
        self._unread = {each for each in node.all_input_nodes if self._is_tensor(each)}
        self._constant: Known | None = None
        axes = rule(given)
        if any(self._values[each].axes for each in self._unread):
            raise _Unproven
        self._settle(node, axes, self._constant)

    def _rule(self, node: Any) -> Callable[[Mapping[str, Any]], Iterable[_Axis]] | None:
        name = name_of(node)
        if not str(node.target).startswith("aten."):
            return None
        if name in _ELEMENTWISE or torch.Tag.pointwise in node.target.tags:
            return self._elementwise
        rules = {
            **dict.fromkeys(_VIEWS, self._view),
            **dict.fromkeys(_REDUCTIONS, self._reduce),
            **dict.fromkeys((*_TRAILING, *_BY_SAMPLE, "native_layer_norm"), self._leading),
            **dict.fromkeys(("full", "full_like", "scalar_tensor"), self._filled),
            **dict.fromkeys(("matmul", "mm", "bmm", "addmm"), self._product),
            **dict.fromkeys(("_softmax", "_log_softmax"), self._softmax),
            **dict.fromkeys(("cumsum", "split_with_sizes", "glu", "index_select"), self._along),
            "scaled_dot_product_attention": self._attention,
            **dict.fromkeys(("lstm", "gru"), self._recurrent),
            "constant_pad_nd": self._leading,
            "permute": self._permute,
            "expand": self._expand,
            "slice": self._slice,
            "select": self._select,
            "cat": self._cat,
            "arange": self._arange,
            "embedding": self._embedding,
            "gather": self._gather,
            "index": self._index,
        }
        return rules.get(name)

    def _settle(self, node: Any, axes: Iterable[_Axis], constant: Known | None = None) -> None:
        """Record a result, whose axes must account exactly for its shape."""
        value = _Value(self._shape_of(node.meta.get("val")), list(axes), constant)
        _require(len(value.axes) <= 1 or self._keeps_place)
        _require(all(0 <= axis.dim < len(value.shape) for axis in value.axes))
        for dim, size in enumerate(value.shape):
            _require(not (size / _GROWING ** len(value.on(dim))).has(_GROWING))
        self._values[node] = value

    def _size(self, size: Any) -> Any:
        return sympy.Integer(size) if isinstance(size, int) else size.node.expr.subs(self._symbols)

    def _shape_of(self, result: Any) -> list[Any]:
        """Of several results, the first one's. Each is checked when it is taken out."""
        first = result[0] if isinstance(result, list | tuple) and result else result
        return list(map(self._size, getattr(first, "shape", ())))

    def _is_tensor(self, node: Any) -> bool:
        return isinstance(node.meta.get("val"), torch.Tensor | list | tuple)

    def _grows(self, node: Any) -> bool:
        if not isinstance(node, torch.fx.Node):
            return False
        result = node.meta.get("val")
        if isinstance(result, torch.SymInt | torch.SymFloat | torch.SymBool):
            return not self._symbols.keys().isdisjoint(result.node.expr.free_symbols)
        return any(size.has(_GROWING) for size in self._shape_of(result))

    def _is_plain(self, axis: _Axis) -> bool:
        """A row's number differs in a batch, and is good only for looking up that row."""
        return self._keeps_place or not axis.counts

    def _read(self, node: Any, may_count: bool = False) -> _Value:
        self._unread.discard(node)
        value: _Value = self._values[node]
        _require(may_count or all(map(self._is_plain, value.axes)))
        return value

    def _ignore(self, axes: Sequence[_Axis], is_neutral: Callable[[Any], bool]) -> Known:
        """Require that the one axis which an operator combines holds only a neutral padding."""
        fill = axes[0].fill if len(axes) == 1 else None
        if not (self._keeps_place and fill and is_neutral(fill.number)):
            raise _Unproven
        # Zero times an infinite value in the padding is NaN, which must not go unnoticed.
        if self._node in self._extremes.undefined or self._node in self._extremes.huge:
            _require(shows_nan(self._node))
        return fill

    def _ignore_scores(self, axes: Sequence[_Axis], scores: Any) -> None:
        """Require that the padding is masked, and that a real position outweighs it."""
        dtype = scores.meta["val"].dtype
        lowest = False if dtype == torch.bool else _LOWEST.get(dtype, -math.inf)
        fill = self._ignore(axes, lambda number: number <= lowest)
        visible, first = axes[0].visible, axes[0].first
        if dtype == torch.bool:
            visible = first.sources if first and first.number else None
        if fill.number != -math.inf:
            # A row that sees nothing sees everything, and so the padding.
            if visible is None:
                raise _Unproven
            self.masks |= visible
        elif visible is None:
            self._extremes.undefined.add(self._node)

    def _elementwise(self, given: Mapping[str, Any]) -> Iterable[_Axis]:
        name, nodes = (
            name_of(self._node),
            [n for n in self._node.all_input_nodes if self._is_tensor(n)],
        )
        is_copy = name in _COPIES or (name == "add" and given["other"] == 0)
        is_copy = is_copy and self._node.meta["val"].dtype == nodes[0].meta["val"].dtype
        values = {node: self._read(node, may_count=is_copy) for node in nodes}
        if is_copy:
            self._constant = values[nodes[0]].constant
            return values[nodes[0]].axes
        constants = {node: value.constant for node, value in values.items()}
        self._constant = evaluate(self._node, given, constants) or _compare(given, name, values)
        places: dict[tuple[int, Any], dict[Any, _Axis]] = {}
        for node, value in values.items():
            for axis in _aligned(value, len(self._shape)):
                places.setdefault((axis.dim, axis.inner), {})[node] = axis
        # A fill that is really NaN must stay so.
        doubted = set() if keeps_nan(self._node) else self._extremes.undefined
        axes = []
        for place, own in places.items():
            fills = {node: None if node in doubted else axis.fill for node, axis in own.items()}
            firsts = constants | {node: axis.first or constants[node] for node, axis in own.items()}
            fill = evaluate(self._node, given, constants | fills)
            first = evaluate(self._node, given, firsts) or _compare(given, name, values, firsts)
            visible = self._visible(given, own, firsts)
            if visible is None and first and abs(first.number) < HUGE:
                visible = first.sources
            axes.append(_Axis(*place, fill, first=first, visible=visible))
        return axes

    def _visible(
        self, given: Mapping[str, Any], axes: Mapping[Any, _Axis], firsts: Mapping[Any, Any]
    ) -> frozenset[int] | None:
        """An elementwise result's `visible`, as far as it follows from its operands'."""

        def of(operand: Any) -> frozenset[int] | None:
            if not isinstance(operand, torch.fx.Node):
                return frozenset() if abs(operand) < HUGE else None
            if operand not in self._extremes.huge:
                return frozenset()
            return axes[operand].visible if operand in axes else None

        name = name_of(self._node)
        if self._node not in self._extremes.huge:
            return frozenset()
        if name in CHOICES and (condition := firsts[given[CHOICES[name][0]]]):
            needs = [condition.sources, of(given[CHOICES[name][1 if condition.number else 2]])]
        elif name in ("add", "mul", *_COPIES):
            needs = [of(given[key]) for key in ("self", "other") if key in given]
        else:
            return None
        return None if None in needs else frozenset(n for each in needs for n in each or ())

    def _filled(self, given: Mapping[str, Any]) -> Iterable[_Axis]:
        number = given.get("fill_value", given.get("s"))
        if not isinstance(number, torch.fx.Node):
            self._constant = Known(torch.tensor(number).to(self._node.meta["val"].dtype).item())
            if self._node.meta["val"].dtype == torch.float64:
                self._constant = Known(float(number))
        if "self" in given:
            axes = self._read(given["self"], may_count=True).axes
            return [self._repeating(axis.dim, axis.inner) for axis in axes]
        return self._new_axes(range(len(self._shape)))

    def _new_axes(self, dims: Iterable[int]) -> list[_Axis]:
        """Those along which a result only repeats itself."""
        growing = [dim for dim in dims if self._shape[dim].has(_GROWING)]
        return [self._repeating(dim, self._shape[dim] / _GROWING) for dim in growing]

    def _repeating(self, dim: int, inner: Any) -> _Axis:
        return _Axis(dim, inner, self._constant, first=self._constant)

    def _expand(self, given: Mapping[str, Any]) -> Iterable[_Axis]:
        source = self._read(given["self"], may_count=True)
        self._constant, kept = source.constant, _aligned(source, len(self._shape))
        return kept + self._new_axes({*range(len(self._shape))} - {axis.dim for axis in kept})

    def _view(self, given: Mapping[str, Any]) -> Iterable[_Axis]:
        source = self._read(given["self"], may_count=True)
        _require("dtype" not in given)
        self._constant, axes = source.constant, []
        for axis in source.axes:
            stride = axis.inner * sympy.prod(source.shape[axis.dim + 1 :])
            for dim, size in enumerate(self._shape):
                inner = stride / sympy.prod(self._shape[dim + 1 :], sympy.Integer(1))
                if inner.is_integer and (size / inner / _GROWING).is_integer:
                    axes.append(replace(axis, dim=dim, inner=inner))
        return axes

    def _permute(self, given: Mapping[str, Any]) -> Iterable[_Axis]:
        order = [dim % len(self._shape) for dim in given["dims"]]
        source = self._read(given["self"], may_count=True)
        return [replace(axis, dim=order.index(axis.dim)) for axis in source.axes]

    def _slice(self, given: Mapping[str, Any]) -> Iterable[_Axis]:
        source, dim = self._read(given["self"], may_count=True), given["dim"] % len(self._shape)
        start, size = given["start"] or 0, self._shape[dim]
        if not (source.on(dim) or self._grows(given["end"])):
            return source.axes
        _require(isinstance(start, int) and given["step"] == 1)
        if start == 0 and size == source.shape[dim]:
            return source.axes
        _require(self._keeps_place and start >= 0)
        if source.on(dim):
            _require(source.is_whole(dim) and (start, given["end"]) == (0, 1))
            return [axis for axis in source.axes if axis.dim != dim]
        # The start of a table of positions.
        _require(size == _GROWING)
        return [*source.axes, _Axis(dim)]

    def _select(self, given: Mapping[str, Any]) -> Iterable[_Axis]:
        source = self._read(given["self"], may_count=True)
        dim = given["dim"] % len(source.shape)
        if source.on(dim):
            _require(self._keeps_place and source.is_whole(dim) and given["index"] == 0)
        return _without(source.axes, [dim])

    def _cat(self, given: Mapping[str, Any]) -> Iterable[_Axis]:
        # PyTorch skips an empty vector, with which caches begin.
        sources = [each for each in map(self._read, given["tensors"]) if each.shape != [0]]
        _require(not any(each.on(given["dim"]) for each in sources))
        return _merged(axis for each in sources for axis in each.axes)

    def _along(self, given: Mapping[str, Any]) -> Iterable[_Axis]:
        source = self._read(given["self"])
        _require(not self._grows(given.get("index")))
        if source.on(given["dim"]):
            # A running sum looks only backwards.
            is_running = name_of(self._node) == "cumsum" and source.is_whole(given["dim"])
            _require(self._keeps_place and is_running)
        return _merged(source.axes)

    def _leading(self, given: Mapping[str, Any]) -> Iterable[_Axis]:
        name, (first, *others) = name_of(self._node), given.values()
        _require(not any(map(self._grows, others)))
        source = self._read(first)
        if name in _CONVOLUTIONS:
            free = 1 + len(source.shape) - given["weight"].meta["val"].dim()
        elif name in _BY_SAMPLE:
            free = 1
        elif name == "constant_pad_nd":
            free = len(source.shape) - len(given["pad"]) // 2
        else:
            free = len(source.shape) - (_TRAILING.get(name) or len(given["normalized_shape"]))
        _require(all(axis.dim < free for axis in source.axes))
        return _merged(source.axes)

    def _recurrent(self, given: Mapping[str, Any]) -> Iterable[_Axis]:
        _require(not self._keeps_place and "batch_first" in given)
        source, rows = self._read(given["input"]), 0 if given["batch_first"] else 1
        _require(len(source.shape) == 3 and source.is_whole(rows))
        for state in given["hx"] if isinstance(given["hx"], list | tuple) else [given["hx"]]:
            _require(self._read(state).is_whole(1))
        return _merged(source.axes)

    def _reduce(self, given: Mapping[str, Any]) -> Iterable[_Axis]:
        source, name, named = self._read(given["self"]), name_of(self._node), given.get("dim")
        rank = len(source.shape)
        dims = [dim % rank for dim in ([named] if isinstance(named, int) else named or range(rank))]
        if combined := [axis for axis in source.axes if axis.dim in dims]:
            if name in ("amax", "max"):
                self._ignore_scores(combined, given["self"])
            else:
                self._ignore(combined, lambda number: name in ("sum", "any") and number == 0)
        kept = [axis for axis in source.axes if axis.dim not in dims]
        return _merged(kept if given.get("keepdim") else _without(kept, dims))

    def _softmax(self, given: Mapping[str, Any]) -> Iterable[_Axis]:
        source = self._read(given["self"])
        if not (combined := source.on(given["dim"])):
            if given["self"] in self._extremes.huge:
                self._extremes.undefined.add(self._node)
            return _merged(source.axes)
        self._ignore_scores(combined, given["self"])
        zero = Known(0) if name_of(self._node) == "_softmax" else None
        others = _merged(axis for axis in source.axes if axis not in combined)
        return [*others, _Axis(combined[0].dim, combined[0].inner, zero)]

    def _product(self, given: Mapping[str, Any]) -> Iterable[_Axis]:
        *bias, left, right = (n for n in given.values() if isinstance(n, torch.fx.Node))
        _require(not any(map(self._grows, bias)))
        left, right = self._read(left), self._read(right)
        _require(min(len(left.shape), len(right.shape)) > 1)
        if left.on(-1):
            _require(left.is_whole(-1))
            is_zero = (fill := left.on(-1)[0].fill) and fill.number == 0
            self._ignore(left.on(-1) if is_zero else right.on(-2), lambda number: number == 0)
        rank = len(self._shape)
        return _merged([*_aligned(left, rank, but=-1), *_aligned(right, rank, but=-2)])

    def _attention(self, given: Mapping[str, Any]) -> Iterable[_Axis]:
        query, key, value = (self._read(given[name]) for name in ("query", "key", "value"))
        mask = self._read(given["attn_mask"]) if given["attn_mask"] else _Value([1, 1])
        _require(not (given["dropout_p"] or query.on(-1) or value.on(-1)))
        if given["is_causal"] and (query.on(-2) or key.on(-2)):
            _require(self._keeps_place and query.is_whole(-2) and key.is_whole(-2))
            _require(self._node not in self._extremes.undefined or shows_nan(self._node))
        elif key.on(-2):
            _require(key.is_whole(-2) and bool(given["attn_mask"]))
            _require(self._extremes.huge.isdisjoint([given["query"], given["key"]]))
            self._ignore_scores(mask.on(-1), given["attn_mask"])
        rank = len(self._shape)
        kept = ((query, -1), (key, -2), (value, -2), (mask, -1))
        return _merged(axis for each, but in kept for axis in _aligned(each, rank, but))

    def _arange(self, given: Mapping[str, Any]) -> Iterable[_Axis]:
        _require(self._shape == [_GROWING] and given.get("step", 1) == 1)
        counts = given.get("start", 0) == 0
        _require(counts or self._keeps_place)
        return [_Axis(0, counts=counts, first=Known(0) if counts and self._keeps_place else None)]

    def _embedding(self, given: Mapping[str, Any]) -> Iterable[_Axis]:
        _require(not self._grows(given["weight"]))
        return _merged(self._read(given["indices"]).axes)

    def _gather(self, given: Mapping[str, Any]) -> Iterable[_Axis]:
        source, index = self._read(given["self"]), self._read(given["index"])
        _require(not source.on(given["dim"]))
        for dim in {*range(len(self._shape))} - {given["dim"] % len(self._shape)}:
            if source.on(dim) or index.on(dim):
                _require(source.shape[dim] == index.shape[dim])
        return _merged([*source.axes, *index.axes])

    def _index(self, given: Mapping[str, Any]) -> Iterable[_Axis]:
        source = self._read(given["self"])
        dims = [dim for dim, node in enumerate(given["indices"]) if node]
        _require(dims == list(range(dims[0], dims[-1] + 1)))
        added = len(self._shape) - len(source.shape)
        axes = [a for a in source.axes if a.dim < dims[0]]
        axes += [replace(a, dim=a.dim + added) for a in source.axes if a.dim > dims[-1]]
        kept: dict[tuple[int, Any], _Axis] = {}
        for dim in dims:
            node = given["indices"][dim]
            _require(node.meta["val"].dtype in (torch.int32, torch.int64))
            index = self._read(node, may_count=bool(source.on(dim)))
            own = _aligned(index, dims[-1] + 1 + added)
            if source.on(dim):
                # Each row, or each position, looks up only itself.
                counting = [axis for axis in own if axis.counts]
                _require(source.is_whole(dim) and len(counting) == 1)
                place = counting[0].dim, counting[0].inner
                whole = source.on(dim)[0]
                same = _Axis(*place, whole.fill, first=whole.first, visible=whole.visible)
                kept[place] = _Axis(*place) if place in kept else same
            axes += own
        return [kept.get((axis.dim, axis.inner), axis) for axis in _merged(axes)]


def _require(condition: object) -> None:
    if not condition:
        raise _Unproven


def _arguments(node: Any) -> dict[str, Any]:
    # Private, until an operator can name its arguments otherwise.
    declared = node.target._schema.arguments
    given = dict(zip((each.name for each in declared), node.args, strict=False)) | dict(node.kwargs)
    return {each.name: given.get(each.name, each.default_value) for each in declared}


def _aligned(value: _Value, rank: int, but: int | None = None) -> list[_Axis]:
    """Its axes once it is broadcast to this rank."""
    kept = [axis for axis in value.axes if but is None or axis not in value.on(but)]
    return [replace(axis, dim=axis.dim + rank - len(value.shape)) for axis in kept]


def _without(axes: Iterable[_Axis], dims: Sequence[int]) -> list[_Axis]:
    kept = (axis for axis in axes if axis.dim not in dims)
    return [replace(axis, dim=axis.dim - sum(dim < axis.dim for dim in dims)) for axis in kept]


def _merged(axes: Iterable[_Axis]) -> list[_Axis]:
    """Each place once, with nothing known about the values."""
    return list(dict.fromkeys(_Axis(axis.dim, axis.inner) for axis in axes))


def _compare(
    given: Mapping[str, Any],
    name: str,
    values: Mapping[Any, _Value],
    known: Mapping[Any, Known | None] | None = None,
) -> Known | None:
    """True where this asks whether a position is at least 0, as causal masks do."""
    if name not in ("le", "ge"):
        return None
    less, more = (given[key] for key in ("self", "other")[:: 1 if name == "le" else -1])
    least = (known or {}).get(less) if isinstance(less, torch.fx.Node) else Known(less)
    counts = more in values and any(axis.counts for axis in values[more].axes)
    return Known(True, least.sources) if counts and least and least.number <= 0 else None
