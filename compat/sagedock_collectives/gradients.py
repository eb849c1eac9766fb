"""Tapes and optimizers whose gradients are those of all the ranks together.

Names, devices, groups and locking tune Horovod's transport and cannot change a result, so they are
unused. So is `average_aggregated_gradients`, which applies only to several passes in a step.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf

from sagedock_collectives import session
from sagedock_collectives.reduction import (
    Compression,
    ReduceOp,
    reduce_dense,
    reduce_sparse,
    scaled,
)
from sagedock_contract.errors import UserError


@dataclass
class _Reducer:
    """Combines the ranks' gradients, apart from those of variables that each keeps to itself."""

    op: ReduceOp
    compression: Compression
    sparse_as_dense: bool
    predivide: float
    scales_local: bool
    local: dict[int, Any] = field(default_factory=dict)
    """By identity, since variables cannot be hashed."""

    def __post_init__(self) -> None:
        if self.predivide != 1 and self.op is not ReduceOp.AVERAGE:
            raise UserError("gradient_predivide_factor works only with op=Average. Leave it out.")

    def register_local(self, variable: Any) -> None:
        self.local[id(variable)] = variable

    def __call__(self, gradients: Iterable[Any], variables: Iterable[Any]) -> list[Any]:
        results = list(gradients)
        local = {index for index, variable in enumerate(variables) if id(variable) in self.local}
        dense = {}
        for index, gradient in enumerate(results):
            if gradient is None:
                continue
            if index in local:
                results[index] = scaled(gradient, 1 / session.size() if self.scales_local else 1)
            elif isinstance(gradient, tf.IndexedSlices) and not self.sparse_as_dense:
                results[index] = reduce_sparse(gradient, self.op)
            else:
                dense[index] = tf.convert_to_tensor(gradient)
        for index, gradient in zip(dense, self._reduce_dense(list(dense.values())), strict=True):
            results[index] = gradient
        return results

    def _reduce_dense(self, tensors: list[tf.Tensor]) -> list[tf.Tensor]:
        if session.size() == 1:
            return tensors
        packed = [self.compression.compress(scaled(each, 1 / self.predivide)) for each in tensors]
        reduced = reduce_dense([tensor for tensor, _ in packed], self.op)
        return [
            scaled(self.compression.decompress(tensor, context), self.predivide)
            for tensor, (_, context) in zip(reduced, packed, strict=True)
        ]


class DistributedGradientTape:
    def __init__(
        self,
        gradtape: tf.GradientTape,
        device_dense: str = "",
        device_sparse: str = "",
        compression: Compression = Compression.none,
        sparse_as_dense: bool = False,
        op: ReduceOp = ReduceOp.AVERAGE,
        gradient_predivide_factor: float = 1.0,
        num_groups: int = 0,
        groups: Any = None,
        *,
        scale_local_gradients: bool = True,
    ) -> None:
        self._wrapped = gradtape
        self._reduce = _Reducer(
            op, compression, sparse_as_dense, gradient_predivide_factor, scale_local_gradients
        )

    def __enter__(self) -> "DistributedGradientTape":
        self._wrapped.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._wrapped.__exit__(*exception)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._wrapped, name)

    def register_local_source(self, source: Any) -> None:
        self._reduce.register_local(source)

    def gradient(self, target: Any, sources: Any, *arguments: Any, **options: Any) -> Any:
        own = self._wrapped.gradient(target, sources, *arguments, **options)
        shared = self._reduce(tf.nest.flatten(own), tf.nest.flatten(sources))
        return tf.nest.pack_sequence_as(own, shared)


def DistributedOptimizer(
    optimizer: Any,
    name: str | None = None,
    *,
    use_locking: bool = False,
    device_dense: str = "",
    device_sparse: str = "",
    compression: Compression = Compression.none,
    sparse_as_dense: bool = False,
    op: ReduceOp = ReduceOp.AVERAGE,
    backward_passes_per_step: int = 1,
    average_aggregated_gradients: bool = False,
    gradient_predivide_factor: float = 1.0,
    num_groups: int = 0,
    groups: Any = None,
    scale_local_gradients: bool = True,
) -> Any:
    """Change the optimizer in place. It keeps its class, so a saved model loads without us."""
    if backward_passes_per_step != 1:
        raise UserError(
            f"backward_passes_per_step={backward_passes_per_step} is not supported. "
            "Raise the batch size, or add gradients up before applying them."
        )
    reduce = _Reducer(
        op, compression, sparse_as_dense, gradient_predivide_factor, scale_local_gradients
    )

    def aggregate(pairs: Iterable[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
        pairs = list(pairs)
        variables = [variable for _, variable in pairs]
        shared = reduce([gradient for gradient, _ in pairs], variables)
        return list(zip(shared, variables, strict=True))

    def apply(grads: Iterable[Any], trainable_variables: Any = None) -> Any:
        if reduce.local and trainable_variables is None:
            raise UserError("With local variables, give the optimizer's apply its variables too.")
        shared = reduce(grads, trainable_variables or ())
        return type(optimizer).apply(optimizer, shared, trainable_variables)

    # Keras 2 calls these hooks before it clips, and before loss scaling decides to skip a step.
    # They are replaced on the instance until Keras lets a caller register one.
    inner = getattr(optimizer, "inner_optimizer", optimizer)
    if hasattr(inner, "aggregate_gradients"):
        inner.aggregate_gradients = aggregate
    elif hasattr(inner, "gradient_aggregator"):
        inner.gradient_aggregator = aggregate
    elif hasattr(optimizer, "stateless_apply"):  # Keras 3
        optimizer.apply = apply
    else:
        raise UserError(
            f"DistributedOptimizer takes a Keras optimizer, not {type(optimizer).__name__}. "
            "Use one from tf.keras.optimizers, or DistributedGradientTape."
        )
    optimizer.register_local_var = reduce.register_local
    return optimizer
